#include <algorithm>

#include "allocator.h"
#include "gemm.h"
#include "kernels.h"

namespace ferrule {
namespace {

// out = x w for an x of one row or a few, where packing w would cost more than the arithmetic.
// Returns false, having done nothing, if the operands are not of that kind.
bool vectors_times_matrix(const Isa& isa, const Strided<2>& x, const Strided<2>& w, Index most,
                          float* out) {
  const Index vectors = x.shape[0], depth = w.shape[0], count = w.shape[1];
  if (vectors == 0 || vectors > most || x.strides[1] != 1 || depth == 0 || count == 0) return false;

  if (w.strides[0] == 1 && depth <= kLongestDot && (vectors == 1 || depth >= kShortestDots)) {
    parallel_for(ceil_div(count, 8), 8 * depth * ceil_div(vectors, 4), [&](Range part) {
      const Index first = 8 * part.begin, end = std::min(count, 8 * part.end);
      isa.gemm.dot_rows({x.data, depth, w.data + first * w.strides[1], w.strides[1], out + first,
                         end - first, vectors, x.strides[0], count});
    });
    return true;
  }
  if (vectors > 1) return false;
  if (w.strides[0] == 1 && count == 1) {
    const Index parts = ceil_div(depth, kLongestDot / 4);
    const Scratch<float> partial(parts);
    parallel_for(parts, kLongestDot / 4, [&](Range some) {
      for (Index i = some.begin; i < some.end; ++i) {
        const Range run = Range{0, depth}.part(i, parts);
        isa.gemm.dot_rows(
            {x.data + run.begin, run.size(), w.data + run.begin, 1, partial.data() + i, 1});
      }
    });
    *out = isa.lines.reduce(Map::add, partial.data(), parts);
    return true;
  }
  if (w.strides[1] == 1 && count > 1) {
    const Index parts =
        std::max(ceil_div(depth, kMaxDepth), std::min(depth, task_count(depth * count)));
    const Scratch<float> partial(parts * count);
    parallel_tasks(parts, [&](Index part) {
      const Range rows = Range{0, depth}.part(part, parts);
      isa.gemm.combine_rows({x.data + rows.begin, rows.size(), w.data + rows.begin * w.strides[0],
                             w.strides[0], partial.data() + part * count, count});
    });
    sum_rows(isa, partial.data(), parts, count, out);
    return true;
  }
  return false;
}

// out = x w, as the transpose of w' x'. For few rows that packs x, which is small, and reads w
// where it lies. Returns false, having done nothing, if that would not be faster.
bool multiply_transposed(const Isa& isa, const Strided<2>& x, const Strided<2>& w, float* out) {
  constexpr Index kFewRows = 64, kFactor = 4;
  const Index m = x.shape[0], n = w.shape[1], depth = w.shape[0];
  if (m == 0 || m > kFewRows || w.strides[0] != 1 || kFactor * m > std::min(n, depth)) return false;
  const Scratch<float> columns(n * m);
  multiply(isa, matrix(transposed(w)), matrix(transposed(x)), nullptr, {}, columns.data(), m);
  map(isa, Map::copy, {{n, 1, m}, {m, n, 1}}, columns.data(), columns.data(), out);
  return true;
}

}  // namespace

void matmul(const Isa& isa, const Strided<2>& a, const Strided<2>& b, const float* packed,
            const Epilogue& epilogue, float* out) {
  const Index m = a.shape[0], n = b.shape[1];
  if (vectors_times_matrix(isa, a, b, packed ? 1 : isa.lanes * 3 / 4, out) ||
      vectors_times_matrix(isa, transposed(b), transposed(a), 1, out) ||
      (!packed && multiply_transposed(isa, a, b, out))) {
    return apply(isa, epilogue, {m, n}, out);
  }
  multiply(isa, matrix(a), matrix(b), packed, epilogue, out, n);
}

Index matmul_packed_size(const Isa& isa, Index rows, const Strided<2>& b) {
  return rows > 1 && b.shape[1] > 1 ? packed_size(isa, b.shape[0], b.shape[1]) : 0;
}

void matmul_pack(const Isa& isa, const Strided<2>& b, float* packed) {
  pack(isa, matrix(b), packed);
}

void bmm(const Isa& isa, const Strided<4>& a, const Strided<4>& b, float* out) {
  const Index floats = a.shape[2] * b.shape[3];
  if (floats == 0) return;
  if (const Index depth = a.shape[3]; depth <= kTinyDepth && floats * depth <= 4096) {
    if (a.shape[1] == 0) return;
    return parallel_for(a.shape[0] * a.shape[1], 16 + floats * (1 + depth / 4), [&](Range part) {
      Index outer = part.begin / a.shape[1], inner = part.begin % a.shape[1];
      const auto one = [&](const Strided<4>& x) {
        return MapOperand<float>{x.data + outer * x.strides[0] + inner * x.strides[1], x.strides[2],
                                 x.strides[3]};
      };
      for (Index i = part.begin; i < part.end; ++i) {
        isa.special.tiny_product(one(a), one(b), {a.shape[2], b.shape[3]}, depth, out + i * floats);
        if (++inner == a.shape[1]) inner = 0, ++outer;
      }
    });
  }
  parallel_each(a.shape[0] * a.shape[1], floats * (1 + a.shape[3] / 16), [&](Index i) {
    const auto one = [&](const Strided<4>& x) {
      return Strided<2>{x.data + i / x.shape[1] * x.strides[0] + i % x.shape[1] * x.strides[1],
                        {x.shape[2], x.shape[3]},
                        {x.strides[2], x.strides[3]}};
    };
    matmul(isa, one(a), one(b), nullptr, {}, out + i * floats);
  });
}

}  // namespace ferrule
