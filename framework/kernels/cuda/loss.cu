// Softmax cross-entropy. A kernel cannot raise an error, so a target that is out of range makes
// that row's loss and gradient NaN.
#include "common.cuh"

KERNEL cross_entropy(Index rows, Index classes, const float* logits, const Index* targets,
                     Index ignored, float* losses, float* log_probs) {
  FOR_EACH_BLOCK(row, rows) {
    const float* const x = logits + row * classes;
    float peak = -INFINITY, sum = 0;
    for (Index j = threadIdx.x; j < classes; j += kBlock) peak = fmaxf(peak, x[j]);
    peak = block_reduce(peak, [](float a, float b) { return fmaxf(a, b); });
    for (Index j = threadIdx.x; j < classes; j += kBlock) sum += expf(x[j] - peak);
    const float log_sum = logf(block_sum(sum));
    for (Index j = threadIdx.x; j < classes; j += kBlock) {
      log_probs[row * classes + j] = (x[j] - peak) - log_sum;
    }
    if (threadIdx.x == 0) {
      const Index target = targets[row];
      const bool valid = target >= 0 && target < classes;
      losses[row] = target == ignored ? 0 : valid ? log_sum - (x[target] - peak) : NAN;
    }
  }
}

KERNEL cross_entropy_backward(Index rows, Index classes, const float* grad, const float* log_probs,
                              const Index* targets, Index ignored, float* out) {
  FOR_EACH_THREAD(i, rows * classes) {
    const Index row = i / classes, target = targets[row];
    const bool valid = target >= 0 && target < classes;
    const float slope = expf(log_probs[i]) - (i - row * classes == target ? 1 : 0);
    out[i] = target == ignored ? 0 : valid ? grad[row] * slope : NAN;
  }
}
