// Products so small that planning and packing them would take longer than the arithmetic.
#pragma once

#include "simd/vector.h"

namespace ferrule {
namespace {

template <int Count>
FERRULE_INLINE void tiny_rows(const MapOperand<float>& a, Index row, const Floats* b, Index depth,
                              float* out, Index width, int lanes) {
  Floats sums[Count] = {};
  for (Index k = 0; k < depth; ++k) {
    FERRULE_UNROLL
    for (int i = 0; i < Count; ++i) {
      sums[i] += a.data[(row + i) * a.row_stride + k * a.stride] * b[k];
    }
  }
  FERRULE_UNROLL
  for (int i = 0; i < Count; ++i) store(out + (row + i) * width, sums[i], lanes);
}

void tiny_product(const MapOperand<float>& shared_a, const MapOperand<float>& b, Rows size,
                  Index depth, float* out) {
  const MapOperand<float> a = shared_a;
  Floats panel[kTinyDepth];
  for (Index column = 0; column < size.columns; column += kLanes, out += kLanes) {
    const int lanes = int(min(kLanes, size.columns - column));
    for (Index k = 0; k < depth; ++k) {
      const float* const from = b.data + k * b.row_stride + column * b.stride;
      panel[k] = b.stride == 1 ? load(from, lanes) : Floats{};
      for (int j = 0; b.stride != 1 && j < lanes; ++j) panel[k][j] = from[j * b.stride];
    }
    Index row = 0;
    for (; row + 4 <= size.count; row += 4)
      tiny_rows<4>(a, row, panel, depth, out, size.columns, lanes);
    for (; row < size.count; ++row) tiny_rows<1>(a, row, panel, depth, out, size.columns, lanes);
  }
}

}  // namespace
}  // namespace ferrule
