#include "mirror.h"

#include <algorithm>

#include "allocator.h"
#include "taps.h"
#include "threads.h"

namespace ferrule {
namespace {

// Each way has copies of its own to make, which the estimates leave out.
constexpr double kClearGain = 1.2;

Slide mirrored(const Slide& s) {
  return {s.output, s.input, s.kernel, 1, (s.kernel - 1) * s.dilation - s.padding, s.dilation};
}

// The cycles for a sum of `depth` terms in each of `width` lanes. A tile that is one register wide
// waits for its loads.
double sum_cost(const Isa& isa, Index depth, Index width) {
  return depth * (width > isa.lanes ? 0.5 * ceil_div(width, isa.lanes) : 0.7);
}

// Both are cycles for one group. The first is for the forward pass and the weight's gradient.
double gathering_cost(const Isa& isa, const Convolution& conv) {
  const Group group(conv);
  return group.pixels * sum_cost(isa, group.depth(), group.outputs);
}

double scattering_cost(const Isa& isa, const Convolution& conv) {
  constexpr double kUpdate = 3;  // of one register of the image
  const Group group(conv);
  const Slide& x = conv.window.x;
  const Index run = group.inputs * (conv.groups == 1 && x.dilation == 1 ? x.kernel : 1);
  return double(group.pixels) * (group.depth() / run) *
         (sum_cost(isa, group.outputs, run) + kUpdate * ceil_div(run, isa.lanes));
}

Strided<4> dense_filters(const float* data, const Convolution& conv) {
  const Group group(conv);
  const Index width = conv.window.x.kernel;
  return {data,
          {conv.out_channels, group.inputs, conv.window.y.kernel, width},
          {group.depth(), group.taps, width, 1}};
}

const float* last_tap(const Strided<4>& f) {
  return f.data + (f.shape[2] - 1) * f.strides[2] + (f.shape[3] - 1) * f.strides[3];
}

// Writes the filters of the mirror image, densely.
void turn_round(const Isa& isa, Index groups, const Strided<4>& filters, float* to) {
  const auto& [_, shape, strides] = filters;
  const Index outputs = shape[0] / groups, taps = shape[2] * shape[3];
  const float* const last = last_tap(filters);
  map(isa, Map::copy,
      {{groups, shape[1] * outputs * taps, outputs * strides[0]},
       {shape[1], outputs * taps, strides[1]},
       {outputs, taps, strides[0]},
       {shape[2], shape[3], -strides[2]},
       {shape[3], 1, -strides[3]}},
      last, last, to);
}

Index filter_floats(const Convolution& conv) { return conv.out_channels * Group(conv).depth(); }

}  // namespace

Mirror::Mirror(const Isa& isa, const Convolution& conv) : isa_(isa), conv_(conv), mirror_(conv) {
  const Window& w = conv.window;
  mirror_.window = {w.batch, conv.out_channels, mirrored(w.y), mirrored(w.x)};
  mirror_.out_channels = w.channels;
  exists_ = w.y.stride == 1 && w.x.stride == 1 && mirror_.window.y.padding >= 0 &&
            mirror_.window.x.padding >= 0 && Group(conv).taps > 1 && filter_floats(conv) > 0 &&
            Group(conv).pixels > 0 && Group(mirror_).pixels > 0;
}

bool Mirror::is_faster_forward() const {
  return exists_ && kClearGain * scattering_cost(isa_, mirror_) < gathering_cost(isa_, conv_);
}

bool Mirror::is_faster_for_input_grad() const {
  return exists_ && (kClearGain * gathering_cost(isa_, mirror_) < scattering_cost(isa_, conv_) ||
                     taps::is_faster(isa_, mirror_, false));
}

bool Mirror::is_faster_for_weight_grad() const {
  return exists_ && kClearGain * gathering_cost(isa_, mirror_) < gathering_cost(isa_, conv_);
}

bool Mirror::convolve(const float* x, const Strided<4>& filters, const Epilogue& epilogue,
                      float* out) const {
  const Scratch<float> turned(filter_floats(conv_));
  turn_round(isa_, conv_.groups, filters, turned.data());
  if (!squares_are_finite(isa_, turned.data(), filter_floats(conv_))) return false;
  const Rows rows{Group(conv_).pixels, conv_.out_channels};
  const bool overwrites = epilogue.residual == out;
  const Scratch<float> kept(overwrites ? rows.count * rows.columns : 0);
  if (overwrites) std::copy_n(out, rows.count * rows.columns, kept.data());
  patches::input_grad(isa_, mirror_, x, dense_filters(turned.data(), mirror_), out);
  apply(isa_, {epilogue.bias, overwrites ? kept.data() : epilogue.residual, epilogue.activation},
        rows, out);
  return true;
}

bool Mirror::input_grad(const float* grad, const Strided<4>& filters, float* out) const {
  if (taps::is_faster(isa_, mirror_, false)) {
    const auto& [_, shape, strides] = filters;
    const Strided<4> turned{last_tap(filters),
                            {shape[1], shape[0], shape[2], shape[3]},
                            {strides[1], strides[0], -strides[2], -strides[3]}};
    return taps::convolve(isa_, mirror_, grad, turned, nullptr, {}, out);
  }
  const Scratch<float> turned(filter_floats(conv_));
  turn_round(isa_, conv_.groups, filters, turned.data());
  if (!squares_are_finite(isa_, turned.data(), filter_floats(conv_))) return false;
  patches::convolve(isa_, mirror_, grad, dense_filters(turned.data(), mirror_), nullptr, {}, out);
  return true;
}

bool Mirror::weight_grad(const float* grad, const float* x, float* out) const {
  const Scratch<float> turned(filter_floats(conv_));
  patches::weight_grad(isa_, mirror_, x, grad, turned.data());
  turn_round(isa_, conv_.groups, dense_filters(turned.data(), mirror_), out);
  return squares_are_finite(isa_, out, filter_floats(conv_));
}

}  // namespace ferrule
