// ferrule's CPU kernels. All data is float32, and dense unless strides are given; images are
// [batch][height][width][channels]. The caller vouches that sizes match the memory behind them.
// A result depends only on the arguments, the instruction set, the thread count and `use_winograd`.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "isa.h"

namespace ferrule {

// The instruction sets that this processor can run, fastest first.
std::vector<const Isa*> supported_isas();

template <int Rank, class T = float>
struct Strided {
  const T* data;
  std::array<Index, Rank> shape, strides;
};

// For a pointer that may be null.
template <class T>
T* advanced(T* data, Index offset) {
  return data ? data + offset : nullptr;
}

// For a part of the output that starts at this column, and this far into its memory.
inline Epilogue advanced(const Epilogue& epilogue, Index column, Index offset) {
  return {advanced(epilogue.bias, column), advanced(epilogue.residual, offset),
          epilogue.activation};
}

// ---- matmul.cpp. Where an argument is called `packed`, it may be null.

void matmul(const Isa& isa, const Strided<2>& a, const Strided<2>& b, const float* packed,
            const Epilogue& epilogue, float* out);
// The floats that packing takes, for GEMMs with this many rows. Zero if it would not help.
Index matmul_packed_size(const Isa& isa, Index rows, const Strided<2>& b);
void matmul_pack(const Isa& isa, const Strided<2>& b, float* packed);
// The first two dimensions are the batch.
void bmm(const Isa& isa, const Strided<4>& a, const Strided<4>& b, float* out);

// ---- half_matmul.cpp. Floats of 16 bits are given as their bits.

// It is not empty, and has a stride of 1.
using HalfMatrix = Strided<2, std::uint16_t>;
void matmul(const Isa& isa, Half kind, const HalfMatrix& a, const HalfMatrix& b,
            const std::uint16_t* bias, std::uint16_t* out);

// ---- int8.cpp

struct Int8Weights {
  const std::int8_t* data;  // [columns][depth]
  Index columns, depth;
};

// out = x (w' * absmax / 127), with x rounded to int8 in groups. No row depends on another.
void matmul_int8(const Isa& isa, Index rows, const float* x, const Int8Weights& w,
                 const float* absmax, const std::int8_t* packed, const Epilogue& epilogue,
                 float* out);
// out[i] = w[index[i]] * absmax[index[i]] / 127. Throws std::out_of_range.
void take_rows_int8(const Int8Weights& w, const float* absmax, const std::int64_t* index,
                    bool from_end, Index rows, float* out);
Index matmul_int8_packed_size(const Isa& isa, const Int8Weights& w);
void matmul_int8_pack(const Isa& isa, const Int8Weights& w, std::int8_t* packed);

// ---- attention.cpp. Arrays are [example][head][position][feature], and none is empty.

struct Attention {
  Strided<4> query, key, value;
  Strided<4> mask;  // [example][head][query][key], added to the scores. Its data may be null.
  float scale;
  bool causal;
  Dropout dropout = {};  // of all the weights, row-major. A size of 0 means none.
};

// `out` and the gradients are written. They are dense in some order, with the features innermost.
// A query's weights are exp(score - peak) * share.
void attention(const Isa& isa, const Attention& attention, const Strided<4>& out, float* peaks,
               float* shares);
void attention_backward(const Isa& isa, const Attention& attention, const Strided<4>& grad,
                        const Strided<4>& out, const float* peaks, const float* shares,
                        const Strided<4>& grad_query, const Strided<4>& grad_key,
                        const Strided<4>& grad_value);

// ---- conv.cpp. Filters are indexed [output channel][input channel within its group][y][x].

inline std::atomic<bool> use_winograd = true;

struct Convolution {
  Window window;
  Index out_channels, groups;
  bool may_use_winograd = use_winograd;  // Read once, so that a size and its use agree.
};

// The residual may be `out` itself.
void conv2d(const Isa& isa, const Convolution& conv, const float* x, const Strided<4>& filters,
            const float* packed, const Epilogue& epilogue, float* out);
Index conv2d_packed_size(const Isa& isa, const Convolution& conv);
void conv2d_pack(const Isa& isa, const Convolution& conv, const Strided<4>& filters, float* packed);
void conv2d_input_grad(const Isa& isa, const Convolution& conv, const float* grad,
                       const Strided<4>& filters, float* out);
void conv2d_weight_grad(const Isa& isa, const Convolution& conv, const float* grad, const float* x,
                        float* out);

// ---- chain.cpp

// The arguments of one conv2d.
struct Layer {
  Convolution conv;
  Strided<4> filters;
  const float* packed;
  Epilogue epilogue;
};

// One after the other. Round a depthwise one, the images between them stay in the cache.
// With a `count`, the two before the last are a gate, as in squeeze and excitation: they take each
// channel's sum over that count, and give the factor by which it is scaled.
void conv2d_chain(const Isa& isa, std::span<const Layer> layers, const float* count, const float* x,
                  float* out);

// ---- windows.cpp. `taps` holds the place of each maximum within its window, counted row by row.

// `taps` may be null.
void max_pool2d(const Isa& isa, const Window& window, const float* x, float* out,
                std::int32_t* taps);
void max_pool2d_backward(const Isa& isa, const Window& window, const float* grad,
                         const std::int32_t* taps, float* out);
// Going backward, `x` is the output's gradient.
void sum_pool2d(const Isa& isa, const Window& window, bool backward, const float* x, float* out);

// ---- pointwise.cpp. An output may be the very memory of an input.

// One dimension of the output and the inputs of `map` or `choose`.
struct MapDim {
  Index size = 1, out = 0, a = 0, b = 0, mask = 0;
};

// The output must have a stride of 1 in some dimension, unless it is a single element.
void map(const Isa& isa, Map function, std::vector<MapDim> dims, const float* a, const float* b,
         float* out, const MapSettings& settings = {});
void choose(const Isa& isa, std::vector<MapDim> dims, const std::uint8_t* mask, const float* a,
            const float* b, float* out);
// For a kernel that could not do this on the way to memory.
void apply(const Isa& isa, const Epilogue& epilogue, Rows rows, float* out);
void dropout(const Isa& isa, const Dropout& dropout, const float* x, float* out);

// ---- optimizers.cpp

struct Parameter {
  Index size;
  float* values;
  const float* grad;
  float* state[3];  // in the order of the routine's arguments, and null where unused
  // If there is an index, `grad` has a row for each entry. Only the rows that those name are
  // updated, each by the sum of its gradients. A bad entry throws std::out_of_range.
  const std::int64_t* index = nullptr;
  Rows grad_rows{};
};

void sgd(const Isa& isa, const std::vector<Parameter>& parameters, const SgdOptions& options);
void adam(const Isa& isa, const std::vector<Parameter>& parameters, const AdamOptions& options);
void rmsprop(const Isa& isa, const std::vector<Parameter>& parameters,
             const RmspropOptions& options);
double sum_of_squares(const Isa& isa, const float* x, Index count);
bool squares_are_finite(const Isa& isa, const float* x, Index count);

// ---- columns.cpp

void sum_rows(const Isa& isa, const float* x, Index rows, Index columns, float* out);
// The same for each of several matrices.
void sum_rows(const Isa& isa, Index matrices, Rows rows, const float* x, float* out);
// out[i] = table[index[i]]. Throws std::out_of_range.
void take_rows(Rows rows, const float* table, const std::int64_t* index, Index out_rows,
               float* out);
// out[index[i]] += x[i], from zero. Throws std::out_of_range.
void add_rows(const Isa& isa, Rows rows, const float* x, const std::int64_t* index, Index out_rows,
              float* out);

struct BatchNorm {
  Rows rows;
  const float *mean, *variance, *weight;  // The last may be null.
  float eps;
};

void moments(const Isa& isa, Rows rows, const float* x, float* mean, float* variance);
void batch_norm(const Isa& isa, const BatchNorm& norm, const float* x, const Epilogue& epilogue,
                float* out);
// `training` says that the mean and the variance were computed from x.
void batch_norm_backward(const Isa& isa, const BatchNorm& norm, MaskedGrad grad, const float* x,
                         bool training, float* out, float* grad_weight, float* grad_bias);

// ---- groups.cpp. No size may be zero. `mean` and `rstd` are [image][group].

struct GroupNorm {
  Index images;
  Rows rows;  // of one image
  Index groups;
  const float* weight;  // or null
};

void group_norm(const Isa& isa, const GroupNorm& norm, const float* x, const float* bias, float eps,
                float* out, float* mean, float* rstd);
// `grad_affine` is two rows: the weight's gradient and the bias's.
void group_norm_backward(const Isa& isa, const GroupNorm& norm, const float* grad, const float* x,
                         const float* mean, const float* rstd, float* out, float* grad_affine);

// ---- blend.cpp

// From [matrices][inputs][columns] to [matrices][outputs][columns].
struct Blend {
  Index matrices, inputs, outputs, columns, taps;
  // [outputs][taps]: the rows that each output adds up, and their weights.
  const std::int64_t* positions;
  const float* weights;
};

// Both throw std::out_of_range.
void blend_rows(const Isa& isa, const Blend& blend, const float* x, float* out);
void blend_rows_backward(const Isa& isa, const Blend& blend, const float* grad, float* out);

struct SparseMatrix {
  Index rows, count;
  // If compressed, where each row's entries start, and then `count`. Otherwise each entry's row.
  const std::int64_t* row_index;
  bool compressed;
  const std::int64_t* columns;
  const float* values;
};

// out = a * x. Throws std::out_of_range.
void sparse_matmul(const Isa& isa, const SparseMatrix& a, Rows x_rows, const float* x, float* out);

// ---- rows.cpp

void softmax(const Isa& isa, Rows rows, const float* x, bool log, float* out);
void softmax_backward(const Isa& isa, Rows rows, const float* grad, const float* y, bool log,
                      float* out);
// Where `mean` is null, rows are not centred, which makes these an RMS norm and its gradient.
void layer_norm(const Isa& isa, Rows rows, const float* x, const float* weight, const float* bias,
                float eps, float* out, float* mean, float* rstd);
// `grad_affine` is two rows: the weight's gradient and the bias's.
void layer_norm_backward(const Isa& isa, Rows rows, const float* grad, const float* x,
                         const float* mean, const float* rstd, const float* weight, float* out,
                         float* grad_affine);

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

// ---- recurrent.cpp. States are [step][batch][size], and gates [step][batch][4 * size].

struct Recurrent {
  Index steps, batch, size;
  Strided<2> weight;            // [4 * size][size] for an LSTM, and [3 * size][size] for a GRU
  const std::int64_t* lengths;  // or null. Past its length, a sequence's state stays as it is.
  bool reverse;
};

void lstm(const Isa& isa, const Recurrent& layer, const float* projected, const float* first_hidden,
          const float* first_cell, float* hidden, float* cells, float* gates);
// `grad_cell` comes in as the last cell's gradient, and leaves as the first one's.
void lstm_backward(const Isa& isa, const Recurrent& layer, const float* grad_hidden,
                   const float* first_cell, const float* cells, const float* gates,
                   float* grad_gates, float* grad_first_hidden, float* grad_cell);
// `bias` goes with the weight, and may be null.
void gru(const Isa& isa, const Recurrent& layer, const float* projected, const float* first_hidden,
         const float* bias, float* hidden, float* gates);
// `previous` is the state before each step.
void gru_backward(const Isa& isa, const Recurrent& layer, const float* grad_hidden,
                  const float* previous, const float* gates, float* grad_projected,
                  float* grad_recurrent, float* grad_first_hidden);

}  // namespace ferrule
