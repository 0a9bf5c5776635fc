// The one matrix product behind GEMM and all three convolution passes.
//
// An element's address is a row's offset plus a column's. That describes any strided matrix, and
// also the patches of an image: a patch's corner plus a tap within it. So patches are read, and
// for the input gradient written, where they lie.
#pragma once

#include <array>
#include <vector>

#include "isa.h"
#include "threads.h"

namespace ferrule {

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

// out = a b + bias on all threads, where out is dense and bias may be null.
void multiply(const Isa& isa, const Matrix& a, const Matrix& b, const float* bias, float* out);

// A product into a C of any layout, to be computed in parts.
class Product {
 public:
  Product(const Isa& isa, const Matrix& a, const Matrix& b, Axis c_rows, Axis c_columns);

  Index panel_count() const { return std::ssize(panels_); }

  // Both run on the calling thread. Only `add` may be used where elements of C coincide.
  void set(float* c, Range rows, Range panels, Range depth, const float* bias) const {
    compute(c, rows, panels, depth, bias, false);
  }
  void add(float* c, Range rows) const {
    compute(c, rows, {0, panel_count()}, {0, a_.columns.size()}, nullptr, true);
  }

 private:
  void compute(float* c, Range rows, Range panels, Range depth, const float* bias,
               bool accumulate) const;

  const Isa& isa_;
  Matrix a_, b_;
  Axis c_rows_;
  std::vector<Panel> panels_;
};

}  // namespace ferrule
