// Functions of single elements, and optimisers.
#include <algorithm>
#include <cmath>

#include "arguments.h"
#include "elementwise.h"

namespace ferrule {
namespace bound {

template <class T>
using AnyShape = Array<T>;
template <class T>
using Flats = std::vector<Array<T, kAnyRank, true>>;

bool has_contiguous_dim(const AnyShape<float>& out) {
  Index least = INT64_MAX;
  for (int d = 0; d < int(out.ndim()); ++d) {
    if (dim(out, d) > 1) least = std::min(least, out.stride(d));
  }
  return out.size() <= 1 || least == 1;
}

template <class... Inputs>
std::vector<MapDim> dims_of(const AnyShape<float>& out, const Inputs&... inputs) {
  require_same_shape(out, inputs...);
  std::vector<MapDim> dims;
  dims.reserve(out.ndim() + 2);
  for (int d = 0; d < int(out.ndim()); ++d)
    dims.push_back({dim(out, d), out.stride(d), inputs.stride(d)...});
  return dims;
}

// Returns false, having done nothing, if no dimension of the output is contiguous.
bool map_with(const Isa& isa, std::string_view name, const AnyShape<const float>& a,
              const AnyShape<const float>& b, const MapSettings& settings,
              const AnyShape<float>& out) {
  const Map function = map_named(name);
  std::vector<MapDim> dims = dims_of(out, a, b);
  if (!has_contiguous_dim(out)) return false;
  ferrule::map(isa, function, std::move(dims), a.data(), b.data(), out.data(), settings);
  return true;
}

bool map(const Isa& isa, std::string_view name, const AnyShape<const float>& a,
         const AnyShape<const float>& b, const AnyShape<float>& out) {
  return map_with(isa, name, a, b, {}, out);
}

void activate(const Isa& isa, std::string_view name, const AnyShape<const float>& a,
              const AnyShape<const float>& b, float first, float second, float third,
              const AnyShape<float>& out) {
  require(map_with(isa, name, a, b, {first, second, third}, out),
          "no dimension of the output is contiguous");
}

// The inputs are the arrays, which broadcast to the output, and then the numbers. It returns as
// `map_with` does.
bool chain(const Isa& isa, const std::vector<AnyShape<const float>>& arrays,
           const std::vector<double>& numbers, const std::vector<Step>& program,
           const AnyShape<float>& out) {
  const int given = arrays.size() + numbers.size(), rank = out.ndim();
  require(given <= kMaxChainInputs && program.size() - 1 < kMaxChainLinks, "the chain is too long");
  std::vector<Link> links;
  links.reserve(program.size());
  for (const auto& [name, a, b, settings] : program) {
    require(std::min(a, b) >= 0 && std::max(a, b) < given + int(links.size()), "no such operand");
    links.push_back({map_named(name), a, b, make_activation({}, settings).settings});
  }
  std::vector<ChainAxis> axes;
  axes.reserve(rank + 2);
  for (int d = 0; d < rank; ++d) axes.push_back({dim(out, d), {out.stride(d)}});
  std::vector<const float*> inputs;
  inputs.reserve(given);
  for (const auto& x : arrays) {
    inputs.push_back(x.data());
    require(int(x.ndim()) <= rank, "array ranks do not match");
    for (int d = 0; d < int(x.ndim()); ++d) {
      ChainAxis& axis = axes[rank - x.ndim() + d];
      require(dim(x, d) == axis.size || dim(x, d) == 1, "array sizes do not match");
      axis.strides[inputs.size()] = dim(x, d) == 1 ? 0 : x.stride(d);
    }
  }
  float rounded[kMaxChainInputs];
  for (std::size_t i = 0; i < numbers.size(); ++i) inputs.push_back(&(rounded[i] = numbers[i]));
  if (!has_contiguous_dim(out)) return false;
  ferrule::chain(isa, std::move(axes), inputs, links, out.data());
  return true;
}

void choose(const Isa& isa, const AnyShape<const bool>& mask, const AnyShape<const float>& a,
            const AnyShape<const float>& b, const AnyShape<float>& out) {
  require(has_contiguous_dim(out), "no dimension of the output is contiguous");
  ferrule::choose(isa, dims_of(out, a, b, mask), reinterpret_cast<const std::uint8_t*>(mask.data()),
                  a.data(), b.data(), out.data());
}

void dropout(const Isa& isa, const In<1>& x, double probability, std::int64_t key,
             const Out<1>& out) {
  require_shape({dim(out, 0)}, x);
  ferrule::dropout(isa, make_dropout(probability, key, dim(out, 0)), x.data(), out.data());
}

// A list of state may be empty.
std::vector<Parameter> make_parameters(const Flats<float>& values, const Flats<const float>& grads,
                                       const Flats<float>& first, const Flats<float>& second = {},
                                       const Flats<float>& third = {}) {
  std::vector<Parameter> parameters;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto data = [&](const auto& list) -> decltype(list[i].data()) {
      if (list.empty()) return nullptr;
      require(list.size() == values.size() && list[i].size() == values[i].size(),
              "array sizes do not match");
      return list[i].data();
    };
    require(!grads.empty(), "there are no gradients");
    parameters.push_back({Index(values[i].size()),
                          data(values),
                          data(grads),
                          {data(first), data(second), data(third)}});
  }
  return parameters;
}

void sgd(const Isa& isa, const Flats<float>& values, const Flats<const float>& grads,
         const Flats<float>& velocities, double lr, double momentum, double dampening,
         double weight_decay, bool nesterov) {
  ferrule::sgd(isa, make_parameters(values, grads, velocities),
               {float(lr), float(momentum), float(dampening), float(weight_decay), nesterov});
}

AdamOptions adam_options(double lr, double beta1, double beta2, double eps, double weight_decay,
                         bool decoupled, Index step) {
  return {
      .beta1 = float(beta1),
      .beta2 = float(beta2),
      .rest1 = float(1 - beta1),
      .rest2 = float(1 - beta2),
      .eps = float(eps),
      .decay = float(decoupled ? 0 : weight_decay),
      .shrink = float(decoupled ? 1 - lr * weight_decay : 1),
      .step_size = float(lr / (1 - std::pow(beta1, double(step)))),
      .correction = float(std::sqrt(1 - std::pow(beta2, double(step)))),
  };
}

void adam(const Isa& isa, const Flats<float>& values, const Flats<const float>& grads,
          const Flats<float>& means, const Flats<float>& squares, double lr, double beta1,
          double beta2, double eps, double weight_decay, bool decoupled, Index step) {
  require(means.size() == values.size() && squares.size() == values.size(), "state is missing");
  ferrule::adam(isa, make_parameters(values, grads, means, squares),
                adam_options(lr, beta1, beta2, eps, weight_decay, decoupled, step));
}

void rmsprop(const Isa& isa, const Flats<float>& values, const Flats<const float>& grads,
             const Flats<float>& squares, const Flats<float>& means, const Flats<float>& velocities,
             float lr, float keep, float take, float eps, float weight_decay, float momentum) {
  require(squares.size() == values.size(), "state is missing");
  ferrule::rmsprop(isa, make_parameters(values, grads, squares, means, velocities),
                   {lr, keep, take, eps, weight_decay, momentum});
}

template <class... State>
std::vector<Parameter> named_rows(const Out<2>& table, const Int64s& index, const In<2>& grad,
                                  const State&... state) {
  require_shape({dim(index, 0), dim(table, 1)}, grad);
  require_shape({dim(table, 0), dim(table, 1)}, state...);
  if (index.size() == 0) return {};
  const Rows rows{dim(grad, 0), dim(grad, 1)};
  return {{Index(table.size()), table.data(), grad.data(), {state.data()...}, index.data(), rows}};
}

void sgd_rows(const Isa& isa, const Out<2>& table, const Int64s& index, const In<2>& grad,
              float lr) {
  ferrule::sgd(isa, named_rows(table, index, grad), {lr, 0, 0, 0, false});
}

void adagrad_rows(const Isa& isa, const Out<2>& table, const Int64s& index, const In<2>& grad,
                  const Out<2>& sums, float lr, float eps) {
  ferrule::rmsprop(isa, named_rows(table, index, grad, sums), {lr, 1, 1, eps, 0, 0});
}

void adam_rows(const Isa& isa, const Out<2>& table, const Int64s& index, const In<2>& grad,
               const Out<2>& means, const Out<2>& squares, double lr, double beta1, double beta2,
               double eps, Index step) {
  ferrule::adam(isa, named_rows(table, index, grad, means, squares),
                adam_options(lr, beta1, beta2, eps, 0, false, step));
}

double sum_of_squares(const Isa& isa, const Flats<const float>& arrays) {
  double sum = 0;
  for (const auto& x : arrays) sum += ferrule::sum_of_squares(isa, x.data(), Index(x.size()));
  return sum;
}

}  // namespace bound

void bind_pointwise(nb::class_<Isa>& kernels) {
  define(kernels, "map", bound::map);
  define(kernels, "activate", bound::activate);
  define(kernels, "chain", bound::chain);
  define(kernels, "choose", bound::choose);
  define(kernels, "dropout", bound::dropout);
  define(kernels, "sgd", bound::sgd);
  define(kernels, "adam", bound::adam);
  define(kernels, "rmsprop", bound::rmsprop);
  define(kernels, "sgd_rows", bound::sgd_rows);
  define(kernels, "adagrad_rows", bound::adagrad_rows);
  define(kernels, "adam_rows", bound::adam_rows);
  define(kernels, "sum_of_squares", bound::sum_of_squares);
}

}  // namespace ferrule
