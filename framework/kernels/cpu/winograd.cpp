#include "winograd.h"

#include <algorithm>
#include <optional>

#include "allocator.h"

namespace ferrule {
namespace {

constexpr Index kMaxPlanes = 64;

// Cuts the tiles into slices that run side by side, and calls body(slice, block, is the first) on
// blocks of at most `size` in each. A single slice is free to use all threads within a block.
template <class Body>
void for_each_block(Index tiles, Index slices, Index unit, Index size, const Body& body) {
  parallel_tasks(slices, [&](Index slice) {
    const Range own = Range{0, tiles}.part(slice, slices, unit);
    const Index blocks = ceil_div(own.size(), size);
    for (Index b = 0; b < blocks; ++b) body(slice, own.part(b, blocks), b == 0);
  });
}

}  // namespace

Winograd::Winograd(const Isa& isa, const Convolution& conv)
    : isa_(isa),
      batch_(conv.window.batch),
      down_(ceil_div(conv.window.y.output, kWinogradOutputs)),
      across_(ceil_div(conv.window.x.output, kWinogradOutputs)),
      tiles_(batch_ * down_ * across_) {
  const Window& w = conv.window;
  for (const WinogradRoutines& routines : isa.winograd) {
    const auto fits = [&](const Slide& s) {
      return s.kernel == routines.filter.side && s.stride == 1 && s.dilation == 1;
    };
    if (conv.may_use_winograd && conv.groups == 1 && fits(w.y) && fits(w.x)) {
      routines_ = &routines;
      input_ = {w.channels, w.y.input, w.x.input, w.y.padding, w.x.padding, &routines.input};
      output_ = {conv.out_channels, w.y.output, w.x.output, 0, 0, &routines.output};
      planes_ = routines.input.side * routines.input.side;
      taps_ = routines.filter.side * routines.filter.side;
      is_raw_ = routines.multiply_raw && tiles_ >= kRawTiles && tiles_ <= 2 * kRawTiles &&
                std::min(w.channels, conv.out_channels) > 2 * kChannelBlock;
    }
  }
}

// Estimates the cycles of one core, which does two multiply-adds of a register in each. Packed
// filters are read from memory meanwhile, and others are packed on the way.
bool Winograd::is_faster(bool packed) const {
  if (!routines_ || tiles_ == 0) return false;
  constexpr double kTransform = 5, kPerFilter = 0.6;
  constexpr double kClearGain = 1.25;  // Short of it, the more exact way is kept.
  const double in = ceil_div(input_.channels, isa_.lanes);
  const double out = ceil_div(output_.channels, isa_.lanes);
  const double gemm = input_.channels * out / 2;
  const double filters = double(input_.channels) * output_.channels;
  const double pixels = double(batch_) * output_.height * output_.width;
  const double direct = taps_ * (pixels * gemm + (packed ? 0.2 : 0.9) * filters);
  const double per_tile = gemm + kTransform * (in + out + 1);
  constexpr double kRaw = 1.75;  // The cost of a product that transforms its filters.
  const double products =
      round_up(tiles_, kShortTile) * (per_tile + (is_raw_ ? (kRaw - 1) * gemm : 0));
  const double reading = is_raw_ && packed ? 0.2 * taps_ : kPerFilter * planes_;
  const double work = planes_ * products, wait = reading * filters;
  return kClearGain * (packed ? std::max(work, wait) : work + wait) < direct;
}

void Winograd::offsets(const Side& side, Index tile, Index* out) const {
  const Index image = tile / across_ / down_, count = side.transform->side;
  const Index top = tile / across_ % down_ * kWinogradOutputs - side.top;
  const Index left = tile % across_ * kWinogradOutputs - side.left;
  for (Index y = top; y < top + count; ++y) {
    const Index row = (image * side.height + y) * side.width;
    const Index width = y >= 0 && y < side.height ? side.width : 0;
    for (Index x = left; x < left + count; ++x) {
      *out++ = x >= 0 && x < width ? (row + x) * side.channels : -1;
    }
  }
}

// Some tiles of one side, transformed. The layout is [block of channels][plane][tile][channel], so
// that the products read it in order.
class Winograd::Tiles {
 public:
  Tiles(const Winograd& w, const Side& side, const float* images, Range tiles, Index most_channels)
      : range(tiles),
        blocks(ceil_div(side.channels, most_channels)),
        row(blocks > 1 ? most_channels : round_up(side.channels, w.isa_.lanes)),
        channels_(side.channels),
        lanes_(w.isa_.lanes),
        plane_(odd_lines(tiles.size() * row)),
        block_(w.planes_ * plane_),
        memory_(blocks * block_) {
    parallel_for(tiles.size(), 2 * w.planes_ * side.channels, [&](Range part) {
      for (Index t = part.begin; t < part.end; ++t) {
        Index offsets[kMaxPlanes];
        w.offsets(side, tiles.begin + t, offsets);
        for (Index b = 0; b < blocks; ++b) {
          const Range own = channels(b);
          side.transform->spread(images + own.begin, offsets, own.size(), at(b, 0) + t * row,
                                 plane_);
        }
      }
    });
  }

