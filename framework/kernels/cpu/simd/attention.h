// Softmax over a tile of attention's scores. Each lane is a query, so nothing is summed across one.
#pragma once

#include "simd/pointwise.h"

namespace ferrule {
namespace {

// A register of scores, scaled and masked.
FERRULE_INLINE Floats score(const ScoreTile& tile, Index key, int column) {
  Floats s = load(tile.scores + key * tile.padded + column) * tile.scale;
  if (tile.mask) {
    const float* const row = tile.mask + key * tile.mask_stride;
    s += tile.mask_is_shared ? splat(*row) : load(row + column);
  }
  if (!tile.last_keys) return s;
  return load<Ints>(tile.last_keys + column) < std::int32_t(key) ? splat(-kInfinity) : s;
}

FERRULE_INLINE Floats dropped(const ScoreTile& tile, Index at, Floats x) {
  return tile.kept ? x * load(tile.kept + at) : x;
}

void fold_scores(const ScoreTile& shared, float* peaks, float* totals, float* sums, Index rows) {
  const ScoreTile tile = shared;
  for (int column = 0; column < tile.padded; column += kLanes) {
    float* const scores = tile.scores + column;
    const Floats old_peak = load(peaks + column);
    Floats peak = old_peak, total{};
    for (Index key = 0; key < tile.keys; ++key) {
      const Floats s = score(tile, key, column);
      store(scores + key * tile.padded, s);
      peak = s > peak ? s : peak;
    }
    const Floats shift = peak == -kInfinity ? Floats{} : peak;
    for (Index key = 0; key < tile.keys; ++key) {
      const Floats weight = exp_nonpositive(load(scores + key * tile.padded) - shift);
      store(scores + key * tile.padded, dropped(tile, key * tile.padded + column, weight));
      total += weight;
    }
    const Floats fade = exp_nonpositive(old_peak - shift);
    store(peaks + column, peak);
    store(totals + column, load(totals + column) * fade + total);
    for (Index at = column; at < rows * tile.padded; at += tile.padded) {
      store(sums + at, load(sums + at) * fade);
    }
  }
}

void score_gradients(const ScoreTile& shared, const float* peaks, const float* shares,
                     const float* means, float* grads) {
  const ScoreTile tile = shared;
  for (int column = 0; column < tile.padded; column += kLanes) {
    const Floats peak = load(peaks + column), share = load(shares + column);
    const Floats mean = load(means + column);
    for (Index key = 0, at = column; key < tile.keys; ++key, at += tile.padded) {
      const Floats weight = exp_nonpositive(score(tile, key, column) - peak) * share;
      store(tile.scores + at, dropped(tile, at, weight));
      store(grads + at, weight * (dropped(tile, at, load(grads + at)) - mean) * tile.scale);
    }
  }
}

// As in `dropout`, the first half of the places take their counters' first words, and the second
// half count from zero again and take the second words.
void draw_kept(const Dropout& shared, const Index* places, Index keys, int padded, float* kept) {
  constexpr int kAtOnce = 4;
  const Dropout d = shared;
  const Index half = (d.size + 1) / 2;
  for (int column = 0; column < padded; column += kLanes) {
    Words low, high, turn;  // `turn` is the first key of the second half, if that starts here.
    Ints is_second;
    for (int lane = 0; lane < kLanes; ++lane) {
      const Index place = places[column + lane], counter = place < half ? place : place - half;
      low[lane] = std::uint32_t(counter), high[lane] = std::uint32_t(counter >> 32);
      turn[lane] = std::uint32_t(place < half ? min(half - place, keys) : keys);
      is_second[lane] = -(place >= half);
    }
    for (std::uint32_t first = 0; first < keys; first += kAtOnce) {
      Words a[kAtOnce], b[kAtOnce];
      FERRULE_UNROLL
      for (std::uint32_t i = 0, key = first; i < kAtOnce; ++i, ++key) {
        a[i] = turn <= key ? key - turn : low + key;
        b[i] = turn <= key ? Words{} : high - Words(low + key < low);  // with the carry
      }
      threefry(d.key, a, b);
      FERRULE_UNROLL
      for (std::uint32_t i = 0, key = first; i < kAtOnce; ++i, ++key) {
        const Words words = is_second | (turn <= key) ? b[i] : a[i];
        if (key < keys)
          store(kept + key * padded + column, words >= d.threshold ? splat(d.scale) : Floats{});
      }
    }
  }
}

}  // namespace
}  // namespace ferrule
