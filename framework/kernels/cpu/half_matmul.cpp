// Products of 16-bit floats, whose sums are float32.
//
// Such a product is the ordinary GEMM on 32-bit words. A word is two neighbours along the depth
// where the processor multiplies those, and otherwise one number, widened. The larger operand and
// the result are converted a slice at a time, in the cache.
#include <algorithm>
#include <cstring>

#include "allocator.h"
#include "gemm.h"
#include "kernels.h"

namespace ferrule {
namespace {

// A matrix whose rows run along the depth, as words.
class Words {
 public:
  Words(const Isa& isa, Half kind, bool paired, const HalfMatrix& x)
      : rows_(x.shape[0]),
        depth_(paired ? ceil_div(x.shape[1], 2) : x.shape[1]),
        by_rows_(x.strides[1] == 1),
        in_place_(paired && by_rows_ &&
                  ((x.shape[1] | x.strides[0] | std::uintptr_t(x.data) / 2) & 1) == 0),
        lines_(by_rows_ ? rows_ : depth_),
        stride_(in_place_ ? x.strides[0] / 2 : odd_lines(by_rows_ ? depth_ : rows_)),
        copy_(in_place_ ? 0 : lines_ * stride_),
        data_(in_place_ ? reinterpret_cast<const float*>(x.data) : copy_.data()) {
    if (in_place_) return;
    const Index step = x.strides[!by_rows_], length = x.shape[by_rows_];
    parallel_for(lines_, length, [&](Range lines) {
      for (Index i = lines.begin; i < lines.end; ++i) {
        float* const to = copy_.data() + i * stride_;
        if (!paired) {
          isa.halves[int(kind)].widen(x.data + i * step, to, length);
        } else if (by_rows_) {
          to[depth_ - 1] = 0;
          std::memcpy(to, x.data + i * step, length * sizeof *x.data);
        } else {
          const std::uint16_t* const low = x.data + 2 * i * step;
          isa.halves[int(kind)].interleave(low, 2 * i + 1 < x.shape[1] ? low + step : nullptr, to,
                                           length);
        }
      }
    });
  }

  Strided<2> view() const {
    return {data_, {rows_, depth_}, {by_rows_ ? stride_ : 1, by_rows_ ? 1 : stride_}};
  }

 private:
  Index rows_, depth_;
  bool by_rows_, in_place_;
  Index lines_, stride_;
  LocalScratch copy_;
  const float* data_;
};

// Calls body(slice) on parts of `count` rows or columns, none larger than `most`.
template <class Body>
void for_each_slice(Index count, Index most, double products, const Body& body) {
  constexpr Index kUnit = 16;
  const Index threads = products < 1e5 ? 1 : free_threads();
  const Index slices = std::min(round_up(ceil_div(count, most), threads), ceil_div(count, kUnit));
  parallel_tasks(slices, [&](Index i) { body(Range{0, count}.part(i, slices, kUnit)); });
}

}  // namespace

void matmul(const Isa& isa, Half kind, const HalfMatrix& a, const HalfMatrix& b,
            const std::uint16_t* bias, std::uint16_t* out) {
  constexpr Index kSlice = 4 * kBand, kFewRows = 8, kMostDots = 24, kInCache = 32 * 1024;
  const Index m = a.shape[0], n = b.shape[1], depth = a.shape[1];
  const bool paired = kind == Half::bfloat16 && isa.pairs;
  Isa chosen = isa;
  if (paired) chosen.gemm = *isa.pairs;
  const Scratch<float> wide_bias(bias ? n : 0);
  if (bias) isa.halves[int(kind)].widen(bias, wide_bias.data(), n);

  const double products = double(std::max(m, kFewRows)) * n * depth;
  const auto narrow = [&](const float* sums, Range rows, Range columns) {
    for (Index i = 0; i < rows.size(); ++i) {
      isa.halves[int(kind)].narrow(sums + i * columns.size(),
                                   out + (rows.begin + i) * n + columns.begin, columns.size());
    }
  };
  // A few rows times a weight, which is widened in registers as it is read.
  const bool by_columns = b.strides[0] == 1;
  if (a.strides[1] == 1 && depth <= kLongestDot &&
      (by_columns ? !paired && m <= kMostDots && depth >= kShortestDots
                  : m <= (paired ? 1 : 2) * kFewRows)) {
    const Words left(isa, kind, false, a);
    const Strided<2> x = left.view();
    const HalfRoutines& halves = isa.halves[int(kind)];
    for_each_slice(n, kInCache / 4 / m, products, [&](Range columns) {
      const Index first = columns.begin, width = columns.size();
      const LocalScratch sums(m * width);
      (by_columns ? halves.dot_rows : halves.combine_rows)(
          {x.data, depth, b.data + first * b.strides[1], b.strides[by_columns], sums.data(), width,
           m, x.strides[0], width});
      apply(isa, {bias ? wide_bias.data() + first : nullptr}, {m, width}, sums.data());
      narrow(sums.data(), {0, m}, columns);
    });
    return;
  }
  const auto compute = [&](const Words& left, const Words& right, const float* packed, Range rows,
                           Range columns) {
    const Index width = columns.size();
    const LocalScratch sums(rows.size() * width);
    matmul(chosen, left.view(), transposed(right.view()), packed,
           {bias ? wide_bias.data() + columns.begin : nullptr}, sums.data());
    narrow(sums.data(), rows, columns);
  };
  if (m < n) {
    const Words left(isa, kind, paired, a);
    const Index most = m > kFewRows ? kSlice : std::clamp<Index>(kInCache / depth, 32, 1024);
    return for_each_slice(n, most, products, [&](Range columns) {
      const Words right(isa, kind, paired, rows_of(transposed(b), columns));
      compute(left, right, nullptr, {0, m}, columns);
    });
  }
  const Words right(isa, kind, paired, transposed(b));
  const Index floats = m > kSlice ? matmul_packed_size(chosen, m, transposed(right.view())) : 0;
  const Scratch<float> packed(floats);
  if (floats) matmul_pack(chosen, transposed(right.view()), packed.data());
  for_each_slice(m, kSlice, products, [&](Range rows) {
    const Words left(isa, kind, paired, rows_of(a, rows));
    compute(left, right, floats ? packed.data() : nullptr, rows, {0, n});
  });
}

}  // namespace ferrule
