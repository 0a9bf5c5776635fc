#include "typed.h"

#include <atomic>
#include <cstring>
#include <functional>
#include <limits>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace ferrule {
namespace {

constexpr Index kTile = 16384;

// Calls body(offsets, steps, count) on runs of the innermost axis, or the next if that is short.
template <int Count, class Body>
void for_each_run(const Walk<Count>& walk, const Body& body) {
  constexpr Index kShort = 8, kBand = 256;
  using Offsets = std::array<Index, Count>;
  const auto moved = [](Offsets at, const Offsets& steps, Index count) {
    for (int i = 0; i < Count; ++i) at[i] += count * steps[i];
    return at;
  };
  walk.for_each_tile(kTile, 1, [&](const Offsets& at, Index rows, Index count) {
    const bool goes_down = count < kShort && rows > count;
    for (Index row = 0; row < rows; row += goes_down ? kBand : 1) {
      const Offsets start = moved(at, walk.down(), row);
      for (Index i = 0; i < (goes_down ? count : 1); ++i) {
        body(moved(start, walk.along(), i), goes_down ? walk.down() : walk.along(),
             goes_down ? std::min(kBand, rows - row) : count);
      }
    }
  });
}

// A bool as NumPy holds it: any byte but 0 is true. Pillow's masks have 255.
struct Flag {
  std::uint8_t byte;
  operator std::uint8_t() const { return byte != 0; }
};

template <class To, class From>
To converted(From x) {
  if constexpr (std::is_same_v<To, bool> || !std::is_floating_point_v<From> ||
                std::is_floating_point_v<To>) {
    return To(x);
  } else {
#if defined(__x86_64__)
    if constexpr (sizeof(To) == 8) return _mm_cvttsd_si64(_mm_set_sd(x));
#endif
    using Whole = std::conditional_t<sizeof(To) == 8, std::int64_t, std::int32_t>;
    constexpr From kLeast = From(std::numeric_limits<Whole>::min());
    return To(Whole((x >= kLeast) & (x < -kLeast) ? x : kLeast));
  }
}

using ConvertRun = void (*)(Typed from, Typed to, const std::array<Index, 2>& at,
                            const std::array<Index, 2>& steps, Index count);

template <class From, class To>
void convert_run(Typed source, Typed target, const std::array<Index, 2>& at,
                 const std::array<Index, 2>& steps, Index count) {
  const From* __restrict const from = source.as<From>() + at[1];
  To* __restrict const to = target.as<To>() + at[0];
  const auto [to_step, from_step] = steps;
  if (to_step == 1 && from_step == 1) {
    for (Index i = 0; i < count; ++i) to[i] = converted<To>(from[i]);
    return;
  }
  if constexpr (std::is_same_v<From, To>) {
    if (to_step == 1 && from_step == 0) return void(std::fill_n(to, count, *from));
    if (to_step == 1 && from_step == -1) {
      _Pragma("GCC unroll 4") for (Index i = 0; i < count; ++i) to[i] = from[-i];
      return;
    }
  }
  for (Index i = 0, j = 0; count > 0; --count, i += to_step, j += from_step) {
    to[i] = converted<To>(from[j]);
    asm("");  // Vectors would make this loop longer, and no faster.
  }
}

template <class From>
ConvertRun conversion_to(Type type) {
  switch (type) {
    case Type::boolean:
      return convert_run<From, bool>;
    case Type::uint8:
    case Type::int8:
      return convert_run<From, std::uint8_t>;
    case Type::int16:
      return convert_run<From, std::uint16_t>;
    case Type::int32:
      return convert_run<From, std::uint32_t>;
    case Type::int64:
      return convert_run<From, std::uint64_t>;
    case Type::float32:
      return convert_run<From, float>;
    case Type::float64:
      return convert_run<From, double>;
    default:
      return nullptr;
  }
}

ConvertRun conversion(Type from, Type to) {
  ConvertRun copy = nullptr;
  if (from == to) with_bits(from, [&]<class T>(T) { copy = convert_run<T, T>; });
  switch (copy ? Type::half : from) {
    case Type::boolean:
      return conversion_to<Flag>(to);
    case Type::uint8:
      return conversion_to<std::uint8_t>(to);
    case Type::int8:
      return conversion_to<std::int8_t>(to);
    case Type::int16:
      return conversion_to<std::int16_t>(to);
    case Type::int32:
      return conversion_to<std::int32_t>(to);
    case Type::int64:
      return conversion_to<std::int64_t>(to);
    case Type::float32:
      return conversion_to<float>(to);
    case Type::float64:
      return conversion_to<double>(to);
    default:
      return copy;
  }
}

struct Operands {
  Typed a, b, out;
};

using CombineRun = void (*)(const Operands& operands, const std::array<Index, 3>& at,
                            const std::array<Index, 3>& steps, Index count);

// The output may be the very memory of an operand.
template <class T, class Result, class Op>
void combine_run(const Operands& operands, const std::array<Index, 3>& at,
                 const std::array<Index, 3>& steps, Index count) {
  const T *const a = operands.a.as<T>() + at[1], *const b = operands.b.as<T>() + at[2];
  Result* const out = operands.out.as<Result>() + at[0];
  const auto [out_step, a_step, b_step] = steps;
  if (out_step == 1 && a_step == 1 && b_step == 1) {
    _Pragma("GCC ivdep") _Pragma("GCC unroll 2") for (Index i = 0; i < count; ++i) {
      out[i] = Op{}(a[i], b[i]);
    }
  } else if (out_step == 1 && a_step == 1 && b_step == 0) {
    const T same = *b;
    _Pragma("GCC ivdep") for (Index i = 0; i < count; ++i) out[i] = Op{}(a[i], same);
  } else {
    for (Index i = 0; i < count; ++i) out[i * out_step] = Op{}(a[i * a_step], b[i * b_step]);
  }
}

template <class T>
CombineRun comparison(std::string_view op) {
  if (op == "eq") return combine_run<T, bool, std::equal_to<>>;
  if (op == "ne") return combine_run<T, bool, std::not_equal_to<>>;
  if (op == "lt") return combine_run<T, bool, std::less<>>;
  if (op == "le") return combine_run<T, bool, std::less_equal<>>;
  if (op == "gt") return combine_run<T, bool, std::greater<>>;
  if (op == "ge") return combine_run<T, bool, std::greater_equal<>>;
  return nullptr;
}

CombineRun combination(std::string_view op, Type type, Type result) {
  using Byte = std::uint8_t;
  using Long = std::uint64_t;  // It wraps round.
  if (result == Type::boolean) {
    if (type == Type::float32) return comparison<float>(op);
    if (type == Type::int64) return comparison<std::int64_t>(op);
    if (type == Type::boolean && op == "and") return combine_run<Flag, Byte, std::bit_and<>>;
    if (type == Type::boolean && op == "or") return combine_run<Flag, Byte, std::bit_or<>>;
    if (type == Type::boolean && op == "xor") return combine_run<Flag, Byte, std::bit_xor<>>;
  } else if (type == Type::int64 && result == type) {
    if (op == "add") return combine_run<Long, Long, std::plus<>>;
    if (op == "sub") return combine_run<Long, Long, std::minus<>>;
    if (op == "mul") return combine_run<Long, Long, std::multiplies<>>;
  }
  return nullptr;
}

}  // namespace

