// A depthwise convolution with those on either side, as in MobileNet's blocks.
//
// The images between them are several times larger than the block's own input and output, and take
// little work for their size. So each thread takes some rows or some channels through all the
// layers, a band of rows at a time, and never writes those images out.
#include <algorithm>
#include <optional>

#include "allocator.h"
#include "direct.h"
#include "winograd.h"

namespace ferrule {
namespace {

void convolve(const Isa& isa, const Layer& layer, const float* x, float* out) {
  conv2d(isa, layer.conv, x, layer.filters, layer.packed, layer.epilogue, out);
}

bool is_depthwise(const Layer& layer) {
  return layer.conv.groups > 1 && Group(layer.conv).is_depthwise();
}

bool is_plain_gemm(const Layer& layer) {
  return layer.packed && layer.conv.groups == 1 && is_pointwise(layer.conv.window) &&
         Group(layer.conv).inputs > 0;
}

bool is_direct(const Isa& isa, const Layer& layer) {
  return layer.packed && Direct::is_faster(isa, layer.conv, Direct::Pass::forward) &&
         !Winograd(isa, layer.conv).is_faster(true) &&
         Direct::is_finite(isa, layer.conv, layer.packed);
}

// From rows that are `in_stride` apart to rows that are `out_stride` apart.
Gemm pointwise(const Isa& isa, const Layer& layer, const float* x, Index in_stride,
               Index out_stride) {
  const Group group(layer.conv);
  return {isa,
          {x, {group.pixels, in_stride}, {group.inputs, 1}},
          filter_matrix(layer.filters, group, 0),
          layer.packed,
          {group.pixels, out_stride},
          {group.outputs, 1}};
}

// Any but `middle` may be null. `gate` is two layers, and comes only with a tail.
struct Block {
  const Layer *head, *middle, *gate, *tail;
  float count;
};

Layer for_one_image(Layer layer) {
  layer.conv.window.batch = 1;
  return layer;
}

// The floats of a pixel in scratch memory: whole registers, in no simple ratio to a cache's sets.
Index padded_pixel(const Isa& isa, Index channels) {
  const Index floats = round_up(channels, isa.lanes);
  return floats % 128 ? floats : odd_lines(floats);
}

// A block on one image.
class Chain {
 public:
  Chain(const Isa& isa, const Block& block, const float* x)
      : isa_(isa), block_(block), conv_(for_one_image(*block.middle).conv), x_(x) {
    if (const Layer* const head = block.head; head && is_plain_gemm(*head)) {
      pixel_ = padded_pixel(isa, w_.channels);
      expand_.emplace(pointwise(isa, *head, x, head->conv.window.channels, pixel_));
    }
    choose_split();
    if (block.tail) {
      Index widest = 0;
      for (Index i = 0; i < across_; ++i) widest = std::max(widest, part(i).channels.size());
      out_pixel_ = padded_pixel(isa, widest);
    }
  }

  void run(const Epilogue& last, float* out) const {
    if (!block_.tail) {
      return for_each_part([&](const Part& part) {
        sweep(part, out + part.rows.begin * row() + part.channels.begin, true,
              [](Range, float*) {});
      });
    }
    // Each part of the channels gives a part of the tail's sums.
    const Rows sums{Group(conv_).pixels, block_.tail->conv.out_channels};
    const Index floats = sums.count * sums.columns;
    const Scratch<float> partial((across_ - 1) * floats);
    const auto project = [&](const Part& part, Range rows, const float* from) {
      const Gemm gemm =
          pointwise(isa_, *block_.tail, from - part.channels.begin, out_pixel_, sums.columns);
      const Index first = rows.begin * w_.x.output, start = first * sums.columns;
      const Range own{std::max<Index>(part.pixels.begin - first, 0),
                      std::min(part.pixels.end, rows.end * w_.x.output) - first};
      Epilogue finish = part.across ? Epilogue{} : advanced(last, 0, start);
      if (across_ > 1) finish.activation = {};
      gemm.set((part.across ? partial.data() + (part.across - 1) * floats : out) + start, own,
               {0, gemm.panel_count()}, part.channels, finish);
    };
    if (block_.gate) {
      run_gated(project);
    } else {
      for_each_part([&](const Part& part) {
        const LocalScratch band(ceil_div(part.rows.size(), bands_) * row());
        sweep(part, band.data(), false, [&](Range rows, float* at) { project(part, rows, at); });
      });
    }
    for (Index i = 1; i < across_; ++i) {
      apply(isa_,
            {nullptr, partial.data() + (i - 1) * floats,
             i + 1 < across_ ? Activation{} : last.activation},
            sums, out);
    }
  }

