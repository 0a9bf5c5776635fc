#include "allocator.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <mutex>
#include <new>

namespace ferrule {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr std::size_t kMaxCachedBytes = std::size_t{256} << 20;
constexpr std::size_t kMaxCachedBlocks = 256;

bool is_cached([[maybe_unused]] std::size_t bytes) {
#if defined(__SANITIZE_ADDRESS__)
  return false;  // Rounded sizes and reuse would hide overruns from the sanitizer.
#else
  return bytes >= 4096 && bytes <= kMaxCachedBytes;
#endif
}

// Eight sizes to each power of two, so that near misses share blocks.
std::size_t rounded(std::size_t bytes) {
  const std::size_t step = std::bit_floor(bytes) / 8;
  return (bytes + step - 1) / step * step;
}

// Free blocks, oldest first. The newest that fits is reused, as it may still be in the caches.
class Cache {
 public:
  void* take(std::size_t bytes) {
    const std::lock_guard lock(mutex);
    for (std::size_t i = count_; i-- > 0;) {
      if (blocks_[i].bytes == bytes) return remove(i);
    }
    return nullptr;
  }

  void keep(void* data, std::size_t bytes) {
    const std::lock_guard lock(mutex);
    while (count_ == kMaxCachedBlocks || bytes_ + bytes > kMaxCachedBytes) {
      ::operator delete(remove(0), kAlignment);
    }
    blocks_[count_++] = {data, bytes};
    bytes_ += bytes;
  }

  std::mutex mutex;

 private:
  struct Block {
    void* data;
    std::size_t bytes;
  };

  void* remove(std::size_t index) {
    const Block block = blocks_[index];
    std::copy(blocks_.begin() + index + 1, blocks_.begin() + count_, blocks_.begin() + index);
    --count_;
    bytes_ -= block.bytes;
    return block.data;
  }

  std::array<Block, kMaxCachedBlocks> blocks_{};
  std::size_t count_ = 0, bytes_ = 0;
};

constinit Cache cache;

// A child must not inherit the lock from a thread that it does not have.
[[maybe_unused]] const int fork_handler = pthread_atfork(
    [] { cache.mutex.lock(); }, [] { cache.mutex.unlock(); }, [] { cache.mutex.unlock(); });

}  // namespace

Memory::Memory(std::size_t bytes) : data_(nullptr), size_(bytes) {
  if (bytes > PTRDIFF_MAX) throw std::bad_alloc();
  if (is_cached(bytes)) {
    bytes = rounded(bytes);
    data_ = cache.take(bytes);
  }
  if (!data_) data_ = ::operator new(bytes, kAlignment);
}

Memory::~Memory() {
  if (is_cached(size_)) {
    cache.keep(data_, rounded(size_));
  } else {
    ::operator delete(data_, kAlignment);
  }
}

}  // namespace ferrule
