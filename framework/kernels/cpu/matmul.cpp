#include <algorithm>

#include "allocator.h"
#include "kernels.h"
#include "product.h"

namespace ferrule {
namespace {

Strided<2> transposed(const Strided<2>& x) {
  return {x.data, {x.shape[1], x.shape[0]}, {x.strides[1], x.strides[0]}};
}

// out = x w for an x of one row, where packing w would cost more than the arithmetic. Returns
// false, having done nothing, if the operands are not of that kind.
bool vector_times_matrix(const Isa& isa, const Strided<2>& x, const Strided<2>& w, float* out) {
  // Sums run longer in one register than the general product's, so their length has a limit.
  constexpr Index kLongestDot = 1 << 16;
  const Index depth = w.shape[0], count = w.shape[1];
  if (x.shape[0] != 1 || x.strides[1] != 1 || depth == 0 || count == 0) return false;

  if (w.strides[0] == 1 && depth <= kLongestDot) {
    parallel_for(count, depth, [&](Range rows) {
      isa.dot_rows(x.data, depth, w.data + rows.begin * w.strides[1], w.strides[1],
                   out + rows.begin, rows.size());
    });
    return true;
  }
  if (w.strides[1] == 1 && count > 1) {
    const Index parts =
        std::max(ceil_div(depth, kMaxDepth), std::min(depth, task_count(depth * count)));
    const Scratch<float> partial(parts * count);
    parallel_tasks(parts, [&](Index part) {
      const Range rows = Range{0, depth}.part(part, parts);
      isa.combine_rows(x.data + rows.begin, rows.size(), w.data + rows.begin * w.strides[0],
                       w.strides[0], partial.data() + part * count, count);
    });
    sum_rows(isa, partial.data(), parts, count, out);
    return true;
  }
  return false;
}

}  // namespace

void matmul(const Isa& isa, const Strided<2>& a, const Strided<2>& b, const float* bias,
            float* out) {
  const Index m = a.shape[0], n = b.shape[1];
  if (vector_times_matrix(isa, a, b, out) ||
      vector_times_matrix(isa, transposed(b), transposed(a), out)) {
    for (Index i = 0; bias && i < m; ++i) {
      for (Index j = 0; j < n; ++j) out[i * n + j] += bias[j];
    }
    return;
  }
  const auto matrix = [](const Strided<2>& x) {
    return Matrix{x.data, {x.shape[0], x.strides[0]}, {x.shape[1], x.strides[1]}};
  };
  multiply(isa, matrix(a), matrix(b), bias, out);
}

}  // namespace ferrule