 private:
  struct Part {
    Index number, across;
    Range pixels, rows, panels, channels;
  };

  Part part(Index number) const {
    const Index down = number / across_, across = number % across_;
    const Range panels = Range{0, panel_count()}.part(across, across_);
    // Where a row that two parts share repeats only the depthwise layer, they get even shares.
    const Index width = w_.x.output, unit = block_.head || block_.gate || !block_.tail ? width : 1;
    const Range pixels = Range{0, w_.y.output * width}.part(down, down_, unit);
    const Range rows{pixels.begin / width, ceil_div(pixels.end, width)};
    return {number, across, pixels, rows, panels, channels(panels)};
  }

  template <class Body>
  void for_each_part(const Body& body) const {
    parallel_tasks(down_ * across_, [&](Index task) { body(part(task)); });
  }

  // The gate needs the whole of the depthwise layer's output, so the tail waits for a second pass.
  // The gate's first layer is linear in the pixels and the channels, so each part gives its share.
  template <class Project>
  void run_gated(const Project& project) const {
    const Layer squeeze = for_one_image(block_.gate[0]), excite = for_one_image(block_.gate[1]);
    const Index width = w_.x.output, few = squeeze.conv.out_channels, share = odd_lines(few);
    // Parts that took turns along each pixel would fetch each other's lines ahead.
    const Index floats = ceil_div(w_.y.output, down_) * row();
    const Scratch<float> images(down_ * across_ * floats), shares(down_ * across_ * share);
    for_each_part([&](const Part& part) {
      const Index first = part.channels.begin, count = part.channels.size();
      const LocalScratch sums(bands_ * count), means(w_.channels);
      float *next = sums.data(), *const own = means.data() + first;
      sweep(part, images.data() + part.number * floats, true, [&](Range rows, float* at) {
        isa_.rows.sum_rows(at, rows.size() * width, out_pixel_, next, count);
        next += count;
      });
      isa_.rows.sum_rows(sums.data(), bands_, count, own, count);
      isa_.pointwise.map(Map::div, {{own, 0, 1}, {&block_.count, 0, 0}, own, 0, 1, count});
      const Gemm gemm = pointwise(isa_, squeeze, means.data(), 0, 0);
      gemm.set(shares.data() + part.number * share, {0, 1}, {0, gemm.panel_count()}, part.channels,
               {.bias = part.number ? nullptr : squeeze.epilogue.bias});
    });
    for_each_part([&](const Part& part) {
      const LocalScratch hidden(few), scales(w_.channels);
      isa_.rows.sum_rows(shares.data(), down_ * across_, share, hidden.data(), few);
      apply(isa_, {.activation = squeeze.epilogue.activation}, {1, few}, hidden.data());
      const Gemm gemm = pointwise(isa_, excite, hidden.data(), 0, 0);
      gemm.set(scales.data(), {0, 1}, expand_ ? part.panels : Range{0, gemm.panel_count()},
               {0, few}, excite.epilogue);
      for (Index band = 0; band < bands_; ++band) {
        const Range rows = part.rows.part(band, bands_);
        float* const own =
            images.data() + part.number * floats + (rows.begin - part.rows.begin) * row();
        isa_.pointwise.map(Map::mul, {{own, out_pixel_, 1},
                                      {scales.data() + part.channels.begin, 0, 1},
                                      own,
                                      out_pixel_,
                                      rows.size() * width,
                                      part.channels.size()});
        project(part, rows, own);
      }
    });
  }

