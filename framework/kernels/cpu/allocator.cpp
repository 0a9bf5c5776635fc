#include "allocator.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <mutex>
#include <new>
#include <utility>

namespace ferrule {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr std::size_t kMaxCachedBytes = std::size_t{1} << 30, kMaxCachedBlocks = 1024;
// How far the blocks in use and those kept may together pass the most that was ever in use.
constexpr std::size_t kSlack = std::size_t{32} << 20;

bool is_cached([[maybe_unused]] std::size_t bytes) {
#if defined(__SANITIZE_ADDRESS__)
  return false;  // Rounded sizes and reuse would hide overruns from the sanitizer.
#else
  return bytes >= 4096;
#endif
}

// Eight sizes to each power of two, so that near misses share blocks, but no more than a huge page.
std::size_t rounded(std::size_t bytes) {
  const std::size_t step = std::min(std::bit_floor(bytes) / 8, kHugePage);
  return (bytes + step - 1) / step * step;
}

// Large blocks come straight from the system, so that freeing them really returns them. Huge pages
// save a fault for every 4 KiB, and most misses of the address cache.
constexpr std::size_t kMappedBytes = std::size_t{256} << 10;

char* map_huge_pages(std::size_t bytes) {
  char* const start = static_cast<char*>(
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (start == MAP_FAILED) throw std::bad_alloc();
  const std::size_t skipped = -std::uintptr_t(start) % kHugePage;
  if (skipped) munmap(start, skipped);
  munmap(start + skipped + bytes, kHugePage - skipped);
#if defined(MADV_HUGEPAGE)
  madvise(start + skipped, bytes, MADV_HUGEPAGE);
#endif
  return start + skipped;
}

// Blocks that are smaller than a huge page share those of one mapping. The cache's lock is held.
void* obtain(std::size_t bytes) {
  constexpr std::size_t kShared = 8 * kHugePage;
  static char *next = nullptr, *end = nullptr;
  if (bytes < kMappedBytes) return ::operator new(bytes, kAlignment);
  if (bytes >= kHugePage) return map_huge_pages(bytes);
  if (std::size_t(end - next) < bytes) {
    char* const fresh = map_huge_pages(kShared);
    if (next != end) munmap(next, end - next);
    next = fresh, end = fresh + kShared;
  }
  const std::size_t page = sysconf(_SC_PAGESIZE);  // Each block is unmapped on its own.
  return std::exchange(next, next + (bytes + page - 1) / page * page);
}

void give_back(void* data, std::size_t bytes) {
  if (bytes < kMappedBytes) return ::operator delete(data, kAlignment);
  munmap(data, bytes);
}

// Free blocks, oldest first. The newest that fits is reused, as it may still be in the caches.
class Cache {
 public:
  void* take(std::size_t bytes) {
    const std::lock_guard lock(mutex);
    void* data = nullptr;
    for (std::size_t i = count_; i-- > 0 && !data;) {
      if (blocks_[i].bytes == bytes) data = remove(i);
    }
    if (!data) data = obtain(bytes);
    used_ += bytes;
    peak_ = std::max(peak_, used_);
    shrink_to(peak_ + kSlack - used_);  // The new block's pages are not yet touched.
    return data;
  }

  void keep(void* data, std::size_t bytes) {
    const std::lock_guard lock(mutex);
    used_ -= bytes;
    if (bytes > kMaxCachedBytes) return give_back(data, bytes);
    shrink_to(count_ == kMaxCachedBlocks ? std::min(kept_ - 1, kMaxCachedBytes - bytes)
                                         : kMaxCachedBytes - bytes);
    blocks_[count_++] = {data, bytes};
    kept_ += bytes;
  }

  void clear() {
    const std::lock_guard lock(mutex);
    shrink_to(0);
    peak_ = used_;
  }

  std::mutex mutex;

 private:
  struct Block {
    void* data;
    std::size_t bytes;
  };

  void shrink_to(std::size_t bytes) {
    while (kept_ > bytes) {
      const std::size_t size = blocks_[0].bytes;
      give_back(remove(0), size);
    }
  }

  void* remove(std::size_t index) {
    const Block block = blocks_[index];
    std::copy(blocks_.begin() + index + 1, blocks_.begin() + count_, blocks_.begin() + index);
    --count_;
    kept_ -= block.bytes;
    return block.data;
  }

  std::array<Block, kMaxCachedBlocks> blocks_{};
  std::size_t count_ = 0, kept_ = 0, used_ = 0, peak_ = 0;
};

constinit Cache cache;
alignas(64) char nothing;  // Kernels often ask for no scratch at all, which must cost no time.

// A child must not inherit the lock from a thread that it does not have.
[[maybe_unused]] const int fork_handler = pthread_atfork(
    [] { cache.mutex.lock(); }, [] { cache.mutex.unlock(); }, [] { cache.mutex.unlock(); });

}  // namespace

void release_cached_memory() { cache.clear(); }

Memory::Memory(std::size_t bytes) : data_(&nothing), size_(bytes) {
  if (bytes == 0) return;
  if (bytes > PTRDIFF_MAX) throw std::bad_alloc();
  data_ = is_cached(bytes) ? cache.take(rounded(bytes)) : ::operator new(bytes, kAlignment);
}

Memory::~Memory() {
  if (is_cached(size_)) {
    cache.keep(data_, rounded(size_));
  } else if (size_ > 0) {
    ::operator delete(data_, kAlignment);
  }
}

namespace {

#if defined(__SANITIZE_ADDRESS__)
constexpr Index kStackFloats = 0;  // Only a block of its own has guards.
#else
constexpr Index kStackFloats = 256 * 1024;
#endif

struct Stack {
  const Scratch<float> floats{kStackFloats};
  Index used = 0;
};

thread_local Stack stack;

}  // namespace

LocalScratch::LocalScratch(Index count)
    : taken_(count <= kStackFloats - stack.used ? (count + 15) / 16 * 16 : 0),
      large_(taken_ ? 0 : count),
      data_(taken_ ? stack.floats.data() + stack.used : large_.data()) {
  stack.used += taken_;
}

LocalScratch::~LocalScratch() { stack.used -= taken_; }

}  // namespace ferrule
