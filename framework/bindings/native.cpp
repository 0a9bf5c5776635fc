// ferrule._native.
#include "arguments.h"
#include "threads.h"

NB_MODULE(_native, m) {
  using namespace ferrule;

  // Tensors that are still alive at exit are the user's business, not a fault of the bindings.
  nb::set_leak_warnings(false);

  bind_memory(m);

  nb::class_<Isa> kernels(m, "Kernels");
  kernels.def_prop_ro("name", [](const Isa& isa) { return isa.name; });
  bind_attention(kernels);
  bind_narrow(kernels);
  bind_matmul(kernels);
  bind_windows(kernels);
  bind_pointwise(kernels);
  bind_statistics(kernels);
  bind_lines(kernels);
  bind_typed(m, kernels);

  m.def("supported_kernels", supported_isas, nb::rv_policy::reference);
  m.def("thread_count", thread_count);
  m.def("set_thread_count", set_thread_count);
  m.def("uses_winograd", [] { return use_winograd.load(); });
  m.def("set_winograd", [](bool enabled) { use_winograd = enabled; });
  m.attr("MAX_THREADS") = kMaxThreads;
}