  Index row() const { return w_.x.output * out_pixel_; }
  Index panel_count() const { return expand_ ? expand_->panel_count() : 1; }
  Range channels(Range panels) const {
    return expand_ ? expand_->columns(panels) : Range{0, w_.channels};
  }
  // The depthwise layer's input rows for these of its output, with those of the padding.
  Range reach(Range rows) const {
    const Slide& s = w_.y;
    return {rows.begin * s.stride - s.padding,
            (rows.end - 1) * s.stride - s.padding + (s.kernel - 1) * s.dilation + 1};
  }

  // Cutting rows repeats the head's work where they meet, and has each thread read all the weights.
  // Cutting channels leaves partial sums to add up. The estimates are in cycles.
  void choose_split() {
    constexpr double kWeight = 0.2, kAdd = 1.5;
    constexpr Index kMostFiner = 4;
    constexpr Index kFloats = 96 * 1024;  // of a band's input and output
    const Index threads = free_threads(), height = w_.y.output;
    const double before = block_.head ? Group(block_.head->conv).depth() : 0;
    const double after = block_.tail ? block_.tail->conv.out_channels : 0;
    double least = 0;
    for (Index across = 1; across <= std::min(threads, panel_count()); ++across) {
      const Index down = std::min(height, threads / across), rows = ceil_div(height, down);
      const Index width = channels(Range{0, panel_count()}.part(0, across)).size();
      const Index inputs =
          std::min(w_.y.input, reach({0, rows}).size() - (down == 2) * w_.y.padding);
      const double products =
          inputs * w_.x.input * before + rows * w_.x.output * (1.5 * Group(conv_).taps + after);
      const double cost = width * (products / (2 * isa_.lanes) + kWeight * (before + after)) +
                          (across - 1) * kAdd * Group(conv_).pixels * after;
      if (across > 1 && cost >= least) continue;
      least = cost, down_ = down, across_ = across;
      // A band must also repay reading the weights.
      const Index row = width * (w_.x.input * w_.y.stride + w_.x.output);
      bands_ = ceil_div(rows, std::max(kFloats / row, ceil_div(2 * kBand, w_.x.output)));
      band_ = ceil_div(rows, bands_);
    }
    // Where it repeats little, more parts even out a core that waits longer for its memory.
    const Index shared = block_.head ? std::max<Index>(reach({0, 1}).size() - w_.y.stride, 0) : 0;
    const Index finer = std::min({bands_ / 2, kMostFiner, w_.y.input / down_ / (32 * shared + 1)});
    if (threads > 1 && finer > 1) {
      down_ *= finer;
      bands_ = ceil_div(ceil_div(height, down_), band_);
      band_ = ceil_div(ceil_div(height, down_), bands_);
    }
    ring_ = std::min(w_.y.input, reach({0, band_}).size());
  }

  // Has the head write these rows into the ring.
  void fill(Range rows, Range panels, const std::optional<Direct>& stem, float* ring) const {
    const Layer& head = *block_.head;
    const Index width = w_.x.input;
    for (Index y = rows.begin; y < rows.end;) {
      const Index slot = y % ring_, end = std::min(rows.end, y + ring_ - slot);
      float* const origin = ring + (slot - y) * width * pixel_;
      if (stem) {
        stem->convolve({y, end}, {0, stem->block_count()}, x_, head.packed, head.epilogue, origin);
      } else {
        expand_->set(origin, {y * width, end * width}, panels, {0, Group(head.conv).inputs},
                     head.epilogue);
      }
      y = end;
    }
  }

  // Takes each band through the depthwise layer, and then calls after(its rows, where they are).
  // `out` is for the part's first channel, and holds all of its rows or else one band at a time.
  // Each thread makes its own tables, which is quicker than fetching them from another core.
  template <class After>
  void sweep(const Part& part, float* out, bool whole, const After& after) const {
    const Range blocks{part.channels.begin / isa_.lanes, ceil_div(part.channels.end, isa_.lanes)};
    const Direct depthwise(isa_, conv_, false,
                           {0, w_.x.input * pixel_, pixel_, out_pixel_, block_.head ? ring_ : 0});
    std::optional<Direct> stem;
    if (block_.head && !expand_) stem.emplace(isa_, block_.head->conv, false);
    const LocalScratch ring(block_.head ? ring_ * w_.x.input * pixel_ : 0);
    for (Index band = 0, filled = 0; band < bands_; ++band) {
      const Range rows = part.rows.part(band, bands_);
      if (block_.head && rows.size() > 0) {
        const Index first = std::max(reach(rows).begin, filled);
        filled = std::clamp<Index>(reach(rows).end, 0, w_.y.input);
        fill({first, filled}, part.panels, stem, ring.data());
      }
      float* const at = out + (whole ? rows.begin - part.rows.begin : 0) * row();
      depthwise.convolve(rows, blocks, block_.head ? ring.data() : x_, block_.middle->packed,
                         block_.middle->epilogue, at - rows.begin * row() - part.channels.begin);
      after(rows, at);
    }
  }

