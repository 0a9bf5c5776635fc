// What each function of single elements computes.
#pragma once

#include "simd/maths.h"

namespace ferrule {
namespace {

constexpr float kGeluScale = 1.59576912f, kGeluCubic = 0.044715f;  // The first is 2 sqrt(2 / pi).

FERRULE_INLINE Floats gelu_tanh_gate(Floats x) {
  return sigmoid(kGeluScale * x * (1 + kGeluCubic * x * x));
}

FERRULE_INLINE Floats clamp(Floats x, float least, float most) {
  return at_most(at_least(x, splat(least)), splat(most));
}

FERRULE_INLINE Floats ramp(Floats x) { return clamp(x + 3, 0, 6) * (1.0f / 6); }

FERRULE_INLINE Floats softplus(Floats x) { return relu(x) + log1p_unit(exp_nonpositive(-abs(x))); }

// In a backward function, `a` is the gradient, and `b` the forward one's output or else its input.
template <Map F>
FERRULE_INLINE Floats evaluate(Floats a, Floats b, const MapSettings& settings) {
  const auto [first, second, third] = settings;
  switch (F) {
    case Map::copy:
      return a;
    case Map::relu:
      return relu(a);
    case Map::sigmoid:
      return sigmoid(a);
    case Map::tanh:
      return tanh(a);
    case Map::erf:
      return erf(a);
    case Map::silu:
      return a * sigmoid(a);
    case Map::gelu:
      return a * Normal(a).below;
    case Map::gelu_tanh:
      return a * gelu_tanh_gate(a);
    case Map::neg:
      return -a;
    case Map::abs:
      return abs(a);
    case Map::sign:
      return a > 0 ? splat(1) : a < 0 ? splat(-1) : a + 0.0f;
    case Map::exp:
      return exp(a);
    case Map::expm1:
      return expm1(a);
    case Map::log:
      return log(a);
    case Map::log1p:
      return log1p(a);
    case Map::sqrt:
      return sqrt(a);
    case Map::rsqrt:
      return 1 / sqrt(a);
    case Map::reciprocal:
      return 1 / a;
    case Map::sin:
      return wave(a, 0);
    case Map::cos:
      return wave(a, 1);
    case Map::floor:
      return floor(a);
    case Map::ceil:
      return -floor(-a);
    case Map::round:
      return round(a);
    case Map::trunc:
      return with_sign_of(a, floor(abs(a)));
    case Map::nan_to_num:
      return a != a            ? splat(first)
             : a == kInfinity  ? splat(second)
             : a == -kInfinity ? splat(third)
                               : a;
    case Map::maximum:
      return a != a ? a : a > b ? a : b;
    case Map::minimum:
      return a != a ? a : a < b ? a : b;
    case Map::lerp:  // The second setting is -0. To add it rounds the product, fused or not.
      return (third != 0 ? b : a) + ((b - a) * first + second);
    case Map::add:
      return a + b;
    case Map::sub:
      return a - b;
    case Map::mul:
      return a * b;
    case Map::div:
      return a / b;
    case Map::relu_backward:
      return b <= 0 ? Floats{} : a;
    case Map::sigmoid_backward:
      return a * b * (1 - b);
    case Map::tanh_backward:
      return a * (1 - b * b);
    case Map::silu_backward: {
      const Floats gate = sigmoid(b);
      return a * gate * (1 + b * (1 - gate));
    }
    case Map::gelu_backward: {
      const Normal normal(b);
      return a * (normal.below + b * normal.density);
    }
    case Map::gelu_tanh_backward: {
      const Floats gate = gelu_tanh_gate(b), slope = kGeluScale * (1 + 3 * kGeluCubic * b * b);
      return a * gate * (1 + b * (1 - gate) * slope);
    }
    case Map::hardtanh:
      return clamp(a, first, second);
    case Map::hardtanh_backward:
      return (b <= first) | (b >= second) ? Floats{} : a;
    case Map::leaky_relu:
      return a <= 0 ? a * first : a;
    case Map::leaky_relu_backward:
      return b <= 0 ? a * first : a;
    case Map::elu:
      return a > 0 ? a * first : expm1(a * third) * second;
    case Map::elu_backward:
      return a * (b > 0 ? splat(first) : exp(b * third) * (second * third));
    case Map::softplus:
      return a * first > second ? a : softplus(a * first) / first;
    case Map::softplus_backward:
      return b * first > second ? a : a * sigmoid(b * first);
    case Map::logsigmoid:
      return -softplus(-a);
    case Map::logsigmoid_backward:
      return a * sigmoid(-b);
    case Map::mish:
      return a * tanh(softplus(a));
    case Map::mish_backward: {
      const Floats gate = tanh(softplus(b));
      return a * (gate + b * sigmoid(b) * (1 - gate * gate));
    }
    case Map::softsign:
      return a / (abs(a) + 1);
    case Map::softsign_backward:
      return a / ((abs(b) + 1) * (abs(b) + 1));
    case Map::hardsigmoid:
      return ramp(a);
    case Map::hardsigmoid_backward:
      return abs(b) >= 3 ? Floats{} : a / 6;
    case Map::hardswish:
      return a * ramp(a);
    case Map::hardswish_backward:
      return a * (ramp(b) + (abs(b) >= 3 ? Floats{} : b / 6));
  }
}

}  // namespace
}  // namespace ferrule
