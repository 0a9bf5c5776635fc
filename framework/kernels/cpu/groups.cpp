// Group norm of images whose channels are innermost. Within one image it is batch norm, but for
// the statistics, which each group of columns shares.
#include <algorithm>
#include <cmath>

#include "allocator.h"
#include "columns.h"

namespace ferrule {
namespace {

// Calls body(group, its columns).
template <class Body>
void for_each_group(const GroupNorm& norm, const Body& body) {
  const Index width = norm.rows.columns / norm.groups;
  for (Index g = 0; g < norm.groups; ++g) body(g, Range{g * width, (g + 1) * width});
}

// Gives each column its group's value.
std::vector<float> by_column(const GroupNorm& norm, const float* values) {
  std::vector<float> out(norm.rows.columns);
  for_each_group(norm, [&](Index g, Range own) {
    std::fill(out.begin() + own.begin, out.begin() + own.end, values[g]);
  });
  return out;
}

std::vector<float> scales(const GroupNorm& norm, const float* rstd) {
  std::vector<float> scale = by_column(norm, rstd);
  for (Index j = 0; norm.weight && j < norm.rows.columns; ++j) scale[j] *= norm.weight[j];
  return scale;
}

void group_moments(const Isa& isa, const GroupNorm& norm, const float* x, float eps, float* mean,
                   float* rstd) {
  const ColumnMoments columns = column_moments(isa, norm.rows, x);
  for_each_group(norm, [&](Index g, Range own) {
    double centre = 0, squares = 0;
    for (Index j = own.begin; j < own.end; ++j) centre += columns.mean[j] / own.size();
    for (Index j = own.begin; j < own.end; ++j) {
      squares += columns.variance[j] + (columns.mean[j] - centre) * (columns.mean[j] - centre);
    }
    mean[g] = float(centre);
    rstd[g] = float(1 / std::sqrt(squares / own.size() + eps));
  });
}

// `affine` gets this image's part of the weight's gradient, and then of the bias's.
void image_backward(const Isa& isa, const GroupNorm& norm, const float* grad, const float* x,
                    const float* mean, const float* rstd, float* out, float* affine) {
  const Index columns = norm.rows.columns;
  const std::vector<float> centre = by_column(norm, mean), scale = scales(norm, rstd);
  float *const products = affine, *const sums = affine + columns;
  sum_grads(isa, norm.rows, {grad, nullptr}, x, centre.data(), sums, products);

  std::vector<float> slope(norm.groups), shift(norm.groups);
  for_each_group(norm, [&](Index g, Range own) {
    double plain = 0, weighted = 0;
    for (Index j = own.begin; j < own.end; ++j) {
      products[j] *= rstd[g];
      plain += double(scale[j]) * sums[j];
      weighted += double(scale[j]) * products[j];
    }
    shift[g] = float(-plain / (own.size() * norm.rows.count));
    slope[g] = float(-weighted * rstd[g] / (own.size() * norm.rows.count));
  });
  const std::vector<float> slopes = by_column(norm, slope.data());
  const std::vector<float> shifts = by_column(norm, shift.data());
  for_each_part(norm.rows, [&](Rows part, Index at) {
    isa.rows.normalize_backward(part, {grad + at, nullptr}, scale.data(), x + at,
                                {centre.data(), slopes.data(), shifts.data()}, out + at);
  });
}

}  // namespace

void group_norm(const Isa& isa, const GroupNorm& norm, const float* x, const float* bias, float eps,
                float* out, float* mean, float* rstd) {
  const Index floats = norm.rows.count * norm.rows.columns;
  const std::vector<float> zeros(bias ? 0 : norm.rows.columns);
  parallel_each(norm.images, floats, [&](Index i) {
    const Index first = i * norm.groups, start = i * floats;
    group_moments(isa, norm, x + start, eps, mean + first, rstd + first);
    const std::vector<float> centre = by_column(norm, mean + first);
    const std::vector<float> scale = scales(norm, rstd + first);
    const ColumnMap map{centre.data(), scale.data(), bias ? bias : zeros.data()};
    for_each_part(norm.rows, [&](Rows part, Index at) {
      isa.rows.normalize(part, x + start + at, map, {}, out + start + at);
    });
  });
}

void group_norm_backward(const Isa& isa, const GroupNorm& norm, const float* grad, const float* x,
                         const float* mean, const float* rstd, float* out, float* grad_affine) {
  const Index floats = norm.rows.count * norm.rows.columns, width = 2 * norm.rows.columns;
  const Scratch<float> parts(norm.images * width);
  parallel_each(norm.images, floats, [&](Index i) {
    const Index first = i * norm.groups, start = i * floats;
    image_backward(isa, norm, grad + start, x + start, mean + first, rstd + first, out + start,
                   parts.data() + i * width);
  });
  sum_rows(isa, parts.data(), norm.images, width, grad_affine);
}

}  // namespace ferrule
