// The register-tiled micro-kernel, and the packing that feeds it.
#pragma once

#include "simd/vector.h"

namespace ferrule {
namespace {

using Quad = float __attribute__((vector_size(16)));

// Reads four floats from each of four columns, and writes them as four rows.
FERRULE_INLINE void transpose_quads(const float* b, const Index* columns, float* out, int stride) {
  const Quad c0 = load<Quad>(b + columns[0]), c1 = load<Quad>(b + columns[1]);
  const Quad c2 = load<Quad>(b + columns[2]), c3 = load<Quad>(b + columns[3]);
  const Quad low01 = __builtin_shufflevector(c0, c1, 0, 4, 1, 5);
  const Quad low23 = __builtin_shufflevector(c2, c3, 0, 4, 1, 5);
  const Quad high01 = __builtin_shufflevector(c0, c1, 2, 6, 3, 7);
  const Quad high23 = __builtin_shufflevector(c2, c3, 2, 6, 3, 7);
  store(out, __builtin_shufflevector(low01, low23, 0, 1, 4, 5));
  store(out + stride, __builtin_shufflevector(low01, low23, 2, 3, 6, 7));
  store(out + 2 * stride, __builtin_shufflevector(high01, high23, 0, 1, 4, 5));
  store(out + 3 * stride, __builtin_shufflevector(high01, high23, 2, 3, 6, 7));
}

bool consecutive(const Index* offsets, Index count) {
  for (Index i = 1; i < count; ++i) {
    if (offsets[i] != offsets[0] + i) return false;
  }
  return true;
}

void pack_panel(const float* b, const Index* rows, Index depth, const Index* columns,
                const Panel& panel, float* packed) {
  const int width = panel.width, stride = panel.vectors * kLanes;
  if (consecutive(columns, width)) {
    for (Index k = 0; k < depth; ++k) {
      const float* const from = b + rows[k] + columns[0];
      float* const to = packed + k * stride;
      for_each_vector(width, [&](Index j, int lanes) { store(to + j, load(from + j, lanes)); });
    }
    return;
  }
  if (width < stride) {
    for (Index k = 1; k <= depth; ++k) store(packed + k * stride - kLanes, Floats{});
  }
  const auto gather = [&](Index first_row, Index last_row, int first_column) {
    for (Index k = first_row; k < last_row; ++k) {
      const float* const from = b + rows[k];
      FERRULE_UNROLL
      for (int j = first_column; j < width; ++j) packed[k * stride + j] = from[columns[j]];
    }
  };
  const Index quad_rows = consecutive(rows, depth) ? depth / 4 * 4 : 0;
  const int quad_columns = width / 4 * 4;
  for (int j = 0; j < quad_columns; j += 4) {
    for (Index k = 0; k < quad_rows; k += 4) {
      transpose_quads(b + rows[0] + k, columns + j, packed + k * stride + j, stride);
    }
  }
  gather(0, quad_rows, quad_columns);
  gather(quad_rows, depth, 0);
}

// Up to kRowGroup rows of a block. `a` repeats its last row, so that a tile can always be full.
struct RowGroup {
  const float* a[kRowGroup];
  float* c[kRowGroup];
  const Index* a_depth;
  int count;
};

template <int Rows, int Vectors>
FERRULE_INLINE void multiply_tile(const BlockProduct& block, const RowGroup& group, int first_row,
                                  const Panel& panel, const float* b) {
  const int last_lanes = panel.width - (Vectors - 1) * kLanes;
  const auto lanes = [&](int v) { return v == Vectors - 1 ? last_lanes : kLanes; };

  const float* a[Rows];
  Floats sums[Rows][Vectors];
  FERRULE_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const Floats start =
        block.bias ? load(block.bias + panel.column + v * kLanes, lanes(v)) : Floats{};
    FERRULE_UNROLL
    for (int i = 0; i < Rows; ++i) sums[i][v] = start;
  }
  FERRULE_UNROLL
  for (int i = 0; i < Rows; ++i) a[i] = group.a[first_row + i];