void convert(std::vector<Axis<2>> axes, Typed from, Typed to) {
  const ConvertRun run = conversion(from.type, to.type);
  if (!run) throw std::invalid_argument("no such conversion");
  const Walk walk(std::move(axes));
  for_each_run(walk, [&](auto&& at, auto& steps, Index count) { run(from, to, at, steps, count); });
}

void combine(std::string_view op, std::vector<Axis<3>> axes, Typed a, Typed b, Typed out) {
  const CombineRun run = a.type == b.type ? combination(op, a.type, out.type) : nullptr;
  if (!run) throw std::invalid_argument("no such function");
  const Walk walk(std::move(axes));
  const Operands operands{a, b, out};
  for_each_run(walk, [&](auto&& at, auto& steps, Index count) { run(operands, at, steps, count); });
}

bool are_within(std::vector<Axis<1>> axes, const std::int64_t* x, std::int64_t most) {
  std::erase_if(axes, [](const Axis<1>& axis) { return axis.strides[0] == 0 && axis.size > 0; });
  const Walk walk(std::move(axes));
  std::atomic<bool> are_all = true;
  for_each_run(walk, [&](auto&& at, auto& steps, Index count) {
    const std::int64_t* const from = x + at[0];
    // The sign bit is set by a number below zero, or else by what it leaves of `most`.
    const auto signs = [=](std::uint64_t value) { return value | (std::uint64_t(most) - value); };
    std::uint64_t found = 0;
    Index i = 0;
    const Index step = steps[0];
    if (step == 1) {
      std::uint64_t lanes[8] = {};
      for (; i + 8 <= count; i += 8) {
        for (int j = 0; j < 8; ++j) lanes[j] |= signs(from[i + j]);
      }
      for (const std::uint64_t lane : lanes) found |= lane;
    }
    for (; i < count; ++i) found |= signs(from[i * step]);
    if (found >> 63) are_all.store(false, std::memory_order_relaxed);
  });
  return are_all;
}

void arange(std::int64_t start, std::int64_t step, Index count, std::int64_t* out) {
  parallel_for(count, 1, [=](Range part) {
    std::uint64_t value = start + std::uint64_t(step) * part.begin;
    for (Index i = part.begin; i < part.end; ++i, value += step) out[i] = value;
  });
}

void triangle(Index matrices, Rows rows, Index diagonal, bool upper, Typed x, Typed out) {
  Index unit = 0;
  with_bits(x.type, [&]<class T>(T) { unit = sizeof(T); });
  const Index bytes = rows.columns * unit;
  if (bytes == 0) return;
  parallel_for(matrices * rows.count, rows.columns, [&](Range part) {
    for (Index i = part.begin; i < part.end; ++i) {
      const Index edge = i % rows.count + diagonal + !upper;
      const Index cut = std::clamp<Index>(edge, 0, rows.columns) * unit;
      const Range kept = upper ? Range{cut, bytes} : Range{0, cut};
      char* const to = out.as<char>() + i * bytes;
      std::memcpy(to + kept.begin, x.as<char>() + i * bytes + kept.begin, kept.size());
      std::memset(to + (upper ? 0 : cut), 0, bytes - kept.size());
    }
  });
}

}  // namespace ferrule
