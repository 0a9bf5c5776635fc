// Convolution without a GEMM, for depthwise filters and for groups of few channels.
//
// A register holds the outputs of as many whole groups as fit, or else of a part of one group. It
// slides along a strip of pixels, and skips the taps that lie in the padding. At a stride of s, the
// input's gradient is s such convolutions along a row: one for each remainder of a pixel's place.
#pragma once

#include "patches.h"
#include "reach.h"

namespace ferrule {

class Direct {
 public:
  // Where the images that are read lie, and the floats of a pixel that is written. If `ring` is
  // given, rows that far apart share their memory.
  struct Layout {
    Index image, row, pixel, out_pixel, ring = 0;
  };

  // Going backward, it reads the output's gradient and writes the input's. No size may be zero.
  Direct(const Isa& isa, const Convolution& conv, bool backward);
  Direct(const Isa& isa, const Convolution& conv, bool backward, const Layout& layout);

  enum class Pass { forward, input_grad, weight_grad };
  // Than a GEMM. False where the method does not apply.
  static bool is_faster(const Isa& isa, const Convolution& conv, Pass pass);

  Index block_count() const { return std::ssize(blocks_); }

  // The filters as [block][input channel][y][x][lane], and then 1 if they are all finite.
  static Index packed_size(const Isa& isa, const Convolution& conv);
  static bool is_finite(const Isa& isa, const Convolution& conv, const float* packed) {
    return packed[packed_size(isa, conv) - 1];
  }
  void pack(const Strided<4>& filters, float* packed) const;

  // A filter that is not finite spoils even its products with the padding, so going forward this
  // returns false for one, having done nothing.
  bool convolve(const float* x, const Strided<4>& filters, const float* packed,
                const Epilogue& epilogue, float* out) const;
  // A part of that, on the calling thread. Rows are counted through the batch.
  void convolve(Range rows, Range blocks, const float* x, const float* packed,
                const Epilogue& epilogue, float* out) const;
  // Returns false if a result is not finite: then others may be spoilt, and it must be done again.
  bool weight_grad(const float* grad, const float* x, float* out) const;

 private:
  Index filter_floats() const { return std::ssize(blocks_) * depth_ * isa_.lanes; }
  void cut_channels(Index together);
  void cut_row(const Slide& s);
  // Calls body(work, strip) on bands of rows, and has it fetch the next band of `x` and `out`. Each
  // band ends with after(its rows).
  template <class Body, class After>
  void for_each_strip(Range rows, Range blocks, const float* x, const float* out, const Body& body,
                      const After& after) const;

  const Isa& isa_;
  const bool backward_;
  const Layout layout_;
  const Index groups_, inputs_, outputs_, depth_;  // The last three are of one group.
  const Index height_, width_, rows_;              // of the result
  const Index source_rows_;                        // in the batch
  const Fetch fetch_;
  Reach y_;
  std::int32_t group_starts_[16] = {};
  std::vector<ChannelBlock> blocks_;
  std::vector<TapRun> runs_;
  std::vector<Strip> strips_;
};

}  // namespace ferrule
