// Updates all parameters in one pass of the threads.
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

#include "allocator.h"
#include "kernels.h"
#include "threads.h"

namespace ferrule {
namespace {

constexpr Index kPiece = 16384;

Parameter piece_of(const Parameter& p, Index start, Index size, const float* grad) {
  const auto state = [&](int i) { return advanced(p.state[i], start); };
  return {size, p.values + start, grad, {state(0), state(1), state(2)}};
}

constexpr Index kNone = -1;

// A place in an index, and the next among a thread's uses that names the same row.
struct Use {
  Index row, place, next;
  bool is_first;
};

std::uint64_t hash(Index row) { return std::uint64_t(row) * 0x9E3779B97F4A7C15; }

// Through a hash table, so that the work does not depend on how many rows there are to name.
void link_repeats(Use* uses, Index count) {
  const int bits = std::bit_width(std::uint64_t(2 * count + 1));
  const Index slots = Index{1} << bits;
  const Scratch<Index> table(slots);
  Index* const latest = table.data();
  std::fill_n(latest, slots, kNone);
  for (Index i = 0; i < count; ++i) {
    Index slot = hash(uses[i].row) >> (64 - bits);
    while (latest[slot] != kNone && uses[latest[slot]].row != uses[i].row) {
      slot = (slot + 1) & (slots - 1);
    }
    if (latest[slot] != kNone) uses[latest[slot]].next = i, uses[i].is_first = false;
    latest[slot] = i;
  }
}

// Calls body(piece) on each row that the index names. A row belongs to one thread. Unless the
// update `is_linear` in the gradient, the row's gradients are added up first.
template <class Body>
void for_each_named_row(const Parameter& p, bool is_linear, const Body& body) {
  const Index places = p.grad_rows.count, width = p.grad_rows.columns;
  if (width == 0) return;
  const Index rows = p.size / width;
  const Index tasks = std::min<Index>(task_count(2 * places * width), free_threads());
  parallel_tasks(tasks, [&](Index task) {
    const Scratch<Use> memory(places);
    Use* const uses = memory.data();
    Index count = 0;
    for (Index place = 0; place < places; ++place) {
      const Index row = checked_index(p.index + place, rows);
      uses[count] = {row, place, kNone, true};
      count += Index((hash(row) >> 16 & 0xFFFF) * tasks >> 16) == task;
    }
    if (!is_linear) link_repeats(uses, count);
    std::vector<float> sum(width);
    for (Index i = 0; i < count; ++i) {
      if (i + kRowsAhead < count) {
        const Use& soon = uses[i + kRowsAhead];
        prefetch_row(p.grad + soon.place * width, width);
        for (const float* table : {p.values, p.state[0], p.state[1], p.state[2]}) {
          if (table) prefetch_row(table + soon.row * width, width);
        }
      }
      if (!uses[i].is_first) continue;
      const float* grad = p.grad + uses[i].place * width;
      for (Index use = uses[i].next; use != kNone; use = uses[use].next) {
        std::transform(grad, grad + width, p.grad + uses[use].place * width, sum.data(),
                       std::plus{});
        grad = sum.data();
      }
      body(piece_of(p, uses[i].row * width, width, grad));
    }
  });
}

// Calls body(piece) on pieces of parameters that are small enough to share out evenly.
template <class Body>
void for_each_piece(const std::vector<Parameter>& parameters, bool is_linear, const Body& body) {
  std::vector<Parameter> pieces;
  Index floats = 0;
  for (const Parameter& p : parameters) {
    if (p.index) {
      for_each_named_row(p, is_linear, body);
      continue;
    }
    floats += p.size;
    for (Index i = 0; i < p.size; i += kPiece) {
      pieces.push_back(piece_of(p, i, std::min(kPiece, p.size - i), p.grad + i));
    }
  }
  if (pieces.empty()) return;
  parallel_for(std::ssize(pieces), floats / std::ssize(pieces), [&](Range part) {
    for (Index i = part.begin; i < part.end; ++i) body(pieces[i]);
  });
}

}  // namespace

void sgd(const Isa& isa, const std::vector<Parameter>& parameters, const SgdOptions& options) {
  const bool is_linear = options.momentum == 0 && options.weight_decay == 0;
  for_each_piece(parameters, is_linear, [&](const Parameter& p) {
    isa.pointwise.sgd(p.values, p.grad, p.state[0], p.size, options);
  });
}

void adam(const Isa& isa, const std::vector<Parameter>& parameters, const AdamOptions& options) {
  for_each_piece(parameters, false, [&](const Parameter& p) {
    isa.pointwise.adam(p.values, p.grad, p.state[0], p.state[1], p.size, options);
  });
}

void rmsprop(const Isa& isa, const std::vector<Parameter>& parameters,
             const RmspropOptions& options) {
  for_each_piece(parameters, false, [&](const Parameter& p) {
    isa.pointwise.rmsprop(p.values, p.grad, p.state[0], p.state[1], p.state[2], p.size, options);
  });
}

double sum_of_squares(const Isa& isa, const float* x, Index count) {
  std::vector<float> sums(ceil_div(count, kPiece));
  parallel_for(std::ssize(sums), kPiece, [&](Range part) {
    for (Index i = part.begin; i < part.end; ++i) {
      sums[i] = isa.rows.sum_of_squares(x + i * kPiece, std::min(kPiece, count - i * kPiece));
    }
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

bool squares_are_finite(const Isa& isa, const float* x, Index count) {
  return std::isfinite(sum_of_squares(isa, x, count));
}

}  // namespace ferrule
