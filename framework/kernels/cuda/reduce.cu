// Reductions. One block makes each output: `kept` walks the outputs, and `reduced` the elements
// that go into one of them.
#include "common.cuh"

__device__ inline Index offset(const Walk<1>& walk, Index i) {
  Index at[1];
  walk.locate(i, at);
  return at[0];
}

// The grid's y cuts a long sum into parts, written as out[part][output].
template <class T>
__device__ void sum(const Walk<1>& kept, const Walk<1>& reduced, T* out, const T* x) {
  FOR_EACH_BLOCK(output, kept.count) {
    const T* const start = x + offset(kept, output);
    T total = 0;
    for (Index i = Index(blockIdx.y) * kBlock + threadIdx.x; i < reduced.count;
         i += Index(gridDim.y) * kBlock) {
      total += start[offset(reduced, i)];
    }
    total = block_sum(total);
    if (threadIdx.x == 0) out[blockIdx.y * kept.count + output] = total;
  }
}

// The first of the largest elements, where NaN is larger than any number.
template <class T>
__device__ void argmax(const Walk<1>& kept, const Walk<1>& reduced, Index* out, const T* x) {
  FOR_EACH_BLOCK(output, kept.count) {
    const T* const start = x + offset(kept, output);
    const auto larger = [](T a, T b) { return b > a || b != b ? b : a; };
    T peak = start[0];
    for (Index i = threadIdx.x; i < reduced.count; i += kBlock) {
      peak = larger(peak, start[offset(reduced, i)]);
    }
    peak = block_reduce(peak, larger);
    Index first = threadIdx.x;
    for (; first < reduced.count; first += kBlock) {
      const T value = start[offset(reduced, first)];
      if (value == peak || value != value) break;
    }
    first = block_reduce(first, [](Index a, Index b) { return a < b ? a : b; });
    if (threadIdx.x == 0) out[output] = first;
  }
}

#define REDUCE_KERNELS(dtype, T)                                                 \
  KERNEL sum_##dtype(Walk<1> kept, Walk<1> reduced, T* out, const T* x) {        \
    sum(kept, reduced, out, x);                                                  \
  }                                                                              \
  KERNEL argmax_##dtype(Walk<1> kept, Walk<1> reduced, Index* out, const T* x) { \
    argmax(kept, reduced, out, x);                                               \
  }

REDUCE_KERNELS(float32, float)
REDUCE_KERNELS(int64, Index)
