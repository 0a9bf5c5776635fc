// Sums, normalisation, resampling, softmax and cross-entropy, each on matrices.
#include "arguments.h"

namespace ferrule {
namespace bound {

// The size of `x`, which the others must have too.
template <class... Arrays>
Rows rows_of(const In<2>& x, const Arrays&... others) {
  require_shape({dim(x, 0), dim(x, 1)}, others...);
  return {dim(x, 0), dim(x, 1)};
}

using Sizes = std::array<Index, 3>;

Sizes sizes_of(const auto& x) { return {dim(x, 0), dim(x, 1), dim(x, 2)}; }

void take_rows(const Isa&, const In<2>& table, const Int64s& index, const Out<2>& out) {
  require_shape({dim(index, 0), dim(table, 1)}, out);
  ferrule::take_rows(rows_of(table), table.data(), index.data(), dim(out, 0), out.data());
}

void sparse_matmul(const Isa& isa, const In<1>& values, const Int64s& row_index, bool compressed,
                   const Int64s& columns, const In<2>& x, const Out<2>& out) {
  const Index rows = dim(out, 0), count = dim(values, 0);
  require_shape({compressed ? rows + 1 : count}, row_index);
  require_shape({count}, columns);
  require_shape({rows, dim(x, 1)}, out);
  const SparseMatrix a{rows, count, row_index.data(), compressed, columns.data(), values.data()};
  ferrule::sparse_matmul(isa, a, rows_of(x), x.data(), out.data());
}

void add_rows(const Isa& isa, const In<2>& x, const Int64s& index, const Out<2>& out) {
  require_shape({dim(index, 0), dim(out, 1)}, x);
  ferrule::add_rows(isa, rows_of(x), x.data(), index.data(), dim(out, 0), out.data());
}

Blend blend_of(Sizes from, Sizes to, const Dense<const std::int64_t, 2>& positions,
               const In<2>& weights) {
  require(from[0] == to[0] && from[2] == to[2], "array sizes do not match");
  require_shape({to[1], dim(weights, 1)}, positions, weights);
  return {from[0], from[1], to[1], from[2], dim(weights, 1), positions.data(), weights.data()};
}

void blend_rows(const Isa& isa, const In<3>& x, const Dense<const std::int64_t, 2>& positions,
                const In<2>& weights, const Out<3>& out) {
  ferrule::blend_rows(isa, blend_of(sizes_of(x), sizes_of(out), positions, weights), x.data(),
                      out.data());
}

void blend_rows_backward(const Isa& isa, const In<3>& grad,
                         const Dense<const std::int64_t, 2>& positions, const In<2>& weights,
                         const Out<3>& out) {
  ferrule::blend_rows_backward(isa, blend_of(sizes_of(out), sizes_of(grad), positions, weights),
                               grad.data(), out.data());
}

void moments(const Isa& isa, const In<2>& x, const Out<1>& mean, const Out<1>& variance) {
  require_shape({dim(x, 1)}, mean, variance);
  ferrule::moments(isa, rows_of(x), x.data(), mean.data(), variance.data());
}

void batch_norm(const Isa& isa, const In<2>& x, const In<1>& mean, const In<1>& variance,
                const In<1>& weight, const In<1>& bias, double eps, const In<2>& residual,
                bool relu, const Out<2>& out) {
  require_shape({dim(x, 1)}, mean, variance, weight, bias);
  const BatchNorm norm{rows_of(x, residual, out), mean.data(), variance.data(), weight.data(),
                       float(eps)};
  ferrule::batch_norm(isa, norm, x.data(),
                      {bias.data(), residual.data(), {relu ? Map::relu : Map::copy}}, out.data());
}

void batch_norm_backward(const Isa& isa, const In<2>& grad, const In<2>& x, const In<1>& mean,
                         const In<1>& variance, const In<1>& weight, double eps, bool training,
                         const In<2>& output, const Out<2>& out, const Out<1>& grad_weight,
                         const Out<1>& grad_bias) {
  require_shape({dim(x, 1)}, mean, variance, weight, grad_weight, grad_bias);
  const BatchNorm norm{rows_of(x, grad, output, out), mean.data(), variance.data(), weight.data(),
                       float(eps)};
  ferrule::batch_norm_backward(isa, norm, {grad.data(), output.data()}, x.data(), training,
                               out.data(), grad_weight.data(), grad_bias.data());
}

void layer_norm(const Isa& isa, const In<2>& x, const In<1>& weight, const In<1>& bias, double eps,
                const Out<2>& out, const Out<1>& mean, const Out<1>& rstd) {
  require_shape({dim(x, 1)}, weight, bias);
  require_shape({dim(x, 0)}, mean, rstd);
  ferrule::layer_norm(isa, rows_of(x, out), x.data(), weight.data(), bias.data(), float(eps),
                      out.data(), mean.data(), rstd.data());
}

void layer_norm_backward(const Isa& isa, const In<2>& grad, const In<2>& x, const In<1>& mean,
                         const In<1>& rstd, const In<1>& weight, const Out<2>& out,
                         const Out<2>& grad_affine) {
  require_shape({dim(x, 1)}, weight);
  require_shape({dim(x, 0)}, mean, rstd);
  require_shape({2, dim(x, 1)}, grad_affine);
  ferrule::layer_norm_backward(isa, rows_of(x, grad, out), grad.data(), x.data(), mean.data(),
                               rstd.data(), weight.data(), out.data(), grad_affine.data());
}

GroupNorm group_norm_of(const In<3>& x, const In<1>& weight, const Out<3>& out, const auto& mean,
                        const auto& rstd) {
  const auto [images, pixels, channels] = sizes_of(x);
  const Index groups = dim(mean, 1);
  require(x.size() > 0 && groups > 0 && channels % groups == 0, "the groups do not fit the images");
  require_shape({images, pixels, channels}, out);
  require_shape({images, groups}, mean, rstd);
  require_shape({channels}, weight);
  return {images, {pixels, channels}, groups, weight.data()};
}

void group_norm(const Isa& isa, const In<3>& x, const In<1>& weight, const In<1>& bias, float eps,
                const Out<3>& out, const Out<2>& mean, const Out<2>& rstd) {
  require_shape({dim(x, 2)}, bias);
  ferrule::group_norm(isa, group_norm_of(x, weight, out, mean, rstd), x.data(), bias.data(), eps,
                      out.data(), mean.data(), rstd.data());
}

void group_norm_backward(const Isa& isa, const In<3>& grad, const In<3>& x, const In<2>& mean,
                         const In<2>& rstd, const In<1>& weight, const Out<3>& out,
                         const Out<2>& grad_affine) {
  require_shape({dim(x, 0), dim(x, 1), dim(x, 2)}, grad);
  require_shape({2, dim(x, 2)}, grad_affine);
  ferrule::group_norm_backward(isa, group_norm_of(x, weight, out, mean, rstd), grad.data(),
                               x.data(), mean.data(), rstd.data(), out.data(), grad_affine.data());
}

void softmax(const Isa& isa, const In<2>& x, bool log, const Out<2>& out) {
  ferrule::softmax(isa, rows_of(x, out), x.data(), log, out.data());
}

void softmax_backward(const Isa& isa, const In<2>& grad, const In<2>& y, bool log,
                      const Out<2>& out) {
  ferrule::softmax_backward(isa, rows_of(y, grad, out), grad.data(), y.data(), log, out.data());
}

Labels make_labels(const Int64s& targets, Rows scores, std::int64_t ignored) {
  require_shape({scores.count}, targets);
  return {targets.data(), scores.count, scores.columns, ignored};
}

void cross_entropy(const Isa& isa, const In<2>& logits, const Int64s& targets, std::int64_t ignored,
                   const Out<1>& losses, const Out<2>& log_probs) {
  require_shape({dim(logits, 0)}, losses);
  ferrule::cross_entropy(isa, make_labels(targets, rows_of(logits, log_probs), ignored),
                         logits.data(), losses.data(), log_probs.data());
}

void cross_entropy_backward(const Isa& isa, const In<1>& grad, const In<2>& log_probs,
                            const Int64s& targets, std::int64_t ignored, const Out<2>& out) {
  require_shape({dim(log_probs, 0)}, grad);
  ferrule::cross_entropy_backward(isa, make_labels(targets, rows_of(log_probs, out), ignored),
                                  grad.data(), log_probs.data(), out.data());
}

}  // namespace bound

void bind_statistics(nb::class_<Isa>& kernels) {
  define(kernels, "take_rows", bound::take_rows);
  define(kernels, "sparse_matmul", bound::sparse_matmul);
  define(kernels, "add_rows", bound::add_rows);
  define(kernels, "blend_rows", bound::blend_rows);
  define(kernels, "blend_rows_backward", bound::blend_rows_backward);
  define(kernels, "moments", bound::moments);
  define<3, 4, 6>(kernels, "batch_norm", bound::batch_norm);
  define<4, 7>(kernels, "batch_norm_backward", bound::batch_norm_backward);
  define<1, 2, 5>(kernels, "layer_norm", bound::layer_norm);
  define<2, 4>(kernels, "layer_norm_backward", bound::layer_norm_backward);
  define<1, 2>(kernels, "group_norm", bound::group_norm);
  define<4>(kernels, "group_norm_backward", bound::group_norm_backward);
  define(kernels, "softmax", bound::softmax);
  define(kernels, "softmax_backward", bound::softmax_backward);
  define(kernels, "cross_entropy", bound::cross_entropy);
  define(kernels, "cross_entropy_backward", bound::cross_entropy_backward);
}

}  // namespace ferrule
