// Moving elements by their positions. `step` is an array's stride along the indexed dimension,
// for which its walk has a stride of zero.
#include "fault.cuh"

// An index out of range reads as zero.
KERNEL gather(Walk<3> walk, Untyped out, Untyped x, const Index* index, Index lowest, Index size,
              Index step, RangeCheck check) {
  FOR_EACH_THREAD(i, walk.count) {
    const auto at = walk[i];
    const Index position = check.resolve(index[at[2]], lowest, size);
    out.set_bits(at[0], position < 0 ? 0 : x.bits(at[1] + position * step));
  }
}

KERNEL resolve(Walk<2> walk, Index* out, const Index* index, Index size, RangeCheck check) {
  FOR_EACH_THREAD(i, walk.count) {
    const auto at = walk[i];
    out[at[0]] = check.resolve(index[at[1]], -size, size);
  }
}

// The resolved indices come sorted, in rows of `length`, with the position that each came from.
// Of equal ones the last does the work of all, so the result needs no atomics and repeats bit for
// bit. The walk is over source, target, the sorted indices and the sums of chunks of those.
struct Scatter {
  Walk<4> walk;
  Index length, chunk;  // The latter is a power of two.
  Index source_step, target_step, sums_step;
};

// Adds up each chunk whose indices are all equal, so that one thread need not add all of a long
// run. The walk is over the chunks, and has the first index of each.
template <class T>
__device__ void sum_chunks(const Scatter& s, Buffer<T> sums, Buffer<T> source, const Index* indices,
                           const Index* positions) {
  FOR_EACH_THREAD(i, s.walk.count) {
    const auto at = s.walk[i];
    if (indices[at[2]] != indices[at[2] + s.chunk - 1]) continue;
    T total = -T(0);
    for (Index j = at[2]; j < at[2] + s.chunk; ++j) {
      total += source[at[0] + positions[j] * s.source_step];
    }
    sums.set(at[3], total);
  }
}

// `sums` may be absent.
template <class T>
__device__ void scatter(const Scatter& s, Buffer<T> target, Buffer<T> source, Buffer<T> sums,
                        const Index* indices, const Index* positions, bool add) {
  FOR_EACH_THREAD(i, s.walk.count) {
    const auto at = s.walk[i];
    const Index index = indices[at[2]], row = at[2] - at[2] % s.length;
    if (index < 0 || (at[2] + 1 < row + s.length && indices[at[2] + 1] == index)) continue;
    const Index place = at[1] + index * s.target_step;
    T value = source[at[0] + positions[at[2]] * s.source_step];
    if (add) {
      ROLLED for (Index j = at[2] - 1; j >= row && indices[j] == index; --j) {
        if (sums && ((j + 1 - row) & (s.chunk - 1)) == 0 && indices[j + 1 - s.chunk] == index) {
          j -= s.chunk - 1;
          value += sums[at[3] + (j - row) / s.chunk * s.sums_step];
        } else {
          value += source[at[0] + positions[j] * s.source_step];
        }
      }
      value += target[place];
    }
    target.set(place, value);
  }
}

#define SCATTER(T)                                                                         \
  KERNEL sum_chunks_##T(Scatter s, Buffer<T> sums, Buffer<T> source, const Index* indices, \
                        const Index* positions) {                                          \
    sum_chunks(s, sums, source, indices, positions);                                       \
  }                                                                                        \
  KERNEL scatter_##T(Scatter s, Buffer<T> target, Buffer<T> source, Buffer<T> sums,        \
                     const Index* indices, const Index* positions, int add) {              \
    scatter(s, target, source, sums, indices, positions, add);                             \
  }
FOR_NUMBERS(SCATTER)

// `totals` is the running sum of a mask.
KERNEL nonzero(Index count, Index* out, const Index* totals) {
  FOR_EACH_THREAD(i, count) {
    const Index before = i ? totals[i - 1] : 0;
    if (totals[i] != before) out[before] = i;
  }
}

#define CHECK(T)                                                                        \
  KERNEL check_within_##T(Walk<1> walk, Buffer<T> x, T low, T high, RangeCheck check) { \
    FOR_EACH_THREAD(i, walk.count) {                                                    \
      const T value = x[walk[i][0]];                                                    \
      if (!(value >= low && value <= high)) check.fail(value, 0);                       \
    }                                                                                   \
  }
FOR_NUMBERS(CHECK)
