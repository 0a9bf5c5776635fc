// Pooling, a row of the result at a time.
#include "kernels.h"
#include "reach.h"

namespace ferrule {
namespace {

class Sweep {
 public:
  Sweep(const Window& w, bool backward)
      : channels_(w.channels),
        height_(backward ? w.y.input : w.y.output),
        width_(backward ? w.x.input : w.x.output),
        rows_(w.batch * height_),
        source_row_((backward ? w.x.output : w.x.input) * w.channels),
        source_image_((backward ? w.y.output : w.y.input) * source_row_),
        period_(backward ? w.x.stride : 1),
        shift_((backward ? 1 : w.x.stride) * w.channels),
        y_(w.y, backward, source_row_, w.x.kernel),
        x_(w.x, backward, w.channels, 1) {}

  // Calls body(taps, start of the source image, start of the result's row).
  template <class Body>
  void run(const Body& body) const {
    parallel_for(rows_, source_row_ + width_ * channels_, [&](Range rows) {
      for (Index i = rows.begin; i < rows.end; ++i) {
        const Tap* const ys = y_.taps.data();
        const Index y = i % height_;
        body(RowTaps{ys + y_.starts[y], ys + y_.starts[y + 1], x_.taps.data(), x_.starts.data(),
                     width_, channels_, x_.regular.begin, x_.regular.end, period_, shift_},
             i / height_ * source_image_, i * width_ * channels_);
      }
    });
  }

 private:
  Index channels_, height_, width_, rows_, source_row_, source_image_, period_, shift_;
  Reach y_, x_;
};

// An empty tensor may be of any height and width, which no table could hold.
bool is_empty(const Window& w) { return w.batch == 0 || w.channels == 0; }

}  // namespace

void max_pool2d(const Isa& isa, const Window& w, const float* x, float* out, std::int32_t* taps) {
  if (is_empty(w)) return;
  Sweep(w, false).run([&](const RowTaps& row, Index image, Index at) {
    isa.window.max_pool(row, x + image, out + at, advanced(taps, at));
  });
}

void max_pool2d_backward(const Isa& isa, const Window& w, const float* grad,
                         const std::int32_t* taps, float* out) {
  if (is_empty(w)) return;
  Sweep(w, true).run([&](const RowTaps& row, Index image, Index at) {
    isa.window.max_pool_backward(row, grad + image, taps + image, out + at);
  });
}

void sum_pool2d(const Isa& isa, const Window& w, bool backward, const float* x, float* out) {
  if (is_empty(w)) return;
  Sweep(w, backward).run([&](const RowTaps& row, Index image, Index at) {
    isa.window.sum_pool(row, x + image, out + at);
  });
}

}  // namespace ferrule
