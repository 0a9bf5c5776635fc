#include <Python.h>
#include <cuda_runtime.h>

namespace {

__global__ void saxpy_kernel(float a, const float* x, float* y, size_t count) {
  const size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) y[i] += a * x[i];
}

cudaError_t saxpy_on_device(float a, const void* x, void* y, size_t bytes) {
  constexpr size_t kThreads = 256;
  const size_t count = bytes / sizeof(float);
  float* both = nullptr;
  cudaError_t error = cudaMalloc(&both, 2 * bytes);
  if (!error) error = cudaMemcpy(both, x, bytes, cudaMemcpyHostToDevice);
  if (!error) error = cudaMemcpy(both + count, y, bytes, cudaMemcpyHostToDevice);
  if (!error && count) {
    saxpy_kernel<<<(count + kThreads - 1) / kThreads, kThreads>>>(a, both, both + count, count);
    error = cudaGetLastError();
  }
  if (!error) error = cudaMemcpy(y, both + count, bytes, cudaMemcpyDeviceToHost);
  cudaFree(both);
  return error;
}

PyObject* saxpy(PyObject*, PyObject* arguments) {
  float a;
  Py_buffer x, y;
  if (!PyArg_ParseTuple(arguments, "fy*w*", &a, &x, &y)) return nullptr;
  if (x.len != y.len || x.len % sizeof(float)) {
    PyErr_SetString(PyExc_ValueError, "x and y must hold the same number of floats");
  } else if (const cudaError_t error = saxpy_on_device(a, x.buf, y.buf, x.len)) {
    PyErr_SetString(PyExc_RuntimeError, cudaGetErrorString(error));
  }
  PyBuffer_Release(&x);
  PyBuffer_Release(&y);
  if (PyErr_Occurred()) return nullptr;
  Py_RETURN_NONE;
}

PyObject* compiled_version(PyObject*, PyObject*) { return PyLong_FromLong(CUDART_VERSION); }

PyObject* device_count(PyObject*, PyObject*) {
  int count = 0;
  return PyLong_FromLong(cudaGetDeviceCount(&count) ? 0 : count);
}

PyMethodDef methods[] = {
    {"saxpy", saxpy, METH_VARARGS, "Adds a * x to y. Both are buffers of float32."},
    {"compiled_version", compiled_version, METH_NOARGS, "12090 for CUDA 12.9."},
    {"device_count", device_count, METH_NOARGS, "0 where there is no GPU or no driver."},
    {},
};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_saxpy", nullptr, 0, methods};

}  // namespace

PyMODINIT_FUNC PyInit__saxpy() { return PyModule_Create(&definition); }
