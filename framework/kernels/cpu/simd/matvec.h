// Products of a few vectors and a matrix, which read the matrix once, in the order that it is
// stored.
#pragma once

#include "simd/pack.h"

namespace ferrule {
namespace {

// Rows read side by side: enough to hide the latency of memory and of the additions.
constexpr int kStreams = 8;

FERRULE_INLINE Quad sum_lanes_of_four(const Floats* v) {
  const Floats ab = mix_quads<0, 4, 1, 5>(v[0], v[1]) + mix_quads<2, 6, 3, 7>(v[0], v[1]);
  const Floats cd = mix_quads<0, 4, 1, 5>(v[2], v[3]) + mix_quads<2, 6, 3, 7>(v[2], v[3]);
  return sum_quads(mix_quads<0, 1, 4, 5>(ab, cd) + mix_quads<2, 3, 6, 7>(ab, cd));
}

// `Xs` vectors from the i-th, by `Ws` rows from the j-th. read(from, lanes) loads part of a row.
template <int Xs, int Ws, auto read, class T>
FERRULE_INLINE void dot_tile(const Dots<T>& d, Index i, Index j, const T* later) {
  Floats sums[Xs][Ws] = {};
  const float* const x = d.x + i * d.x_stride;
  const T* const w = d.w + j * d.stride;
  for_each_vector(d.depth, [&](Index k, int lanes) FERRULE_LAMBDA {
    Floats values[Xs];
    FERRULE_UNROLL
    for (int a = 0; a < Xs; ++a) values[a] = load(x + a * d.x_stride + k, lanes);
    if (Xs > 1) __builtin_prefetch(later + k), __builtin_prefetch(later + d.stride + k);
    FERRULE_UNROLL
    for (int b = 0; b < Ws; ++b) {
      const Floats row = read(w + b * d.stride + k, lanes);
      FERRULE_UNROLL
      for (int a = 0; a < Xs; ++a) sums[a][b] = multiply_add(sums[a][b], values[a], row);
    }
  });
  FERRULE_UNROLL
  for (int a = 0; a < Xs; ++a) {
    float* const out = d.out + (i + a) * d.out_stride + j;
    if constexpr (Ws == 1) *out = sum_lanes(sums[a][0]);
    FERRULE_UNROLL
    for (int b = 0; b + 4 <= Ws; b += 4) store(out + b, sum_lanes_of_four(sums[a] + b));
  }
}

template <auto read, class T>
void dot_rows(const Dots<T>& shared) {
  constexpr int kMost = kTileVectors == 4 ? 4 : 2;  // vectors whose sums fit the registers
  const Dots<T> d = shared;
  Index j = 0;
  for (; j + kStreams <= d.count; j += kStreams) {
    Index i = 0, turn = 0;
    const auto take = [&]<int Xs>() FERRULE_LAMBDA {
      for (; i + Xs <= d.vectors; i += Xs) {
        // The first tiles take turns to fetch the next rows.
        for (Index at = j; at < j + kStreams; at += 4, turn += 2) {
          dot_tile<Xs, 4, read>(d, i, at,
                                d.w + (j + kStreams + min(turn, kStreams - 2)) * d.stride);
        }
      }
    };
    take.template operator()<kMost>();
    if constexpr (kMost > 2) take.template operator()<2>();
    if (i < d.vectors) dot_tile<1, kStreams, read>(d, i, j, d.w);
  }
  for (; j < d.count; ++j) {
    for (Index i = 0; i < d.vectors; ++i) dot_tile<1, 1, read>(d, i, j, d.w);
  }
}

FERRULE_INLINE Floats read_floats(const float* from, int lanes) { return load(from, lanes); }

// Adds `Rows` rows from the k-th. The factors of a lone vector stay in registers.
template <int Rows, bool IsLone, auto read, class T>
FERRULE_INLINE void add_rows(const Dots<T>& d, Index k) {
  Floats scales[Rows];
  FERRULE_UNROLL
  for (int b = 0; b < Rows; ++b) scales[b] = splat(d.x[k + b]);
  for_each_vector(d.count, [&](Index j, int lanes) FERRULE_LAMBDA {
    Floats rows[Rows];
    FERRULE_UNROLL
    for (int b = 0; b < Rows; ++b) rows[b] = read(d.w + (k + b) * d.stride + j, lanes);
    for (Index i = 0; i < (IsLone ? 1 : d.vectors); ++i) {
      Floats sum{};
      FERRULE_UNROLL
      for (int b = 0; b < Rows; ++b) {
        sum = multiply_add(sum, IsLone ? scales[b] : splat(d.x[i * d.x_stride + k + b]), rows[b]);
      }
      float* const out = d.out + i * d.out_stride + j;
      store(out, load(out, lanes) + sum, lanes);
    }
  });
}

template <auto read, class T>
void combine_rows(const Dots<T>& shared) {
  const Dots<T> d = shared;
  for (Index i = 0; i < d.vectors; ++i)
    __builtin_memset(d.out + i * d.out_stride, 0, d.count * sizeof(float));
  Index k = 0;
  for (; k + kStreams <= d.depth; k += kStreams) {
    d.vectors == 1 ? add_rows<kStreams, true, read>(d, k) : add_rows<kStreams, false, read>(d, k);
  }
  for (; k < d.depth; ++k) add_rows<1, false, read>(d, k);
}

}  // namespace
}  // namespace ferrule
