// The thread pool. Work is cut into tasks by the thread count alone, never by which thread is
// free, so results repeat from run to run.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "isa.h"

namespace ferrule {

inline constexpr int kMaxThreads = 1024;

// Unless set, the number of processors that this process may run on, within its CPU quota.
int thread_count();
void set_thread_count(int count);
// The same, but 1 within a task that has others beside it: tasks of its own would run in turn.
int free_threads();

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

struct Range {
  Index begin, end;

  Index size() const { return end - begin; }

  // One of `count` nearly equal parts, cut at multiples of `unit` from the start.
  Range part(Index index, Index count, Index unit = 1) const {
    const Index units = ceil_div(size(), unit);
    const auto cut = [&](Index i) {
      return std::min(end, begin + (units / count * i + std::min(i, units % count)) * unit);
    };
    return {cut(index), cut(index + 1)};
  }
};

void run_tasks(Index count, void (*call)(const void* context, Index task), const void* context);

// Calls body(0) ... body(count - 1) and waits. The first exception thrown is thrown again here.
// Each thread starts on its own run of neighbouring tasks, so that from one kernel to the next it
// meets the memory that its core's cache already holds.
template <class Body>
void parallel_tasks(Index count, const Body& body) {
  run_tasks(
      count, [](const void* context, Index task) { (*static_cast<const Body*>(context))(task); },
      &body);
}

// How many tasks are worth making of a pass over this many floats.
inline Index task_count(Index floats) {
  constexpr Index kFloatsPerTask = 16384;
  return std::clamp<Index>(floats / kFloatsPerTask, 1, free_threads() > 1 ? 4 * free_threads() : 1);
}

// Calls body(range) on ranges that cover `count` items, each touching about `floats` floats.
template <class Body>
void parallel_for(Index count, Index floats, const Body& body) {
  const Index tasks = std::min(count, task_count(count * floats));
  parallel_tasks(tasks, [&](Index task) { body(Range{0, count}.part(task, tasks)); });
}

// Reads an index once, so that another thread cannot change it after it has been checked.
inline Index checked_index(const std::int64_t* at, Index limit) {
  const Index index = __atomic_load_n(at, __ATOMIC_RELAXED);
  if (index < 0 || index >= limit) throw std::out_of_range("an index is out of range");
  return index;
}

inline constexpr Index kRowsAhead = 24;

// Asks for the start of a row that is far from the last one. The processor finds the rest.
inline void prefetch_row(const float* row, Index width) {
  for (Index i = 0; i < std::min<Index>(width, 128); i += 16) __builtin_prefetch(row + i);
}

inline void clear(float* data, Index count) {
  parallel_for(count, 1, [&](Range part) { std::fill(data + part.begin, data + part.end, 0.0f); });
}

// Calls body(i) on each item. They run side by side, unless they are too few to fill the threads:
// then one at a time, each free to use all of them.
template <class Body>
void parallel_each(Index count, Index floats, const Body& body) {
  const auto run = [&](Range items) {
    for (Index i = items.begin; i < items.end; ++i) body(i);
  };
  const Index threads = free_threads();
  if (count % threads == 0 || count >= 4 * threads) return parallel_for(count, floats, run);
  run({0, count});
}

}  // namespace ferrule
