#include "taps.h"

#include <algorithm>
#include <numeric>

#include "allocator.h"

namespace ferrule::taps {
namespace {

// Those of these outputs for which the tap lies in the image, and where the first finds it.
struct Overlap {
  Range outputs;
  Index input, step;

  Overlap(const Slide& s, Index tap, Range among) {
    const Index shift = tap * s.dilation - s.padding;
    const auto reaching = [&](Index input) {
      return std::clamp(ceil_div(input - shift, s.stride), among.begin, among.end);
    };
    outputs = {reaching(0), reaching(s.input)};
    input = outputs.begin * s.stride + shift;
    step = outputs.size() > 1 ? s.stride : 0;  // A step that is never taken might overflow.
  }
};

double share_in_image(const Slide& s) {
  double pairs = 0;
  for (Index tap = 0; tap < s.kernel; ++tap) pairs += Overlap(s, tap, {0, s.output}).outputs.size();
  return pairs / s.kernel / s.output;
}

// Some rows of some images, for some panels of the channels.
void convolve_part(const Isa& isa, const Convolution& conv, Range images, Range rows, Range panels,
                   Range columns, const float* x, const Strided<4>& filters, const float* packed,
                   const Epilogue& epilogue, float* out) {
  const Window& w = conv.window;
  const Group group(conv);
  const Index in_row = w.x.input * w.channels, in_image = w.y.input * in_row;
  const Index out_row = w.x.output * group.outputs, out_image = w.y.output * out_row;
  // Either the rows are whole or there is one image, so the part's pixels follow on.
  const Index start = images.begin * out_image + rows.begin * out_row + columns.begin;
  const auto operand = [&](const float* data, Index at, Index row_stride) {
    static constexpr float kZero = 0;
    return data ? MapOperand<float>{data + at, row_stride, 1} : MapOperand<float>{&kZero, 0, 0};
  };
  MapBlock block{operand(epilogue.residual, start, group.outputs),
                 operand(epilogue.bias, columns.begin, 0),
                 out + start,
                 group.outputs,
                 images.size() * rows.size() * w.x.output,
                 columns.size(),
                 epilogue.activation.settings};
  isa.pointwise.map(Map::add, block);
  for (Index tap = 0; tap < group.taps; ++tap) {
    const Overlap down(w.y, tap / w.x.kernel, rows), across(w.x, tap % w.x.kernel, {0, w.x.output});
    const Index height = down.outputs.size(), width = across.outputs.size();
    if (height == 0 || width == 0) continue;
    const Matrix pixels{
        x + images.begin * in_image + down.input * in_row + across.input * w.channels,
        {{images.size(), in_image},
         {height, down.step * in_row},
         {width, across.step * w.channels}},
        {{}, {group.taps, 0}, {w.channels, 1}}};
    const Gemm gemm(isa, pixels, filter_matrix(filters, group, 0), packed,
                    {{images.size(), out_image}, {height, out_row}, {width, group.outputs}},
                    {group.outputs, 1});
    float* const sums = out + images.begin * out_image + down.outputs.begin * out_row +
                        across.outputs.begin * group.outputs;
    gemm.set(sums, {0, pixels.rows.size()}, panels, {tap * w.channels, (tap + 1) * w.channels},
             {.residual = sums});
  }
  block.a = block.b = operand(out, start, group.outputs);
  isa.pointwise.map(epilogue.activation.function, block);
}

}  // namespace

bool is_faster(const Isa& isa, const Convolution& conv, bool packed) {
  constexpr double kUpdate = 24;  // Adding to a sum in memory takes as long as so many terms.
  constexpr double kPack = 100;   // Packing ahead takes as long as so many pixels.
  constexpr double kClearGain = 1.25;
  const Window& w = conv.window;
  if (conv.groups > 1 || w.channels == 0 || w.batch == 0 || conv.out_channels <= isa.lanes)
    return false;
  const double products = share_in_image(w.y) * share_in_image(w.x) * (1 + kUpdate / w.channels);
  return kClearGain * products + (packed ? 0 : kPack / Group(conv).pixels) < 1;
}

Index packed_size(const Isa& isa, const Convolution& conv) {
  return ferrule::packed_size(isa, Group(conv).depth(), conv.out_channels) + 1;
}

void pack(const Isa& isa, const Convolution& conv, const Strided<4>& filters, float* packed) {
  const Index floats = packed_size(isa, conv) - 1;
  patches::pack(isa, conv, filters, packed);
  packed[floats] = squares_are_finite(isa, packed, floats);
}

bool convolve(const Isa& isa, const Convolution& conv, const float* x, const Strided<4>& filters,
              const float* packed, const Epilogue& epilogue, float* out) {
  const Scratch<float> own(packed ? 0 : packed_size(isa, conv));
  if (!packed) pack(isa, conv, filters, own.data()), packed = own.data();
  if (!packed[packed_size(isa, conv) - 1]) return false;
  const std::vector<Panel> panels = cut_into_panels(isa, {conv.out_channels, 1});
  const Range images{0, conv.window.batch}, rows{0, conv.window.y.output};
  const Index tasks =
      std::min<Index>(free_threads(), task_count(Group(conv).work() + packed_size(isa, conv)));
  // Each thread reads all of the filters, or else all of the pixels.
  const bool by_image = images.size() >= tasks && Group(conv).pixels >= 2 * conv.out_channels;
  const Index across = by_image ? 1 : std::gcd(tasks, std::ssize(panels));
  const Index down = std::min(tasks / across, images.size() > 1 ? images.size() : rows.size());
  parallel_tasks(down * across, [&](Index task) {
    const Range own = Range{0, std::ssize(panels)}.part(task % across, across);
    const Panel& last = panels[own.end - 1];
    const Index part = task / across;
    convolve_part(isa, conv, images.size() > 1 ? images.part(part, down) : images,
                  images.size() > 1 ? rows : rows.part(part, down), own,
                  {panels[own.begin].column, last.column + last.width}, x, filters, packed,
                  epilogue, out);
  });
  return true;
}

}  // namespace ferrule::taps
