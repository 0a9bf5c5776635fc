// Functions of a register, each good to a few units in the last place. NaN gives NaN.
#pragma once

#include "simd/vector.h"

namespace ferrule {
namespace {

// The highest power comes first.
template <int Count>
FERRULE_INLINE Floats polynomial(Floats x, const float (&coefficients)[Count]) {
  Floats sum = splat(coefficients[0]);
  FERRULE_UNROLL
  for (int i = 1; i < Count; ++i) sum = sum * x + coefficients[i];
  return sum;
}

FERRULE_INLINE Floats abs(Floats x) { return Floats(Ints(x) & INT32_MAX); }

FERRULE_INLINE Floats with_sign_of(Floats x, Floats magnitude) {
  return Floats(Ints(magnitude) | (Ints(x) & INT32_MIN));
}

FERRULE_INLINE Floats sqrt(Floats x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

// e^x for x <= 0, as 2^n e^r with |r| <= ln(2) / 2. Below e^-87 the result is zero.
FERRULE_INLINE Floats exp_nonpositive(Floats x) {
  constexpr float kRounder = 0x1.8p23f;  // Adding it leaves the nearest integer in the low bits.
  constexpr float kLog2E = 1.44269504f, kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
  constexpr float kTaylor[] = {1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24,
                               1.0f / 6,    0.5f,       1,          1};
  const Floats shifted = x * kLog2E + kRounder;
  const Floats n = shifted - kRounder;
  const Floats r = x - n * kLn2High - n * kLn2Low;
  const Floats power_of_two = Floats((((Ints(shifted) & 0xff) + 127) & 0xff) << 23);
  return x < -87.0f ? Floats{} : polynomial(r, kTaylor) * power_of_two;
}

// Above e^87 the result is infinite.
FERRULE_INLINE Floats exp(Floats x) {
  const Floats e = exp_nonpositive(-abs(x));
  return x > 0 ? 1 / e : e;
}

FERRULE_INLINE Floats expm1(Floats x) {
  constexpr float kTaylor[] = {1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1};
  return abs(x) < 0.35f ? x * polynomial(x, kTaylor) : exp(x) - 1;
}

// ln(1 + x) for x from 0 to 1, by the series of 2 atanh(s) with s = x / (2 + x).
FERRULE_INLINE Floats log1p_unit(Floats x) {
  constexpr float kSeries[] = {2.0f / 13, 2.0f / 11, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2};
  const Floats s = x / (2 + x);
  return s * polynomial(s * s, kSeries);
}

FERRULE_INLINE Floats sigmoid(Floats x) {
  const Floats e = exp_nonpositive(-abs(x));
  return (x < 0 ? e : splat(1)) / (1 + e);
}

// The polynomials below are least-squares fits, at Chebyshev points, of the relative error.

FERRULE_INLINE Floats tanh(Floats x) {
  constexpr float kNearZero[] = {-0.00584538962f, 0.020747494f,  -0.0537667584f,
                                 0.133316637f,    -0.333332821f, 1};
  const Floats e = exp_nonpositive(-2 * abs(x));
  return abs(x) < 0.6f ? x * polynomial(x * x, kNearZero) : with_sign_of(x, (1 - e) / (1 + e));
}

// erfc(x) e^(x^2), for x >= 0.
FERRULE_INLINE Floats scaled_erfc(Floats x) {
  constexpr float kFit[] = {-0.0598980956f, 0.288439531f,   -0.494792512f,
                            0.286242864f,   -0.0318766251f, 0.204735515f,
                            0.242632268f,   0.282433529f,   0.282083477f};
  const Floats t = 2 / (2 + x);
  return t * polynomial(t, kFit);
}

FERRULE_INLINE Floats erf(Floats x) {
  constexpr float kNearZero[] = {7.84725913e-05f, -0.000800818932f, 0.00518809889f, -0.0268536911f,
                                 0.112835822f,    -0.376126256f,    1.12837917f};
  const Floats far = 1 - scaled_erfc(abs(x)) * exp_nonpositive(-x * x);
  return abs(x) < 1 ? x * polynomial(x * x, kNearZero) : with_sign_of(x, far);
}

// The standard normal distribution at a point.
struct Normal {
  Floats below, density;

  FERRULE_INLINE explicit Normal(Floats x) {
    const Floats e = exp_nonpositive(-0.5f * x * x);
    const Floats tail = 0.5f * e * scaled_erfc(abs(x) * 0.707106781f);
    below = x < 0 ? tail : 1 - tail;
    density = e * 0.398942280f;
  }
};

}  // namespace
}  // namespace ferrule
