// Numbers narrower than float32.
#include "arguments.h"
#include "halves.h"

namespace ferrule {
namespace bound {

using numpy::AnyFloat;
using Int8s = Dense<const std::int8_t, 2>;

template <class Array>
std::optional<Half> half_kind(const Array& x) {
  if (x.code() == 'f') return std::nullopt;
  return x.code() == 'e' ? Half::float16 : Half::bfloat16;
}

void map_halves(const Isa& isa, std::string_view name, const Array<const AnyFloat>& a,
                const Array<const AnyFloat>& b, const Array<AnyFloat>& out) {
  ferrule::map(isa, map_named(name), axes_of(out, a, b), {a.data(), half_kind(a)},
               {b.data(), half_kind(b)}, {out.data(), half_kind(out)});
}

HalfMatrix half_matrix(const Array<const AnyFloat, 2>& x) {
  HalfMatrix matrix{reinterpret_cast<const std::uint16_t*>(x.data()),
                    {dim(x, 0), dim(x, 1)},
                    {x.stride(0), x.stride(1)}};
  if (matrix.strides[0] != 1 && matrix.strides[1] != 1) {
    require(dim(x, 0) == 1 || dim(x, 1) == 1, "a stride must be 1");
    matrix.strides[dim(x, 1) == 1] = 1;
  }
  require(x.size() > 0, "an operand is empty");
  return matrix;
}

void matmul_half(const Isa& isa, const Array<const AnyFloat, 2>& a,
                 const Array<const AnyFloat, 2>& b, const Dense<const AnyFloat, 1>& bias,
                 const Dense<AnyFloat, 2>& out) {
  const char code = out.code();
  require(code != 'f' && a.code() == code && b.code() == code &&
              (!bias.is_valid() || bias.code() == code),
          "the arrays must hold one kind of 16-bit float");
  require_shape({dim(out, 0), dim(b, 0)}, a);
  require_shape({dim(a, 0), dim(b, 1)}, out);
  require_shape({dim(out, 1)}, bias);
  ferrule::matmul(isa, *half_kind(out), half_matrix(a), half_matrix(b),
                  reinterpret_cast<const std::uint16_t*>(bias.data()),
                  reinterpret_cast<std::uint16_t*>(out.data()));
}

Int8Weights int8_weights(const Int8s& w) { return {w.data(), dim(w, 0), dim(w, 1)}; }

void take_rows_int8(const Isa&, const Int8s& w, const In<1>& absmax, const Int64s& index,
                    bool from_end, const Out<2>& out) {
  require_shape({dim(w, 0)}, absmax);
  require_shape({dim(index, 0), dim(w, 1)}, out);
  ferrule::take_rows_int8(int8_weights(w), absmax.data(), index.data(), from_end, dim(out, 0),
                          out.data());
}

Index matmul_int8_packed_size(const Isa& isa, const Int8s& w) {
  return ferrule::matmul_int8_packed_size(isa, int8_weights(w));
}

void matmul_int8_pack(const Isa& isa, const Int8s& w, const Dense<std::int8_t, 1>& packed) {
  require_shape({matmul_int8_packed_size(isa, w)}, packed);
  ferrule::matmul_int8_pack(isa, int8_weights(w), packed.data());
}

void matmul_int8(const Isa& isa, const In<2>& x, const Int8s& w, const In<1>& absmax,
                 const In<1>& bias, const In<2>& residual, const Name& activation,
                 const Settings& settings, const Dense<const std::int8_t, 1>& packed,
                 const Out<2>& out) {
  require_shape({dim(out, 0), dim(w, 1)}, x);
  require_shape({dim(x, 0), dim(w, 0)}, out, residual);
  require_shape({dim(w, 0)}, absmax, bias);
  require_shape({matmul_int8_packed_size(isa, w)}, packed);
  ferrule::matmul_int8(isa, dim(x, 0), x.data(), int8_weights(w), absmax.data(), packed.data(),
                       {bias.data(), residual.data(), make_activation(activation, settings)},
                       out.data());
}

}  // namespace bound

void bind_narrow(nb::class_<Isa>& kernels) {
  define(kernels, "map_halves", bound::map_halves);
  define<2>(kernels, "matmul_half", bound::matmul_half);
  define(kernels, "take_rows_int8", bound::take_rows_int8);
  define(kernels, "matmul_int8_packed_size", bound::matmul_int8_packed_size);
  define(kernels, "matmul_int8_pack", bound::matmul_int8_pack);
  define<3, 4, 5, 7>(kernels, "matmul_int8", bound::matmul_int8);
}

}  // namespace ferrule
