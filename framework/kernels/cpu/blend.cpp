// Resampling: weighted sums of the rows of some matrices.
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

}  // namespace ferrule