  const Isa& isa_;
  const Block& block_;
  const Convolution conv_;  // the depthwise one
  const Window& w_ = conv_.window;
  const float* const x_;
  Index pixel_ = w_.channels;      // the floats of one, in the depthwise layer's input
  Index out_pixel_ = w_.channels;  // and in its output
  std::optional<Gemm> expand_;
  Index down_ = 1, across_ = 1;  // the parts of the rows and of the channels
  Index bands_ = 1, band_ = 1;   // how many a part has, and the most rows of one
  Index ring_ = 1;               // the rows of input that a band needs
};

Index output_floats(const Layer& layer) {
  return layer.conv.window.y.output * layer.conv.window.x.output * layer.conv.out_channels;
}

bool is_worth_chaining(const Isa& isa, const Block& block) {
  const auto& [head, middle, gate, tail, _] = block;
  const Window& w = middle->conv.window;
  // Many tiny images repay reading the weights only if they go through each layer together.
  return is_depthwise(*middle) && is_direct(isa, *middle) && !middle->epilogue.residual &&
         (w.batch == 1 || w.y.output * w.x.output >= kBand) && (!tail || is_plain_gemm(*tail)) &&
         (!head || (!head->epilogue.residual && (is_plain_gemm(*head) || is_direct(isa, *head)))) &&
         (!gate || std::all_of(gate, gate + 2, [](const Layer& layer) {
           return is_plain_gemm(layer) && !layer.epilogue.residual;
         }));
}

}  // namespace

void conv2d_chain(const Isa& isa, std::span<const Layer> layers, const float* count, const float* x,
                  float* out) {
  const Layer *const first = layers.data(), *const last = &layers.back();
  const Layer* const gate = count ? last - 2 : nullptr;
  const Layer* const middle = first + (layers.size() > 1 && is_depthwise(first[1]));
  const Window& w = first->conv.window;
  const Block block{middle > first ? first : nullptr, middle, gate, middle < last ? last : nullptr,
                    count ? *count : 0};
  if ((gate ? gate == middle + 1 : last <= middle + 1) && is_worth_chaining(isa, block)) {
    return parallel_each(w.batch, output_floats(*middle) * 8, [&](Index i) {
      const Index start = i * output_floats(*last);
      Chain(isa, block, x + i * w.y.input * w.x.input * w.channels)
          .run(advanced(last->epilogue, 0, start), out + start);
    });
  }
  if (first == last) return convolve(isa, *first, x, out);
  const Index channels = first->conv.out_channels, floats = output_floats(*first);
  const Scratch<float> images(w.batch * floats);
  convolve(isa, *first, x, images.data());
  if (first + 1 != gate) return conv2d_chain(isa, layers.subspan(1), count, images.data(), out);
  const Index pixels = w.y.output * w.x.output;
  const Scratch<float> scales(w.batch * channels), few(w.batch * gate->conv.out_channels);
  sum_rows(isa, w.batch, {pixels, channels}, images.data(), scales.data());
  map(isa, Map::div, {{w.batch * channels, 1, 1, 0}}, scales.data(), count, scales.data());
  convolve(isa, gate[0], scales.data(), few.data());
  convolve(isa, gate[1], few.data(), scales.data());
  map(isa, Map::mul,
      {{channels, 1, 1, 1}, {pixels, channels, channels, 0}, {w.batch, floats, floats, channels}},
      images.data(), scales.data(), images.data());
  convolve(isa, *last, images.data(), out);
}

}  // namespace ferrule
