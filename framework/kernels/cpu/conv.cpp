// Chooses how to convolve.
#include "allocator.h"
#include "direct.h"
#include "mirror.h"
#include "taps.h"
#include "winograd.h"

namespace ferrule {

void conv2d(const Isa& isa, const Convolution& conv, const float* x, const Strided<4>& filters,
            const float* packed, const Epilogue& epilogue, float* out) {
  if (Group(conv).pixels == 0 || conv.out_channels == 0) return;
  if (const Winograd winograd(isa, conv); winograd.is_faster(packed != nullptr)) {
    if (winograd.convolve(x, filters, packed, epilogue, out)) return;
    packed = nullptr;  // It was packed for Winograd's method.
  }
  if (Direct::is_faster(isa, conv, Direct::Pass::forward)) {
    if (Direct(isa, conv, false).convolve(x, filters, packed, epilogue, out)) return;
    packed = nullptr;
  } else if (taps::is_faster(isa, conv, packed != nullptr)) {
    if (taps::convolve(isa, conv, x, filters, packed, epilogue, out)) return;
  } else if (const Mirror mirror(isa, conv); mirror.is_faster_forward()) {
    if (mirror.convolve(x, filters, epilogue, out)) return;
  }
  patches::convolve(isa, conv, x, filters, packed, epilogue, out);
}

Index conv2d_packed_size(const Isa& isa, const Convolution& conv) {
  const Group group(conv);
  if (const Winograd winograd(isa, conv); winograd.is_faster(true)) return winograd.packed_size();
  if (Direct::is_faster(isa, conv, Direct::Pass::forward)) return Direct::packed_size(isa, conv);
  if (taps::is_faster(isa, conv, true)) return taps::packed_size(isa, conv);
  if (Mirror(isa, conv).is_faster_forward()) return 0;
  return conv.groups * packed_size(isa, group.depth(), group.outputs);
}

void conv2d_pack(const Isa& isa, const Convolution& conv, const Strided<4>& filters,
                 float* packed) {
  if (const Winograd winograd(isa, conv); winograd.is_faster(true)) {
    return winograd.pack(filters, packed);
  }
  if (Direct::is_faster(isa, conv, Direct::Pass::forward))
    return Direct(isa, conv, false).pack(filters, packed);
  if (taps::is_faster(isa, conv, true)) return taps::pack(isa, conv, filters, packed);
  patches::pack(isa, conv, filters, packed);
}

void conv2d_input_grad(const Isa& isa, const Convolution& conv, const float* grad,
                       const Strided<4>& filters, float* out) {
  if (conv.window.batch == 0 || conv.window.channels == 0) return;
  if (const Winograd winograd(isa, conv); winograd.is_faster(false)) {
    if (winograd.input_grad(grad, filters, out)) return;
  }
  if (Direct::is_faster(isa, conv, Direct::Pass::input_grad)) {
    return void(Direct(isa, conv, true).convolve(grad, filters, nullptr, {}, out));
  }
  if (const Mirror mirror(isa, conv); mirror.is_faster_for_input_grad()) {
    if (mirror.input_grad(grad, filters, out)) return;
  }
  patches::input_grad(isa, conv, grad, filters, out);
}

void conv2d_weight_grad(const Isa& isa, const Convolution& conv, const float* grad, const float* x,
                        float* out) {
  const Group group(conv);
  const Index floats = group.depth() * group.outputs;
  if (floats == 0) return;
  if (const Winograd winograd(isa, conv); winograd.is_faster(false)) {
    const Scratch<float> sums(floats);
    if (winograd.weight_grad(grad, x, sums.data())) {
      return store_filters(isa, sums.data(), group.taps, group.inputs, group.outputs, out);
    }
  }
  if (Direct::is_faster(isa, conv, Direct::Pass::weight_grad)) {
    if (Direct(isa, conv, false).weight_grad(grad, x, out)) return;
  } else if (const Mirror mirror(isa, conv); mirror.is_faster_for_weight_grad()) {
    if (mirror.weight_grad(grad, x, out)) return;
  }
  patches::weight_grad(isa, conv, grad, x, out);
}

}  // namespace ferrule
