// Convolution and pooling.
#include <nanobind/stl/tuple.h>

#include "arguments.h"

namespace ferrule {
namespace bound {

// Kernel size, stride, padding, dilation and extra padding at the end, each as (y, x).
using WindowSpec = std::array<std::array<std::int32_t, 2>, 5>;
using Images = std::array<Index, 4>;

template <class Array>
Images shape_of(const Array& array) {
  return {dim(array, 0), dim(array, 1), dim(array, 2), dim(array, 3)};
}

Window make_window(const WindowSpec& spec, const Images& input) {
  for (const Index size : input)
    require(size >= 0 && size <= INT32_MAX, "the images are too large");
  const auto slide = [&](int i) {
    Slide s{input[i + 1], 0, spec[0][i], spec[1][i], spec[2][i], spec[3][i]};
    require(s.kernel > 0 && s.stride > 0 && s.padding >= 0 && s.dilation > 0 && spec[4][i] >= 0,
            "invalid window");
    const Index room = s.input + 2 * s.padding + spec[4][i] - (s.kernel - 1) * s.dilation - 1;
    require(s.input > 0 && room >= 0, "the window does not fit");
    s.output = room / s.stride + 1;
    return s;
  };
  const Window window{input[0], input[3], slide(0), slide(1)};
  require(window.y.kernel * window.x.kernel <= INT32_MAX, "the window is too large");
  return window;
}

template <class... Arrays>
void require_outputs(const Window& w, Index channels, const Arrays&... arrays) {
  require_shape({w.batch, w.y.output, w.x.output, channels}, arrays...);
}

template <class Filters>
Convolution make_convolution(const WindowSpec& spec, const Images& input, const Filters& filters,
                             Index groups) {
  const Convolution conv{make_window(spec, input), dim(filters, 0), groups};
  const Window& w = conv.window;
  require(groups > 0 && groups <= INT32_MAX && w.channels % groups == 0 &&
              conv.out_channels % groups == 0,
          "the channels do not divide into these groups");
  require_shape({conv.out_channels, w.channels / groups, w.y.kernel, w.x.kernel}, filters);
  return conv;
}

void conv2d(const Isa& isa, const In<4>& x, const AnyStrides<4>& weight, const In<1>& bias,
            const WindowSpec& spec, Index groups, const In<4>& residual, const Name& activation,
            const Settings& settings, const In<1>& packed, const Out<4>& out) {
  const Convolution conv = make_convolution(spec, shape_of(x), weight, groups);
  require_outputs(conv.window, conv.out_channels, out, residual);
  require_shape({conv.out_channels}, bias);
  if (packed.is_valid()) require_shape({ferrule::conv2d_packed_size(isa, conv)}, packed);
  ferrule::conv2d(isa, conv, x.data(), strided<4>(weight), packed.size() ? packed.data() : nullptr,
                  {bias.data(), residual.data(), make_activation(activation, settings)},
                  out.data());
}

// The arguments of conv2d from `weight` to `packed`.
using LayerSpec = std::tuple<AnyStrides<4>, std::optional<In<1>>, WindowSpec, Index,
                             std::optional<In<4>>, Name, Settings, std::optional<In<1>>>;

void conv2d_chain(const Isa& isa, const In<4>& x, const std::vector<LayerSpec>& specs,
                  const In<0>& count, const Out<4>& out) {
  require(specs.size() > (count.is_valid() ? 3 : 0), "too few layers");
  std::vector<Layer> layers;
  Images images = shape_of(x), gated{};
  for (const auto& [weight, bias, spec, groups, residual, activation, settings, packed] : specs) {
    const std::size_t left = count.is_valid() ? specs.size() - layers.size() : 0;
    const auto means = [&] { return Images{gated[0], 1, 1, gated[3]}; };
    if (left == 3) gated = images, images = means();
    if (left == 1) require(std::exchange(images, gated) == means(), "the gate does not fit");
    const Convolution conv = make_convolution(spec, images, weight, groups);
    images = {conv.window.batch, conv.window.y.output, conv.window.x.output, conv.out_channels};
    const auto data = [](const auto& array) {
      return array && array->size() ? array->data() : nullptr;
    };
    if (residual) require_outputs(conv.window, conv.out_channels, *residual);
    if (bias) require_shape({conv.out_channels}, *bias);
    if (packed) require_shape({ferrule::conv2d_packed_size(isa, conv)}, *packed);
    layers.push_back({conv,
                      strided<4>(weight),
                      data(packed),
                      {data(bias), data(residual), make_activation(activation, settings)}});
  }
  require(images == shape_of(out), "array sizes do not match");
  ferrule::conv2d_chain(isa, layers, count.data(), x.data(), out.data());
}

Index conv2d_packed_size(const Isa& isa, const AnyStrides<4>& weight, const WindowSpec& spec,
                         Index groups, const Images& input) {
  return ferrule::conv2d_packed_size(isa, make_convolution(spec, input, weight, groups));
}

void conv2d_pack(const Isa& isa, const AnyStrides<4>& weight, const WindowSpec& spec, Index groups,
                 const Images& input, const Out<1>& packed) {
  const Convolution conv = make_convolution(spec, input, weight, groups);
  require_shape({ferrule::conv2d_packed_size(isa, conv)}, packed);
  if (packed.size()) ferrule::conv2d_pack(isa, conv, strided<4>(weight), packed.data());
}

void conv2d_input_grad(const Isa& isa, const In<4>& grad, const AnyStrides<4>& weight,
                       const WindowSpec& spec, Index groups, const Out<4>& out) {
  const Convolution conv = make_convolution(spec, shape_of(out), weight, groups);
  require_outputs(conv.window, conv.out_channels, grad);
  ferrule::conv2d_input_grad(isa, conv, grad.data(), strided<4>(weight), out.data());
}

void conv2d_weight_grad(const Isa& isa, const In<4>& grad, const In<4>& x, const WindowSpec& spec,
                        Index groups, const Out<4>& out) {
  const Convolution conv = make_convolution(spec, shape_of(x), out, groups);
  require_outputs(conv.window, conv.out_channels, grad);
  ferrule::conv2d_weight_grad(isa, conv, grad.data(), x.data(), out.data());
}

void max_pool2d(const Isa& isa, const In<4>& x, const WindowSpec& spec, const Out<4>& out,
                const Dense<std::int32_t, 4>& taps) {
  const Window w = make_window(spec, shape_of(x));
  require_outputs(w, w.channels, out, taps);
  ferrule::max_pool2d(isa, w, x.data(), out.data(), taps.data());
}

void max_pool2d_backward(const Isa& isa, const In<4>& grad,
                         const Dense<const std::int32_t, 4>& taps, const WindowSpec& spec,
                         const Out<4>& out) {
  const Window w = make_window(spec, shape_of(out));
  require_outputs(w, w.channels, grad, taps);
  ferrule::max_pool2d_backward(isa, w, grad.data(), taps.data(), out.data());
}

void sum_pool2d(const Isa& isa, const In<4>& x, const WindowSpec& spec, const Out<4>& out) {
  const Window w = make_window(spec, shape_of(x));
  require_outputs(w, w.channels, out);
  ferrule::sum_pool2d(isa, w, false, x.data(), out.data());
}

void sum_pool2d_backward(const Isa& isa, const In<4>& grad, const WindowSpec& spec,
                         const Out<4>& out) {
  const Window w = make_window(spec, shape_of(out));
  require_outputs(w, w.channels, grad);
  ferrule::sum_pool2d(isa, w, true, grad.data(), out.data());
}

}  // namespace bound

void bind_windows(nb::class_<Isa>& kernels) {
  define<2, 5, 6, 8>(kernels, "conv2d", bound::conv2d);
  define<2>(kernels, "conv2d_chain", bound::conv2d_chain);
  define(kernels, "conv2d_packed_size", bound::conv2d_packed_size);
  define(kernels, "conv2d_pack", bound::conv2d_pack);
  define(kernels, "conv2d_input_grad", bound::conv2d_input_grad);
  define(kernels, "conv2d_weight_grad", bound::conv2d_weight_grad);
  define<3>(kernels, "max_pool2d", bound::max_pool2d);
  define(kernels, "max_pool2d_backward", bound::max_pool2d_backward);
  define(kernels, "sum_pool2d", bound::sum_pool2d);
  define(kernels, "sum_pool2d_backward", bound::sum_pool2d_backward);
}

}  // namespace ferrule
