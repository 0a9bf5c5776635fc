// The register-tiled micro-kernel, and the two ways in which it is fed.
#pragma once

#include "simd/epilogue.h"
#include "simd/pack.h"

namespace ferrule {
namespace {

// Asks for memory bit by bit, so that it arrives while a tile is being summed.
struct Fetcher {
  std::uintptr_t address, step;

  // The share of one tile, in `depth` steps.
  FERRULE_INLINE Fetcher(const float* next, Index floats_per_step, Index tile, Index depth)
      : address(std::uintptr_t(next) + tile * depth * floats_per_step * sizeof(float)),
        step(floats_per_step * sizeof(float)) {}

  FERRULE_INLINE void advance() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    // Only few rows, in the widest registers, use more than a line of B in each step.
    if (kLanes == 16 && __builtin_expect(step > 64, false))
      __builtin_prefetch(reinterpret_cast<const void*>(address + 64), 0, 2);
    address += step;
  }
};

// Sums that stay in registers.
template <int Height, int Vectors>
struct Tile {
  Floats sums[Height][Vectors] = {};

  // Adds the product of a column of A and a row of B.
  FERRULE_INLINE void add(const float* const (&a)[Height], Index offset, const float* b) {
    Floats row[Vectors];
    FERRULE_UNROLL
    for (int v = 0; v < Vectors; ++v) row[v] = load(b + v * kLanes);
    FERRULE_UNROLL
    for (int i = 0; i < Height; ++i) {
      const Floats scale = splat(a[i][offset]);
      FERRULE_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[i][v] = multiply_add(sums[i][v], scale, row[v]);
    }
  }

