// Pooling: windows in which each channel keeps to itself.
#pragma once

#include "simd/vector.h"

namespace ferrule {
namespace {

// One register of channels in each of `Count` pixels that have the same taps, but for a shift.
template <int Count>
struct Pixels {
  const RowTaps& row;
  Index first, channel;
  int lanes;

  // Calls visit(i, offset in the result's row) on each pixel.
  template <class Visit>
  FERRULE_INLINE void each(const Visit& visit) const {
    FERRULE_UNROLL
    for (int i = 0; i < Count; ++i) visit(i, (first + i * row.period) * row.channels + channel);
  }

  // Calls visit(offset in the image, offset in the filter) on each tap of the first pixel.
  template <class Visit>
  FERRULE_INLINE void each_tap(const Visit& visit) const {
    const Tap *const xs = row.xs + row.starts[first], *const xs_end =
                                                          row.xs + row.starts[first + 1];
    for (const Tap* y = row.ys; y != row.ys_end; ++y) {
      const Index source = y->source + channel, weight = y->weight;
      for (const Tap* x = xs; x != xs_end; ++x) visit(source + x->source, weight + x->weight);
    }
  }

  // What pixel i has where the first has `source`.
  FERRULE_INLINE Floats read(const void* image, Index source, int i) const {
    return load(static_cast<const float*>(image) + source + i * row.shift, lanes);
  }
};

// Calls body(pixels) over a row. Away from its ends, four pixels share one walk over the taps.
template <class Body>
FERRULE_INLINE void for_each_output(const RowTaps& shared_row, const Body& body) {
  constexpr int kAtOnce = 4;
  const RowTaps row = shared_row;  // A copy, which the body's stores are known not to change.
  const auto run = [&]<int Count>(Index from, Index to) FERRULE_LAMBDA {
    for (Index pixel = from; pixel < to; ++pixel) {
      for_each_vector(row.channels, [&](Index c, int lanes) FERRULE_LAMBDA {
        body(Pixels<Count>{row, pixel, c, lanes});
      });
    }
  };
  for (Index pixel = 0; pixel < row.pixels;) {
    if (pixel >= row.regular && pixel + kAtOnce * row.period <= row.regular_end) {
      run.template operator()<kAtOnce>(pixel, pixel + row.period);
      pixel += kAtOnce * row.period;
    } else {
      run.template operator()<1>(pixel, pixel + 1);
      ++pixel;
    }
  }
}

void max_pool_values(const RowTaps& row, const float* image, float* out) {
  for_each_output(row, [&]<int Count>(const Pixels<Count>& pixels) FERRULE_LAMBDA {
    Floats best[Count];
    pixels.each([&](int i, Index) FERRULE_LAMBDA { best[i] = splat(-kInfinity); });
    pixels.each_tap([&](Index source, Index) FERRULE_LAMBDA {
      pixels.each([&](int i, Index) FERRULE_LAMBDA {
        const Floats value = pixels.read(image, source, i);
        best[i] = value != value ? value : at_least(best[i], value);
      });
    });
    pixels.each([&](int i, Index at) FERRULE_LAMBDA { store(out + at, best[i], pixels.lanes); });
  });
}

// The first maximum wins, and the last NaN. A window that holds only padding has the tap -1.
void max_pool(const RowTaps& row, const float* image, float* out, std::int32_t* taps) {
  if (!taps) return max_pool_values(row, image, out);
  for_each_output(row, [&]<int Count>(const Pixels<Count>& pixels) FERRULE_LAMBDA {
    Floats best[Count];
    Ints best_tap[Count];
    const Tap* const xs = row.xs + row.starts[pixels.first];
    const bool empty = row.ys == row.ys_end || xs == row.xs + row.starts[pixels.first + 1];
    pixels.each([&](int i, Index) FERRULE_LAMBDA {
      best[i] = splat(-kInfinity);
      best_tap[i] = Ints{} + std::int32_t(empty ? -1 : row.ys->weight + xs->weight);
    });
    pixels.each_tap([&](Index source, Index tap) FERRULE_LAMBDA {
      pixels.each([&](int i, Index) FERRULE_LAMBDA {
        const Floats value = pixels.read(image, source, i);
        const Ints better = (value > best[i]) | (value != value);
        best[i] = better ? value : best[i];
        best_tap[i] = better ? Ints{} + std::int32_t(tap) : best_tap[i];
      });
    });
    pixels.each([&](int i, Index at) FERRULE_LAMBDA {
      store(out + at, best[i], pixels.lanes);
      store(taps + at, Floats(best_tap[i]), pixels.lanes);
    });
  });
}

// Gathers from every window that covers a pixel, so that rows can be written in parallel.
void max_pool_backward(const RowTaps& row, const float* grad, const std::int32_t* taps,
                       float* out) {
  for_each_output(row, [&]<int Count>(const Pixels<Count>& pixels) FERRULE_LAMBDA {
    Floats sums[Count] = {};
    pixels.each_tap([&](Index source, Index tap) FERRULE_LAMBDA {
      pixels.each([&](int i, Index) FERRULE_LAMBDA {
        const Ints chosen = Ints(pixels.read(taps, source, i)) == std::int32_t(tap);
        sums[i] += Floats(chosen & Ints(pixels.read(grad, source, i)));
      });
    });
    pixels.each([&](int i, Index at) FERRULE_LAMBDA { store(out + at, sums[i], pixels.lanes); });
  });
}

void sum_pool(const RowTaps& row, const float* image, float* out) {
  for_each_output(row, [&]<int Count>(const Pixels<Count>& pixels) FERRULE_LAMBDA {
    Floats sums[Count] = {};
    pixels.each_tap([&](Index source, Index) FERRULE_LAMBDA {
      pixels.each([&](int i, Index) FERRULE_LAMBDA { sums[i] += pixels.read(image, source, i); });
    });
    pixels.each([&](int i, Index at) FERRULE_LAMBDA { store(out + at, sums[i], pixels.lanes); });
  });
}

}  // namespace
}  // namespace ferrule
