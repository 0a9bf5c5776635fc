// A NumPy array as a kernel's argument. It is read straight from the object, whose first fields are
// fixed by NumPy's ABI: an export through DLPack would take longer than a small kernel does.
#pragma once

#include <nanobind/nanobind.h>

#include <bit>
#include <string_view>
#include <type_traits>

#include "isa.h"

namespace ferrule {

namespace numpy {

struct Descr {  // as of NumPy 2
  PyObject_HEAD PyObject* scalar_type;
  char kind, code, byte_order, unused;
  int number;
  std::uint64_t flags;
  Py_ssize_t itemsize;
};

struct Object {
  PyObject_HEAD char* data;
  int rank;
  const Py_ssize_t *shape, *strides;
  PyObject* base;
  const Descr* descr;
  int flags;
};

inline constexpr int kRowMajor = 0x1, kAligned = 0x100, kWriteable = 0x400, kMaxRank = 64;

inline PyTypeObject* array_type = nullptr;  // set when the module is imported

// float32, float16, or ml_dtypes' bfloat16.
struct AnyFloat {};
// Whatever a tensor may hold.
struct AnyNumber {};

template <class T>
Index item_size(const Descr& descr) {
  return std::is_empty_v<T> ? descr.itemsize : sizeof(T);
}

template <class T>
bool holds(const Descr& descr) {
  constexpr char kForeign = std::endian::native == std::endian::little ? '>' : '<';
  if (descr.byte_order == kForeign) return false;
  if constexpr (std::is_same_v<T, bool>) return descr.code == '?';
  if constexpr (std::is_same_v<T, AnyFloat>) return descr.code == 'f' || (descr.code | 0x20) == 'e';
  if constexpr (std::is_same_v<T, AnyNumber>) {
    return descr.code && std::string_view("?BbhilqeEfd").find(descr.code) != std::string_view::npos;
  }
  if constexpr (std::is_floating_point_v<T>) return descr.code == (sizeof(T) == 4 ? 'f' : 'd');
  const char code = descr.code | 0x20;  // The unsigned ones are capitals.
  const std::size_t size = code == 'b'   ? 1
                           : code == 'h' ? sizeof(short)
                           : code == 'i' ? sizeof(int)
                           : code == 'l' ? sizeof(long)
                                         : sizeof(long long);
  return descr.kind == (std::is_signed_v<T> ? 'i' : 'u') && size == sizeof(T);
}

}  // namespace numpy

inline constexpr int kAnyRank = -1;

// It borrows the memory for the length of a call. Strides are in elements.
template <class T, int Rank = kAnyRank, bool IsDense = false>
class Array {
 public:
  Array() {}  // Its sizes are left unset, since there may be room for 64.

  bool is_valid() const { return rank_ >= 0; }  // false for None
  T* data() const { return data_; }
  std::size_t ndim() const { return rank_; }
  std::size_t size() const { return size_; }
  std::size_t shape(int axis) const { return shape_[axis]; }
  Index stride(int axis) const { return strides_[axis]; }
  char code() const { return code_; }  // NumPy's `dtype.char`

  // Returns whether `object` is such an array.
  bool read(PyObject* object) {
    if (!PyObject_TypeCheck(object, numpy::array_type)) return false;
    const auto& array = *reinterpret_cast<const numpy::Object*>(object);
    constexpr int kNeeded = numpy::kAligned | (IsDense ? numpy::kRowMajor : 0) |
                            (std::is_const_v<T> ? 0 : numpy::kWriteable);
    if ((array.flags & kNeeded) != kNeeded || !numpy::holds<std::remove_const_t<T>>(*array.descr) ||
        (Rank == kAnyRank ? array.rank > kRoom : array.rank != Rank)) {
      return false;
    }
    data_ = reinterpret_cast<T*>(array.data), rank_ = array.rank, size_ = 1;
    code_ = array.descr->code;
    const Index unit = numpy::item_size<std::remove_const_t<T>>(*array.descr);
    for (int axis = rank_ - 1; axis >= 0; --axis) {
      // NumPy lets a dimension of size 1 have any stride.
      const bool is_row_major = array.flags & numpy::kRowMajor;
      strides_[axis] = is_row_major ? size_ : array.strides[axis] / unit;
      size_ *= shape_[axis] = array.shape[axis];
    }
    return true;
  }

 private:
  static constexpr int kRoom = Rank == kAnyRank ? numpy::kMaxRank : Rank + (Rank == 0);

  T* data_ = nullptr;
  int rank_ = -1;
  char code_ = 0;
  Index size_ = 0, shape_[kRoom], strides_[kRoom];
};

}  // namespace ferrule

template <class T, int Rank, bool IsDense>
struct nanobind::detail::type_caster<ferrule::Array<T, Rank, IsDense>> {
  using Array = ferrule::Array<T, Rank, IsDense>;
  NB_TYPE_CASTER(Array, const_name("numpy.ndarray"))

  bool from_python(handle source, std::uint32_t flags, cleanup_list*) noexcept {
    if (source.is_none()) return flags & std::uint32_t(cast_flags::accepts_none);
    return value.read(source.ptr());
  }
};
