// The boundary between planning, which is compiled once, and the inner loops in simd/, which are
// compiled once per instruction set. Only plain data crosses it: an inline function used on both
// sides could be linked in its AVX-512 form and then run on a processor that has none.
#pragma once

#include <cstdint>

namespace ferrule {

using Index = std::int64_t;

// A multiple of every register tile's height.
inline constexpr Index kRowGroup = 12;
// The longest run of a product's inner dimension that is summed in registers.
inline constexpr Index kMaxDepth = 320;

// Neighbouring columns of a product: as many as one register tile spans.
struct Panel {
  Index column;    // the first of them
  Index c_offset;  // where that column lies within a row of C
  int width;       // in floats
  int vectors;     // the width in registers, rounded up
};

// C(i, j) = sum over k of A(i, k) B(k, j), where A(i, k) is a[a_rows[i] + a_depth[k]].
struct BlockProduct {
  const float* a;
  const Index* a_rows;
  const Index* a_depth;
  const float* packed_b;  // each panel in turn, as pack_panel leaves it
  float* c;
  const Index* c_rows;
  const Panel* panels;
  Index rows, depth, panel_count;
  const float* bias;  // added to each row, or null
  bool accumulate;    // add to C instead of overwriting it
  bool pack_a;        // gather each row group once, instead of once per panel
};

// One dimension of a sliding window.
struct Slide {
  Index input, output, kernel, stride, padding, dilation;
};

// A window that slides over images stored as [batch][height][width][channels].
struct Window {
  Index batch, channels;
  Slide y, x;
};

struct SgdOptions {
  float lr, momentum, dampening, weight_decay;
  bool nesterov;
};

struct Isa {
  const char* name;
  int lanes;         // floats in a register
  int tile_vectors;  // the widest panel

  // Copies b[rows[k] + columns[j]] to [depth][panel.vectors * lanes], padded with zeros.
  void (*pack_panel)(const float* b, const Index* rows, Index depth, const Index* columns,
                     const Panel& panel, float* packed);
  void (*multiply_block)(const BlockProduct& block);
  // out[j] = sum over k of x[k] w[j * stride + k], and of x[k] w[k * stride + j].
  void (*dot_rows)(const float* x, Index depth, const float* w, Index stride, float* out,
                   Index count);
  void (*combine_rows)(const float* x, Index depth, const float* w, Index stride, float* out,
                       Index count);

  // These take one image, and write one row of the result.
  void (*max_pool_row)(const Window& window, const float* image, Index row, float* out,
                       std::int32_t* taps);
  void (*max_pool_backward_row)(const Window& window, const float* grad, const std::int32_t* taps,
                                Index row, float* out);

  void (*relu)(const float* x, float* out, Index count);
  void (*relu_backward)(const float* grad, const float* y, float* out, Index count);
  void (*sgd)(float* parameter, const float* grad, float* velocity, Index count,
              const SgdOptions& options);
  // out[j] = sum over i of x[i * stride + j].
  void (*sum_rows)(const float* x, Index rows, Index stride, float* out, Index columns);
  void (*log_softmax)(const float* x, float* out, Index count);
  void (*scaled_exp)(const float* x, float scale, float* out, Index count);
};

}  // namespace ferrule
