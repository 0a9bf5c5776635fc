// Conversions, masks, integers and random numbers.
#include "typed.h"

#include "arguments.h"
#include "lines.h"
#include "normal.h"

namespace ferrule {
namespace bound {

using numpy::AnyNumber;

void convert(const Isa&, const Array<const AnyNumber>& x, const Array<AnyNumber>& out) {
  require(typed(x).type != Type::half || x.code() == out.code(), "no such conversion");
  ferrule::convert(axes_of(out, x), typed(x), typed(out));
}

void combine(const Isa&, std::string_view op, const Array<const AnyNumber>& a,
             const Array<const AnyNumber>& b, const Array<AnyNumber>& out) {
  ferrule::combine(op, axes_of(out, a, b), typed(a), typed(b), typed(out));
}

bool are_within(const Isa&, const Array<const std::int64_t>& x, std::int64_t most) {
  return ferrule::are_within(axes_of(x), x.data(), std::max<std::int64_t>(most, -1));
}

void fold_index(const Isa&, const Array<const std::int64_t>& index, Index size,
                const Array<std::int64_t>& flat) {
  require(size >= 0, "a size is negative");
  ferrule::fold_index(axes_of(flat, index), size, index.data(), flat.data());
}

void arange(const Isa&, std::int64_t start, std::int64_t step, const Dense<std::int64_t, 1>& out) {
  ferrule::arange(start, step, dim(out, 0), out.data());
}

void triangle(const Isa&, const Dense<const AnyNumber, 3>& x, Index diagonal, bool upper,
              const Dense<AnyNumber, 3>& out) {
  require_shape({dim(x, 0), dim(x, 1), dim(x, 2)}, out);
  require(typed(x).type == typed(out).type, "the dtypes differ");
  ferrule::triangle(dim(x, 0), {dim(x, 1), dim(x, 2)}, std::clamp(diagonal, -dim(x, 1), dim(x, 2)),
                    upper, typed(x), typed(out));
}

// The caller holds the bit generator's lock.
void fill_normal(const nb::capsule& capsule, const Dense<float, kAnyRank>& out) {
  const void* const bits = PyCapsule_GetPointer(capsule.ptr(), "BitGenerator");
  if (!bits) throw nb::python_error();
  std::optional<GilRelease> release;
  if (out.size() > kFewElements) release.emplace();
  ferrule::fill_normal(*static_cast<const RandomBits*>(bits), out.data(), out.size());
}

}  // namespace bound

void bind_typed(nb::module_& m, nb::class_<Isa>& kernels) {
  define(kernels, "convert", bound::convert);
  define(kernels, "combine", bound::combine);
  define(kernels, "are_within", bound::are_within);
  define(kernels, "fold_index", bound::fold_index);
  define(kernels, "arange", bound::arange);
  define(kernels, "triangle", bound::triangle);
  m.def("fill_normal", bound::fill_normal);
}

}  // namespace ferrule
