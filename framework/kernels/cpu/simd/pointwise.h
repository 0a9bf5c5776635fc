// Loops over single elements.
#pragma once

#include "simd/activations.h"

namespace ferrule {
namespace {

__attribute__((noinline)) Floats gather(const float* from, Index stride, int lanes) {
  Floats v{};
  for (int lane = 0; lane < lanes; ++lane) v[lane] = from[lane * stride];
  return v;
}

FERRULE_INLINE Floats read(const MapOperand<float>& x, Index row, Index i, int lanes) {
  const float* const from = x.data + row * x.row_stride;
  if (__builtin_expect(x.stride == 1, true)) return load(from + i, lanes);
  return x.stride == 0 ? splat(*from) : gather(from + i * x.stride, x.stride, lanes);
}

FERRULE_INLINE Ints read(const MapOperand<std::uint8_t>& x, Index row, Index i, int lanes) {
  const std::uint8_t* const from = x.data + row * x.row_stride + i * x.stride;
  if (x.stride == 1 && lanes == kLanes) return load_bytes(from);
  Ints v = Ints{} + *from;
  for (int lane = 1; x.stride != 0 && lane < lanes; ++lane) v[lane] = from[lane * x.stride];
  return v;
}

// Fills each register of the output with body(read), where read(operand) is that one's part.
template <class Body>
FERRULE_INLINE void fill_block(const MapBlock& block, const Body& body) {
  for (Index row = 0; row < block.rows; ++row) {
    float* const out = block.out + row * block.out_row_stride;
    for_each_vector(block.count, [&](Index i, int lanes) FERRULE_LAMBDA {
      store(out + i, body([&](const auto& x) FERRULE_LAMBDA { return read(x, row, i, lanes); }),
            lanes);
    });
  }
}

// For operands whose strides are known, as 1 or 0. A cheap function's loop is then hardly more
// than its loads and stores, and a chain of several keeps up with memory.
template <Map F, int StrideA, int StrideB>
FERRULE_INLINE void map_rows(const MapBlock& block) {
  for (Index row = 0; row < block.rows; ++row) {
    const float* const a = block.a.data + row * block.a.row_stride;
    const float* const b = block.b.data + row * block.b.row_stride;
    float* const out = block.out + row * block.out_row_stride;
    const Floats same_a = splat(*a), same_b = F < Map::add ? same_a : splat(*b);
    const auto result = [&](Index i, int lanes) FERRULE_LAMBDA {
      return evaluate<F>(StrideA ? load(a + i, lanes) : same_a,
                         StrideB ? load(b + i, lanes) : same_b, block.settings);
    };
    Index i = 0;
    for (; i + 2 * kLanes <= block.count; i += 2 * kLanes) {
      const Floats first = result(i, kLanes), second = result(i + kLanes, kLanes);
      store(out + i, first);
      store(out + i + kLanes, second);
    }
    for (; i < block.count; i += kLanes) {
      const int lanes = int(min(kLanes, block.count - i));
      store(out + i, result(i, lanes), lanes);
    }
  }
}

template <Map F>
void map_block(const MapBlock& shared_block) {
  const MapBlock block = shared_block;
  if (block.count == 0) return;
  if constexpr (F >= Map::add && F <= Map::lerp) {
    if (block.a.stride == 1 && block.b.stride == 1) return map_rows<F, 1, 1>(block);
    if (block.a.stride == 1 && block.b.stride == 0) return map_rows<F, 1, 0>(block);
  } else if constexpr (F <= Map::relu || F == Map::hardtanh || F == Map::neg || F == Map::abs) {
    if (block.a.stride == 1) return map_rows<F, 1, 0>(block);
  }
  fill_block(block, [&](const auto& read) FERRULE_LAMBDA {
    const Floats a = read(block.a);
    return evaluate<F>(a, F < Map::add ? a : read(block.b), block.settings);
  });
}

void choose(const MapOperand<std::uint8_t>& shared_mask, const MapBlock& shared_block) {
  const MapOperand<std::uint8_t> mask = shared_mask;
  const MapBlock block = shared_block;
  fill_block(block, [&](const auto& read) FERRULE_LAMBDA {
    const Floats a = read(block.a), b = read(block.b);
    return read(mask) != 0 ? a : b;
  });
}

void map(Map function, const MapBlock& block) {
#define FERRULE_ENTRY(name) map_block<Map::name>,
  static constexpr void (*kFunctions[])(const MapBlock&) = {FERRULE_MAPS(FERRULE_ENTRY)};
#undef FERRULE_ENTRY
  kFunctions[int(function)](block);
}

using Words = std::uint32_t __attribute__((vector_size(4 * kLanes)));

// Threefry-2x32-20 (Salmon et al., 2011), on several registers of counters to hide its latency.
template <int Count>
FERRULE_INLINE void threefry(std::uint64_t key, Words (&a)[Count], Words (&b)[Count]) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const std::uint32_t low = key, high = key >> 32, keys[] = {low, high, low ^ high ^ 0x1BD11BDA};
  _Pragma("GCC unroll 21") for (int round = 0; round <= 20; ++round) {
    FERRULE_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (const int block = round / 4; round % 4 == 0) {
        a[i] += keys[block % 3];
        b[i] += keys[(block + 1) % 3] + block;
      }
      if (const int bits = kRotations[round % 8]; round < 20) {
        a[i] += b[i];
        b[i] = (b[i] << bits | b[i] >> (32 - bits)) ^ a[i];
      }
    }
  }
}

void dropout(const Dropout& shared, const float* x, float* out, Index first, Index count) {
  constexpr int kAtOnce = 4;
  const Dropout d = shared;
  const Index half = (d.size + 1) / 2, last = first + count;
  const auto apply = [&](Words words, Index at, Index end) FERRULE_LAMBDA {
    if (at >= end) return;
    const int lanes = int(min(kLanes, end - at));
    store(out + at, load(x + at, lanes) * (words >= d.threshold ? splat(d.scale) : Floats{}),
          lanes);
  };
  for (Index start = first; start < last; start += kAtOnce * kLanes) {
    Words a[kAtOnce], b[kAtOnce];
    FERRULE_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      a[i] = Words(lane_numbers() + i * kLanes) + std::uint32_t(start);
      b[i] = std::uint32_t(start >> 32) - Words(a[i] < std::uint32_t(start));  // with the carry
    }
    threefry(d.key, a, b);
    FERRULE_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      apply(a[i], start + i * kLanes, last);
      apply(b[i], half + start + i * kLanes, min(half + last, d.size));
    }
  }
}

}  // namespace
}  // namespace ferrule
