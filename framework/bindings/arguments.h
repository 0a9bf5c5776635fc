// What the bindings share. The kernels trust their arguments, so every size is checked here, even
// though the Python above has already checked it with a friendlier message.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <initializer_list>
#include <stdexcept>

#include "array.h"
#include "gil.h"
#include "kernels.h"
#include "typed.h"

namespace ferrule {

namespace nb = nanobind;

template <class T, int Rank>
using Dense = Array<T, Rank, true>;
template <int Rank>
using In = Dense<const float, Rank>;
template <int Rank>
using Out = Dense<float, Rank>;
template <int Rank>
using AnyStrides = Array<const float, Rank>;
using Int64s = Dense<const std::int64_t, 1>;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

template <class Array>
Index dim(const Array& array, int axis) {
  return Index(array.shape(axis));
}

// An optional array that was not given has any shape.
template <class... Arrays>
void require_shape(std::initializer_list<Index> shape, const Arrays&... arrays) {
  const auto check = [&](const auto& array) {
    if (!array.is_valid()) return;
    int axis = 0;
    for (const Index size : shape) require(dim(array, axis++) == size, "array sizes do not match");
  };
  (check(arrays), ...);
}

template <class First, class... Others>
void require_same_shape(const First& first, const Others&... others) {
  require(((others.ndim() == first.ndim()) && ...), "array ranks do not match");
  for (int d = 0; d < int(first.ndim()); ++d) {
    require(((dim(others, d) == dim(first, d)) && ...), "array sizes do not match");
  }
}

template <class First, class... Others>
std::vector<Axis<1 + sizeof...(Others)>> axes_of(const First& first, const Others&... others) {
  require_same_shape(first, others...);
  std::vector<Axis<1 + sizeof...(Others)>> axes;
  axes.reserve(first.ndim() + 2);
  for (int d = 0; d < int(first.ndim()); ++d) {
    axes.push_back({dim(first, d), {first.stride(d), others.stride(d)...}});
  }
  return axes;
}

template <int Rank, class T>
Strided<Rank, T> strided(const Array<const T, Rank>& array) {
  Strided<Rank, T> result{array.data(), {}, {}};
  for (int axis = 0; axis < Rank; ++axis) {
    result.shape[axis] = dim(array, axis);
    result.strides[axis] = array.stride(axis);
  }
  return result;
}

template <class Array>
Typed typed(const Array& array) {
  static_assert(sizeof(long) == 8);
  constexpr std::string_view kCodes = "?Bbhilefd";  // in the order of Type
  const char code = array.code() == 'q' ? 'l' : array.code() == 'E' ? 'e' : array.code();
  return {array.data(), Type(std::ranges::find(kCodes, code) - kCodes.begin())};
}

inline Map map_named(std::string_view name) {
#define FERRULE_NAME(name) #name,
  static constexpr std::string_view kNames[] = {FERRULE_MAPS(FERRULE_NAME)};
#undef FERRULE_NAME
  // Every small op looks one up, so the search starts where the last such name was found.
  static std::atomic<std::uint8_t> guesses[256];
  auto& guess = guesses[name.empty() ? 0 : (name[0] * 31 + name.back() * 7 + name.size()) & 255];
  if (const int at = guess.load(std::memory_order_relaxed); kNames[at] == name) return Map(at);
  const auto found = std::ranges::find(kNames, name);
  require(found != std::end(kNames), "no such function");
  guess.store(found - kNames, std::memory_order_relaxed);
  return Map(found - kNames);
}

using Name = std::optional<std::string_view>;
using Settings = std::vector<std::variant<double, In<0>>>;
using Step = std::tuple<std::string_view, int, int, Settings>;  // of a chain

inline Activation make_activation(const Name& name, const Settings& settings) {
  const Map function = name ? map_named(*name) : Map::copy;
  require(function < Map::add && settings.size() <= 3, "not an activation");
  float values[3] = {};
  for (float* value = values; const auto& setting : settings) {
    *value++ = setting.index() ? *std::get<1>(setting).data() : float(std::get<0>(setting));
  }
  // A bound that is NaN spoils every element of a clamp, as ELU's factors do.
  if (function == Map::hardtanh && std::isunordered(values[0], values[1]))
    return {Map::elu, {NAN, NAN}};
  return {function, {values[0], values[1], values[2]}};
}

// Up to this many in all, a kernel is done sooner than the GIL could change hands.
inline constexpr std::size_t kFewElements = 4096;

template <class T, int Rank, bool IsDense>
std::size_t elements_in(const Array<T, Rank, IsDense>& array) {
  return std::min(array.size(), kFewElements + 1);
}

template <class T>
std::size_t elements_in(const T& other) {
  return std::is_arithmetic_v<T> || std::is_convertible_v<T, Name> ? 0 : kFewElements + 1;
}

template <class... Items>
std::size_t elements_in(const std::variant<Items...>&) {
  return 1;
}

inline std::size_t elements_in(const Step&) { return 1; }

template <class T>
std::size_t elements_in(const std::vector<T>& items) {
  std::size_t count = 0;
  for (const T& item : items) count += elements_in(item);
  return count;
}

inline Dropout make_dropout(double probability, std::int64_t key, Index size) {
  require(probability >= 0 && probability < 1, "the probability is out of range");
  return {std::uint64_t(key), std::uint32_t(probability * 0x1p32), float(1 / (1 - probability)),
          size};
}

// Defines a method that runs without the GIL, unless it is brief, and takes its arguments by
// position. An array is never converted: a kernel would write its result into the temporary copy.
// The arguments whose positions are `Optional` may be None.
template <int... Optional, class... Args, class Result>
void define(nb::class_<Isa>& kernels, const char* name, Result (*kernel)(const Isa&, Args...)) {
  const auto argument = []<int Position, class Type>() {
    if constexpr (std::is_arithmetic_v<Type>) {
      return nb::arg();
    } else if constexpr (((Position == Optional) || ...)) {
      return nb::arg().noconvert().none();
    } else {
      return nb::arg().noconvert();
    }
  };
  const auto call = [kernel](const Isa& isa, Args... args) {
    std::optional<GilRelease> release;
    if ((elements_in(args) + ...) > kFewElements) release.emplace();
    return kernel(isa, args...);
  };
  [&]<int... Positions>(std::integer_sequence<int, Positions...>) {
    kernels.def(name, call, argument.template operator()<Positions, Args>()...);
  }(std::make_integer_sequence<int, sizeof...(Args)>());
}

void bind_memory(nb::module_& m);
void bind_attention(nb::class_<Isa>& kernels);
void bind_narrow(nb::class_<Isa>& kernels);
void bind_matmul(nb::class_<Isa>& kernels);
void bind_windows(nb::class_<Isa>& kernels);
void bind_pointwise(nb::class_<Isa>& kernels);
void bind_statistics(nb::class_<Isa>& kernels);
void bind_lines(nb::class_<Isa>& kernels);
void bind_typed(nb::module_& m, nb::class_<Isa>& kernels);

}  // namespace ferrule
