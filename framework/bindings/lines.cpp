// Reductions, running sums, sorting and indexing along one dimension.
#include "lines.h"

#include "arguments.h"

namespace ferrule {
namespace bound {

using numpy::AnyNumber;

// These take a dense array in any shape, and the sizes as which to see it.
template <class T>
using Flat = Dense<T, kAnyRank>;

template <class T>
Lines lines_of(const Flat<T>& x, Index length, Index inner) {
  const Index size = x.size();
  require(length > 0 && inner > 0 && size / length >= inner && size % (length * inner) == 0,
          "array sizes do not match");
  return {size / length / inner, length, inner};
}

void reduce(const Isa& isa, std::string_view name, const Flat<const AnyNumber>& x, Index length,
            Index inner, const Flat<AnyNumber>& out) {
  const Map function = map_named(name);
  const Lines lines = lines_of(x, length, inner);
  const Typed from = typed(x), to = typed(out);
  require(Index(out.size()) == lines.outer * inner, "array sizes do not match");
  require(from.type == to.type, "the dtypes differ");
  if (function == Map::add && from.type == Type::int64) {
    return ferrule::sum(lines, from.as<std::uint64_t>(), to.as<std::uint64_t>());
  }
  require(from.type == Type::float32 && (function == Map::maximum || function == Map::minimum ||
                                         function == Map::add || function == Map::mul),
          "not a reduction");
  if (function == Map::add && inner > 1) {
    return ferrule::sum_rows(isa, lines.outer, {length, inner}, from.as<float>(), to.as<float>());
  }
  ferrule::reduce(isa, function, lines, from.as<float>(), to.as<float>());
}

void squared_gaps(const Isa& isa, const In<2>& a, const AnyStrides<2>& b, const Flat<float>& out) {
  static constexpr float kZero = 0;
  require_shape({Index(out.size()), dim(a, 1)}, a, b);
  require(dim(a, 1) > 0, "there is nothing to reduce");
  MapOperand<float> other{&kZero, 0, 0};
  if (b.is_valid()) other = {b.data(), b.stride(0), dim(b, 1) > 1 ? b.stride(1) : 0};
  require(other.stride == 0 || other.stride == 1, "a stride must be 0 or 1");
  ferrule::squared_gaps(isa, {dim(a, 0), dim(a, 1)}, a.data(), other, out.data());
}

void softmax_columns(const Isa& isa, const Flat<const float>& x, Index length, Index inner,
                     bool log, const Flat<float>& out) {
  require(x.size() == out.size(), "array sizes do not match");
  ferrule::softmax_columns(isa, lines_of(x, length, inner), x.data(), log, out.data());
}

void argmax(const Isa& isa, const Flat<const float>& x, Index length,
            const Flat<std::int64_t>& out) {
  const Index rows = lines_of(x, length, 1).outer;
  require(Index(out.size()) == rows, "array sizes do not match");
  ferrule::argmax(isa, {rows, length}, x.data(), out.data());
}

void scan(const Isa&, std::string_view name, const Flat<const float>& x, Index length, Index inner,
          const Flat<float>& out) {
  const Map function = map_named(name);
  require(function == Map::add || function == Map::mul, "not a running total");
  require(x.size() == out.size(), "array sizes do not match");
  ferrule::scan(function, lines_of(x, length, inner), x.data(), out.data());
}

template <class Array>
void require_ordered(Typed x, const Array& other) {
  require(x.type == Type::float32 || x.type == Type::float64 || x.type == Type::int64,
          "only float32, float64 and int64 are sorted");
  require(!other.is_valid() || typed(other).type == x.type, "the dtypes differ");
}

void sort_rows(const Isa& isa, const Dense<const AnyNumber, 2>& x, bool descending,
               const Dense<AnyNumber, 2>& values, const Dense<std::int64_t, 2>& places) {
  const Index count = dim(places, 1);
  require(count <= dim(x, 1) && dim(x, 1) <= UINT32_MAX, "a row is too short or too long");
  require_shape({dim(x, 0), count}, values, places);
  require_ordered(typed(x), values);
  ferrule::sort_rows(isa, {dim(x, 0), dim(x, 1)}, typed(x), descending, count,
                     {values.data(), typed(x).type}, places.data());
}

void search_rows(const Isa&, const Dense<const AnyNumber, 2>& sorted,
                 const Dense<const AnyNumber, 2>& values, bool right,
                 const Dense<std::int64_t, 2>& places) {
  require_shape({dim(sorted, 0), dim(places, 1)}, values, places);
  require_ordered(typed(sorted), values);
  ferrule::search_rows({dim(sorted, 0), dim(sorted, 1)}, typed(sorted), dim(places, 1),
                       typed(values), right, places.data());
}

template <class Values, class Whole>
std::vector<IndexAxis> index_axes(const Values& values, const Array<const std::int64_t>& index,
                                  const Whole& whole, int indexed) {
  const int rank = index.ndim();
  require(int(values.ndim()) == rank && int(whole.ndim()) == rank, "array ranks do not match");
  require(indexed >= 0 && indexed < rank, "no such dimension");
  require(typed(values).type == typed(whole).type, "the dtypes differ");
  std::vector<IndexAxis> axes;
  axes.reserve(rank + 2);
  for (int d = 0; d < rank; ++d) {
    const Index size = dim(index, d);
    require(dim(values, d) == size && (d == indexed || dim(whole, d) == size),
            "array sizes do not match");
    axes.push_back({size, {values.stride(d), index.stride(d), d == indexed ? 0 : whole.stride(d)}});
  }
  return axes;
}

void gather(const Isa&, const Array<const AnyNumber>& x, int along,
            const Array<const std::int64_t>& index, bool from_end, std::string_view op,
            const Array<AnyNumber>& out) {
  std::vector<IndexAxis> axes = index_axes(out, index, x, along);
  ferrule::gather(std::move(axes), {along, dim(x, along), x.stride(along), from_end, op}, typed(x),
                  index.data(), typed(out));
}

void scatter(const Isa& isa, const Array<const AnyNumber>& source, int along,
             const Array<const std::int64_t>& index, bool add, bool from_end, std::string_view op,
             const Array<AnyNumber>& target) {
  const Type type = typed(target).type;
  require(!add || type == Type::float32 || type == Type::int64, "that dtype cannot be added");
  const std::vector<IndexAxis> axes = index_axes(source, index, target, along);
  ferrule::scatter(isa, axes, {along, dim(target, along), target.stride(along), from_end, op},
                   typed(source), index.data(), add, typed(target));
}

}  // namespace bound

void bind_lines(nb::class_<Isa>& kernels) {
  define(kernels, "reduce", bound::reduce);
  define(kernels, "argmax", bound::argmax);
  define<1>(kernels, "squared_gaps", bound::squared_gaps);
  define(kernels, "softmax_columns", bound::softmax_columns);
  define(kernels, "scan", bound::scan);
  define(kernels, "search_rows", bound::search_rows);
  define<2>(kernels, "sort_rows", bound::sort_rows);
  define(kernels, "gather", bound::gather);
  define(kernels, "scatter", bound::scatter);
}

}  // namespace ferrule
