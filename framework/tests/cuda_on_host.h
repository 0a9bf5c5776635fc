// Enough of CUDA to run kernels/cuda on the host. Blocks run one after another. Each thread of a
// block is a fiber that runs until it reaches a barrier or a shuffle, so a kernel that lacks one
// reads stale values in one of the two thread orders.
#pragma once

#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include <cstring>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)

struct Dim {
  unsigned x, y;
};
inline Dim threadIdx, blockIdx, gridDim;

namespace host {

constexpr int kThreads = 256, kLanes = 32, kStackBytes = 64 * 1024;

enum class State { kReady, kAtShuffle, kAtBarrier, kDone };

struct Fiber {
  jmp_buf context;  // swapcontext would make two system calls for each switch
  State state;
  unsigned long long offered, received;
  int source_lane;
};

inline Fiber fibers[kThreads];
inline jmp_buf scheduler;
inline std::function<void()> body;

inline void suspend(State state) {
  Fiber& self = fibers[threadIdx.x];
  self.state = state;
  if (!_setjmp(self.context)) _longjmp(scheduler, 1);
}

[[gnu::noinline]] inline void resume(int thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(fibers[thread].context, 1);
}

[[gnu::noinline]] inline void start(int thread) {
  static const auto stacks = std::make_unique<char[]>(kThreads * kStackBytes);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = &stacks[thread * kStackBytes];
  context.uc_stack.ss_size = kStackBytes;
  makecontext(
      &context,
      [] {
        for (;; body()) suspend(State::kDone);
      },
      0);
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

inline bool all_in(State state, int first, int count) {
  for (int i = first; i < first + count; ++i) {
    if (fibers[i].state != state) return false;
  }
  return true;
}

inline void run_warp(int first, bool reversed) {
  for (;;) {
    for (int i = 0; i < kLanes; ++i) resume(first + (reversed ? kLanes - 1 - i : i));
    if (!all_in(State::kAtShuffle, first, kLanes)) return;
    for (int i = first; i < first + kLanes; ++i) {
      fibers[i].received = fibers[first + fibers[i].source_lane].offered;
    }
  }
}

// Returns false if the threads did not all reach the same kind of stop.
inline bool run_block(bool reversed) {
  do {
    for (int i = 0; i < kThreads; i += kLanes) {
      run_warp(reversed ? kThreads - kLanes - i : i, reversed);
    }
  } while (all_in(State::kAtBarrier, 0, kThreads));
  return all_in(State::kDone, 0, kThreads);
}

struct Argument {
  const void* data;
  long size;
  char kind;  // as NumPy names them
};

template <class T>
bool fits(const Argument& argument) {
  const char kind = std::is_pointer_v<T>          ? 'u'
                    : std::is_floating_point_v<T> ? 'f'
                    : std::is_class_v<T>          ? 'V'
                                                  : 'i';
  return argument.size == sizeof(T) && argument.kind == kind;
}

template <class T>
T value(const Argument& argument) {
  T result;
  std::memcpy(&result, argument.data, sizeof result);
  return result;
}

// Returns what went wrong, or null.
template <class... Parameters>
const char* launch(void (*kernel)(Parameters...), Dim grid, bool reversed, const Argument* args,
                   int count) {
  const bool bound = count == sizeof...(Parameters) && [&]<size_t... I>(std::index_sequence<I...>) {
    body = [=] { kernel(value<Parameters>(args[I])...); };
    return (fits<Parameters>(args[I]) && ...);
  }(std::index_sequence_for<Parameters...>{});
  if (!bound) return "the arguments do not match the kernel's parameters";

  if (!all_in(State::kDone, 0, kThreads)) {
    for (int thread = 0; thread < kThreads; ++thread) start(thread);
  }
  gridDim = grid;
  for (unsigned i = 0, blocks = grid.x * grid.y; i < blocks; ++i) {
    const unsigned block = reversed ? blocks - 1 - i : i;
    blockIdx = {block % grid.x, block / grid.x};
    if (!run_block(reversed)) return "only some threads reached a barrier or a shuffle";
  }
  return nullptr;
}

}  // namespace host

inline void __syncthreads() { host::suspend(host::State::kAtBarrier); }

template <class T>
T __shfl_xor_sync(unsigned, T value, int mask) {
  host::Fiber& self = host::fibers[threadIdx.x];
  std::memcpy(&self.offered, &value, sizeof value);
  self.source_lane = threadIdx.x % host::kLanes ^ mask;
  host::suspend(host::State::kAtShuffle);
  std::memcpy(&value, &self.received, sizeof value);
  return value;
}

#define HOST_LAUNCHER(kernel)                                                        \
  extern "C" [[gnu::visibility("default")]] const char* launch_##kernel(             \
      unsigned x, unsigned y, int reversed, const host::Argument* args, int count) { \
    return host::launch(kernel, {x, y}, reversed, args, count);                      \
  }
