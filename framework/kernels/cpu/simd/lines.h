// Reductions and searches of one row.
#pragma once

#include "simd/activations.h"

namespace ferrule {
namespace {

// The sum of term(i, lanes), whose other lanes are zero. Eight registers at a time are added in
// pairs, and their total goes on in double.
template <class Term>
FERRULE_INLINE double sum_terms(Index count, const Term& term) {
  using Half = float __attribute__((vector_size(2 * kLanes)));
  using Doubles = double __attribute__((vector_size(4 * kLanes)));
  Doubles low{}, high{};
  const auto keep = [&](Floats v) FERRULE_LAMBDA {
    low += __builtin_convertvector(load<Half>(&v), Doubles);
    high += __builtin_convertvector(load<Half>(reinterpret_cast<const float*>(&v) + kLanes / 2),
                                    Doubles);
  };
  Index i = 0;
  for (; i + 8 * kLanes <= count; i += 8 * kLanes) {
    const auto pair = [&](int at) FERRULE_LAMBDA {
      return term(i + at * kLanes, kLanes) + term(i + (at + 1) * kLanes, kLanes);
    };
    keep((pair(0) + pair(2)) + (pair(4) + pair(6)));
  }
  for_each_vector(count - i, [&](Index j, int lanes) FERRULE_LAMBDA { keep(term(i + j, lanes)); });
  using Two = double __attribute__((vector_size(16)));
  Two twos[kLanes / 4], sum{};
  low += high;
  __builtin_memcpy(twos, &low, sizeof low);
  for (const Two two : twos) sum += two;
  return sum[0] + sum[1];
}

double sum_line(const float* x, Index count) {
  return sum_terms(count, [=](Index i, int lanes) FERRULE_LAMBDA { return load(x + i, lanes); });
}

double squared_gaps(const float* a, const float* b, Index b_stride, Index count) {
  const Floats same = splat(*b);
  return sum_terms(count, [=](Index i, int lanes) FERRULE_LAMBDA {
    const Floats gap = load(a + i, lanes) - (b_stride ? load(b + i, lanes) : same);
    return lanes == kLanes ? gap * gap : Floats(Ints(gap * gap) & first_lanes(lanes));
  });
}

// Of `sign` times each element.
float largest(const float* x, Index count, float sign) {
  Floats most[2] = {splat(x[0] * sign), splat(x[0] * sign)};
  Ints missing{};
  const auto take = [&](Floats& into, Floats v) FERRULE_LAMBDA {
    into = v > into ? v : into;
    missing |= v != v;
  };
  Index i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    take(most[0], load(x + i) * sign);
    take(most[1], load(x + i + kLanes) * sign);
  }
  for_each_vector(count - i, [&](Index j, int lanes) FERRULE_LAMBDA {
    take(most[0], first_lanes(lanes) ? load(x + i + j, lanes) * sign : most[1]);
  });
  take(most[0], most[1]);
  float found = most[0][0];
  for (int lane = 1; lane < min(kLanes, count); ++lane) {
    found = most[0][lane] > found ? most[0][lane] : found;
  }
  return lane_bits(missing) ? __builtin_nanf("") : found;
}

double reduce_line(Map function, const float* x, Index count) {
  if (function == Map::add) return sum_line(x, count);
  return function == Map::maximum ? largest(x, count, 1) : -largest(x, count, -1);
}

template <class Test>
FERRULE_INLINE Index first_that(const float* x, Index count, const Test& test) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    if (const unsigned lanes = lane_bits(test(load(x + i)))) return i + __builtin_ctz(lanes);
  }
  while (i < count && !test(x[i])) ++i;
  return i;
}

Index first_equal(const float* x, Index count, float value) {
  return first_that(x, count, [=](auto v) FERRULE_LAMBDA { return (v == value) | (v != v); });
}

Index first_beyond(const float* x, Index count, float value, bool above) {
  if (above && value != value) return count;
  if (above) return first_that(x, count, [=](auto v) FERRULE_LAMBDA { return !(v <= value); });
  if (value != value) return first_that(x, count, [](auto v) FERRULE_LAMBDA { return v == v; });
  return first_that(x, count, [=](auto v) FERRULE_LAMBDA { return v < value; });
}

// As `softmax` does for a row. Sums go on in double after each block of rows.
void softmax_columns(const float* x, Rows size, Index stride, bool log, float* out) {
  constexpr Index kBlock = 64;
  alignas(64) float peaks[kSoftmaxBand], sums[kSoftmaxBand];
  double totals[kSoftmaxBand];
  const auto sweep = [&](Index first, Index end, const auto& body) FERRULE_LAMBDA {
    for (Index row = first; row < end; ++row) {
      for_each_vector(size.columns,
                      [&](Index j, int lanes) FERRULE_LAMBDA { body(row * stride + j, j, lanes); });
    }
  };
  sweep(0, 1, [&](Index, Index j, int) FERRULE_LAMBDA { store(peaks + j, splat(-kInfinity)); });
  sweep(0, size.count, [&](Index at, Index j, int lanes) FERRULE_LAMBDA {
    const Floats value = load(x + at, lanes), peak = load(peaks + j);
    store(peaks + j, value > peak ? value : peak);
  });
  for (Index j = 0; j < size.columns; ++j) totals[j] = 0;
  for (Index first = 0; first < size.count; first += kBlock) {
    sweep(0, 1, [&](Index, Index j, int) FERRULE_LAMBDA { store(sums + j, Floats{}); });
    sweep(first, min(first + kBlock, size.count), [&](Index at, Index j, int lanes) FERRULE_LAMBDA {
      const Floats shifted = load(x + at, lanes) - load(peaks + j), e = exp_nonpositive(shifted);
      store(out + at, log ? shifted : e, lanes);
      store(sums + j, load(sums + j) + e);
    });
    for (Index j = 0; j < size.columns; ++j) totals[j] += sums[j];
  }
  for (Index j = 0; j < size.columns; ++j) {
    sums[j] = log ? __builtin_logf(float(totals[j])) : float(1 / totals[j]);
  }
  sweep(0, size.count, [&](Index at, Index j, int lanes) FERRULE_LAMBDA {
    const Floats value = load(out + at, lanes);
    store(out + at, log ? value - load(sums + j) : value * load(sums + j), lanes);
  });
}

}  // namespace
}  // namespace ferrule
