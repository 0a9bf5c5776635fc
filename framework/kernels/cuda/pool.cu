// Max pooling. `taps` holds the place of each maximum within its window, counted row by row.
#include "common.cuh"

KERNEL max_pool2d(Window w, const float* x, float* out, int* taps) {
  FOR_EACH_THREAD(i, w.batch * w.y.output * w.x.output * w.channels) {
    const Position pixel(i / w.channels, w.y.output, w.x.output);
    const float* const image = x + pixel.outer * w.y.input * w.x.input * w.channels;
    float best = -INFINITY;
    int best_tap = -1;
#pragma unroll 1
    for (int tap_y = 0; tap_y < w.y.kernel; ++tap_y) {
      const Index row = w.y.source(pixel.y, tap_y);
#pragma unroll 1
      for (int tap_x = 0; tap_x < w.x.kernel; ++tap_x) {
        const Index column = w.x.source(pixel.x, tap_x);
        if (row < 0 || column < 0) continue;
        const float value = image[(row * w.x.input + column) * w.channels + i % w.channels];
        if (best_tap < 0 || value > best || value != value) {
          best = value;
          best_tap = tap_y * int(w.x.kernel) + tap_x;
        }
      }
    }
    out[i] = best;
    taps[i] = best_tap;
  }
}

// Each input element gathers from the windows that cover it: no atomics, so results repeat.
KERNEL max_pool2d_backward(Window w, const float* grad, const int* taps, float* out) {
  FOR_EACH_THREAD(i, w.batch * w.y.input * w.x.input * w.channels) {
    const Position pixel(i / w.channels, w.y.input, w.x.input);
    const Index first = pixel.outer * w.y.output * w.x.output * w.channels + i % w.channels;
    float total = 0;
#pragma unroll 1
    for (int tap_y = 0; tap_y < w.y.kernel; ++tap_y) {
      const Index row = w.y.window(pixel.y, tap_y);
      if (row < 0) continue;
#pragma unroll 1
      for (int tap_x = 0; tap_x < w.x.kernel; ++tap_x) {
        const Index column = w.x.window(pixel.x, tap_x);
        if (column < 0) continue;
        const Index at = first + (row * w.x.output + column) * w.channels;
        if (taps[at] == tap_y * w.x.kernel + tap_x) total += grad[at];
      }
    }
    out[i] = total;
  }
}
