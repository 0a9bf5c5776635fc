// The boundary between planning, which is compiled once, and the inner loops in simd/, which are
// compiled once per instruction set. Only plain data crosses it: an inline function used on both
// sides could be linked in its AVX-512 form and then run on a processor that has none.
#pragma once

#include <cstdint>

namespace ferrule {

using Index = std::int64_t;

enum class Map;

// The numbers that some functions take, in the order of their definitions in Python.
struct MapSettings {
  float first = 0, second = 0, third = 0;
};

// A function of one argument. The default is `copy`, which changes nothing.
struct Activation {
  Map function{};
  MapSettings settings = {};
};

// What happens to a sum on its way to memory, in this order. The pointers may be null.
struct Epilogue {
  const float* bias = nullptr;      // one for each column or channel
  const float* residual = nullptr;  // laid out as the output
  Activation activation = {};
};

// The rows of a dense matrix that a call covers.
struct Rows {
  Index count, columns;
};

// ---- GEMM

// The rows of the shortest register tile.
inline constexpr Index kShortTile = 4;
// The rows of A that pass over a panel of B together. A multiple of every register tile's height,
// and of a cache line.
inline constexpr Index kBand = 48;
// The longest run of a GEMM's inner dimension that is summed in registers.
inline constexpr Index kMaxDepth = 1024;

// Neighbouring columns of a GEMM: as many as one register tile spans.
struct Panel {
  Index column;    // the first of them
  Index c_offset;  // where that column lies within a row of C
  Index before;    // the padded widths of the earlier panels, added up
  int width;       // in floats
  int padded;      // the width rounded up to whole registers
};

// Some rows of a panel of B, as pack_panel leaves them.
struct PackedPanel {
  const float* data;
  const float* next;  // as many floats again, to fetch meanwhile for a later block
};

// C(i, j) = sum over k of A(i, k) B(k, j), where A(i, k) is a[a_rows[i] + a_depth[k]].
struct BlockGemm {
  const float* a;
  const Index* a_rows;
  const Index* a_depth;
  const PackedPanel* b;
  float* c;
  const Index* c_rows;
  const Panel* panels;
  Index rows, depth, panel_count;
  // To add to C, make it the residual. An activation needs its rows to be evenly spaced.
  Epilogue epilogue;
  // Room for kBand rows of A, to copy them to before use. Null has them read where they lie.
  float* gathered;
  // For few rows, which wait for memory: they pass over B in slices that stay in the first-level
  // cache, so that it is read in one even stream. No bit of the result changes.
  bool streamed = false;
};

// The same for one panel, where A has plain strides and C is laid out as a packed panel.
struct PanelGemm {
  const float* a;
  Index a_row_stride, a_depth_stride;
  PackedPanel b;
  float* c;
  Index rows, depth;
  int padded;
  bool accumulate;
};

// out[i * out_stride + j] = sum over k of x[i * x_stride + k] times an element of w. That is w[j *
// stride + k] for `dot_rows`, and w[k * stride + j] for `combine_rows`.
template <class T>
struct Dots {
  const float* x;
  Index depth;
  const T* w;
  Index stride;
  float* out;
  Index count;
  Index vectors = 1, x_stride = 0, out_stride = 0;
};

struct GemmRoutines {
  // Copies b[rows[k] + columns[j]] to [depth][panel.padded], padded with zeros.
  void (*pack_panel)(const float* b, const Index* rows, Index depth, const Index* columns,
                     const Panel& panel, float* packed);
  // The same for neighbouring panels whose columns are all adjacent, starting at `b`. Each row is
  // read in one go, which memory serves several times faster than a panel's width at a time.
  void (*pack_rows)(const float* b, const Index* rows, Index depth, const Panel* panels,
                    Index panel_count, float* packed, Index panel_floats);
  // to[j * stride + i] = from[rows[i] + j].
  void (*transpose)(const float* from, const Index* rows, Index row_count, Index columns, float* to,
                    Index stride);
  void (*multiply_block)(const BlockGemm& block);
  void (*multiply_panel)(const PanelGemm& gemm);
  void (*dot_rows)(const Dots<float>& dots);
  void (*combine_rows)(const Dots<float>& dots);
};

// ---- Winograd's convolution

// The side of the square of outputs that one tile gives.
inline constexpr Index kWinogradOutputs = 4;

// Between a square of pixels, each a run of `count` floats, and the planes of a tile, where runs
// are padded to whole registers. A negative offset marks a pixel that is zero, or is not wanted.
struct WinogradTransform {
  Index side;
  void (*spread)(const float* pixels, const Index* offsets, Index count, float* planes,
                 Index plane);
  // The transpose of `spread`. Returns whether the squares of its sums were finite.
  bool (*collect)(const float* planes, Index plane, Index count, const Index* offsets,
                  const Epilogue& epilogue, float* pixels);
};

// The channels that are summed in registers at once, and the tiles that a RawProduct takes at once.
inline constexpr Index kChannelBlock = 64, kRawTiles = 4;

// The products of all planes, with filters that have yet to be transformed.
struct RawProduct {
  const float* tiles;  // [plane][tile][kChannelBlock]
  Index tile_plane, count;
  const float* filters;  // [register][channel][y][x][lane]. What follows is fetched ahead.
  Index channels;
  float* sums;  // [plane][tile][padded]
  Index sum_plane, padded;
  bool accumulate;
};

struct WinogradRoutines {
  WinogradTransform input, filter, output;
  void (*multiply_raw)(const RawProduct& product);  // null without the registers for it
};

// ---- Sliding windows

// One dimension of a sliding window. `padding` comes before the input; `output` implies the rest.
struct Slide {
  Index input, output, kernel, stride, padding, dilation;
};

// A window that slides over images stored as [batch][height][width][channels].
struct Window {
  Index batch, channels;
  Slide y, x;
};

// Along one dimension: where a term of a window's sum lies in an image, and in the filter.
struct Tap {
  Index source, weight;
};

// The terms of each pixel in a row: every pair of one of `ys` and one of that pixel's `xs`.
struct RowTaps {
  const Tap *ys, *ys_end;
  const Tap* xs;
  const Index* starts;  // Pixel i has xs[starts[i]] up to xs[starts[i + 1]].
  Index pixels, channels;
  // From pixel `regular` up to `regular_end`, each has the taps of the one `period` before it,
  // moved by `shift`.
  Index regular, regular_end, period, shift;
};

// Each takes one image, and covers one row.
struct WindowRoutines {
  void (*max_pool)(const RowTaps& row, const float* image, float* out, std::int32_t* taps);
  void (*max_pool_backward)(const RowTaps& row, const float* grad, const std::int32_t* taps,
                            float* out);
  void (*sum_pool)(const RowTaps& row, const float* image, float* out);
};

// ---- Direct convolution

// How the lanes of a register get their inputs: each from its own channel, from the same place in
// each one's group, or all from one channel.
enum class Fetch { own, shuffle, splat };

// The channels of one register: where its inputs, outputs and filters start, and their lanes.
struct ChannelBlock {
  Index input, output, filter;
  int inputs, outputs;
};

// Neighbouring taps along a row. Bit i of `inside` says that the image has their i-th column.
struct TapRun {
  Index source, weight;
  std::uint32_t inside;
};

struct StripRoutines;

// Evenly spaced pixels of the result's rows. The steps are between columns, taps and pixels.
struct Strip {
  const StripRoutines* routines;
  const TapRun *runs, *runs_end;
  Index source_step, tap_step, out, out_step, pixels;
};

struct DirectRow {
  const Tap *ys, *ys_end;
  Index source, out;  // where its image starts, and where it does itself
};

// Memory that later rows will need: so many cache lines are asked for with each row and block.
struct Ahead {
  std::uintptr_t address;
  Index lines;
};

struct DirectWork {
  const float* image;
  const DirectRow *rows, *rows_end;
  const ChannelBlock *blocks, *blocks_end;
  const std::int32_t* group_starts;  // for each lane, that of its group's first input
  Index group_inputs, filter_step;   // The step is from one input to the next.
  Ahead ahead[2];
};

struct StripRoutines {
  Fetch fetch;
  int taps, stride;
  void (*convolve)(const DirectWork& work, const Strip& strip, const float* filter,
                   const Epilogue& epilogue, float* out);
  void (*add_filter_grad)(const DirectWork& work, const Strip& strip, const float* grad,
                          float* filter);
};

struct DirectRoutines {
  Index strip_pixels;
  // The strips leave any but the simplest activations to this, which follows them.
  void (*activate)(const Activation& activation, float* out, Rows rows, Index stride);
  StripRoutines strips[15];
};

// ---- Element by element

// Those of two arguments start at `add`.
// clang-format off
#define FERRULE_MAPS(X) \
  X(copy) X(relu) X(sigmoid) X(tanh) X(erf) X(silu) X(gelu) X(gelu_tanh) X(hardtanh) \
  X(leaky_relu) X(elu) X(softplus) X(logsigmoid) X(mish) X(softsign) X(hardsigmoid) X(hardswish) \
  X(neg) X(abs) X(exp) X(expm1) X(log) X(log1p) X(sqrt) X(rsqrt) X(reciprocal) X(sin) X(cos) \
  X(sign) X(floor) X(ceil) X(round) X(trunc) X(nan_to_num) \
  X(add) X(sub) X(mul) X(div) X(maximum) X(minimum) X(lerp) \
  X(relu_backward) X(sigmoid_backward) X(tanh_backward) \
  X(silu_backward) X(gelu_backward) X(gelu_tanh_backward) X(hardtanh_backward) \
  X(leaky_relu_backward) X(elu_backward) X(softplus_backward) X(logsigmoid_backward) \
  X(mish_backward) X(softsign_backward) X(hardsigmoid_backward) X(hardswish_backward)
// clang-format on

enum class Map {
#define FERRULE_ENUMERATOR(name) name,
  FERRULE_MAPS(FERRULE_ENUMERATOR)
#undef FERRULE_ENUMERATOR
};

template <class T>
struct MapOperand {
  const T* data;
  Index row_stride, stride;
};

// out(i, j) = f(a(i, j), b(i, j)). A function of one argument ignores b.
struct MapBlock {
  MapOperand<float> a, b;
  float* out;
  Index out_row_stride, rows, count;
  MapSettings settings = {};
};

struct Dropout {
  std::uint64_t key;
  std::uint32_t threshold;
  float scale;
  Index size;
};

struct SgdOptions {
  float lr, momentum, dampening, weight_decay;
  bool nesterov;
};

// p = p * shrink - step_size * m / (sqrt(v) / correction + eps), after g += decay * p.
struct AdamOptions {
  float beta1, beta2, rest1, rest2, eps, decay, shrink, step_size, correction;
};

// s = keep * s + take * g * g, after g += decay * p. With both at 1, this is AdaGrad.
struct RmspropOptions {
  float lr, keep, take, eps, decay, momentum;
};

struct PointwiseRoutines {
  void (*map)(Map function, const MapBlock& block);
  // Takes `a` where the mask is not zero, and `b` elsewhere.
  void (*choose)(const MapOperand<std::uint8_t>& mask, const MapBlock& block);
  // Covers the two elements that each of these counters decides.
  void (*dropout)(const Dropout& dropout, const float* x, float* out, Index first, Index count);
  void (*sgd)(float* parameter, const float* grad, float* velocity, Index count,
              const SgdOptions& options);
  void (*adam)(float* parameter, const float* grad, float* mean, float* square, Index count,
               const AdamOptions& options);
  // `mean` and `velocity` may be null.
  void (*rmsprop)(float* parameter, const float* grad, float* square, float* mean, float* velocity,
                  Index count, const RmspropOptions& options);
  // One sequence's step. `gates` is 4 * size floats, before their activations and then after.
  void (*lstm_cell)(float* gates, const float* old_cell, float* cell, float* hidden, Index size);
  // Turns `grad_cell` into the gradient of the old cell.
  void (*lstm_cell_backward)(const float* grad_hidden, float* grad_cell, const float* gates,
                             const float* old_cell, const float* cell, float* grad_gates,
                             Index size);
  // `gates` gets the reset, update and new gates, and then the last third of `recurrent`.
  void (*gru_cell)(const float* projected, const float* recurrent, const float* old_hidden,
                   float* hidden, float* gates, Index size);
  // `grad_direct` is the part of the old state's gradient that does not go through `recurrent`.
  void (*gru_cell_backward)(const float* grad_hidden, const float* gates, const float* old_hidden,
                            float* grad_projected, float* grad_recurrent, float* grad_direct,
                            Index size);
};

// ---- One row, which is not empty

struct LineRoutines {
  // By add, maximum or minimum. NaN wins.
  double (*reduce)(Map function, const float* x, Index count);
  // The sum of (a - b)^2, where b has a stride of 1 or 0.
  double (*squared_gaps)(const float* a, const float* b, Index b_stride, Index count);
  // These give `count` if there is none. The first also stops at NaN, which to the second is
  // larger than any number.
  Index (*first_equal)(const float* x, Index count, float value);
  Index (*first_beyond)(const float* x, Index count, float value, bool above);
};

// ---- Along rows and columns

// For each column, y = (x - mean) * scale + shift.
struct ColumnMap {
  const float *mean, *scale, *shift;
};

// A gradient that counts as zero where the output of a ReLU, if given, is not positive.
struct MaskedGrad {
  const float *grad, *output;
};

// A row of a matrix, times a number.
struct Term {
  Index row;
  float weight;
};

inline constexpr Index kTinyDepth = 32, kSoftmaxBand = 1024;

// For shapes that the others would serve badly.
struct SpecialRoutines {
  // A dense output of this size, for a depth of at most kTinyDepth.
  void (*tiny_product)(const MapOperand<float>& a, const MapOperand<float>& b, Rows size,
                       Index depth, float* out);
  // Down each of at most kSoftmaxBand columns. Both arrays' rows are `stride` apart.
  void (*softmax_columns)(const float* x, Rows size, Index stride, bool log, float* out);
};

struct RowRoutines {
  // Row i of `out` is the sum of terms[starts[i]] up to terms[starts[i + 1]], from rows of `x`.
  void (*blend)(Rows rows, const Index* starts, const Term* terms, const float* x, float* out);
  // One such row, from an `x` that is not empty. Returns whether each position was in range.
  bool (*sparse_row)(Index count, const std::int64_t* positions, const float* weights, Rows rows,
                     const float* x, float* out);
  // out[j] = sum over i of x[i * stride + j].
  void (*sum_rows)(const float* x, Index rows, Index stride, float* out, Index columns);
  float (*sum_of_squares)(const float* x, Index count);
  void (*softmax)(const float* x, bool log, float* out, Index count);
  void (*softmax_backward)(const float* grad, const float* y, bool log, float* out, Index count);
  void (*scaled_exp)(const float* x, float scale, float* out, Index count);

