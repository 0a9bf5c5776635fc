#include <algorithm>
#include <stdexcept>
#include <string>

#include "kernels.h"
#include "threads.h"

namespace ferrule {
namespace {

constexpr Index kIgnored = -1;

// Calls body(row, start of the row, class or kIgnored). A target is read once and checked here,
// since another Python thread may be writing to it.
template <class Body>
void for_each_row(const Labels& labels, const Body& body) {
  parallel_for(labels.rows, 4 * labels.classes, [&](Range rows) {
    for (Index i = rows.begin; i < rows.end; ++i) {
      const std::int64_t target = __atomic_load_n(labels.targets + i, __ATOMIC_RELAXED);
      if (target != labels.ignored && (target < 0 || target >= labels.classes)) {
        throw std::out_of_range("cross_entropy: target " + std::to_string(target) +
                                " is out of range for " + std::to_string(labels.classes) +
                                " classes");
      }
      body(i, i * labels.classes, target == labels.ignored ? kIgnored : target);
    }
  });
}

}  // namespace

void cross_entropy(const Isa& isa, const Labels& labels, const float* logits, float* losses,
                   float* log_probs) {
  for_each_row(labels, [&](Index row, Index start, Index target) {
    isa.log_softmax(logits + start, log_probs + start, labels.classes);
    losses[row] = target == kIgnored ? 0 : -log_probs[start + target];
  });
}

void cross_entropy_backward(const Isa& isa, const Labels& labels, const float* grad,
                            const float* log_probs, float* out) {
  for_each_row(labels, [&](Index row, Index start, Index target) {
    if (target == kIgnored) {
      std::fill_n(out + start, labels.classes, 0.0f);
    } else {
      isa.scaled_exp(log_probs + start, grad[row], out + start, labels.classes);
      out[start + target] -= grad[row];
    }
  });
}

}  // namespace ferrule
