// Shared by all kernels. The structs hold only 64-bit integers, in the order that
// ferrule/_backends/cuda/arguments.py packs them.
#pragma once

using Index = long long;

constexpr int kBlock = 256;  // threads in every launch
constexpr int kWarp = 32;
constexpr int kMaxDims = 8;

#define KERNEL extern "C" __global__ void __launch_bounds__(kBlock, 2)

// Visits each index below `count` once, whatever the size of the grid.
#define FOR_EACH_THREAD(i, count)                                     \
  for (Index i = Index(blockIdx.x) * kBlock + threadIdx.x; i < count; \
       i += Index(gridDim.x) * kBlock)
#define FOR_EACH_BLOCK(i, count) for (Index i = blockIdx.x; i < count; i += gridDim.x)

// One shape, innermost dimension first, and the strides of N arrays over it, in elements.
template <int N>
struct Walk {
  Index count, rank, shape[kMaxDims], strides[N][kMaxDims];

  __device__ void locate(Index i, Index (&offsets)[N]) const {
    for (int n = 0; n < N; ++n) offsets[n] = 0;
#pragma unroll 1
    for (int d = 0; d < rank; ++d) {
      const Index outer = d + 1 < rank ? i / shape[d] : 0;
      for (int n = 0; n < N; ++n) offsets[n] += (i - outer * shape[d]) * strides[n][d];
      i = outer;
    }
  }
};

// One dimension of a sliding window.
struct Slide {
  Index input, output, kernel, stride, padding, dilation;

  // The input position under a tap of the window at `position`, or -1 in the padding.
  __device__ Index source(Index position, Index tap) const {
    const Index at = position * stride - padding + tap * dilation;
    return at >= 0 && at < input ? at : -1;
  }

  // The window whose tap lies on the input position `at`, or -1 if there is none.
  __device__ Index window(Index at, Index tap) const {
    const Index start = at + padding - tap * dilation;
    const Index position = stride == 1 ? start : start / stride;
    return start >= 0 && position * stride == start && position < output ? position : -1;
  }
};

// A window that slides over images stored as [batch][height][width][channels].
struct Window {
  Index batch, channels;
  Slide y, x;
};

// An index taken apart as (outer * height + y) * width + x.
struct Position {
  Index outer, y, x;

  __device__ Position(Index i, Index height, Index width) {
    const Index row = i / width;
    x = i - row * width;
    outer = row / height;
    y = row - outer * height;
  }
};

// Combines one value from each thread, in a fixed order. Every thread must call it, and gets the
// result.
template <class T, class Combine>
__device__ T block_reduce(T value, Combine combine) {
  __shared__ T warps[kBlock / kWarp];
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
  }
  __syncthreads();  // Slower warps may still be reading the previous call's values.
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = warps[0];
  for (int warp = 1; warp < kBlock / kWarp; ++warp) value = combine(value, warps[warp]);
  return value;
}

template <class T>
__device__ T block_sum(T value) {
  return block_reduce(value, [](T a, T b) { return a + b; });
}