  const Index* offset = group.a_depth;
  const Index* const end = offset + block.depth;
  do {
    Floats row[Vectors];
    FERRULE_UNROLL
    for (int v = 0; v < Vectors; ++v) row[v] = load(b + v * kLanes);
    FERRULE_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Floats scale = splat(a[i][*offset]);
      FERRULE_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[i][v] += scale * row[v];
    }
    b += Vectors * kLanes;
  } while (++offset != end);

  const bool accumulate = block.accumulate;
  const Index c_offset = panel.c_offset;
  const int rows = group.count - first_row;
  FERRULE_UNROLL
  for (int i = 0; i < Rows; ++i) {
    if (i >= rows) break;
    float* const c = group.c[first_row + i] + c_offset;
    FERRULE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      if (accumulate) sums[i][v] += load(c + v * kLanes, lanes(v));
      store(c + v * kLanes, sums[i][v], lanes(v));
    }
  }
}

// Not inlined, so that each tile shape has the whole register file to itself.
template <int Vectors>
__attribute__((noinline)) void multiply_panel(const BlockProduct& block, const RowGroup& group,
                                              const Panel& panel, const float* b) {
  constexpr int kRows = Vectors == 3 && kTileVectors == 3 ? 4 : 6;
  static_assert(kRowGroup % kRows == 0);
  for (int i = 0; i < group.count; i += kRows) {
    multiply_tile<kRows, Vectors>(block, group, i, panel, b);
  }
}

template <int Vectors = kTileVectors>
FERRULE_INLINE void multiply_any_panel(const BlockProduct& block, const RowGroup& group,
                                       const Panel& panel, const float* b) {
  if constexpr (Vectors > 1) {
    if (panel.vectors < Vectors) return multiply_any_panel<Vectors - 1>(block, group, panel, b);
  }
  multiply_panel<Vectors>(block, group, panel, b);
}

struct PackedOffsets {
  Index at[kMaxDepth] = {};
  constexpr PackedOffsets() {
    for (Index k = 0; k < kMaxDepth; ++k) at[k] = k * kRowGroup;
  }
};

// Copies a group's rows of A to [depth][kRowGroup], and points the group there.
void pack_group(RowGroup& group, bool adjacent_rows, Index depth, float* packed) {
  static constexpr PackedOffsets kOffsets;
  for (Index k = 0; k < depth; ++k) {
    float* const to = packed + k * kRowGroup;
    if (adjacent_rows) {
      __builtin_memcpy(to, group.a[0] + group.a_depth[k], kRowGroup * sizeof(float));
    } else {
      for (int i = 0; i < kRowGroup; ++i) to[i] = group.a[i][group.a_depth[k]];
    }
  }
  for (int i = 0; i < kRowGroup; ++i) group.a[i] = packed + i;
  group.a_depth = kOffsets.at;
}

void multiply_block(const BlockProduct& block) {
  alignas(64) float packed_a[kMaxDepth * kRowGroup];
  for (Index first = 0; first < block.rows; first += kRowGroup) {
    RowGroup group;
    group.count = int(min(kRowGroup, block.rows - first));
    group.a_depth = block.a_depth;
    for (int i = 0; i < kRowGroup; ++i) {
      const Index row = first + min(i, group.count - 1);
      group.a[i] = block.a + block.a_rows[row];
      group.c[i] = block.c + block.c_rows[row];
    }
    if (block.pack_a) {
      const bool adjacent =
          group.count == kRowGroup && consecutive(block.a_rows + first, kRowGroup);
      pack_group(group, adjacent, block.depth, packed_a);
    }
    const float* b = block.packed_b;
    for (Index p = 0; p < block.panel_count; ++p) {
      multiply_any_panel(block, group, block.panels[p], b);
      b += block.depth * block.panels[p].vectors * kLanes;
    }
  }
}

}  // namespace
}  // namespace ferrule