  // Each column's mean less its first element, and its sum of squared deviations.
  void (*moments)(Rows rows, const float* x, float* mean, float* squares);
  void (*normalize)(Rows rows, const float* x, const ColumnMap& map, const Epilogue& epilogue,
                    float* out);
  // Each column's sum of grad, and of grad * (x - mean).
  void (*grad_sums)(Rows rows, MaskedGrad grad, const float* x, const float* mean, float* sums,
                    float* products);
  // out = grad * grad_scale + map(x). Without x, the second term is left out.
  void (*normalize_backward)(Rows rows, MaskedGrad grad, const float* grad_scale, const float* x,
                             const ColumnMap& map, float* out);

  // One row each. `weight` and `bias` may be null; the weight's and bias's gradients are added to.
  // Without a `mean` the row is not centred, which makes this an RMS norm.
  void (*layer_norm)(const float* x, const float* weight, const float* bias, float eps, float* out,
                     float* mean, float* rstd, Index count);
  void (*layer_norm_backward)(const float* grad, const float* x, const float* mean, float rstd,
                              const float* weight, float* out, float* grad_weight, float* grad_bias,
                              Index count);
};

// ---- Attention

// Products of some keys and a block of queries, as [keys][padded].
struct ScoreTile {
  float* scores;
  Index keys;
  int padded;
  float scale;
  const float* mask = nullptr;  // a row for each key, or one number for it if the mask is shared
  Index mask_stride = 0;
  bool mask_is_shared = false;
  const std::int32_t* last_keys = nullptr;  // the last of these keys that each query sees
  const float* kept = nullptr;              // what dropout multiplies each weight by
};

struct AttentionRoutines {
  // Turns the scores into exp(score - peak), where a query's peak is its largest score so far.
  // Its total of those, and its column of `sums`, fade as the peak rises.
  void (*fold_scores)(const ScoreTile& tile, float* peaks, float* totals, float* sums, Index rows);
  // Turns the scores into weights, and `grads` from the weights' gradients into the products'.
  // `means` has each query's weighted mean of the former.
  void (*score_gradients)(const ScoreTile& tile, const float* peaks, const float* shares,
                          const float* means, float* grads);
  // Fills a tile's `kept`. `places` has where each query's first weight is among all of them.
  void (*draw_kept)(const Dropout& dropout, const Index* places, Index keys, int padded,
                    float* kept);
};

// ---- Narrow numbers

enum class Half { float16, bfloat16 };

struct HalfRoutines {
  void (*widen)(const std::uint16_t* from, float* to, Index count);
  void (*narrow)(const float* from, std::uint16_t* to, Index count);
  void (*dot_rows)(const Dots<std::uint16_t>& dots);
  void (*combine_rows)(const Dots<std::uint16_t>& dots);
  // Makes words of the two rows' elements. A `high` that is null stands for zeros.
  void (*interleave)(const std::uint16_t* low, const std::uint16_t* high, float* to, Index count);
};

// These two are also in _ops/int8.py.
inline constexpr Index kInt8Group = 64;
inline constexpr float kLeastInt8Range = 1e-30f;

// Neighbours in a row of activations, from -127 to 127.
struct Int8Group {
  std::int8_t values[kInt8Group];
  float scale;          // of their products with weights, whose own scale is absmax / 127
  std::int32_t offset;  // what a sum of their products starts from
};

// Quantised rows times one packed panel of weights. The epilogue has no activation.
struct Int8Panel {
  const Int8Group* x;
  const std::int8_t* weights;
  const float* absmax;  // what 127 stands for, in each column
  float* out;
  Index rows, groups, columns, stride;
  Epilogue epilogue;
};

struct Int8Routines {
  int width;  // of a panel
  void (*quantize)(const float* x, Index depth, Int8Group* out);
  // From w[column * stride + k], padded to the panel's width and to whole groups.
  void (*pack)(const std::int8_t* w, Index stride, Index columns, Index depth, std::int8_t* packed);
  void (*multiply)(const Int8Panel& panel);
};

struct Isa {
  int lanes;         // floats in a register
  int tile_vectors;  // the widest panel
  GemmRoutines gemm;
  WinogradRoutines winograd[2];
  WindowRoutines window;
  DirectRoutines direct;
  PointwiseRoutines pointwise;
  LineRoutines lines;
  RowRoutines rows;
  SpecialRoutines special;
  AttentionRoutines attention;
  HalfRoutines halves[2];  // by Half
  // `supported_isas` fills in these, which tell apart processors with the same registers.
  const char* name = nullptr;
  const Int8Routines* int8 = nullptr;
  const GemmRoutines* pairs = nullptr;  // on pairs of bfloat16, where that is faster than on floats
};

}  // namespace ferrule
