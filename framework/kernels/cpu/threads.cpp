#include "threads.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace ferrule {
namespace {

// Long enough to bridge the Python of a small compiled step, short enough that an idle pool sleeps.
constexpr std::chrono::microseconds kSpinTime{2500};

thread_local bool within_task = false;

// Marks this thread as running one of several tasks.
class WithinTask {
 public:
  ~WithinTask() { within_task = before_; }

 private:
  const bool before_ = std::exchange(within_task, true);
};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Polls for kSpinTime at most. Yielding lets a thread that shares this core get on with its task.
template <class Ready>
bool spin_until(const Ready& ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 256; ++i) {
      if (ready()) return true;
      relax();
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// The caller works too, and waits for tasks, not for workers: one that is slow to wake costs
// only its share of the speed-up.
class Pool {
 public:
  explicit Pool(int threads) : shares_(threads) {
    workers_.reserve(threads - 1);
    try {
      for (int i = 1; i < threads; ++i) workers_.emplace_back([this, i] { work(i); });
    } catch (const std::system_error&) {
      // The system allows no more threads. Those we have give the same results.
    }
  }

  ~Pool() {
    stopping_ = true;
    wake(posted_);
    for (std::thread& worker : workers_) worker.join();
  }

  int threads() const { return int(shares_.size()); }

  void run(Index count, void (*call)(const void*, Index), const void* context) {
    unfinished_.store(count, std::memory_order_relaxed);
    for (Index i = std::min<Index>(count, threads()); i-- > 0;) {
      const Range tasks = Range{0, count}.part(i, threads());
      Share& share = shares_[i];
      share.call = call, share.context = context, share.end = tasks.end;
      share.unclaimed.store(tasks.size(), std::memory_order_release);
    }
    std::atomic_thread_fence(std::memory_order_seq_cst);
    wake(posted_);
    drain(0);
    while (unfinished_ > 0) wait(finished_, [this] { return unfinished_ == 0; });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  // One thread's tasks, in the line that it watches. Between chiplets, each miss takes 200 ns.
  struct alignas(64) Share {
    std::atomic<Index> unclaimed = 0;
    void (*call)(const void*, Index) = nullptr;
    const void* context = nullptr;
    Index end = 0;
  };

  void work(int number) {
    const WithinTask mark;
    while (!stopping_) {
      drain(number);
      wait(posted_, [&] { return shares_[number].unclaimed > 0 || stopping_; });
    }
  }

  // Runs the thread's own tasks, and then those that others have not yet come to. A job outlives
  // each claimed task, so a share's fields are safe to read once a claim succeeds.
  void drain(int number) {
    for (int i = 0; i < threads(); ++i) {
      Share& share = shares_[(number + i) % threads()];
      Index done = 0;
      for (Index left = share.unclaimed; left > 0;) {
        if (!share.unclaimed.compare_exchange_weak(left, left - 1)) continue;
        try {
          share.call(share.context, share.end - left);
        } catch (...) {
          const std::lock_guard lock(mutex_);
          if (!error_) error_ = std::current_exception();
        }
        ++done, left = share.unclaimed;
      }
      if (done > 0 && (unfinished_ -= done) == 0) wake(finished_);
    }
  }

  // May return early, so that a worker woken too late for one job is spinning for the next.
  template <class Ready>
  void wait(std::condition_variable& event, const Ready& ready) {
    if (spin_until(ready)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    if (!ready()) event.wait(lock);
    --sleepers_;
  }

  // A sleeper counts itself before its last look, so it either sees the change or is seen here.
  void wake(std::condition_variable& event) {
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    event.notify_all();
  }

  std::vector<Share> shares_;  // The first is the caller's.
  std::exception_ptr error_;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<Index> unfinished_ = 0;
  alignas(64) std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable posted_, finished_;
  std::vector<std::thread> workers_;
};

// What a container's limit on CPU time comes to, in processors.
int quota() {
  long long allowed = 0, period = 0;
  if (std::FILE* const file = std::fopen("/sys/fs/cgroup/cpu.max", "re")) {
    if (std::fscanf(file, "%lld %lld", &allowed, &period) != 2) period = 0;  // It may say "max".
    std::fclose(file);
  }
  return period > 0 ? std::clamp<Index>(ceil_div(allowed, period), 1, kMaxThreads) : kMaxThreads;
}

int available_processors() {
  int count = std::thread::hardware_concurrency();
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
#endif
  return std::clamp(count, 1, quota());
}

std::atomic<int> chosen_threads = 0, default_threads = 0;
std::atomic<bool> pool_in_use = false;
Pool* pool = nullptr;  // Never freed at exit, when another thread may still be inside a kernel.

// A forked child has none of the workers, and may be given other processors.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  pool = nullptr;
  pool_in_use = false;
  default_threads = 0;
});

}  // namespace

int thread_count() {
  if (const int chosen = chosen_threads) return chosen;
  if (default_threads == 0) default_threads = available_processors();
  return default_threads;
}

void set_thread_count(int count) { chosen_threads = std::clamp(count, 1, kMaxThreads); }

int free_threads() { return within_task ? 1 : thread_count(); }

void run_tasks(Index count, void (*call)(const void*, Index), const void* context) {
  if (count == 1) return call(context, 0);
  const int threads = free_threads();
  const WithinTask mark;
  // While another caller has the pool the cores are busy anyway, so this one works alone.
  if (count == 0 || threads == 1 || pool_in_use.exchange(true)) {
    for (Index task = 0; task < count; ++task) call(context, task);
    return;
  }
  struct Release {
    ~Release() { pool_in_use = false; }
  } release;
  if (pool && pool->threads() != threads) delete std::exchange(pool, nullptr);
  if (!pool) pool = new Pool(threads);
  pool->run(count, call, context);
}

}  // namespace ferrule
