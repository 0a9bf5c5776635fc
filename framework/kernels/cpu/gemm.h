// The one GEMM behind matmul and all three convolution passes.
//
// An element's address is a row's offset plus a column's. That describes any strided matrix, and
// also the patches of an image: a patch's corner plus a tap within it. So patches are read, and
// for the input gradient written, where they lie.
#pragma once

#include <array>
#include <vector>

#include "kernels.h"
#include "threads.h"

namespace ferrule {

inline constexpr int kMaxPanelWidth = 64;

// The depths that `dot_rows` takes. Its sums run longer in one register than the general product's,
// and with several vectors a short one would mostly be adding up lanes.
inline constexpr Index kLongestDot = 1 << 16, kShortestDots = 128;

// Room for this many floats in an odd number of cache lines. Arrays that lie so far apart do not
// compete for one set of the cache.
constexpr Index odd_lines(Index floats) { return (ceil_div(floats, 16) | 1) * 16; }

// A matrix dimension made of up to three nested tensor dimensions, outermost first.
class Axis {
 public:
  struct Dim {
    Index size = 1, stride = 0;
  };

  Axis(Index size, Index stride) : Axis({}, {}, {size, stride}) {}
  Axis(Dim outer, Dim middle, Dim inner);

  Index size() const { return dims_[0].size * dims_[1].size * dims_[2].size; }
  // How many neighbours at a time are also neighbours in memory.
  Index run() const { return dims_[2].stride == 1 ? dims_[2].size : 1; }
  void offsets(Range range, Index* out) const;

 private:
  std::array<Dim, 3> dims_;
};

struct Matrix {
  const float* data;
  Axis rows, columns;
};

inline Matrix matrix(const Strided<2>& x) {
  return {x.data, {x.shape[0], x.strides[0]}, {x.shape[1], x.strides[1]}};
}

template <class T>
Strided<2, T> transposed(const Strided<2, T>& x) {
  return {x.data, {x.shape[1], x.shape[0]}, {x.strides[1], x.strides[0]}};
}

template <class T>
Strided<2, T> rows_of(const Strided<2, T>& x, Range rows) {
  return {x.data + rows.begin * x.strides[0], {rows.size(), x.shape[1]}, x.strides};
}

inline Matrix transposed(const Matrix& x) { return {x.data, x.columns, x.rows}; }

// Cuts the columns of C into panels, none of which crosses a gap in memory. More than `few` come
// in an even number.
std::vector<Panel> cut_into_panels(const Isa& isa, const Axis& c_columns, Index few = 3);

// Packs these rows of one panel of B.
void pack_panel(const Isa& isa, const Matrix& b, Range rows, const Panel& panel, float* packed);

// Packs all of B ahead of time, as [panel][row][padded width].
inline Index packed_size(const Isa& isa, Index rows, Index columns) {
  return rows * round_up(columns, isa.lanes);
}
void pack(const Isa& isa, const Matrix& b, float* packed);

// A GEMM into a C of any layout, to be computed in parts. `packed` is from `pack`, or null.
class Gemm {
 public:
  Gemm(const Isa& isa, const Matrix& a, const Matrix& b, const float* packed, Axis c_rows,
       Axis c_columns);

  Index panel_count() const { return std::ssize(panels_); }
  Range columns(Range panels) const {
    const Panel& last = panels_[panels.end - 1];
    return {panels_[panels.begin].column, last.column + last.width};
  }

  // Both run on the calling thread. Only `add` may be used where elements of C coincide.
  void set(float* c, Range rows, Range panels, Range depth, const Epilogue& epilogue) const;
  void add(float* c, Range rows) const {
    set(c, rows, {0, panel_count()}, {0, a_.columns.size()}, {.residual = c});
  }

 private:
  void pack_block(Range panels, Range depth, float* packed, Index panel_floats) const;

  const Isa& isa_;
  Matrix a_, b_;
  const float* packed_;
  Axis c_rows_;
  std::vector<Panel> panels_;
};

// a b on all free threads, into rows that are `stride` apart.
void multiply(const Isa& isa, const Matrix& a, const Matrix& b, const float* packed,
              const Epilogue& epilogue, float* out, Index stride);

}  // namespace ferrule
