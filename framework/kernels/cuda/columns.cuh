// Sums down the columns of a dense matrix, in one launch and in a fixed order.
#pragma once

#include "packs.cuh"

// A block takes a strip of `lanes` packs, and one of the `parts` into which the rows interleave.
// `tickets` has a counter for each strip, which is zero between launches.
struct Columns {
  Index rows, columns, lanes, strips, parts;
  unsigned* tickets;
};

// A State is a Pack with a method `merge`. The first `lanes` threads get their columns' results.
template <class State>
__device__ void merge_within_block(State& state, unsigned lanes) {
  constexpr int kFloats = sizeof(State) / sizeof(float);
  __shared__ float others[kFloats][kBlock];
  ROLLED for (unsigned half = kBlock / 2; half >= lanes; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) {
      UNROLLED(k, kFloats) others[k][threadIdx.x] = state[k];
    }
    __syncthreads();
    if (threadIdx.x < half) {
      State other;
      UNROLLED(k, kFloats) other[k] = others[k][threadIdx.x + half];
      state.merge(other);
    }
  }
}

// Whether every other block of the strip has published its part. That is so for exactly one.
__device__ inline bool is_last(unsigned* ticket, unsigned parts) {
  __shared__ bool last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) last = atomicInc(ticket, parts - 1) == parts - 1;
  __syncthreads();
  __threadfence();
  return last;
}

// Whether this block's first `lanes` threads now have the whole strip's results. `partials` has
// room for a State for each strip, part and lane.
template <class State, class Place>
__device__ bool merge_parts(State& state, const Columns& c, volatile float* partials, Place strip,
                            Place part) {
  constexpr int kFloats = sizeof(State) / sizeof(float);
  const unsigned lanes = unsigned(c.lanes), parts = unsigned(c.parts);
  const unsigned lane = threadIdx.x % lanes, line = threadIdx.x / lanes, lines = kBlock / lanes;
  merge_within_block(state, lanes);
  if (parts == 1) return true;
  const auto slot = [&](Index p) {
    return partials + ((strip * parts + p) * lanes + lane) * kFloats;
  };
  if (line == 0) UNROLLED(k, kFloats) slot(part)[k] = state[k];
  if (!is_last(c.tickets + strip, parts)) return false;
  state = {};
  ROLLED for (unsigned p = line; p < parts; p += lines) {
    State other;
    UNROLLED(k, kFloats) other[k] = slot(p)[k];
    state.merge(other);
  }
  merge_within_block(state, lanes);
  return true;
}

// Calls start(column) for a function add(state, row), and at the end finish(state, column).
template <int W, class State, class Start, class Finish>
__device__ void down_columns(const Columns& c, volatile float* partials, Start start,
                             Finish finish) {
  const unsigned lanes = unsigned(c.lanes), parts = unsigned(c.parts);
  const unsigned lane = threadIdx.x % lanes, line = threadIdx.x / lanes, lines = kBlock / lanes;
  FOR_EACH_BLOCK(task, c.strips * c.parts) {
    const Place<W> part = Place<W>(task) / Place<W>(c.strips);
    const Place<W> strip = Place<W>(task - part * c.strips), column = (strip * lanes + lane) * W;
    State state = {};
    if (column < c.columns) {
      const auto add = start(column);
      ROLLED for (Place<W> row = part * lines + line; row < Place<W>(c.rows);
                  row += parts * lines) {
        add(state, row);
      }
    }
    if (!merge_parts(state, c, partials, strip, part)) continue;
    if (line == 0 && column < c.columns) finish(state, column);
  }
}

template <int N>
struct Sums : Pack<N> {
  __device__ void merge(const Pack<N>& other) { UNROLLED(k, N) this->of[k] += other[k]; }
};
