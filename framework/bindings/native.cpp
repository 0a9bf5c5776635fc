// ferrule._native. The kernels trust their arguments, so every size is checked here, even though
// the Python above has already checked it with a friendlier message.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/vector.h>

#include <initializer_list>
#include <stdexcept>

#include "allocator.h"
#include "gil.h"
#include "kernels.h"
#include "threads.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace ferrule {
namespace {

template <class T, int Rank>
using Dense = nb::ndarray<T, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;
template <int Rank>
using In = Dense<const float, Rank>;
template <int Rank>
using Out = Dense<float, Rank>;
template <int Rank>
using AnyStrides = nb::ndarray<const float, nb::ndim<Rank>, nb::device::cpu>;
using Targets = Dense<const std::int64_t, 1>;

// Kernel size, stride, padding and dilation, each as (y, x).
using WindowSpec = std::array<std::array<std::int32_t, 2>, 4>;

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

template <class Array>
Index dim(const Array& array, int axis) {
  return Index(array.shape(axis));
}

// An optional array that was not given has any shape.
template <class Array>
void require_shape(const Array& array, std::initializer_list<Index> shape) {
  if (!array.is_valid()) return;
  int axis = 0;
  for (const Index size : shape) require(dim(array, axis++) == size, "array sizes do not match");
}

template <int Rank>
Strided<Rank> strided(const AnyStrides<Rank>& array) {
  Strided<Rank> result{array.data(), {}, {}};
  for (int axis = 0; axis < Rank; ++axis) {
    result.shape[axis] = dim(array, axis);
    result.strides[axis] = array.stride(axis);
  }
  return result;
}

template <class Input, class Output>
Window make_window(const WindowSpec& spec, const Input& input, const Output& output) {
  const auto slide = [&](int i) {
    const Slide s{dim(input, i + 1), dim(output, i + 1), spec[0][i],
                  spec[1][i],        spec[2][i],         spec[3][i]};
    require(s.kernel > 0 && s.stride > 0 && s.padding >= 0 && s.dilation > 0, "invalid window");
    const Index room = s.input + 2 * s.padding - (s.kernel - 1) * s.dilation - 1;
    require(s.input > 0 && room >= 0 && s.output == room / s.stride + 1,
            "the window does not give this output size");
    return s;
  };
  require(dim(input, 0) == dim(output, 0), "batch sizes do not match");
  const Window window{dim(input, 0), dim(input, 3), slide(0), slide(1)};
  require(window.y.kernel * window.x.kernel <= INT32_MAX, "the window is too large");
  return window;
}

Labels make_labels(const Targets& targets, const In<2>& scores, std::int64_t ignored) {
  require_shape(targets, {dim(scores, 0)});
  return {targets.data(), dim(scores, 0), dim(scores, 1), ignored};
}

// Arrays are never converted: a kernel would write its result into the temporary copy.
auto array(const char* name) { return nb::arg(name).noconvert(); }
auto optional_array(const char* name) { return nb::arg(name).noconvert().none(); }
using WithoutGil = nb::call_guard<GilRelease>;

void bind_products(nb::class_<Isa>& kernels) {
  kernels.def(
      "matmul",
      [](const Isa& isa, const AnyStrides<2>& a, const AnyStrides<2>& b, const In<1>& bias,
         const Out<2>& out) {
        require_shape(a, {dim(out, 0), dim(b, 0)});
        require_shape(b, {dim(a, 1), dim(out, 1)});
        require_shape(bias, {dim(out, 1)});
        matmul(isa, strided<2>(a), strided<2>(b), bias.data(), out.data());
      },
      array("a"), array("b"), optional_array("bias"), array("out"), WithoutGil());
  kernels.def(
      "conv2d",
      [](const Isa& isa, const In<4>& x, const AnyStrides<4>& weight, const In<1>& bias,
         const WindowSpec& spec, const Out<4>& out) {
        const Window w = make_window(spec, x, out);
        require_shape(weight, {dim(out, 3), w.channels, w.y.kernel, w.x.kernel});
        require_shape(bias, {dim(out, 3)});
        conv2d(isa, w, x.data(), strided<4>(weight), bias.data(), out.data());
      },
      array("x"), array("weight"), optional_array("bias"), "window"_a, array("out"), WithoutGil());
  kernels.def(
      "conv2d_input_grad",
      [](const Isa& isa, const In<4>& grad, const AnyStrides<4>& weight, const WindowSpec& spec,
         const Out<4>& out) {
        const Window w = make_window(spec, out, grad);
        require_shape(weight, {dim(grad, 3), w.channels, w.y.kernel, w.x.kernel});
        conv2d_input_grad(isa, w, grad.data(), strided<4>(weight), out.data());
      },
      array("grad"), array("weight"), "window"_a, array("out"), WithoutGil());
  kernels.def(
      "conv2d_weight_grad",
      [](const Isa& isa, const In<4>& grad, const In<4>& x, const WindowSpec& spec,
         const Out<4>& out) {
        const Window w = make_window(spec, x, grad);
        require_shape(out, {w.y.kernel, w.x.kernel, w.channels, dim(grad, 3)});
        conv2d_weight_grad(isa, w, grad.data(), dim(grad, 3), x.data(), out.data());
      },
      array("grad"), array("x"), "window"_a, array("out"), WithoutGil());
}

void bind_pooling(nb::class_<Isa>& kernels) {
  kernels.def(
      "max_pool2d",
      [](const Isa& isa, const In<4>& x, const WindowSpec& spec, const Out<4>& out,
         const Dense<std::int32_t, 4>& taps) {
        const Window w = make_window(spec, x, out);
        require_shape(out, {w.batch, w.y.output, w.x.output, w.channels});
        require_shape(taps, {w.batch, w.y.output, w.x.output, w.channels});
        max_pool2d(isa, w, x.data(), out.data(), taps.data());
      },
      array("x"), "window"_a, array("out"), array("taps"), WithoutGil());
  kernels.def(
      "max_pool2d_backward",
      [](const Isa& isa, const In<4>& grad, const Dense<const std::int32_t, 4>& taps,
         const WindowSpec& spec, const Out<4>& out) {
        const Window w = make_window(spec, out, grad);
        require_shape(grad, {w.batch, w.y.output, w.x.output, w.channels});
        require_shape(taps, {w.batch, w.y.output, w.x.output, w.channels});
        max_pool2d_backward(isa, w, grad.data(), taps.data(), out.data());
      },
      array("grad"), array("taps"), "window"_a, array("out"), WithoutGil());
}

void bind_pointwise(nb::class_<Isa>& kernels) {
  kernels.def(
      "relu",
      [](const Isa& isa, const In<1>& x, const Out<1>& out) {
        require_shape(x, {dim(out, 0)});
        relu(isa, x.data(), out.data(), dim(out, 0));
      },
      array("x"), array("out"), WithoutGil());
  kernels.def(
      "relu_backward",
      [](const Isa& isa, const In<1>& grad, const In<1>& y, const Out<1>& out) {
        require_shape(grad, {dim(out, 0)});
        require_shape(y, {dim(out, 0)});
        relu_backward(isa, grad.data(), y.data(), out.data(), dim(out, 0));
      },
      array("grad"), array("y"), array("out"), WithoutGil());
  kernels.def(
      "sgd",
      [](const Isa& isa, const Out<1>& parameter, const In<1>& grad, const Out<1>& velocity,
         double lr, double momentum, double dampening, double weight_decay, bool nesterov) {
        require_shape(grad, {dim(parameter, 0)});
        require_shape(velocity, {dim(parameter, 0)});
        sgd(isa, parameter.data(), grad.data(), velocity.data(), dim(parameter, 0),
            {float(lr), float(momentum), float(dampening), float(weight_decay), nesterov});
      },
      array("parameter"), array("grad"), optional_array("velocity"), "lr"_a, "momentum"_a,
      "dampening"_a, "weight_decay"_a, "nesterov"_a, WithoutGil());
  kernels.def(
      "sum_rows",
      [](const Isa& isa, const In<2>& x, const Out<1>& out) {
        require_shape(out, {dim(x, 1)});
        sum_rows(isa, x.data(), dim(x, 0), dim(x, 1), out.data());
      },
      array("x"), array("out"), WithoutGil());
}

void bind_losses(nb::class_<Isa>& kernels) {
  kernels.def(
      "cross_entropy",
      [](const Isa& isa, const In<2>& logits, const Targets& targets, std::int64_t ignored,
         const Out<1>& losses, const Out<2>& log_probs) {
        const Labels labels = make_labels(targets, logits, ignored);
        require_shape(losses, {labels.rows});
        require_shape(log_probs, {labels.rows, labels.classes});
        cross_entropy(isa, labels, logits.data(), losses.data(), log_probs.data());
      },
      array("logits"), array("targets"), "ignored"_a, array("losses"), array("log_probs"),
      WithoutGil());
  kernels.def(
      "cross_entropy_backward",
      [](const Isa& isa, const In<1>& grad, const In<2>& log_probs, const Targets& targets,
         std::int64_t ignored, const Out<2>& out) {
        const Labels labels = make_labels(targets, log_probs, ignored);
        require_shape(grad, {labels.rows});
        require_shape(out, {labels.rows, labels.classes});
        cross_entropy_backward(isa, labels, grad.data(), log_probs.data(), out.data());
      },
      array("grad"), array("log_probs"), array("targets"), "ignored"_a, array("out"), WithoutGil());
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  if (!nb::inst_ready(self)) {
    PyErr_SetString(PyExc_BufferError, "this Memory was never initialised");
    return -1;
  }
  const Memory& memory = *nb::inst_ptr<Memory>(self);
  return PyBuffer_FillInfo(view, self, memory.data(), Py_ssize_t(memory.size()), 0, flags);
}

PyType_Slot memory_slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}};

}  // namespace
}  // namespace ferrule

NB_MODULE(_native, m) {
  using namespace ferrule;

  // Tensors that are still alive at exit are the user's business, not a fault of the bindings.
  nb::set_leak_warnings(false);

  nb::class_<Memory>(m, "Memory", nb::type_slots(memory_slots))
      .def(nb::init<std::size_t>(), "size"_a);

  nb::class_<Isa> kernels(m, "Kernels");
  kernels.def_prop_ro("name", [](const Isa& isa) { return isa.name; });
  bind_products(kernels);
  bind_pooling(kernels);
  bind_pointwise(kernels);
  bind_losses(kernels);

  m.def("supported_kernels", supported_isas, nb::rv_policy::reference);
  m.def("thread_count", thread_count);
  m.def("set_thread_count", set_thread_count, "count"_a);
  m.attr("MAX_THREADS") = kMaxThreads;
}
