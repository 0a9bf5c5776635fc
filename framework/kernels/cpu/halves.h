// Functions of single elements where some of the arrays hold floats of 16 bits.
#pragma once

#include <optional>

#include "walk.h"

namespace ferrule {

struct AnyFloats {
  const void* data;
  std::optional<Half> half;  // none for float32
};

// The strides are the output's, and then those of `a` and `b`. It computes in float32 and rounds
// once, so `Map::copy` converts. The output may be the very memory of an input.
void map(const Isa& isa, Map function, std::vector<Axis<3>> axes, AnyFloats a, AnyFloats b,
         AnyFloats out);

}  // namespace ferrule
