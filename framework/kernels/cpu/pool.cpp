#include "kernels.h"
#include "threads.h"

namespace ferrule {

void max_pool2d(const Isa& isa, const Window& w, const float* x, float* out, std::int32_t* taps) {
  if (w.channels == 0) return;
  const Index in_row = w.x.input * w.channels, out_row = w.x.output * w.channels;
  parallel_for(w.batch * w.y.output, in_row + out_row, [&](Range rows) {
    for (Index i = rows.begin; i < rows.end; ++i) {
      isa.max_pool_row(w, x + i / w.y.output * w.y.input * in_row, i % w.y.output,
                       out + i * out_row, taps + i * out_row);
    }
  });
}

void max_pool2d_backward(const Isa& isa, const Window& w, const float* grad,
                         const std::int32_t* taps, float* out) {
  if (w.channels == 0) return;
  const Index in_row = w.x.input * w.channels, out_row = w.x.output * w.channels;
  parallel_for(w.batch * w.y.input, in_row + out_row, [&](Range rows) {
    for (Index i = rows.begin; i < rows.end; ++i) {
      const Index image = i / w.y.input * w.y.output * out_row;
      isa.max_pool_backward_row(w, grad + image, taps + image, i % w.y.input, out + i * in_row);
    }
  });
}

}  // namespace ferrule