  // Calls body(sum, i, v) on each sum.
  template <class Body>
  FERRULE_INLINE void each(const Body& body) {
    FERRULE_UNROLL
    for (int i = 0; i < Height; ++i) {
      FERRULE_UNROLL
      for (int v = 0; v < Vectors; ++v) body(sums[i][v], i, v);
    }
  }
};

// kBand rows of a block, or the rest if that is too few for a tile more. The last row is repeated,
// so that a tile can always be full.
struct Band {
  const float* a[kBand + 12];
  Index c[kBand + 12];
  const Index* a_depth;
  int count;
  Index number;
  // Tiles take turns to fetch the next band of A and the next block of B, so many floats a step.
  const float* next_a;
  Index a_floats, b_floats;
  // The part of the depth that is being summed, and where sums wait between parts.
  Index from, to;
  Floats (*waiting)[kTileVectors];
};

template <int Height, int Vectors>
FERRULE_INLINE void finish_tile(Tile<Height, Vectors>& tile, const Epilogue& epilogue,
                                FirstLanes last, float* c, const Index* rows, int count) {
  const auto read = [&](const float* row, int v) FERRULE_LAMBDA {
    return v + 1 < Vectors ? load(row + v * kLanes) : last.load(row + v * kLanes);
  };
  const auto write = [&](float* row, int v, Floats value) FERRULE_LAMBDA {
    v + 1 < Vectors ? store(row + v * kLanes, value) : last.store(row + v * kLanes, value);
  };
  if (epilogue.bias) {
    tile.each([&](Floats& sum, int, int v) FERRULE_LAMBDA { sum += read(epilogue.bias, v); });
  }
  if (epilogue.residual && epilogue.activation.function == Map::copy) {
    // One row is finished before the next is read, since these may overlap.
    FERRULE_UNROLL
    for (int i = 0; i < Height; ++i) {
      if (i >= count) break;
      const Index row = rows[i];
      FERRULE_UNROLL
      for (int v = 0; v < Vectors; ++v)
        write(c + row, v, tile.sums[i][v] + read(epilogue.residual + row, v));
    }
    return;
  }
  if (epilogue.residual) {
    tile.each([&](Floats& sum, int i, int v)
                  FERRULE_LAMBDA { sum += read(epilogue.residual + rows[i], v); });
  }
  with_activation(epilogue.activation, [&](const auto& f) FERRULE_LAMBDA {
    FERRULE_UNROLL
    for (int i = 0; i < Height; ++i) {
      float* const row = c + rows[i];
      FERRULE_UNROLL
      for (int v = 0; v < Vectors; ++v) write(row, v, f(tile.sums[i][v]));
    }
  });
}

// Enough sums to hide their latency, if the registers allow.
template <int Vectors>
constexpr int kTileHeight = Vectors == 1                        ? 8
                            : Vectors == 3 && kTileVectors == 3 ? 4
                                                                : 6;

// Calls body<Height>(first, last) on the rows, in tiles of the heights that leave the fewest
// unused.
template <int Vectors, class Body>
FERRULE_INLINE void with_heights(int rows, const Body& body) {
  constexpr int kHeight = kTileHeight<Vectors>;
  const int tiles = (rows + kHeight - 1) / kHeight, spare = tiles * kHeight - rows;
  const bool exact = spare <= tiles;
  const int tall = (tiles - (exact ? spare : 1)) * kHeight;
  if (tall > 0) body.template operator()<kHeight>(0, tall);
  if (tall == rows) return;
  if (exact) return body.template operator()<kHeight - 1>(tall, rows);
  body.template operator()<kShortTile>(tall, rows);
}

// Not inlined, so that each tile shape has the whole register file to itself.
template <int Height, int Vectors>
__attribute__((noinline)) void multiply_tiles(const BlockGemm& block, const Band& band, int first,
                                              int last, Index number) {
  constexpr Index kShallow = 32;  // Such a tile ends before its part of C could arrive.
  const Panel& panel = block.panels[number];
  const PackedPanel packed = block.b[number];
  const Index depth = band.to - band.from;
  const float* const start = packed.data + band.from * Vectors * kLanes;
  const FirstLanes lanes{panel.width - (Vectors - 1) * kLanes};
  float* const c = block.c + panel.c_offset;
  Epilogue epilogue = block.epilogue;
  if (epilogue.bias) epilogue.bias += panel.column;
  if (epilogue.residual) epilogue.residual += panel.c_offset;
  constexpr Index kTiles = kBand / kTileHeight<Vectors>;
  for (Index row = first, tile = first / kTileHeight<Vectors>; row < last; row += Height, ++tile) {
    const float* a[Height];
    FERRULE_UNROLL
    for (int i = 0; i < Height; ++i) a[i] = band.a[row + i];
    Fetcher fetcher(packed.data, 0, 0, 0);
    if (depth > kShallow && band.to == block.depth) {
      FERRULE_UNROLL
      for (int i = 0; i < Height; ++i) {
        const Index at = band.c[row + i];
        FERRULE_UNROLL
        for (int j = 0; j < Vectors * kLanes; j += 16) {
          __builtin_prefetch(c + at + j, 1);
          if (epilogue.residual) __builtin_prefetch(epilogue.residual + at + j);
        }
      }
    }
    if (block.streamed) {
      fetcher = {start + depth * Vectors * kLanes, band.b_floats, tile, depth};
    } else if (band.a_floats && tile % 2) {
      fetcher = {band.next_a, band.a_floats, (number * kTiles + tile) / 2, depth};
    } else if (packed.next != packed.data) {
      fetcher = {packed.next, band.b_floats, (band.number * kTiles + tile) >> (band.a_floats > 0),
                 depth};
    }

    Tile<Height, Vectors> sums;
    if (band.from > 0) {
      sums.each([&](Floats& sum, int i, int v) FERRULE_LAMBDA { sum = band.waiting[row + i][v]; });
    }
    const float* b = start;
    const Index* offset = band.a_depth + band.from;
    const Index* const end = offset + depth;
    do {
      sums.add(a, *offset, b);
      fetcher.advance();
      b += Vectors * kLanes;
    } while (++offset != end);
    if (band.to < block.depth) {
      sums.each([&](Floats& sum, int i, int v) FERRULE_LAMBDA { band.waiting[row + i][v] = sum; });
      continue;
    }
    finish_tile(sums, epilogue, lanes, c, band.c + row, last - int(row));
  }
}

// Calls body<Vectors>() for a panel of this padded width.
template <int Vectors = kTileVectors, class Body>
FERRULE_INLINE void with_vectors(int padded, const Body& body) {
  if constexpr (Vectors > 1) {
    if (padded < Vectors * kLanes) return with_vectors<Vectors - 1>(padded, body);
  }
  body.template operator()<Vectors>();
}

// A gathered band is [group][depth][kGroup]. No register tile straddles two groups.
constexpr Index kGroup = 12;

struct GatheredOffsets {
  Index at[kMaxDepth] = {};
  constexpr GatheredOffsets() {
    for (Index k = 0; k < kMaxDepth; ++k) at[k] = k * kGroup;
  }
};

void gather_band(const BlockGemm& block, Index first, Index count) {
  constexpr Index kAhead = 8, kLine = 16;
  const Index depth = block.depth;
  const Index* const rows = block.a_rows + first;
  const Index copied = consecutive(rows, count) ? count / kGroup * kGroup : 0;
  for (Index k = 0; k < depth; ++k) {
    const float* const from = block.a + block.a_depth[k];
    const float* const later = block.a + block.a_depth[min(k + kAhead, depth - 1)] + rows[0];
    for (Index i = 0; i < copied; i += kLine) __builtin_prefetch(later + i);
    float* const to = block.gathered + k * kGroup;
    for (Index i = 0; i < copied; i += kGroup) {
      __builtin_memcpy(to + i * depth, from + rows[i], kGroup * sizeof(float));
    }
    for (Index i = copied; i < count; i += kGroup) {
      for (Index j = 0; j < kGroup; ++j) to[i * depth + j] = from[rows[min(i + j, count - 1)]];
    }
  }
}

// to[i] = start + from[i] * scale, in whole registers: a shallow band would notice a slower way.
template <class T>
FERRULE_INLINE void copy_offsets(const Index* from, int count, Index start, Index scale, T* to) {
  using Offsets = Index __attribute__((vector_size(sizeof(Floats))));
  int i = 0;
  for (; i + kLanes / 2 <= count; i += kLanes / 2)
    store(to + i, start + load<Offsets>(from + i) * scale);
  for (; i < count; ++i) to[i] = T(start + from[i] * scale);
}

void multiply_block(const BlockGemm& block) {
  static constexpr GatheredOffsets kOffsets;
  const Index tiles = (block.rows - 1) / kTileHeight<kTileVectors> + 1;
  constexpr Index kSlice = 64;
  Floats waiting[kBand + 12][kTileVectors];
  Band band;
  band.waiting = waiting;
  // Only rows of A that follow on in memory are fetched ahead.
  const Index stride =
      block.rows > 2 * kBand && !block.gathered ? block.a_rows[1] - block.a_rows[0] : 0;
  const Index span = block.a_depth[block.depth - 1] + 1 - stride;
  band.a_floats = stride > 1 && stride <= block.depth
                      ? (12 * stride - 1) / (block.depth * block.panel_count) + 1
                      : 0;
  band.b_floats = ((band.a_floats ? 2 : 1) * kTileVectors * kLanes - 1) / tiles + 1;
  band.a_depth = block.gathered ? kOffsets.at : block.a_depth;
  for (Index first = 0; first < block.rows; first += band.count) {
    band.number = first / kBand;
    const Index left = block.rows - first;
    band.count = int(left < kBand + 6 && !block.gathered ? left : min(kBand, left));
    band.next_a = block.a + block.a_rows[min(first + kBand, block.rows - 1)] + span;
    copy_offsets(block.c_rows + first, band.count, 0, 1, band.c);
    if (block.gathered) {
      gather_band(block, first, band.count);
      for (int i = 0; i < band.count; ++i)
        band.a[i] = block.gathered + i / kGroup * kGroup * block.depth + i % kGroup;
    } else {
      copy_offsets(block.a_rows + first, band.count, Index(block.a), sizeof(float), band.a);
    }
    for (int i = band.count; i < band.count + kShortTile; ++i) {
      band.a[i] = band.a[i - 1], band.c[i] = band.c[i - 1];
    }
    for (Index p = 0; p < block.panel_count; ++p) {
      const Panel& panel = block.panels[p];
      for (band.from = 0; band.from < block.depth; band.from = band.to) {
        band.to = block.streamed ? min(band.from + kSlice, block.depth) : block.depth;
        with_vectors(panel.padded, [&]<int Vectors>() {
          with_heights<Vectors>(band.count, [&]<int Height>(int from, int to) {
            multiply_tiles<Height, Vectors>(block, band, from, to, p);
          });
        });
      }
      activate_stored(block.epilogue.activation, block.c + band.c[0] + panel.c_offset,
                      {band.count, panel.width}, band.c[1] - band.c[0]);
    }
  }
}

template <int Height, int Vectors>
__attribute__((noinline)) void multiply_rows(const PanelGemm& gemm, Index first, Index last,
                                             Fetcher& shared_fetcher) {
  constexpr int kWidth = Vectors * kLanes;
  const PanelGemm p = gemm;
  Fetcher fetcher = shared_fetcher;
  for (Index row = first; row < last; row += Height) {
    const float* a[Height];
    FERRULE_UNROLL
    for (int i = 0; i < Height; ++i) a[i] = p.a + min(row + i, last - 1) * p.a_row_stride;
    Tile<Height, Vectors> tile;
    const float* b = p.b.data;
    const float* const end = b + p.depth * kWidth;
    Index offset = 0;
    do {
      tile.add(a, offset, b);
      fetcher.advance();
      offset += p.a_depth_stride;
    } while ((b += kWidth) != end);
    tile.each([&](Floats& sum, int i, int v) FERRULE_LAMBDA {
      if (row + i >= last) return;
      float* const c = p.c + (row + i) * kWidth + v * kLanes;
      store(c, p.accumulate ? sum + load(c) : sum);
    });
  }
  shared_fetcher = fetcher;
}

void multiply_panel(const PanelGemm& p) {
  with_vectors(p.padded, [&]<int Vectors>() {
    constexpr int kHeight = kTileHeight<Vectors>;
    const int tiles = int(p.rows + kHeight - 1) / kHeight;
    Fetcher fetcher(p.b.next, p.b.next == p.b.data ? 0 : (p.padded - 1) / tiles + 1, 0, p.depth);
    with_heights<Vectors>(int(p.rows), [&]<int Height>(int first, int last) {
      multiply_rows<Height, Vectors>(p, first, last, fetcher);
    });
  });
}

}  // namespace
}  // namespace ferrule
