// Weighted sums of the rows of some matrices: resampling, and sparse times dense.
#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "kernels.h"
#include "threads.h"

namespace ferrule {
namespace {

// Row i of a result is the sum of terms[starts[i]] up to terms[starts[i + 1]].
struct Sums {
  std::vector<Index> starts;
  std::vector<Term> terms;
};

// Each position is read once, so that another thread cannot change it after it has been checked.
Sums sums_of(const Blend& blend) {
  Sums sums{std::vector<Index>(blend.outputs + 1), std::vector<Term>(blend.outputs * blend.taps)};
  for (Index i = 0; i <= blend.outputs; ++i) sums.starts[i] = i * blend.taps;
  for (Index i = 0; i < std::ssize(sums.terms); ++i) {
    const Index row = __atomic_load_n(blend.positions + i, __ATOMIC_RELAXED);
    if (row < 0 || row >= blend.inputs) throw std::out_of_range("blend: a row is out of range");
    sums.terms[i] = {row, blend.weights[i]};
  }
  return sums;
}

Sums transposed(const Sums& sums, Index rows) {
  Sums out{std::vector<Index>(rows + 1), std::vector<Term>(sums.terms.size())};
  for (const Term& term : sums.terms) ++out.starts[term.row + 1];
  std::partial_sum(out.starts.begin(), out.starts.end(), out.starts.begin());
  std::vector<Index> next = out.starts;
  for (Index row = 0; row + 1 < std::ssize(sums.starts); ++row) {
    for (Index i = sums.starts[row]; i < sums.starts[row + 1]; ++i) {
      out.terms[next[sums.terms[i].row]++] = {row, sums.terms[i].weight};
    }
  }
  return out;
}

// A counting sort by row.
Sums sums_of(const SparseMatrix& a, Index columns) {
  Sums sums{std::vector<Index>(a.rows + 1), std::vector<Term>(a.count)};
  std::vector<Index> rows(a.count);
  for (Index i = 0; i < a.count; ++i) {
    rows[i] = checked_index(a.row_index + i, a.rows);
    ++sums.starts[rows[i] + 1];
  }
  std::partial_sum(sums.starts.begin(), sums.starts.end(), sums.starts.begin());
  std::vector<Index> next = sums.starts;
  for (Index i = 0; i < a.count; ++i) {
    sums.terms[next[rows[i]]++] = {checked_index(a.columns + i, columns), a.values[i]};
  }
  return sums;
}

void multiply_compressed(const Isa& isa, const SparseMatrix& a, Rows from, const float* x,
                         float* out) {
  const Index width = from.columns;
  if (a.rows == 0 || width == 0) return;
  parallel_for(a.rows, (width + 8) * (1 + a.count / a.rows), [&](Range part) {
    for (Index row = part.begin; row < part.end; ++row) {
      const Index end = checked_index(a.row_index + row + 1, a.count + 1);
      const Index begin = checked_index(a.row_index + row, end + 1);
      if ((from.count == 0 && begin < end) ||
          !isa.rows.sparse_row(end - begin, a.columns + begin, a.values + begin, from, x,
                               out + row * width)) {
        throw std::out_of_range("sparse_matmul: a column is out of range");
      }
    }
  });
}

void add_up(const Isa& isa, const Sums& sums, Index matrices, Rows from, const float* x,
            float* out) {
  const Index rows = std::ssize(sums.starts) - 1, width = from.columns;
  if (rows == 0 || width == 0) return;
  parallel_for(matrices * rows, width * (1 + std::ssize(sums.terms) / rows), [&](Range part) {
    for (Index at = part.begin; at < part.end;) {
      const Index first = at % rows, count = std::min(rows - first, part.end - at);
      isa.rows.blend({count, width}, &sums.starts[first], sums.terms.data(),
                     x + at / rows * from.count * width, out + at * width);
      at += count;
    }
  });
}

}  // namespace

void blend_rows(const Isa& isa, const Blend& blend, const float* x, float* out) {
  add_up(isa, sums_of(blend), blend.matrices, {blend.inputs, blend.columns}, x, out);
}

void blend_rows_backward(const Isa& isa, const Blend& blend, const float* grad, float* out) {
  add_up(isa, transposed(sums_of(blend), blend.inputs), blend.matrices,
         {blend.outputs, blend.columns}, grad, out);
}

void sparse_matmul(const Isa& isa, const SparseMatrix& a, Rows x_rows, const float* x, float* out) {
  if (a.compressed) return multiply_compressed(isa, a, x_rows, x, out);
  add_up(isa, sums_of(a, x_rows.count), 1, x_rows, x, out);
}

}  // namespace ferrule
