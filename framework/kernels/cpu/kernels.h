// ferrule's CPU kernels. All data is float32, and dense unless strides are given; images are
// [batch][height][width][channels]. The caller vouches that sizes match the memory behind them.
// A result depends only on the arguments, the instruction set and the thread count.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "isa.h"

namespace ferrule {

// The instruction sets that this processor can run, fastest first.
std::vector<const Isa*> supported_isas();

template <int Rank>
struct Strided {
  const float* data;
  std::array<Index, Rank> shape, strides;
};

// out = a b + bias, where bias may be null.
void matmul(const Isa& isa, const Strided<2>& a, const Strided<2>& b, const float* bias,
            float* out);

// Filters are indexed [output channel][input channel][y][x].
void conv2d(const Isa& isa, const Window& window, const float* x, const Strided<4>& filters,
            const float* bias, float* out);
void conv2d_input_grad(const Isa& isa, const Window& window, const float* grad,
                       const Strided<4>& filters, float* out);
// Writes [y][x][input channel][output channel].
void conv2d_weight_grad(const Isa& isa, const Window& window, const float* grad, Index out_channels,
                        const float* x, float* out);

// `taps` holds the place of each maximum within its window, counted row by row.
void max_pool2d(const Isa& isa, const Window& window, const float* x, float* out,
                std::int32_t* taps);
void max_pool2d_backward(const Isa& isa, const Window& window, const float* grad,
                         const std::int32_t* taps, float* out);

void relu(const Isa& isa, const float* x, float* out, Index count);
void relu_backward(const Isa& isa, const float* grad, const float* y, float* out, Index count);
// `velocity` is null when there is no momentum.
void sgd(const Isa& isa, float* parameter, const float* grad, float* velocity, Index count,
         const SgdOptions& options);
void sum_rows(const Isa& isa, const float* x, Index rows, Index columns, float* out);

struct Labels {
  const std::int64_t* targets;
  Index rows, classes;
  std::int64_t ignored;
};

// Both throw std::out_of_range for a target that is neither a class nor the ignored value.
void cross_entropy(const Isa& isa, const Labels& labels, const float* logits, float* losses,
                   float* log_probs);
void cross_entropy_backward(const Isa& isa, const Labels& labels, const float* grad,
                            const float* log_probs, float* out);

}  // namespace ferrule
