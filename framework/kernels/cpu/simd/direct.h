// Direct convolution: a strip of neighbouring pixels, in one register of channels each.
#pragma once

#include "simd/epilogue.h"

namespace ferrule {
namespace {

// Two registers in three hold the strip.
constexpr int kStripPixels = kTileVectors == 4 ? 14 : 7;

// Calls body(weight, each) for each run of taps and each input channel of a group. Then each(visit)
// calls visit(input, pixel, tap) on all that lie in the image. A column is read once for all taps.
template <Fetch F, int Taps, int Stride, class Body>
FERRULE_INLINE void for_each_run(const DirectWork& work, const Strip& strip, const DirectRow& row,
                                 const ChannelBlock& block, const Body& body) {
  constexpr int kColumns = (kStripPixels - 1) * Stride + Taps, kHalf = 6 * Stride + Taps;
  const Index step = strip.source_step, inputs = F == Fetch::own ? 1 : work.group_inputs;
  const FirstLanes lanes = FirstLanes{block.inputs}.pinned();
  for (const Tap* y = row.ys; y != row.ys_end; ++y) {
    for (const TapRun* run = strip.runs; run != strip.runs_end; ++run) {
      const Index source = row.source + block.input + y->source + run->source;
      Index weight = block.filter + y->weight + run->weight;
      for (Index j = 0; j < inputs; ++j, weight += work.filter_step) {
        const Ints order = F == Fetch::shuffle ? load<Ints>(work.group_starts) + int(j) : Ints{};
        body(weight, [&](const auto& visit) FERRULE_LAMBDA {
          const float* from = work.image + source + (F == Fetch::splat ? j : 0);
          std::uint32_t inside = run->inside;
          asm volatile("" : "+r"(inside), "+r"(from));  // Or each column's are kept on the stack.
          _Pragma("GCC unroll 32") for (int column = 0; column < kColumns; ++column, from += step) {
            if (column == kHalf && !(inside >> kHalf)) break;
            if (__builtin_expect(!(inside & 1u << column), false)) continue;
            Floats x = F == Fetch::splat ? splat(*from) : lanes.load(from);
            if (F == Fetch::shuffle) x = shuffle(x, order);
            FERRULE_UNROLL
            for (int tap = 0; tap < Taps; ++tap) {
              const int at = column - tap;
              if (at >= 0 && at % Stride == 0 && at / Stride < kStripPixels) {
                visit(x, at / Stride, tap);
              }
            }
          }
        });
      }
    }
  }
}

FERRULE_INLINE void fetch_ahead(DirectWork& work) {
  FERRULE_UNROLL
  for (Ahead& ahead : work.ahead) {
    for (Index i = 0; i < ahead.lines; ++i, ahead.address += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead.address), 0, 2);
    }
  }
}

// Calls visit(pixel, its offset) along a strip.
template <class Visit>
FERRULE_INLINE void for_each_pixel(const Strip& strip, Index at, const Visit& visit) {
  Index pixels = strip.pixels;
  asm volatile("" : "+r"(pixels), "+r"(at));
  FERRULE_UNROLL
  for (int i = 0; i < kStripPixels; ++i, at += strip.out_step) {
    if (i >= pixels) break;
    visit(i, at);
  }
}

