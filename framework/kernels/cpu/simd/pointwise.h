// Passes over dense runs of floats.
#pragma once

#include "simd/vector.h"

namespace ferrule {
namespace {

// The comparisons are written so that NaN passes through, as it does in PyTorch.
void relu(const float* x, float* out, Index count) {
  for_each_vector(count, [&](Index i, int lanes) {
    const Floats value = load(x + i, lanes);
    store(out + i, value < 0 ? Floats{} : value, lanes);
  });
}

void relu_backward(const float* grad, const float* y, float* out, Index count) {
  for_each_vector(count, [&](Index i, int lanes) {
    const Floats gradient = load(grad + i, lanes);
    store(out + i, load(y + i, lanes) <= 0 ? Floats{} : gradient, lanes);
  });
}

void sgd(float* parameter, const float* grad, float* velocity, Index count,
         const SgdOptions& options) {
  const SgdOptions o = options;
  for_each_vector(count, [&](Index i, int lanes) __attribute__((always_inline)) {
    const Floats value = load(parameter + i, lanes);
    Floats step = load(grad + i, lanes);
    if (o.weight_decay != 0) step += o.weight_decay * value;
    if (velocity) {
      const Floats updated = o.momentum * load(velocity + i, lanes) + (1 - o.dampening) * step;
      store(velocity + i, updated, lanes);
      step = o.nesterov ? step + o.momentum * updated : updated;
    }
    store(parameter + i, value - o.lr * step, lanes);
  });
}

void sum_rows(const float* x, Index rows, Index stride, float* out, Index columns) {
  for_each_vector(columns, [&](Index j, int lanes) __attribute__((always_inline)) {
    Floats even{}, odd{};
    Index i = 0;
    for (; i + 1 < rows; i += 2) {
      even += load(x + i * stride + j, lanes);
      odd += load(x + (i + 1) * stride + j, lanes);
    }
    if (i < rows) even += load(x + i * stride + j, lanes);
    store(out + j, even + odd, lanes);
  });
}

void log_softmax(const float* x, float* out, Index count) {
  const auto logits = [&](Index i, int lanes) {
    return first_lanes(lanes) ? load(x + i, lanes) : splat(-kInfinity);
  };
  Floats peaks = splat(-kInfinity);
  for_each_vector(count, [&](Index i, int lanes) {
    const Floats value = logits(i, lanes);
    peaks = value > peaks ? value : peaks;
  });
  float peak = peaks[0];
  for (int lane = 1; lane < kLanes; ++lane) peak = peaks[lane] > peak ? peaks[lane] : peak;

  Floats sums{};
  for_each_vector(count,
                  [&](Index i, int lanes) { sums += exp_nonpositive(logits(i, lanes) - peak); });

  // Subtracted one after the other: added to a large peak, the logarithm would be rounded away.
  const float log_sum = __builtin_logf(sum_lanes(sums));
  for_each_vector(count, [&](Index i, int lanes) {
    store(out + i, (load(x + i, lanes) - peak) - log_sum, lanes);
  });
}

void scaled_exp(const float* x, float scale, float* out, Index count) {
  for_each_vector(count, [&](Index i, int lanes) {
    store(out + i, scale * exp_nonpositive(load(x + i, lanes)), lanes);
  });
}

}  // namespace
}  // namespace ferrule
