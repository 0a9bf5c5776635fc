// GEMM and the three convolution passes, as one tiled product that reads its operands through
// functions. Patches are gathered straight into shared memory, with no im2col buffer.
// Filters are [y][x][input channel][output channel].
#include "common.cuh"

constexpr int kTile = 64;   // a block's share of the result is kTile x kTile
constexpr int kSlice = 16;  // the depth held in shared memory at a time
constexpr int kSide = 16;   // the threads of a block form a square
constexpr int kShare = kTile / kSide;
static_assert(kSide * kSide == kBlock && kSlice == kSide);

// out[m][n] = a b + bias. a.row(i) and a.depth(k) take an index apart, once for many elements, and
// a(row, depth) reads one; b(k, j) reads directly. The grid's y cuts the depth into parts, whose
// results lie one after another in `out`.
template <class A, class B>
__device__ void multiply(Index m, Index n, Index k, A a, B b, const float* bias, float* out) {
  __shared__ float a_slice[kSlice][kTile + 1];  // The extra column spreads writes over the banks.
  __shared__ float b_slice[kSlice][kTile];
  const int tx = threadIdx.x % kSide, ty = threadIdx.x / kSide;
  const Index tile_columns = (n + kTile - 1) / kTile;
  const Index top = blockIdx.x / tile_columns * kTile + ty;
  const Index left = blockIdx.x % tile_columns * kTile + tx;

  static_assert(kShare == 4);
  const decltype(a.row(0)) rows[kShare] = {a.row(top), a.row(top + kSide), a.row(top + 2 * kSide),
                                           a.row(top + 3 * kSide)};
  float sums[kShare][kShare] = {};
  for (Index start = Index(blockIdx.y) * kSlice; start < k; start += Index(gridDim.y) * kSlice) {
    const auto depth = a.depth(start + tx);
#pragma unroll
    for (int s = 0; s < kShare; ++s) {
      const Index i = top + s * kSide, j = left + s * kSide;
      a_slice[tx][ty + s * kSide] = i < m && start + tx < k ? a(rows[s], depth) : 0;
      b_slice[ty][tx + s * kSide] = j < n && start + ty < k ? b(start + ty, j) : 0;
    }
    __syncthreads();
#pragma unroll 4
    for (int d = 0; d < kSlice; ++d) {
#pragma unroll
      for (int r = 0; r < kShare; ++r) {
#pragma unroll
        for (int c = 0; c < kShare; ++c) {
          sums[r][c] += a_slice[d][ty + r * kSide] * b_slice[d][tx + c * kSide];
        }
      }
    }
    __syncthreads();
  }

  out += blockIdx.y * m * n;
#pragma unroll
  for (int r = 0; r < kShare; ++r) {
#pragma unroll
    for (int c = 0; c < kShare; ++c) {
      const Index i = top + r * kSide, j = left + c * kSide;
      if (i < m && j < n) out[i * n + j] = sums[r][c] + (bias && blockIdx.y == 0 ? bias[j] : 0);
    }
  }
}

struct Matrix {
  const float* data;
  Index row_stride, column_stride;

  __device__ Index row(Index i) const { return i; }
  __device__ Index depth(Index k) const { return k; }
  __device__ float operator()(Index i, Index j) const {
    return data[i * row_stride + j * column_stride];
  }
};

// Rows are output pixels. Depth is (tap y, tap x, channel), which a Position holds as (outer, y,
// x).
struct Patches {
  const Window& w;
  const float* images;

  __device__ Position row(Index i) const { return {i, w.y.output, w.x.output}; }
  __device__ Position depth(Index k) const { return {k, w.x.kernel, w.channels}; }
  __device__ float operator()(const Position& pixel, const Position& tap) const {
    const Index y = w.y.source(pixel.y, tap.outer), x = w.x.source(pixel.x, tap.y);
    if (y < 0 || x < 0) return 0;
    return images[((pixel.outer * w.y.input + y) * w.x.input + x) * w.channels + tap.x];
  }
};

struct TransposedPatches {
  Patches patches;

  __device__ Position row(Index i) const { return patches.depth(i); }
  __device__ Position depth(Index k) const { return patches.row(k); }
  __device__ float operator()(const Position& tap, const Position& pixel) const {
    return patches(pixel, tap);
  }
};

// Rows are input pixels. Depth is (tap y, tap x, output channel): each output that a pixel reached.
struct Reached {
  const Window& w;
  const float* grad;
  Index out_channels;

  __device__ Position row(Index i) const { return {i, w.y.input, w.x.input}; }
  __device__ Position depth(Index k) const { return {k, w.x.kernel, out_channels}; }
  __device__ float operator()(const Position& pixel, const Position& tap) const {
    const Index y = w.y.window(pixel.y, tap.outer), x = w.x.window(pixel.x, tap.y);
    if (y < 0 || x < 0) return 0;
    return grad[((pixel.outer * w.y.output + y) * w.x.output + x) * out_channels + tap.x];
  }
};

KERNEL matmul(Index m, Index n, Index k, float* out, Matrix a, Matrix b, const float* bias) {
  multiply(m, n, k, a, b, bias, out);
}

KERNEL conv2d(Index m, Index n, Index k, float* out, Window w, const float* x, const float* filters,
              const float* bias) {
  multiply(m, n, k, Patches{w, x}, Matrix{filters, n, 1}, bias, out);
}

// Here the filters are [y][x][output channel][input channel].
KERNEL conv2d_input_grad(Index m, Index n, Index k, float* out, Window w, const float* grad,
                         const float* filters) {
  const Index out_channels = k / (w.y.kernel * w.x.kernel);
  multiply(m, n, k, Reached{w, grad, out_channels}, Matrix{filters, n, 1}, nullptr, out);
}

KERNEL conv2d_weight_grad(Index m, Index n, Index k, float* out, Window w, const float* x,
                          const float* grad) {
  multiply(m, n, k, TransposedPatches{{w, x}}, Matrix{grad, n, 1}, nullptr, out);
}