template <Fetch F, int Taps, int Stride>
void convolve_strip(const DirectWork& shared_work, const Strip& shared_strip, const float* filter,
                    const Epilogue& shared_epilogue, float* out) {
  DirectWork work = shared_work;
  const Strip strip = shared_strip;
  const Epilogue epilogue = shared_epilogue;
  for (const ChannelBlock* next = work.blocks; next != work.blocks_end; ++next) {
    const ChannelBlock block = *next;
    const Floats bias =
        epilogue.bias ? load(epilogue.bias + block.output, block.outputs) : Floats{};
    for (const DirectRow* row = work.rows; row != work.rows_end; ++row) {
      fetch_ahead(work);
      Floats sums[kStripPixels];
      FERRULE_UNROLL
      for (Floats& sum : sums) sum = bias;
      const auto add = [&](Index weight, const auto& each) FERRULE_LAMBDA {
        Floats weights[Taps];
        FERRULE_UNROLL
        for (int tap = 0; tap < Taps; ++tap) {
          weights[tap] = load(filter + weight + tap * strip.tap_step);
        }
        each([&](Floats x, int i, int tap) FERRULE_LAMBDA { sums[i] += weights[tap] * x; });
      };
      for_each_run<F, Taps, Stride>(work, strip, *row, block, add);

      const FirstLanes lanes = FirstLanes{block.outputs}.pinned();
      const Index start = row->out + strip.out + block.output;
      if (epilogue.residual) {
        for_each_pixel(strip, start, [&](int i, Index at) FERRULE_LAMBDA {
          sums[i] += lanes.load(epilogue.residual + at);
        });
      }
      with_activation(epilogue.activation, [&](const auto& f) FERRULE_LAMBDA {
        for_each_pixel(strip, start,
                       [&](int i, Index at) FERRULE_LAMBDA { lanes.store(out + at, f(sums[i])); });
      });
    }
  }
}

template <Fetch F, int Taps, int Stride>
void add_filter_grad(const DirectWork& shared_work, const Strip& shared_strip, const float* grad,
                     float* filter) {
  constexpr int kChains = Taps > 3 ? 1 : Taps > 1 ? 2 : 4;  // to hide the additions' latency
  DirectWork work = shared_work;
  const Strip strip = shared_strip;
  for (const ChannelBlock* next = work.blocks; next != work.blocks_end; ++next) {
    const ChannelBlock block = *next;
    for (const DirectRow* row = work.rows; row != work.rows_end; ++row) {
      fetch_ahead(work);
      const FirstLanes lanes = FirstLanes{block.outputs}.pinned();
      Floats grads[kStripPixels] = {};
      for_each_pixel(strip, row->out + strip.out + block.output,
                     [&](int i, Index at) FERRULE_LAMBDA { grads[i] = lanes.load(grad + at); });
      const auto add = [&](Index weight, const auto& each) FERRULE_LAMBDA {
        Floats sums[Taps][kChains] = {};
        each([&](Floats x, int i, int tap)
                 FERRULE_LAMBDA { sums[tap][i % kChains] += grads[i] * x; });
        FERRULE_UNROLL
        for (int tap = 0; tap < Taps; ++tap) {
          float* const total = filter + weight + tap * strip.tap_step;
          Floats sum = load(total);
          FERRULE_UNROLL
          for (const Floats part : sums[tap]) sum += part;
          store(total, sum);
        }
      };
      for_each_run<F, Taps, Stride>(work, strip, *row, block, add);
    }
  }
}

template <Fetch F, int Taps, int Stride = 1>
constexpr StripRoutines kStrip{F, Taps, Stride, convolve_strip<F, Taps, Stride>,
                               add_filter_grad<F, Taps, Stride>};

constexpr DirectRoutines kDirect{
    kStripPixels,
    activate_stored,
    {kStrip<Fetch::own, 7>, kStrip<Fetch::own, 5>, kStrip<Fetch::own, 5, 2>, kStrip<Fetch::own, 3>,
     kStrip<Fetch::own, 3, 2>, kStrip<Fetch::own, 2>, kStrip<Fetch::own, 1>,
     kStrip<Fetch::shuffle, 3>, kStrip<Fetch::shuffle, 3, 2>, kStrip<Fetch::shuffle, 2>,
     kStrip<Fetch::shuffle, 1>, kStrip<Fetch::splat, 3>, kStrip<Fetch::splat, 3, 2>,
     kStrip<Fetch::splat, 2>, kStrip<Fetch::splat, 1>}};

}  // namespace
}  // namespace ferrule
