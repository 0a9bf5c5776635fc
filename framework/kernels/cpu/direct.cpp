#include "direct.h"

#include <algorithm>

#include "allocator.h"
#include "gemm.h"

namespace ferrule {
namespace {

Direct::Layout dense_layout(const Convolution& conv, bool backward) {
  const Window& w = conv.window;
  const Index pixel = backward ? conv.out_channels : w.channels;
  const Index row = pixel * (backward ? w.x.output : w.x.input);
  return {row * (backward ? w.y.output : w.y.input), row, pixel,
          backward ? w.channels : conv.out_channels};
}

// The first has the most taps. One tap at a time serves any filter.
const StripRoutines& choose_routines(const Isa& isa, Fetch fetch, Index neighbours, Index stride) {
  return *std::ranges::find_if(isa.direct.strips, [&](const StripRoutines& r) {
    return r.fetch == fetch && (r.taps == 1 || (neighbours % r.taps == 0 && r.stride == stride));
  });
}

Index groups_in_register(const Isa& isa, const Convolution& conv) {
  const Group group(conv);
  return std::clamp<Index>(isa.lanes / std::max(group.inputs, group.outputs), 1, conv.groups);
}

}  // namespace

// The limits were fitted to the times of some thousands of random shapes.
bool Direct::is_faster(const Isa& isa, const Convolution& conv, Pass pass) {
  const Group group(conv);
  if (group.pixels == 0 || group.inputs == 0 || group.outputs == 0) return false;
  const Slide& x = conv.window.x;
  const bool backward = pass == Pass::input_grad, grouped = conv.groups > 1;
  const Index written = backward ? group.inputs : group.outputs;
  const Index depth = group.taps * (backward ? group.outputs : group.inputs);
  // For few outputs, the mirror image fills more of a register.
  const bool mirrors = pass == Pass::weight_grad && x.stride == 1 && group.taps > 1;
  if (const Index together = groups_in_register(isa, conv); together > 1) {
    return !mirrors || 8 * together * written > isa.lanes;
  }
  if (depth > kMaxDepth || x.output < 5 || (!grouped && group.taps == 1)) return false;
  if (written <= isa.lanes) return 2 * written > isa.lanes || (grouped && !mirrors);
  // Beyond one register, the GEMM reuses each input too.
  const bool slides = x.dilation == 1 && x.kernel > 1 && x.kernel < 5 && x.stride < 3;
  if (slides && written <= 2 * isa.lanes) return true;
  return grouped && written <= 5 * isa.lanes && (backward || depth < 10);
}

Direct::Direct(const Isa& isa, const Convolution& conv, bool backward)
    : Direct(isa, conv, backward, dense_layout(conv, backward)) {}

Direct::Direct(const Isa& isa, const Convolution& conv, bool backward, const Layout& layout)
    : isa_(isa),
      backward_(backward),
      layout_(layout),
      groups_(conv.groups),
      inputs_(backward ? Group(conv).outputs : Group(conv).inputs),
      outputs_(backward ? Group(conv).inputs : Group(conv).outputs),
      depth_(inputs_ * Group(conv).taps),
      height_(backward ? conv.window.y.input : conv.window.y.output),
      width_(backward ? conv.window.x.input : conv.window.x.output),
      rows_(conv.window.batch * height_),
      source_rows_(conv.window.batch * (backward ? conv.window.y.output : conv.window.y.input)),
      fetch_(groups_in_register(isa, conv) == 1 ? Fetch::splat
             : Group(conv).is_depthwise()       ? Fetch::own
                                                : Fetch::shuffle),
      y_(conv.window.y, backward, layout.row, conv.window.x.kernel * isa.lanes) {
  if (layout.ring) {
    for (Tap& tap : y_.taps) tap.source %= layout.ring * layout.row;
  }
  cut_channels(groups_in_register(isa, conv));
  cut_row(conv.window.x);
}

void Direct::cut_channels(Index together) {
  const Index lanes = isa_.lanes;
  for (Index lane = 0; lane < std::min(lanes, together * outputs_); ++lane) {
    group_starts_[lane] = std::int32_t(lane / outputs_ * inputs_);
  }
  blocks_.reserve(ceil_div(groups_, together) * ceil_div(outputs_, lanes));
  for (Index group = 0; group < groups_; group += together) {
    const Index count = std::min(together, groups_ - group);
    for (Index first = 0; first < outputs_; first += lanes) {
      blocks_.push_back({group * inputs_, group * outputs_ + first, filter_floats(),
                         int(count * inputs_), int(std::min(lanes, count * outputs_ - first))});
    }
  }
}

void Direct::cut_row(const Slide& s) {
  const Index period = backward_ ? s.stride : 1, advance = backward_ ? 1 : s.stride;
  const Index columns = backward_ ? s.output : s.input, channels = layout_.out_pixel;
  const Index phases = std::min(period, width_), most = isa_.direct.strip_pixels;
  runs_.reserve(ceil_div(ceil_div(width_, period), most) * s.kernel);  // Strips point into it.
  std::vector<Tap> taps;  // of a phase's first pixel, from left to right
  for (Index phase = 0; phase < phases; ++phase) {
    taps.clear();
    for (Index i = 0; i < s.kernel; ++i) {
      const Index tap = backward_ ? s.kernel - 1 - i : i, offset = tap * s.dilation - s.padding;
      if (!backward_) taps.push_back({offset, tap});
      if (backward_ && (phase - offset) % period == 0)
        taps.push_back({(phase - offset) / period, tap});
    }
    const Index count = std::ssize(taps);
    const bool adjacent = count > 1 && taps[1].source == taps[0].source + 1;
    const StripRoutines& routines = choose_routines(isa_, fetch_, adjacent ? count : 1, advance);
    const Index step = advance / routines.stride;  // from one column that is read to the next
    const Range all{0, ceil_div(width_ - phase, period)};
    const Index parts = ceil_div(all.size(), most);
    for (Index part = 0; part < parts; ++part) {
      const Range pixels = all.part(part, parts);
      const TapRun* const first_run = runs_.data() + runs_.size();
      for (Index i = 0; i < count; i += routines.taps) {
        const Index first = taps[i].source + pixels.begin * advance;
        std::uint32_t inside = 0;
        for (Index c = 0; c < (pixels.size() - 1) * routines.stride + routines.taps; ++c) {
          inside |= std::uint32_t(first + c * step >= 0 && first + c * step < columns) << c;
        }
        if (inside) runs_.push_back({first * layout_.pixel, taps[i].weight * isa_.lanes, inside});
      }
      strips_.push_back({
          .routines = &routines,
          .runs = first_run,
          .runs_end = runs_.data() + runs_.size(),
          .source_step = step * layout_.pixel,
          .tap_step = adjacent ? (taps[1].weight - taps[0].weight) * isa_.lanes : 0,
          .out = (phase + pixels.begin * period) * channels,
          .out_step = period * channels,
          .pixels = pixels.size(),
      });
    }
  }
  std::ranges::sort(strips_, {}, &Strip::out);
}

Index Direct::packed_size(const Isa& isa, const Convolution& conv) {
  const Group group(conv);
  return ceil_div(conv.groups, groups_in_register(isa, conv)) * round_up(group.outputs, isa.lanes) *
             group.depth() +
         1;
}

void Direct::pack(const Strided<4>& filters, float* packed) const {
  const auto& [data, shape, strides] = filters;
  const Axis::Dim inputs{inputs_, strides[backward_ ? 0 : 1]};
  const Axis::Dim outputs{outputs_, strides[backward_ ? 1 : 0]};
  const Matrix matrix{data,
                      {inputs, {shape[2], strides[2]}, {shape[3], strides[3]}},
                      {{}, {groups_, shape[0] / groups_ * strides[0]}, outputs}};
  parallel_for(std::ssize(blocks_), depth_ * isa_.lanes, [&](Range part) {
    for (Index i = part.begin; i < part.end; ++i) {
      const ChannelBlock& block = blocks_[i];
      pack_panel(isa_, matrix, {0, depth_}, {block.output, 0, 0, block.outputs, isa_.lanes},
                 packed + block.filter);
    }
  });
  packed[filter_floats()] = backward_ || squares_are_finite(isa_, packed, filter_floats());
}

template <class Body, class After>
void Direct::for_each_strip(Range rows, Range blocks, const float* x, const float* out,
                            const Body& body, const After& after) const {
  // Two bands fit the second-level cache, unless one would not repay reading the filters.
  constexpr Index kMostRows = 8, kFloats = 32 * 1024, kCached = 2 << 20, kLine = 16;
  const Index out_row = width_ * layout_.out_pixel, in_row = layout_.row * source_rows_ / rows_;
  const Index height = std::max(kFloats, filter_floats()) / (in_row + out_row);
  const Index bands = ceil_div(rows.size(), std::clamp<Index>(height, 1, kMostRows));
  const Index tiles = std::ssize(strips_) * blocks.size();  // in a row
  const bool streams =
      blocks.size() == block_count() && !layout_.ring && rows_ * (in_row + out_row) > kCached;
  DirectRow band[kMostRows];
  for (Index b = 0; b < bands; ++b) {
    const Range own = rows.part(b, bands);
    Index last_read = 0;
    for (Index i = own.begin; i < own.end; ++i) {
      const Index* const starts = &y_.starts[i % height_];
      const DirectRow& row =
          band[i - own.begin] = {y_.taps.data() + starts[0], y_.taps.data() + starts[1],
                                 i / height_ * layout_.image, i * out_row};
      if (row.ys != row.ys_end) last_read = std::max(last_read, row.source + row.ys_end[-1].source);
    }
    const auto ahead = [&](const float* start, Index row) {
      return Ahead{std::uintptr_t(start),
                   streams && b + 1 < bands ? ceil_div(row, tiles * kLine) : 0};
    };
    DirectWork work{
        .image = x,
        .rows = band,
        .rows_end = band + own.size(),
        .blocks = blocks_.data() + blocks.begin,
        .blocks_end = blocks_.data() + blocks.end,
        .group_starts = group_starts_,
        .group_inputs = inputs_,
        .filter_step = depth_ / inputs_ * isa_.lanes,
        .ahead = {ahead(x + last_read + layout_.row, in_row),
                  ahead(out + own.end * out_row, out_row)},
    };
    for (const Strip& strip : strips_) {
      body(work, strip);
      for (auto& [address, lines] : work.ahead) {
        address += lines * own.size() * blocks.size() * kLine * sizeof(float);
      }
    }
    after(own);
  }
}

void Direct::convolve(Range rows, Range blocks, const float* x, const float* packed,
                      const Epilogue& epilogue, float* out) const {
  const ChannelBlock &first = blocks_[blocks.begin], &last = blocks_[blocks.end - 1];
  const Index channels = last.output + last.outputs - first.output, pixel = layout_.out_pixel;
  for_each_strip(
      rows, blocks, x, out,
      [&](const DirectWork& work, const Strip& strip) {
        strip.routines->convolve(work, strip, packed, epilogue, out);
      },
      [&](Range band) {
        isa_.direct.activate(epilogue.activation, out + band.begin * width_ * pixel + first.output,
                             {band.size() * width_, channels}, pixel);
      });
}

bool Direct::convolve(const float* x, const Strided<4>& filters, const float* packed,
                      const Epilogue& epilogue, float* out) const {
  constexpr Index kLeastRows = 7;
  const Scratch<float> own(packed ? 0 : filter_floats() + 1);
  if (!packed) pack(filters, own.data()), packed = own.data();
  if (!packed[filter_floats()]) return false;
  const Range rows{0, rows_}, blocks{0, std::ssize(blocks_)};
  const Index tasks = task_count(rows_ * width_ * filter_floats() / 8);
  const Index across = std::min(blocks.size(), ceil_div(tasks, ceil_div(rows_, kLeastRows)));
  const Index down = std::min(rows_, ceil_div(tasks, across));
  parallel_tasks(down * across, [&](Index task) {
    convolve(rows.part(task / across, down), blocks.part(task % across, across), x, packed,
             epilogue, out);
  });
  return true;
}

bool Direct::weight_grad(const float* grad, const float* x, float* out) const {
  // A part must repay having sums of its own, and keep each of them short.
  constexpr Index kLeastPixels = 384, kPixels = 2048;
  const Range rows{0, rows_}, blocks{0, std::ssize(blocks_)};
  const Index floats = filter_floats(), tasks = task_count(rows_ * width_ * floats / 8);
  const Index across =
      std::min(blocks.size(), ceil_div(tasks, ceil_div(rows_ * width_, kLeastPixels)));
  const Index down =
      std::min(rows_, std::max(ceil_div(rows_ * width_, kPixels), ceil_div(tasks, across)));
  const Scratch<float> partial(down * floats), total(floats);
  const Index block_floats = depth_ * isa_.lanes;
  parallel_tasks(down * across, [&](Index task) {
    const Range own = blocks.part(task % across, across);
    float* const sums = (down > 1 ? partial : total).data() + task / across * floats;
    std::fill(sums + own.begin * block_floats, sums + own.end * block_floats, 0.0f);
    for_each_strip(
        rows.part(task / across, down), own, x, grad,
        [&](const DirectWork& work, const Strip& strip) {
          strip.routines->add_filter_grad(work, strip, grad, sums);
        },
        [](Range) {});
  });
  if (down > 1) sum_rows(isa_, partial.data(), down, floats, total.data());
  std::vector<Index> offsets(depth_);
  Axis(depth_, isa_.lanes).offsets({0, depth_}, offsets.data());
  parallel_for(blocks.size(), block_floats, [&](Range part) {
    for (Index i = part.begin; i < part.end; ++i) {
      const ChannelBlock& block = blocks_[i];
      isa_.gemm.transpose(total.data() + block.filter, offsets.data(), depth_, block.outputs,
                          out + block.output * depth_, depth_);
    }
  });
  return squares_are_finite(isa_, out, groups_ * outputs_ * depth_);
}

}  // namespace ferrule
