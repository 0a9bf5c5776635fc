#include "kernels.h"

namespace ferrule {

namespace isas {
extern const Isa avx512, avx2, neon, baseline;
}

std::vector<const Isa*> supported_isas() {
  std::vector<const Isa*> found;
#if defined(__x86_64__)
  // These also check that the operating system saves the wide registers.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f")) found.push_back(&isas::avx512);
    found.push_back(&isas::avx2);
  }
#endif
#if defined(__aarch64__)
  found.push_back(&isas::neon);
#else
  found.push_back(&isas::baseline);
#endif
  return found;
}

}  // namespace ferrule
