// Max pooling, a register of channels at a time.
#pragma once

#include "simd/vector.h"

namespace ferrule {
namespace {

// The taps of one window that fall inside the image.
struct Taps {
  Index origin, begin, end;

  FERRULE_INLINE Taps(const Slide& s, Index position)
      : origin(position * s.stride - s.padding), begin(0), end(s.kernel) {
    if (origin < 0) begin = (s.dilation - 1 - origin) / s.dilation;
    if (origin + (s.kernel - 1) * s.dilation >= s.input) {
      end = (s.input - origin + s.dilation - 1) / s.dilation;
    }
  }
};

void max_pool_row(const Window& window, const float* image, Index row, float* out,
                  std::int32_t* taps) {
  const Window w = window;  // A copy, which the stores below are known not to change.
  const Taps ys(w.y, row);
  const Index x_step = w.x.dilation * w.channels;
  for (Index column = 0; column < w.x.output; ++column, out += w.channels, taps += w.channels) {
    const Taps xs(w.x, column);
    for_each_vector(w.channels, [&](Index c, int lanes) __attribute__((always_inline)) {
      Floats best = splat(-kInfinity);
      Ints best_tap = Ints{} + std::int32_t(ys.begin * w.x.kernel + xs.begin);
      for (Index i = ys.begin; i < ys.end; ++i) {
        const Index start = ((ys.origin + i * w.y.dilation) * w.x.input + xs.origin) * w.channels;
        for (Index j = xs.begin; j < xs.end; ++j) {
          const Floats value = load(image + (start + j * x_step + c), lanes);
          const Ints better = (value > best) | (value != value);
          best = better ? value : best;
          best_tap = better ? Ints{} + std::int32_t(i * w.x.kernel + j) : best_tap;
        }
      }
      store(out + c, best, lanes);
      store(taps + c, Floats(best_tap), lanes);
    });
  }
}

// Gathers from every window that covers the row, so that rows can be written in parallel.
void max_pool_backward_row(const Window& window, const float* grad, const std::int32_t* taps,
                           Index row, float* out) {
  const Window w = window;
  // Where windows cannot overlap, no element is written twice, and none need be read back.
  const bool overlap = (w.y.kernel - 1) * w.y.dilation >= w.y.stride ||
                       (w.x.kernel - 1) * w.x.dilation >= w.x.stride;
  __builtin_memset(out, 0, w.x.input * w.channels * sizeof(float));
  for (Index i = 0; i < w.y.kernel; ++i) {
    const Index top = row + w.y.padding - i * w.y.dilation;
    if (top < 0) break;
    if (top % w.y.stride != 0 || top / w.y.stride >= w.y.output) continue;
    Index from = top / w.y.stride * w.x.output * w.channels;
    for (Index column = 0; column < w.x.output; ++column, from += w.channels) {
      const Taps xs(w.x, column);
      for_each_vector(w.channels, [&](Index c, int lanes) __attribute__((always_inline)) {
        const Floats gradient = load(grad + from + c, lanes);
        const Ints chosen = Ints(load(taps + from + c, lanes));
        for (Index j = xs.begin; j < xs.end; ++j) {
          float* const to = out + (xs.origin + j * w.x.dilation) * w.channels + c;
          Floats share = chosen == std::int32_t(i * w.x.kernel + j) ? gradient : Floats{};
          if (overlap) share += load(to, lanes);
          store(to, share, lanes);
        }
      });
    }
  }
}

}  // namespace
}  // namespace ferrule
