// Pooling, and the patches that turn a convolution into a matrix product. A gradient is gathered
// by each input element from the windows that cover it: no atomics, so results repeat.
#include "columns.cuh"

// One dimension of a sliding window.
struct Slide {
  Divisor input, output, kernel, stride;
  Index padding, dilation;

  // What a tap joins `position` to, or -1 for nothing. Forward, that is the input under the window
  // at an output position. Backward, it is the window whose tap lies on an input position.
  __device__ Index across(Index position, Index tap, bool backward) const {
    if (!backward) {
      const Index at = position * stride - padding + tap * dilation;
      return at >= 0 && at < input ? at : -1;
    }
    const Index start = position + padding - tap * dilation;
    if (start < 0) return -1;
    const Index at = stride == 1 ? start : start / stride;
    return at * stride == start && at < output ? at : -1;
  }

  __device__ Divisor written(bool backward) const { return backward ? input : output; }
  __device__ Index read(bool backward) const { return backward ? output : input; }
};

// An index taken apart as (outer * height + y) * width + x.
struct Position {
  Index outer, y, x;

  __device__ Position(Index i, Divisor height, Divisor width) {
    const Index row = i / width;
    x = i - row * width;
    outer = row / height;
    y = row - outer * height;
  }
};

// A window that slides over images stored as [batch][height][width][channels].
struct Window {
  Index batch;
  Divisor channels;
  Slide y, x;

  __device__ Index elements_written(bool backward) const {
    return batch * y.written(backward) * x.written(backward) * channels;
  }

  // Calls visit(tap, offset) for each element that the taps join element i to, row by row.
  template <class Visit>
  __device__ void for_each_tap(Index i, bool backward, Visit visit) const {
    const Position pixel(i / channels, y.written(backward), x.written(backward));
    const Index channel = i % channels, top = pixel.outer * y.read(backward);
    ROLLED for (int tap_y = 0; tap_y < y.kernel; ++tap_y) {
      const Index row = y.across(pixel.y, tap_y, backward);
      if (row < 0) continue;
      ROLLED for (int tap_x = 0; tap_x < x.kernel; ++tap_x) {
        const Index column = x.across(pixel.x, tap_x, backward);
        if (column < 0) continue;
        const Index at = ((top + row) * x.read(backward) + column) * channels + channel;
        visit(tap_y * int(x.kernel) + tap_x, at);
      }
    }
  }
};

// `taps` gets the place of each maximum within its window.
template <class T>
__device__ void max_pool(const Window& w, Buffer<T> out, Buffer<T> x, int* taps) {
  FOR_EACH_THREAD(i, w.elements_written(false)) {
    T best = -INFINITY;
    int best_tap = -1;
    w.for_each_tap(i, false, [&](int tap, Index at) {
      const T value = x[at];
      if (best_tap < 0 || value > best || value != value) {
        best = value;
        best_tap = tap;
      }
    });
    out.set(i, best);
    taps[i] = best_tap;
  }
}

// Sums what the taps reach. With `taps` that is the gradient of max pooling, and with `filters`,
// which are [y][x][channel], a depthwise convolution or its gradient.
template <class T>
__device__ void sum_taps(const Window& w, bool backward, Buffer<T> out, Buffer<T> x,
                         const int* taps, Buffer<T> filters) {
  FOR_EACH_THREAD(i, w.elements_written(backward)) {
    const Index channel = i % w.channels;
    T total = 0;
    w.for_each_tap(i, backward, [&](int tap, Index at) {
      if (taps && taps[at] != tap) return;
      total += x[at] * filters.value_or(tap * w.channels + channel, 1);
    });
    out.set(i, total);
  }
}

#define POOLING(T)                                                                         \
  KERNEL max_pool_##T(Window w, Buffer<T> out, Buffer<T> x, int* taps) {                   \
    max_pool(w, out, x, taps);                                                             \
  }                                                                                        \
  KERNEL sum_taps_##T(Window w, int backward, Buffer<T> out, Buffer<T> x, const int* taps, \
                      Buffer<T> filters) {                                                 \
    sum_taps(w, backward, out, x, taps, filters);                                          \
  }
