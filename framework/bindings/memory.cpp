// Blocks of memory, and NumPy arrays in them.
#include "allocator.h"
#include "arguments.h"

namespace ferrule {
namespace {

// From NumPy's table of functions, in which their places are part of its ABI.
PyTypeObject* descr_type;
PyObject* (*new_from_descr)(PyTypeObject*, PyObject* descr, int rank, const Py_ssize_t* shape,
                            const Py_ssize_t* strides, void* data, int flags, PyObject*);
int (*set_base)(PyObject* array, PyObject* base);

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  if (!nb::inst_ready(self)) {
    PyErr_SetString(PyExc_BufferError, "this Memory was never initialised");
    return -1;
  }
  const Memory& memory = *nb::inst_ptr<Memory>(self);
  return PyBuffer_FillInfo(view, self, memory.data(), Py_ssize_t(memory.size()), 0, flags);
}

PyType_Slot memory_slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}};
nb::handle memory_type;

const numpy::Object& array_of(nb::handle object) {
  if (!PyObject_TypeCheck(object.ptr(), numpy::array_type)) throw nb::type_error("not an array");
  return *reinterpret_cast<const numpy::Object*>(object.ptr());
}

// Returns how many there are. None is negative.
int read_sizes(const nb::tuple& tuple, Py_ssize_t* sizes) {
  require(tuple.size() <= numpy::kMaxRank, "there are too many dimensions");
  for (std::size_t i = 0; i < tuple.size(); ++i) {
    PyObject* const item = PyTuple_GET_ITEM(tuple.ptr(), i);
    sizes[i] = PyLong_CheckExact(item) ? PyLong_AsSsize_t(item) : PyNumber_AsSsize_t(item, nullptr);
    if (sizes[i] < 0 && PyErr_Occurred()) throw nb::python_error();
    require(sizes[i] >= 0, "a size is negative");
  }
  return tuple.size();
}

// With no `data`, NumPy finds the memory.
nb::object new_array(nb::handle dtype, int rank, const Py_ssize_t* shape, const Py_ssize_t* strides,
                     void* data, int flags, nb::object base) {
  nb::object array = nb::steal(new_from_descr(numpy::array_type, dtype.inc_ref().ptr(), rank, shape,
                                              strides, data, flags, nullptr));
  if (!array || (base && set_base(array.ptr(), base.release().ptr()) < 0)) throw nb::python_error();
  return array;
}

nb::object new_dense(nb::handle dtype, int rank, const Py_ssize_t* shape, const Py_ssize_t* order) {
  if (!PyObject_TypeCheck(dtype.ptr(), descr_type)) throw nb::type_error("not a dtype");
  Py_ssize_t strides[numpy::kMaxRank];
  Py_ssize_t bytes = reinterpret_cast<const numpy::Descr*>(dtype.ptr())->itemsize;
  bool is_empty = false;
  for (int i = rank - 1; i >= 0; --i) {
    const Py_ssize_t size = shape[order[i]];
    strides[order[i]] = bytes, is_empty |= size == 0;
    if (size && __builtin_mul_overflow(bytes, size, &bytes)) throw std::bad_alloc();
  }
  // Our allocator keeps no block as small as this, and NumPy's does.
  if (!is_empty && bytes < 4096) return new_array(dtype, rank, shape, strides, nullptr, 0, {});
  nb::object block = nb::inst_alloc(memory_type);
  const Memory& memory = *new (nb::inst_ptr<Memory>(block)) Memory(is_empty ? 0 : bytes);
  nb::inst_mark_ready(block);
  return new_array(dtype, rank, shape, strides, memory.data(), numpy::kWriteable, std::move(block));
}

// An order that is empty is row-major.
nb::object empty(const nb::tuple& sizes, nb::handle dtype, const nb::tuple& nesting) {
  Py_ssize_t shape[numpy::kMaxRank], order[numpy::kMaxRank];
  const int rank = read_sizes(sizes, shape), given = read_sizes(nesting, order);
  std::uint64_t seen = 0;
  for (int i = 0; i < rank; ++i) {
    if (given == 0) order[i] = i;
    require((given == 0 || given == rank) && order[i] < rank && !(seen >> order[i] & 1),
            "not an order of the dimensions");
    seen |= std::uint64_t{1} << order[i];
  }
  return new_dense(dtype, rank, shape, order);
}

// With the shape of `first`. Its dimensions nest as in the first of the two that is not broadcast.
nb::object empty_like(nb::handle first, nb::handle second, nb::handle dtype) {
  const numpy::Object &a = array_of(first), &b = array_of(second);
  require(a.rank == b.rank, "array ranks do not match");
  const auto is_whole = [](const numpy::Object& x) {
    return std::find(x.strides, x.strides + x.rank, 0) == x.strides + x.rank;
  };
  const Py_ssize_t* const strides = is_whole(a) ? a.strides : is_whole(b) ? b.strides : nullptr;
  Py_ssize_t order[numpy::kMaxRank];
  for (int dim = 0; dim < a.rank; ++dim) {
    int at = dim;
    for (; strides && at > 0 && strides[order[at - 1]] < strides[dim]; --at)
      order[at] = order[at - 1];
    order[at] = dim;
  }
  return new_dense(dtype, a.rank, a.shape, order);
}

// NumPy's broadcast_to, which is written in Python.
nb::object expand(nb::handle source, const nb::tuple& sizes) {
  const numpy::Object& x = array_of(source);
  Py_ssize_t shape[numpy::kMaxRank], strides[numpy::kMaxRank];
  const int rank = read_sizes(sizes, shape), added = rank - x.rank;
  require(added >= 0, "array ranks do not match");
  for (int d = 0; d < rank; ++d) {
    const bool is_repeated = d < added || x.shape[d - added] == 1;
    require(is_repeated || x.shape[d - added] == shape[d], "array sizes do not match");
    strides[d] = is_repeated ? 0 : x.strides[d - added];
  }
  const nb::handle dtype(reinterpret_cast<const PyObject*>(x.descr));
  return new_array(dtype, rank, shape, strides, x.data, 0, nb::borrow(source));
}

}  // namespace

void bind_memory(nb::module_& m) {
  const nb::object api = nb::module_::import_("numpy._core.multiarray").attr("_ARRAY_API");
  void** const table = static_cast<void**>(PyCapsule_GetPointer(api.ptr(), nullptr));
  if (!table) throw nb::python_error();
  if (reinterpret_cast<unsigned (*)()>(table[0])() != 0x02000000) {
    throw nb::import_error("this NumPy has another ABI than NumPy 2; install numpy>=2.1,<3");
  }
  numpy::array_type = static_cast<PyTypeObject*>(table[2]);
  descr_type = static_cast<PyTypeObject*>(table[3]);
  new_from_descr = reinterpret_cast<decltype(new_from_descr)>(table[94]);
  set_base = reinterpret_cast<decltype(set_base)>(table[282]);

  memory_type =
      nb::class_<Memory>(m, "Memory", nb::type_slots(memory_slots)).def(nb::init<std::size_t>());
  m.def("empty", empty);
  m.def("empty_like", empty_like);
  m.def("expand", expand);
  m.def("release_cached_memory", release_cached_memory);
}

}  // namespace ferrule
