// What happens to sums on their way to memory. An activation of a few instructions is applied in
// registers. Any other would crowd those, and follows while the results are in the nearest cache.
#pragma once

#include "simd/pointwise.h"

namespace ferrule {
namespace {

#if defined(FERRULE_PAIRS)
constexpr bool kActivates = false;  // A product of 16-bit floats has only a bias.
#else
constexpr bool kActivates = true;
#endif

// Calls body(f), where f is the activation of a register. It does nothing if that follows the
// store.
template <class Body>
FERRULE_INLINE void with_activation(const Activation& activation, const Body& body) {
  const auto apply = [&]<Map F>() FERRULE_LAMBDA {
    body([&](Floats x) FERRULE_LAMBDA { return evaluate<F>(x, x, activation.settings); });
  };
  if (!kActivates) return apply.template operator()<Map::copy>();
  if (activation.function == Map::relu) return apply.template operator()<Map::relu>();
  if (activation.function == Map::hardtanh) return apply.template operator()<Map::hardtanh>();
  if (activation.function == Map::hardswish) return apply.template operator()<Map::hardswish>();
  apply.template operator()<Map::copy>();
}

FERRULE_INLINE bool follows_store(const Activation& activation) {
  const Map f = activation.function;
  return f != Map::copy && f != Map::relu && f != Map::hardtanh && f != Map::hardswish;
}

__attribute__((noinline)) void activate_rows(const Activation& activation, float* out, Rows rows,
                                             Index stride) {
  if (stride == rows.columns) rows = {1, rows.count * rows.columns};
  const MapOperand<float> x{out, stride, 1};
  map(activation.function, {x, x, out, stride, rows.count, rows.columns, activation.settings});
}

FERRULE_INLINE void activate_stored(const Activation& activation, float* out, Rows rows,
                                    Index stride) {
  if (kActivates && follows_store(activation)) activate_rows(activation, out, rows, stride);
}

// `column` finds the bias, and `offset` the residual. `activate_stored` must follow.
FERRULE_INLINE Floats finish(Floats sum, const Epilogue& epilogue, Index column, Index offset,
                             int lanes) {
  if (epilogue.bias) sum += load(epilogue.bias + column, lanes);
  if (epilogue.residual) sum += load(epilogue.residual + offset, lanes);
  with_activation(epilogue.activation, [&](const auto& f) FERRULE_LAMBDA { sum = f(sum); });
  return sum;
}

}  // namespace
}  // namespace ferrule
