// Between floats and those of 16 bits. Narrowing rounds to the nearest, and a tie to even.
#pragma once

#include "simd/matvec.h"

namespace ferrule {
namespace {

using Shorts = std::uint16_t __attribute__((vector_size(2 * kLanes)));
using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));

// GCC would go through narrower registers.
FERRULE_INLINE Bits extended(Shorts x) {
#if defined(__AVX2__) && defined(__AVX512F__)
  return Bits(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(x)));
#elif defined(__AVX2__)
  return Bits(_mm256_cvtepu16_epi32(__m128i(x)));
#else
  return __builtin_convertvector(x, Bits);
#endif
}

template <Half Kind>
FERRULE_INLINE Floats widened(Shorts x) {
  if (Kind == Half::bfloat16) return Floats(extended(x) << 16);
#if defined(__AVX2__) && defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, __m256i(x));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(__m128i(x));
#else
  const Bits bits = extended(x), size = bits & 0x7fff, moved = size << 13;
  const Bits tiny = Bits(__builtin_convertvector(Ints(size), Floats) * 0x1p-24f);
  const Bits wide = size < 0x400 ? tiny : size < 0x7c00 ? moved + (112 << 23) : moved | 0x7f800000;
  return Floats(wide | (bits ^ size) << 16);
#endif
}

template <Half Kind>
FERRULE_INLINE Shorts narrowed(Floats x) {
  const Bits bits = Bits(x);
  if (Kind == Half::bfloat16) {
    const Bits rounded = x == x ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000;
    return __builtin_convertvector(rounded >> 16, Shorts);
  }
#if defined(__AVX2__) && defined(__AVX512F__)
  return Shorts(_mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  return Shorts(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#else
  const Bits size = bits & 0x7fffffff;
  const Bits tiny = Bits(Floats(size) + 0.5f) & 0x7ff;  // The last place of 0.5 is 2^-24.
  const Bits normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  const Bits huge = x == x ? Bits{} + 0x7c00 : Bits{} + 0x7e00;
  const Bits narrow = size < 113 << 23 ? tiny : size < 143 << 23 ? normal : huge;
  return __builtin_convertvector(narrow | (bits ^ size) >> 16, Shorts);
#endif
}

FERRULE_INLINE Shorts load_shorts(const std::uint16_t* from, int count) {
  Shorts x{};
  __builtin_memcpy(&x, from, count * sizeof *from);
  return x;
}

template <Half Kind>
FERRULE_INLINE Floats read_halves(const std::uint16_t* from, int lanes) {
  return widened<Kind>(load_shorts(from, lanes));
}

template <Half Kind>
void widen(const std::uint16_t* from, float* to, Index count) {
  for_each_vector(count, [&](Index i, int lanes) FERRULE_LAMBDA {
    store(to + i, read_halves<Kind>(from + i, lanes), lanes);
  });
}

template <Half Kind>
void narrow(const float* from, std::uint16_t* to, Index count) {
  for_each_vector(count, [&](Index i, int lanes) FERRULE_LAMBDA {
    const Shorts x = narrowed<Kind>(load(from + i, lanes));
    __builtin_memcpy(to + i, &x, lanes * sizeof *to);
  });
}

void interleave(const std::uint16_t* low, const std::uint16_t* high, float* to, Index count) {
  for_each_vector(count, [&](Index i, int lanes) FERRULE_LAMBDA {
    const Bits upper = high ? extended(load_shorts(high + i, lanes)) << 16 : Bits{};
    store(to + i, Floats(extended(load_shorts(low + i, lanes)) | upper), lanes);
  });
}

template <Half Kind>
constexpr HalfRoutines kHalfRoutines{widen<Kind>, narrow<Kind>, dot_rows<read_halves<Kind>>,
                                     combine_rows<read_halves<Kind>>, interleave};

}  // namespace
}  // namespace ferrule
