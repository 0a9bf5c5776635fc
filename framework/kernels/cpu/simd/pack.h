// Copies that put a matrix in the order in which it will be read.
#pragma once

#include "simd/vector.h"

namespace ferrule {
namespace {

// Four floats from each of the offsets that lie four apart.
template <class Vector>
FERRULE_INLINE Vector load_quads(const float* from, const Index* offsets) {
  using Eight = float __attribute__((vector_size(32)));
  if constexpr (sizeof(Vector) == sizeof(Quad)) {
    return load<Quad>(from + offsets[0]);
  } else if constexpr (sizeof(Vector) == sizeof(Eight)) {
    return __builtin_shufflevector(load_quads<Quad>(from, offsets),
                                   load_quads<Quad>(from, offsets + 4), 0, 1, 2, 3, 4, 5, 6, 7);
  } else {
    return __builtin_shufflevector(load_quads<Eight>(from, offsets),
                                   load_quads<Eight>(from, offsets + 8), 0, 1, 2, 3, 4, 5, 6, 7, 8,
                                   9, 10, 11, 12, 13, 14, 15);
  }
}

// Picks alike within each four lanes. From 4 on, the numbers stand for those of `b`.
template <int... Picks, class Vector>
FERRULE_INLINE Vector mix_quads(Vector a, Vector b) {
  constexpr int kSize = sizeof(Vector) / sizeof(float), kGap = kSize - 4;
#define FERRULE_QUAD(at) (at + Picks + Picks / 4 * kGap)...
  if constexpr (kSize == 4) {
    return __builtin_shufflevector(a, b, FERRULE_QUAD(0));
  } else if constexpr (kSize == 8) {
    return __builtin_shufflevector(a, b, FERRULE_QUAD(0), FERRULE_QUAD(4));
  } else {
    return __builtin_shufflevector(a, b, FERRULE_QUAD(0), FERRULE_QUAD(4), FERRULE_QUAD(8),
                                   FERRULE_QUAD(12));
  }
#undef FERRULE_QUAD
}

// Reads four floats at an offset for each lane, and writes the first of each, the second, and so
// on.
template <class Vector>
FERRULE_INLINE void transpose_quads(const float* from, const Index* offsets, float* to,
                                    Index stride) {
  const Vector a = load_quads<Vector>(from, offsets), b = load_quads<Vector>(from, offsets + 1);
  const Vector c = load_quads<Vector>(from, offsets + 2), d = load_quads<Vector>(from, offsets + 3);
  const Vector low_ab = mix_quads<0, 4, 1, 5>(a, b), low_cd = mix_quads<0, 4, 1, 5>(c, d);
  const Vector high_ab = mix_quads<2, 6, 3, 7>(a, b), high_cd = mix_quads<2, 6, 3, 7>(c, d);
  store(to, mix_quads<0, 1, 4, 5>(low_ab, low_cd));
  store(to + stride, mix_quads<2, 3, 6, 7>(low_ab, low_cd));
  store(to + 2 * stride, mix_quads<0, 1, 4, 5>(high_ab, high_cd));
  store(to + 3 * stride, mix_quads<2, 3, 6, 7>(high_ab, high_cd));
}

// A colour image's planes, as pixels. Returns how many it has done.
Index interleave_three(const float* from, const Index* rows, Index columns, float* to) {
  Index j = 0;
  for (; j + kLanes <= columns; j += kLanes) {
    const Floats red = load(from + rows[0] + j), green = load(from + rows[1] + j);
    const Floats blue = load(from + rows[2] + j);
    FERRULE_UNROLL
    for (int v = 0; v < 3; ++v) {
      const Ints place = lane_numbers() + v * kLanes, pixel = place / 3, plane = place % 3;
      const Floats other = plane == 1 ? shuffle(green, pixel) : shuffle(blue, pixel);
      store(to + 3 * j + v * kLanes, plane == 0 ? shuffle(red, pixel) : other);
    }
  }
  return j;
}

void transpose(const float* from, const Index* rows, Index row_count, Index columns, float* to,
               Index stride) {
  constexpr Index kLine = 16;  // Each line that is read is used up before the next one.
  if (row_count == 3 && stride == 3) {
    const Index done = interleave_three(from, rows, columns, to);
    from += done, columns -= done, to += 3 * done;
  }
  const Index quad_rows = row_count / 4 * 4, quad_columns = columns / 4 * 4;
  for (Index first = 0; first < quad_columns; first += kLine) {
    const Index last = min(first + kLine, quad_columns);
    Index i = 0;
    const auto take = [&]<class Vector>() FERRULE_LAMBDA {
      for (constexpr Index kRows = sizeof(Vector) / sizeof(float); i + kRows <= row_count;
           i += kRows) {
        for (Index j = first; j < last; j += 4) {
          transpose_quads<Vector>(from + j, rows + i, to + j * stride + i, stride);
        }
      }
    };
    take.template operator()<Floats>();
    take.template operator()<Quad>();
  }
  for (Index i = quad_rows; i < row_count; ++i) {
    for (Index j = 0; j < quad_columns; ++j) to[j * stride + i] = from[rows[i] + j];
  }
  for (Index j = quad_columns; j < columns; ++j) {
    for (Index i = 0; i < row_count; ++i) to[j * stride + i] = from[rows[i] + j];
  }
}

bool consecutive(const Index* offsets, Index count) {
  for (Index i = 1; i < count; ++i) {
    if (offsets[i] != offsets[0] + i) return false;
  }
  return true;
}

void pack_rows(const float* b, const Index* rows, Index depth, const Panel* panels,
               Index panel_count, float* packed, Index panel_floats) {
  // Distant rows are beyond what the processor fetches by itself.
  constexpr Index kAhead = 6, kLine = 16, kWidest = kTileVectors * kLanes;
  for (Index k = 0; k < depth; ++k) {
    const float* from = b + rows[k];
    const Index later = rows[min(k + kAhead, depth - 1)] - rows[k];
    for (Index p = 0; p < panel_count; ++p) {
      const int width = panels[p].width;
      float* const to = packed + p * panel_floats + k * panels[p].padded;
      FERRULE_UNROLL
      for (int j = 0; j < kWidest; j += kLine) __builtin_prefetch(from + later + j);
      if (width == kWidest) {
        FERRULE_UNROLL
        for (int j = 0; j < kWidest; j += kLanes) store(to + j, load(from + j));
      } else {
        for_each_vector(width, [&](Index j, int lanes) { store(to + j, load(from + j, lanes)); });
      }
      from += width;
    }
  }
}

void pack_panel(const float* b, const Index* rows, Index depth, const Index* columns,
                const Panel& panel, float* packed) {
  const int width = panel.width, stride = panel.padded;
  if (consecutive(columns, width))
    return pack_rows(b + columns[0], rows, depth, &panel, 1, packed, 0);
  if (width < stride) {
    for (Index k = 1; k <= depth; ++k) store(packed + k * stride - kLanes, Floats{});
  }
  if (consecutive(rows, depth))
    return transpose(b + rows[0], columns, width, depth, packed, stride);
  for (Index k = 0; k < depth; ++k) {
    const float* const from = b + rows[k];
    FERRULE_UNROLL
    for (int j = 0; j < width; ++j) packed[k * stride + j] = from[columns[j]];
  }
}

}  // namespace
}  // namespace ferrule
