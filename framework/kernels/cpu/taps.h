// Convolution as a sum of GEMMs, one for each tap, over just those pixels whose tap is in the
// image. It serves where much of a patch is padding: a wide dilation, or a tiny image.
#pragma once

#include "patches.h"

namespace ferrule::taps {

// Than one GEMM with whole patches. False where the method does not apply.
bool is_faster(const Isa& isa, const Convolution& conv, bool packed);

// The filters as `patches` packs them, and then 1 if they are all finite.
Index packed_size(const Isa& isa, const Convolution& conv);
void pack(const Isa& isa, const Convolution& conv, const Strided<4>& filters, float* packed);

// A filter that is not finite spoils even its products with the padding, so this returns false for
// one, having done nothing.
bool convolve(const Isa& isa, const Convolution& conv, const float* x, const Strided<4>& filters,
              const float* packed, const Epilogue& epilogue, float* out);

}  // namespace ferrule::taps
