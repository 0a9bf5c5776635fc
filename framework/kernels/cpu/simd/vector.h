// A register of floats for the instruction set being compiled. Everything in simd/ has internal
// linkage and uses no library templates; isa.h says why.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "isa.h"

#define FERRULE_INLINE inline __attribute__((always_inline))
#define FERRULE_LAMBDA __attribute__((always_inline))
#define FERRULE_UNROLL _Pragma("GCC unroll 16")

namespace ferrule {
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kTileVectors = 4;  // 6 x 4 sums in 32 registers
#elif defined(__AVX2__)
constexpr int kLanes = 8, kTileVectors = 3;  // 4 x 3 or 6 x 2 sums in 16 registers
#elif defined(__aarch64__)
constexpr int kLanes = 4, kTileVectors = 4;
#else
constexpr int kLanes = 4, kTileVectors = 2;  // Without fused multiply-add, products need room too.
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Quad = float __attribute__((vector_size(16)));

constexpr float kInfinity = __builtin_inff();

constexpr Index min(Index a, Index b) { return a < b ? a : b; }

FERRULE_INLINE Floats splat(float x) { return x - Floats{}; }

template <class Vector = Floats>
FERRULE_INLINE Vector load(const void* from) {
  Vector v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class Vector>
FERRULE_INLINE void store(void* to, Vector v) {
  __builtin_memcpy(to, &v, sizeof v);
}

// Widens kLanes bytes. GCC would convert them one at a time for AVX2.
FERRULE_INLINE Ints load_bytes(const std::uint8_t* from) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return Ints(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#else
  using Bytes = std::uint8_t __attribute__((vector_size(kLanes)));
  return __builtin_convertvector(load<Bytes>(from), Ints);
#endif
}

FERRULE_INLINE Ints lane_numbers() {
  static constexpr std::int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(kNumbers);
}

// True in the first `count` lanes.
FERRULE_INLINE Ints first_lanes(int count) { return lane_numbers() < count; }

// The first `count` lanes, from 1 to kLanes. Nothing beyond them is touched, and they load as zero.
struct FirstLanes {
  int count;
#if defined(__AVX512F__)
  __mmask16 mask = __mmask16((1u << count) - 1);

  FERRULE_INLINE Floats load(const void* from) const { return _mm512_maskz_loadu_ps(mask, from); }
  FERRULE_INLINE void store(void* to, Floats v) const { _mm512_mask_storeu_ps(to, mask, v); }
#else
  FERRULE_INLINE Floats load(const void* from) const {
    const float* const in = static_cast<const float*>(from);
#if defined(__AVX2__)
    return _mm256_maskload_ps(in, __m256i(first_lanes(count)));
#else
    if (count == kLanes) return ferrule::load(from);
    const auto lane = [&](int i) { return i < count ? ferrule::load<float>(in + i) : 0.0f; };
    return Floats{lane(0), lane(1), lane(2), 0.0f};
#endif
  }

  FERRULE_INLINE void store(void* to, Floats v) const {
    if (__builtin_expect(count == kLanes, true)) return ferrule::store(to, v);
    float* out = static_cast<float*>(to);
#if defined(__AVX2__)
    // In pieces, because AVX2's masked store is microcoded on AMD processors.
    __m128 rest = _mm256_castps256_ps128(v);
    if (count & 4) {
      ferrule::store(out, rest);
      rest = _mm256_extractf128_ps(v, 1);
      out += 4;
    }
#else
    Floats rest = v;
#endif
    if (count & 2) {
      ferrule::store(out, __builtin_shufflevector(rest, rest, 0, 1));
      rest = __builtin_shufflevector(rest, rest, 2, 3, 2, 3);
      out += 2;
    }
    if (count & 1) ferrule::store(out, rest[0]);
  }
#endif

  // For use across many branches, where GCC would load the mask again in each.
  FERRULE_INLINE FirstLanes pinned() const {
    FirstLanes lanes = *this;
#if defined(__AVX512F__) && defined(__AVX2__)
    asm volatile("" : "+Yk"(lanes.mask));
#endif
    return lanes;
  }
};

FERRULE_INLINE Floats load(const void* from, int count) {
  return count == kLanes ? load(from) : FirstLanes{count}.load(from);
}

FERRULE_INLINE void store(void* to, Floats v, int count) {
  count == kLanes ? store(to, v) : FirstLanes{count}.store(to, v);
}

// Lane i of the result is lane order[i] of `v`.
FERRULE_INLINE Floats shuffle(Floats v, Ints order) {
#if __has_builtin(__builtin_shuffle)
  return __builtin_shuffle(v, order);
#else
  Floats out;
  for (int lane = 0; lane < kLanes; ++lane) out[lane] = v[order[lane] % kLanes];
  return out;
#endif
}

// Calls body(start, lanes) along `count` floats. Only the last call can be short.
template <class Body>
FERRULE_INLINE void for_each_vector(Index count, const Body& body) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, kLanes);
  if (i < count) body(i, int(count - i));
}

// The step of a product of matrices. In bfloat16.cpp, a lane of `a` or `b` holds two numbers.
FERRULE_INLINE Floats multiply_add(Floats sum, Floats a, Floats b) {
#if defined(FERRULE_PAIRS)
  return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
#else
  return sum + a * b;
#endif
}

FERRULE_INLINE Quad sum_quads(Floats v) {
  Quad quads[kLanes / 4], sum{};
  __builtin_memcpy(quads, &v, sizeof v);
  for (const Quad quad : quads) sum += quad;
  return sum;
}

FERRULE_INLINE float sum_lanes(Floats v) {
  const Quad sum = sum_quads(v);
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

// NaN in `x` passes through these, as it does in PyTorch. GCC would compare and then blend.
FERRULE_INLINE Floats at_least(Floats x, Floats least) {
#if defined(__AVX512F__) && defined(__AVX2__)
  return _mm512_maskz_max_ps(0xffff, least, x);
#elif defined(__AVX2__)
  return _mm256_max_ps(least, x);
#else
  return x < least ? least : x;
#endif
}

FERRULE_INLINE Floats at_most(Floats x, Floats most) {
#if defined(__AVX512F__) && defined(__AVX2__)
  return _mm512_maskz_min_ps(0xffff, most, x);
#elif defined(__AVX2__)
  return _mm256_min_ps(most, x);
#else
  return x > most ? most : x;
#endif
}

FERRULE_INLINE Floats relu(Floats x) { return at_least(x, Floats{}); }

}  // namespace
}  // namespace ferrule
