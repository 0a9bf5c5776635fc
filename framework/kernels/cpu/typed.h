// Element-wise work that is not on float32 alone: conversions, masks and integers. These loops wait
// for memory, so they are compiled once and not for each instruction set.
#pragma once

#include <stdexcept>
#include <string_view>

#include "walk.h"

namespace ferrule {

// Of 16-bit floats, only the bits can be moved.
enum class Type { boolean, uint8, int8, int16, int32, int64, half, float32, float64 };

struct Typed {
  const void* data;
  Type type;

  template <class T>
  T* as() const {
    return static_cast<T*>(const_cast<void*>(data));
  }
};

// Calls body(T{}) for the unsigned T that is as large as an element.
template <class Body>
void with_bits(Type type, const Body& body) {
  if (type <= Type::int8) return body(std::uint8_t{});
  if (type == Type::int16 || type == Type::half) return body(std::uint16_t{});
  if (type == Type::int32 || type == Type::float32) return body(std::uint32_t{});
  body(std::uint64_t{});
}

// In each of these, an axis has the output's stride first.

// A float that an integer cannot hold, or NaN, gives what an x86 processor makes of it.
void convert(std::vector<Axis<2>> axes, Typed from, Typed to);
// A comparison of float32 or int64, "add", "sub" or "mul" of int64, or "and", "or" or "xor" of
// masks. Throws std::invalid_argument for any other.
void combine(std::string_view op, std::vector<Axis<3>> axes, Typed a, Typed b, Typed out);
// Whether all are from 0 to `most`.
bool are_within(std::vector<Axis<1>> axes, const std::int64_t* x, std::int64_t most);
void arange(std::int64_t start, std::int64_t step, Index count, std::int64_t* out);
// Dense matrices, with zeros above a diagonal, or if `upper`, below it.
void triangle(Index matrices, Rows rows, Index diagonal, bool upper, Typed x, Typed out);

}  // namespace ferrule
