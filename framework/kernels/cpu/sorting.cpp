// Sorting rows, choosing their first few, and searching sorted ones.
#include <bit>
#include <cmath>
#include <numeric>

#include "allocator.h"
#include "lines.h"

namespace ferrule {
namespace {

// A value above its position, as a number that sorts as they are wanted.
template <class T>
using Key = std::conditional_t<sizeof(T) == 4, std::uint64_t, unsigned __int128>;

template <class T>
Key<T> sort_key(T value, Index place, bool descending) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr int kLast = 8 * sizeof(T) - 1;
  Bits key = std::bit_cast<Bits>(value + T{});  // That turns -0 into 0.
  if constexpr (std::is_floating_point_v<T>) {
    key = std::isnan(value) ? ~Bits{} : key ^ (-(key >> kLast) | Bits{1} << kLast);
  } else {
    key ^= Bits{1} << kLast;
  }
  return Key<T>(descending ? Bits(~key) : key) << (kLast + 1) | place;
}

// By their upper halves, a byte at a time. `spare` is as long as `keys`. Returns which has them.
template <class Key>
Key* radix_sort(Key* keys, Key* spare, Index count) {
  constexpr int kBytes = sizeof(Key) / 2;
  const auto digit = [](Key key, int byte) {
    return std::uint64_t(key >> 8 * kBytes) >> 8 * byte & 255;
  };
  std::uint32_t starts[kBytes][256] = {};
  for (Index i = 0; i < count; ++i) {
    for (int byte = 0; byte < kBytes; ++byte) ++starts[byte][digit(keys[i], byte)];
  }
  for (int byte = 0; byte < kBytes; ++byte) {
    if (starts[byte][digit(keys[0], byte)] == count) continue;  // as most are in small integers
    std::exclusive_scan(starts[byte], starts[byte] + 256, starts[byte], 0u);
    for (Index i = 0; i < count; ++i) spare[starts[byte][digit(keys[i], byte)]++] = keys[i];
    std::swap(keys, spare);
  }
  return keys;
}

template <class T>
struct Row {
  const Isa& isa;
  const T* x;
  Index length;
  bool descending;

  Key<T> key(Index i) const { return sort_key(x[i], i, descending); }

  // The first from `i` on that would come before an earlier one, or else the length.
  Index next_ahead_of(Key<T> earlier, Index i) const {
    const T worst = x[std::uint32_t(earlier)];
    if constexpr (std::is_same_v<T, float>) {
      return i + isa.lines.first_beyond(x + i, length - i, worst, descending);
    } else if (worst != worst) {
      while (i < length && key(i) > earlier) ++i;
      return i;
    } else if (descending) {
      return std::find_if(x + i, x + length, [=](T value) { return !(value <= worst); }) - x;
    } else {
      return std::find_if(x + i, x + length, [=](T value) { return value < worst; }) - x;
    }
  }
};

// Leaves the first `count` in order, by putting each newcomer in its place.
template <class T>
void select_by_insertion(const Row<T>& row, Index count, Key<T>* keys) {
  for (Index i = 0; i < row.length; ++i) {
    if (i >= count && (i = row.next_ahead_of(keys[count - 1], i)) == row.length) return;
    Key<T> key = row.key(i);
    for (Index at = 0, end = std::min(i, count); at < end; ++at) {  // with no branch to mispredict
      const Key<T> held = keys[at];
      keys[at] = std::min(held, key), key = std::max(held, key);
    }
    keys[std::min(i, count)] = key;
  }
}

// The same for more. Candidates pile up until they are cut down to that many, after
// which only a value beyond the worst of them can be one.
template <class T>
void select_few(const Row<T>& row, Index count, Key<T>* keys) {
  const Index room = std::min(row.length, 2 * count + 8);
  Index held = 0, i = 0;
  for (; i < room; ++i) keys[held++] = row.key(i);
  while (i < row.length) {
    std::nth_element(keys, keys + count - 1, keys + held);
    for (held = count; held < room; ++i) {
      if ((i = row.next_ahead_of(keys[count - 1], i)) == row.length) break;
      keys[held++] = row.key(i);
    }
  }
  std::sort(keys, keys + held);
}

template <class T>
void sort_rows_of(const Isa& isa, Rows rows, const T* x, bool descending, Index count, T* values,
                  std::int64_t* places) {
  const Index length = rows.columns;
  const bool are_few = 16 * count <= length,
             are_inserted = count <= 16 && (are_few || length <= 32);
  parallel_for(rows.count, length * (are_few ? 2 : 16), [&](Range part) {
    const Scratch<Key<T>> scratch(are_few ? 2 * count + 8 : 2 * length);
    for (Index line = part.begin; line < part.end; ++line) {
      const Row<T> row{isa, x + line * length, length, descending};
      Key<T>* keys = scratch.data();
      if (are_inserted) {
        select_by_insertion(row, count, keys);
      } else if (are_few) {
        select_few(row, count, keys);
      } else {
        for (Index i = 0; i < length; ++i) keys[i] = row.key(i);
        length < 96 ? std::sort(keys, keys + length)
                    : void(keys = radix_sort(keys, keys + length, length));
      }
      for (Index i = 0; i < count; ++i) {
        places[line * count + i] = std::uint32_t(keys[i]);
        if (values) values[line * count + i] = row.x[std::uint32_t(keys[i])];
      }
    }
  });
}

template <class Body>
void with_ordered(Type type, const Body& body) {
  if (type == Type::float32) return body(float{});
  type == Type::float64 ? body(double{}) : body(std::int64_t{});
}

}  // namespace

void sort_rows(const Isa& isa, Rows rows, Typed x, bool descending, Index count, Typed values,
               std::int64_t* places) {
  if (count == 0) return;
  with_ordered(x.type, [&]<class T>(T) {
    sort_rows_of(isa, rows, x.as<T>(), descending, count, values.as<T>(), places);
  });
}

void search_rows(Rows rows, Typed sorted, Index count, Typed values, bool right,
                 std::int64_t* places) {
  if (count == 0) return;
  const Index length = rows.columns, rounds = std::bit_width(std::uint64_t(length));
  with_ordered(sorted.type, [&]<class T>(T) {
    parallel_for(rows.count * count, 4 * rounds, [=](Range part) {
      // Several searches go side by side, with no branch, since each step waits for a load.
      constexpr Index kAtOnce = 16;
      for (Index first = part.begin, size; first < part.end; first += size) {
        size = std::min({kAtOnce, part.end - first, count - first % count});
        const T *const row = sorted.as<T>() + first / count * length, *own = values.as<T>() + first;
        Index lows[kAtOnce] = {}, highs[kAtOnce];
        std::fill_n(highs, kAtOnce, length);
        for (Index round = 0; round < rounds; ++round) {
          for (Index i = 0; i < size; ++i) {
            const Index low = lows[i], high = highs[i], middle = (low + high) >> 1;
            const T found = row[std::min(middle, length - 1)];
            const Index is_past =
                -Index((right ? found > own[i] : found >= own[i]) | (low == high));
            lows[i] += (middle + 1 - low) & ~is_past, highs[i] += (middle - high) & is_past;
          }
        }
        std::copy_n(lows, size, places + first);
      }
    });
  });
}

}  // namespace ferrule
