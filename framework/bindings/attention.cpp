// Attention. Its results are dense, with the heads either outside or inside the positions.
#include "arguments.h"

namespace ferrule {
namespace bound {

using Heads = AnyStrides<4>;
using Seed = Array<const std::int64_t>;
using HeadsOut = Array<float, 4>;

Attention make_attention(const Heads& query, const Heads& key, const Heads& value,
                         const Heads& mask, const Seed& seed, double scale, bool causal,
                         double dropout_p) {
  const Index examples = dim(query, 0), heads = dim(query, 1), keys = dim(key, 2);
  require(query.size() && key.size() && value.size(), "an operand is empty");
  require(heads % dim(key, 1) == 0, "the key's heads do not divide the query's");
  require(dim(query, 2) <= INT32_MAX, "there are too many queries");
  require_shape({examples, dim(key, 1), keys, dim(query, 3)}, key);
  require_shape({examples, dim(key, 1), keys}, value);
  Strided<4> spread{nullptr, {examples, heads, dim(query, 2), keys}, {}};
  for (int axis = 0; mask.is_valid() && axis < 4; ++axis) {
    spread.data = mask.data();
    if (dim(mask, axis) == 1) continue;
    require(dim(mask, axis) == spread.shape[axis], "array sizes do not match");
    spread.strides[axis] = mask.stride(axis);
  }
  Attention attention{strided<4>(query), strided<4>(key), strided<4>(value), spread,
                      float(scale),      causal};
  if (seed.is_valid()) {
    require(seed.size() == 1, "the seed is not one number");
    attention.dropout =
        make_dropout(dropout_p, *seed.data(), examples * heads * dim(query, 2) * keys);
  }
  return attention;
}

Strided<4> result(const HeadsOut& array, const std::array<Index, 4>& shape) {
  const auto [examples, heads, length, size] = shape;
  require_shape({examples, heads, length, size}, array);
  Strided<4> out{array.data(), shape, {heads * length * size, length * size, size, 1}};
  if (heads > 1 && array.stride(1) == size) out.strides = {out.strides[0], size, heads * size, 1};
  for (int axis = 0; axis < 4; ++axis) {
    require(shape[axis] == 1 || array.stride(axis) == out.strides[axis], "a result is not dense");
  }
  return out;
}

void attention(const Isa& isa, const Heads& query, const Heads& key, const Heads& value,
               const Heads& mask, const Seed& seed, double scale, bool causal, double dropout_p,
               const HeadsOut& out, const Out<3>& peaks, const Out<3>& shares) {
  const Attention attention =
      make_attention(query, key, value, mask, seed, scale, causal, dropout_p);
  const auto [examples, heads, length, _] = attention.query.shape;
  require_shape({examples, heads, length}, peaks, shares);
  ferrule::attention(isa, attention, result(out, {examples, heads, length, dim(value, 3)}),
                     peaks.data(), shares.data());
}

void attention_backward(const Isa& isa, const Heads& grad, const Heads& query, const Heads& key,
                        const Heads& value, const Heads& mask, const Seed& seed, const Heads& out,
                        const In<3>& peaks, const In<3>& shares, double scale, bool causal,
                        double dropout_p, const HeadsOut& grad_query, const HeadsOut& grad_key,
                        const HeadsOut& grad_value) {
  const Attention attention =
      make_attention(query, key, value, mask, seed, scale, causal, dropout_p);
  const auto [examples, heads, length, _] = attention.query.shape;
  require_shape({examples, heads, length, dim(value, 3)}, grad, out);
  require_shape({examples, heads, length}, peaks, shares);
  ferrule::attention_backward(isa, attention, strided<4>(grad), strided<4>(out), peaks.data(),
                              shares.data(), result(grad_query, attention.query.shape),
                              result(grad_key, attention.key.shape),
                              result(grad_value, attention.value.shape));
}

}  // namespace bound

void bind_attention(nb::class_<Isa>& kernels) {
  define<3, 4>(kernels, "attention", bound::attention);
  define<4, 5>(kernels, "attention_backward", bound::attention_backward);
}

}  // namespace ferrule