FOR_FLOATS(POOLING)

// The gradient of depthwise filters, as out[channel][tap]. It is a sum down the columns of a matrix
// that is never stored, with a row for each output pixel and the columns [tap][channel].
template <int W>
__device__ void depthwise_grad(const Columns& c, float* partials, const Window& w, Floats out,
                               Floats grad, Floats x) {
  const Place<W> channels = Place<W>(w.channels.size);
  const auto start = [&](Place<W> column) {
    const Place<W> tap = column / w.channels, channel = column - tap * channels;
    const Index tap_y = tap / w.x.kernel, tap_x = tap - tap_y * w.x.kernel;
    return [&, channel, tap_y, tap_x](Sums<W>& sums, Place<W> row) {
      const Place<W> line = row / w.x.output, image = line / w.y.output;
      const Index top = w.y.across(line - image * w.y.output, tap_y, false);
      const Index left = w.x.across(row - line * w.x.output, tap_x, false);
      const Place<W> pixel = Place<W>((image * w.y.input + top) * w.x.input + left);
      const Pack<W> g = load<W>(grad, row * channels + channel);
      const Pack<W> y = top < 0 || left < 0 ? Pack<W>{} : load<W>(x, pixel * channels + channel);
      UNROLLED(k, W) sums[k] += g[k] * y[k];
    };
  };
  down_columns<W, Sums<W>>(c, partials, start, [&](Sums<W> sums, Place<W> column) {
    const Index tap = column / w.channels, channel = column - tap * channels;
    UNROLLED(k, W) out.set((channel + k) * w.y.kernel * w.x.kernel + tap, sums[k]);
  });
}

#define DEPTHWISE(W)                                                                       \
  KERNEL depthwise_grad_##W(Columns c, float* partials, Window w, Floats out, Floats grad, \
                            Floats x) {                                                    \
    depthwise_grad<W>(c, partials, w, out, grad, x);                                       \
  }
FOR_WIDTHS(DEPTHWISE)

struct alignas(16) Wide {
  Bits low, high;
};

template <class Unit>
__device__ void copy_or_clear(Untyped out, Index i, Untyped x, Index at) {
  out.at<Unit>(i) = at < 0 ? Unit{} : x.at<Unit>(at);
}

// Writes out[pixel][group][y][x][channel] for `pixels` pixels from `first` on. Neighbouring
// channels move together in units of `unit` bytes, and `w` counts the channels of one group in
// those.
KERNEL patches(Window w, int backward, Divisor groups, Index first, Index pixels, int unit,
               Untyped out, Untyped x) {
  const Index taps = w.y.kernel * w.x.kernel;
  FOR_EACH_THREAD(i, pixels * groups * taps * w.channels) {
    const Position tap(i / w.channels, w.y.kernel, w.x.kernel);
    const Index patch = groups == 1 ? tap.outer : tap.outer / groups;
    const Position pixel(first + patch, w.y.written(backward), w.x.written(backward));
    const Index row = w.y.across(pixel.y, tap.y, backward);
    const Index column = w.x.across(pixel.x, tap.x, backward);
    const Index source = (pixel.outer * w.y.read(backward) + row) * w.x.read(backward) + column;
    const Index channel = (tap.outer - patch * groups) * w.channels + i % w.channels;
    const Index at = row < 0 || column < 0 ? -1 : source * groups * w.channels + channel;
    if (unit == 16) copy_or_clear<Wide>(out, i, x, at);
    if (unit == 8) copy_or_clear<Bits>(out, i, x, at);
    if (unit == 4) copy_or_clear<unsigned>(out, i, x, at);
    if (unit == 2) copy_or_clear<unsigned short>(out, i, x, at);
  }
}
