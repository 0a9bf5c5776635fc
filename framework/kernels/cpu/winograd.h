// Winograd's convolution, for 3x3 and 5x5 filters at stride 1.
//
// A tile of 6x6 or 8x8 inputs gives 4x4 outputs. Once tiles and filters are transformed, each place
// in a tile (a "plane") is a matrix product of its own over the channels. That takes 4 or 6.25
// times fewer multiplications, and rounds worse. The three passes are one trilinear form: each
// transforms two of input, filter and output, and takes their product back to the third.
#pragma once

#include <atomic>
#include <vector>

#include "gemm.h"

namespace ferrule {

class Winograd {
 public:
  Winograd(const Isa& isa, const Convolution& conv);

  // False where the method does not apply. It never depends on the thread count.
  bool is_faster(bool packed) const;

  Index packed_size() const { return packed_size(input_, output_); }
  void pack(const Strided<4>& filters, float* packed) const;

  // A tile mixes its pixels, so a NaN or an infinity would spoil outputs that it has no part in.
  // A pass that meets one returns false, and must be done again directly.
  bool convolve(const float* x, const Strided<4>& filters, const float* packed,
                const Epilogue& epilogue, float* out) const;
  bool input_grad(const float* grad, const Strided<4>& filters, float* out) const;
  // Writes [y][x][input channel][output channel].
  bool weight_grad(const float* grad, const float* x, float* out) const;

 private:
  // The input or the output, and the square of it that a tile covers.
  struct Side {
    Index channels, height, width, top, left;
    const WinogradTransform* transform;
  };
  // From one side to the other. The filters are indexed [to][from][y][x].
  struct Pass {
    const Side &from, &to;
    Strided<4> filters;
  };
  class Tiles;

  // Where each pixel of a tile starts, or -1 for one outside the image.
  void offsets(const Side& side, Index tile, Index* out) const;
  // These write the filters as they are: [channel][y][x][padded width], or that for each register.
  void gather_filters(const Pass& pass, Range channels, const Panel& panel, float* raw) const;
  void gather_by_register(const Pass& pass, Range channels, const Panel& panel, float* raw) const;
  // Writes [plane][channel][padded width], with `plane` floats between planes.
  void spread_filters(const Pass& pass, Range channels, const Panel& panel, float* to,
                      Index plane) const;

  std::vector<Panel> cut(const Side& to) const;
  Index packed_size(const Side& from, const Side& to) const;
  void pack(const Pass& pass, float* packed) const;
  // Threads share out the tiles in multiples of `unit`.
  void run(const Pass& pass, const float* images, const float* packed, Index unit,
           const Epilogue& epilogue, float* out) const;
  void run_panel(const Pass& pass, const Tiles& tiles, const Panel& panel, const float* packed,
                 const Epilogue& epilogue, float* out) const;
  void add_panel_grad(const Tiles& tiles, const Panel& panel, const float* grad, bool first,
                      float* out) const;

  const Isa& isa_;
  const WinogradRoutines* routines_ = nullptr;
  Side input_{}, output_{};
  Index batch_, down_, across_, tiles_, planes_ = 0, taps_ = 0;
  // A few tiles do not repay reading large filters at four times their size. So those stay raw, and
  // the products transform them in registers.
  bool is_raw_ = false;
  mutable std::atomic<bool> finite_ = true;
};

}  // namespace ferrule