  Range channels(Index block) const { return Range{0, channels_}.part(block, blocks, lanes_); }
  float* at(Index block, Index plane) const {
    return memory_.data() + block * block_ + plane * plane_;
  }

  const Range range;
  const Index blocks, row;

 private:
  const Index channels_, lanes_, plane_, block_;
  const LocalScratch memory_;
};

void Winograd::gather_filters(const Pass& pass, Range channels, const Panel& panel,
                              float* raw) const {
  const auto& [data, shape, strides] = pass.filters;
  const Matrix filters{data,
                       {{shape[1], strides[1]}, {shape[2], strides[2]}, {shape[3], strides[3]}},
                       {shape[0], strides[0]}};
  pack_panel(isa_, filters, {channels.begin * taps_, channels.end * taps_}, panel, raw);
}

void Winograd::gather_by_register(const Pass& pass, Range channels, const Panel& panel,
                                  float* raw) const {
  for (int j = 0; j < panel.width; j += isa_.lanes) {
    const Panel part{panel.column + j, 0, 0, std::min(isa_.lanes, panel.width - j), isa_.lanes};
    gather_filters(pass, channels, part, raw + j * taps_ * channels.size());
  }
}

void Winograd::spread_filters(const Pass& pass, Range channels, const Panel& panel, float* to,
                              Index plane) const {
  const LocalScratch raw(taps_ * channels.size() * panel.padded);
  gather_filters(pass, channels, panel, raw.data());
  Index offsets[kMaxPlanes];
  for (Index i = 0; i < taps_; ++i) offsets[i] = i * panel.padded;
  for (Index c = 0; c < channels.size(); ++c) {
    routines_->filter.spread(raw.data() + c * taps_ * panel.padded, offsets, panel.padded,
                             to + c * panel.padded, plane);
  }
}

// Where threads may have to share out the panels, three would serve two of them badly.
std::vector<Panel> Winograd::cut(const Side& to) const {
  return cut_into_panels(isa_, {to.channels, 1}, tiles_ < 192 ? 2 : 3);
}

Index Winograd::packed_size(const Side& from, const Side& to) const {
  return ferrule::packed_size(isa_, (is_raw_ ? taps_ : planes_) * from.channels, to.channels);
}

// [panel][block of channels][plane][channel][padded width]: the order in which it will be read.
void Winograd::pack(const Pass& pass, float* packed) const {
  const std::vector<Panel> panels = cut(pass.to);
  const Index count = pass.from.channels, blocks = ceil_div(count, kChannelBlock);
  parallel_tasks(std::ssize(panels) * blocks, [&](Index task) {
    const Panel& panel = panels[task / blocks];
    const Range channels = Range{0, count}.part(task % blocks, blocks, isa_.lanes);
    const Index plane = channels.size() * panel.padded;
    const Index before = panel.before * count + channels.begin * panel.padded;
    if (is_raw_) return gather_by_register(pass, channels, panel, packed + taps_ * before);
    spread_filters(pass, channels, panel, packed + planes_ * before, plane);
  });
}

void Winograd::run_panel(const Pass& pass, const Tiles& tiles, const Panel& panel,
                         const float* packed, const Epilogue& epilogue, float* out) const {
  const Index count = tiles.range.size(), sum_plane = odd_lines(count * panel.padded);
  const Index own_plane = packed ? 0 : odd_lines(tiles.row * panel.padded);
  const LocalScratch sums(planes_ * sum_plane), own((is_raw_ ? taps_ : planes_) * own_plane);
  for (Index b = 0; b < tiles.blocks; ++b) {
    const Range channels = tiles.channels(b);
    const Index before = panel.before * pass.from.channels + channels.begin * panel.padded;
    const float* const weights =
        packed ? packed + (is_raw_ ? taps_ : planes_) * before : own.data();
    if (is_raw_) {
      if (!packed) gather_by_register(pass, channels, panel, own.data());
      routines_->multiply_raw({tiles.at(b, 0), tiles.at(b, 1) - tiles.at(b, 0), count, weights,
                               channels.size(), sums.data(), sum_plane, panel.padded, b > 0});
      continue;
    }
    const Index plane = packed ? channels.size() * panel.padded : own_plane;
    if (!packed) spread_filters(pass, channels, panel, own.data(), plane);
    for (Index p = 0; p < planes_; ++p) {
      isa_.gemm.multiply_panel({
          .a = tiles.at(b, p),
          .a_row_stride = tiles.row,
          .a_depth_stride = 1,
          .b = {weights + p * plane, weights + (p + 1) * plane},
          .c = sums.data() + p * sum_plane,
          .rows = count,
          .depth = channels.size(),
          .padded = panel.padded,
          .accumulate = b > 0,
      });
    }
  }
  const Epilogue finish = advanced(epilogue, panel.column, panel.column);
  for (Index t = 0; t < count; ++t) {
    Index places[kMaxPlanes];
    offsets(pass.to, tiles.range.begin + t, places);
    if (!pass.to.transform->collect(sums.data() + t * panel.padded, sum_plane, panel.width, places,
                                    finish, out + panel.column)) {
      finite_ = false;
    }
  }
}

// With few tiles, each thread takes some filters, and transforms them as it goes. With many, each
// takes some tiles, and all read filters that were transformed once.
void Winograd::run(const Pass& pass, const float* images, const float* packed, Index unit,
                   const Epilogue& epilogue, float* out) const {
  constexpr Index kCachedFilters = 1 << 19;  // They count double if they have yet to be packed.
  // A block of tiles should stay in the cache, but must also repay reading the filters.
  const std::vector<Panel> panels = cut(pass.to);
  const Index floats = packed_size(pass.from, pass.to), count = std::ssize(panels);
  const Index threads = std::min<Index>(free_threads(), task_count(tiles_ * floats / 16));
  const bool large_filters = floats > (packed ? 2 : 1) * kCachedFilters;
  const Index size = large_filters ? 96 : 28;
  const Index rounds = std::clamp<Index>(tiles_ / (size * threads), 1, 4);
  const bool few = tiles_ <= size || (large_filters && tiles_ < size * threads);
  const Index slices = is_raw_ || (few && 2 * count > threads)
                           ? 1
                           : std::min(rounds * threads, ceil_div(tiles_, unit));

  const bool pack_now = !packed && tiles_ > size;
  const Scratch<float> own(pack_now ? floats : 0);
  if (pack_now) {
    pack(pass, own.data());
    packed = own.data();
  }
  for_each_block(tiles_, slices, unit, size, [&](Index, Range range, bool) {
    // Tiles take less time to transform again than to fetch from another core. A thread starts on
    // its own panels, and then helps with the rest.
    const Index teams = slices > 1 ? 1 : std::min(threads, count);
    std::vector<std::atomic<bool>> taken(count);
    parallel_tasks(teams, [&](Index team) {
      std::optional<Tiles> tiles;
      for (Index turn = 0; turn < count; ++turn) {
        const Index i = (team * count / teams + turn) % count;
        if (taken[i].exchange(true)) continue;
        if (!tiles) tiles.emplace(*this, pass.from, images, range, kChannelBlock);
        run_panel(pass, *tiles, panels[i], packed, epilogue, out);
      }
    });
  });
}

void Winograd::pack(const Strided<4>& filters, float* packed) const {
  pack({input_, output_, filters}, packed);
}

bool Winograd::convolve(const float* x, const Strided<4>& filters, const float* packed,
                        const Epilogue& epilogue, float* out) const {
  // A pass that overwrites its residual cannot be done again, so it looks at its input first.
  const bool overwrites = epilogue.residual == out;
  if (overwrites &&
      !squares_are_finite(isa_, x, batch_ * input_.height * input_.width * input_.channels)) {
    return false;
  }
  run({input_, output_, filters}, x, packed, 1, epilogue, out);
  return finite_ || overwrites;
}

// Tiles of the input overlap, so they are added up, and one thread has the whole of an image.
bool Winograd::input_grad(const float* grad, const Strided<4>& filters, float* out) const {
  Strided<4> swapped = filters;
  std::swap(swapped.shape[0], swapped.shape[1]);
  std::swap(swapped.strides[0], swapped.strides[1]);
  clear(out, batch_ * input_.height * input_.width * input_.channels);
  run({output_, input_, swapped}, grad, nullptr, down_ * across_, {.residual = out}, out);
  return finite_;
}

// Here the products run over the tiles.
void Winograd::add_panel_grad(const Tiles& tiles, const Panel& panel, const float* grad, bool first,
                              float* out) const {
  const Index count = tiles.range.size(), grad_plane = odd_lines(count * panel.padded);
  const Index sum_plane = odd_lines(tiles.row * panel.padded);
  const Scratch<float> grads(planes_ * grad_plane), sums(planes_ * sum_plane);
  Index places[kMaxPlanes];
  for (Index t = 0; t < count; ++t) {
    offsets(output_, tiles.range.begin + t, places);
    routines_->output.spread(grad + panel.column, places, panel.width,
                             grads.data() + t * panel.padded, grad_plane);
  }
  for (Index i = 0; i < taps_; ++i) places[i] = i * input_.channels * output_.channels;
  for (Index b = 0; b < tiles.blocks; ++b) {
    const Range channels = tiles.channels(b);
    for (Index p = 0; p < planes_; ++p) {
      isa_.gemm.multiply_panel({
          .a = tiles.at(b, p),
          .a_row_stride = 1,
          .a_depth_stride = tiles.row,
          .b = {grads.data() + p * grad_plane, grads.data() + (p + 1) * grad_plane},
          .c = sums.data() + p * sum_plane,
          .rows = channels.size(),
          .depth = count,
          .padded = panel.padded,
          .accumulate = false,
      });
    }
    for (Index c = 0; c < channels.size(); ++c) {
      float* const to = out + (channels.begin + c) * output_.channels + panel.column;
      if (!routines_->filter.collect(sums.data() + c * panel.padded, sum_plane, panel.width, places,
                                     {.residual = first ? nullptr : to}, to)) {
        finite_ = false;
      }
    }
  }
}

bool Winograd::weight_grad(const float* grad, const float* x, float* out) const {
  // Each slice has sums of its own, which is worth it while they are small.
  constexpr Index kTiles = 64, kSmallSums = 1 << 18;
  const Index floats = taps_ * input_.channels * output_.channels, threads = free_threads();
  const Index slices = floats <= kSmallSums ? std::clamp<Index>(tiles_ / kTiles, 1, threads) : 1;
  const Scratch<float> partial(slices > 1 ? slices * floats : 0);
  const std::vector<Panel> panels = cut_into_panels(isa_, {output_.channels, 1});
  for_each_block(tiles_, slices, kShortTile, kTiles, [&](Index slice, Range range, bool first) {
    // Three registers of channels fill tiles of four rows and of six.
    const Tiles tiles(*this, input_, x, range, 3 * isa_.lanes);
    float* const sums = slices > 1 ? partial.data() + slice * floats : out;
    parallel_for(std::ssize(panels), planes_ * range.size() * input_.channels, [&](Range part) {
      for (Index i = part.begin; i < part.end; ++i)
        add_panel_grad(tiles, panels[i], grad, first, sums);
    });
  });
  if (slices > 1) sum_rows(isa_, partial.data(), slices, floats, out);
  return finite_;
}

}  // namespace ferrule
