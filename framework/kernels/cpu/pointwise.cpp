#include <algorithm>

#include "allocator.h"
#include "kernels.h"
#include "threads.h"

namespace ferrule {
namespace {

// Calls body(start, count) on spans that begin on cache lines, so that no two tasks share one.
template <class Body>
void parallel_spans(Index count, Index floats, const Body& body) {
  constexpr Index kLine = 16;
  parallel_for(ceil_div(count, kLine), kLine * floats, [&](Range lines) {
    body(lines.begin * kLine, std::min(count, lines.end * kLine) - lines.begin * kLine);
  });
}

}  // namespace

void relu(const Isa& isa, const float* x, float* out, Index count) {
  parallel_spans(count, 1, [&](Index i, Index n) { isa.relu(x + i, out + i, n); });
}

void relu_backward(const Isa& isa, const float* grad, const float* y, float* out, Index count) {
  parallel_spans(count, 1,
                 [&](Index i, Index n) { isa.relu_backward(grad + i, y + i, out + i, n); });
}

void sgd(const Isa& isa, float* parameter, const float* grad, float* velocity, Index count,
         const SgdOptions& options) {
  parallel_spans(count, 1, [&](Index i, Index n) {
    isa.sgd(parameter + i, grad + i, velocity ? velocity + i : nullptr, n, options);
  });
}

// Sums blocks of rows and then the blocks' sums, so that rounding error grows with the logarithm
// of the row count.
void sum_rows(const Isa& isa, const float* x, Index rows, Index columns, float* out) {
  constexpr Index kBlock = 64;
  if (rows <= kBlock || columns == 0) {
    parallel_spans(columns, rows,
                   [&](Index j, Index n) { isa.sum_rows(x + j, rows, columns, out + j, n); });
    return;
  }
  const Index blocks = ceil_div(rows, kBlock);
  const Scratch<float> sums(blocks * columns);
  parallel_for(blocks, kBlock * columns, [&](Range range) {
    for (Index b = range.begin; b < range.end; ++b) {
      isa.sum_rows(x + b * kBlock * columns, std::min(kBlock, rows - b * kBlock), columns,
                   sums.data() + b * columns, columns);
    }
  });
  sum_rows(isa, sums.data(), blocks, columns, out);
}

}  // namespace ferrule
