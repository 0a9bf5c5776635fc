// Normal random numbers.
#pragma once

#include "isa.h"

namespace ferrule {

// The start of NumPy's bitgen_t, which a bit generator's capsule points to.
struct RandomBits {
  void* state;
  std::uint64_t (*next_uint64)(void* state);
  std::uint32_t (*next_uint32)(void* state);
};

// The numbers that NumPy's standard_normal gives in float32, from the same bits.
void fill_normal(const RandomBits& bits, float* out, Index count);

}  // namespace ferrule
