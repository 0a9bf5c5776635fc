// Walks several arrays of one shape and any strides together, in tiles of two dimensions.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "threads.h"

namespace ferrule {

inline thread_local bool swept_backwards = false;

// Like `parallel_for`, but every other pass over much memory takes each thread's share from its
// end. So a kernel starts on what the one before it has left in the cache.
template <class Body>
void parallel_sweep(Index count, Index floats, const Body& body) {
  constexpr Index kLarge = 1 << 17, kRun = 1 << 15;
  const Index shares = free_threads(), run = ceil_div(kRun, std::max<Index>(floats, 1));
  const bool backwards = count * floats >= kLarge * shares && (swept_backwards = !swept_backwards);
  parallel_for(count, floats, [&](Range part) {
    for (Index i = part.begin, size = part.size(), from = i; i < part.end; i += size) {
      if (backwards) {
        const Index share = i * shares / count;
        const Index first = ceil_div(share * count, shares),
                    end = ceil_div((share + 1) * count, shares);
        size = std::min({run, part.end - i, end - i}), from = first + end - i - size;
      }
      body(Range{from, from + size});
    }
  });
}

template <int Count>
struct Axis {
  Index size = 1;
  std::array<Index, Count> strides{};
};

// The fewest axes that cover the same elements, innermost in the first array first, and at least
// two. It goes forward along each of the given ones.
template <int Count>
class Walk {
 public:
  using Offsets = std::array<Index, Count>;

  explicit Walk(std::vector<Axis<Count>> axes) : axes_(std::move(axes)) {
    std::erase_if(axes_, [](const Axis<Count>& axis) { return axis.size == 1; });
    // An axis along which the first array is broadcast goes outermost.
    std::ranges::sort(axes_, {}, [](const auto& x) { return std::uint64_t(x.strides[0] - 1); });
    std::size_t kept = 0;
    for (const Axis<Count>& axis : axes_) {
      if (kept > 0 && continues(axes_[kept - 1], axis)) {
        axes_[kept - 1].size *= axis.size;
      } else {
        axes_[kept++] = axis;
      }
    }
    axes_.resize(kept);
    axes_.resize(std::max<std::size_t>(kept, 2));
  }

  const Offsets& along() const { return axes_[0].strides; }
  const Offsets& down() const { return axes_[1].strides; }

  // Calls body(offsets, rows, count) on tiles of at most `most` elements, each worth `cost` floats.
  // At a cost of 0, they come in order.
  template <class Body>
  void for_each_tile(Index most, Index cost, const Body& body) const {
    if (std::ranges::any_of(axes_, [](const auto& axis) { return axis.size == 0; })) return;
    if (axes_.size() == 2 && axes_[0].size * axes_[1].size <= most) {
      Offsets at{};
      return body(at, axes_[1].size, axes_[0].size);
    }
    const Index width = std::min(most, axes_[0].size);
    const Index height = std::min(most / width, axes_[1].size);
    const Index across = ceil_div(axes_[0].size, width), high = ceil_div(axes_[1].size, height);
    Index tiles = across * high;
    for (std::size_t d = 2; d < axes_.size(); ++d) tiles *= axes_[d].size;
    parallel_sweep(tiles, width * height * cost, [&](Range part) {
      Index column = part.begin % across * width, row = part.begin / across % high * height;
      Index plane = part.begin / across / high, layer = plane ? plane % axes_[2].size : 0;
      Offsets corner = start_of(plane), at;
      for (Index tile = part.begin; tile < part.end; ++tile) {
        for (int i = 0; i < Count; ++i) at[i] = corner[i] + column * along()[i] + row * down()[i];
        body(at, std::min(height, axes_[1].size - row), std::min(width, axes_[0].size - column));
        if ((column += width) < axes_[0].size) continue;
        column = 0;
        if ((row += height) < axes_[1].size || tile + 1 == part.end) continue;
        row = 0, ++plane;
        if (++layer == axes_[2].size) {
          layer = 0, corner = start_of(plane);
        } else {
          for (int i = 0; i < Count; ++i) corner[i] += axes_[2].strides[i];
        }
      }
    });
  }

 private:
  static bool continues(const Axis<Count>& inner, const Axis<Count>& outer) {
    for (int i = 0; i < Count; ++i) {
      if (outer.strides[i] != inner.strides[i] * inner.size) return false;
    }
    return true;
  }

  Offsets start_of(Index plane) const {
    Offsets at{};
    for (std::size_t d = 2; plane > 0; plane /= axes_[d++].size) {
      for (int i = 0; i < Count; ++i) at[i] += plane % axes_[d].size * axes_[d].strides[i];
    }
    return at;
  }

  std::vector<Axis<Count>> axes_;
};

}  // namespace ferrule
