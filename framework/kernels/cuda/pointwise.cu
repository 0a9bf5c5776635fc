// Element-wise kernels over any strides. Memory bounds their speed, so the operation and the types
// of a copy are arguments, which every thread branches on alike, and not separate kernels.
#include "common.cuh"

// In the order of the tuples in ferrule/_backends/cuda/backend.py.
enum class Type : int { kBool, kUint8, kInt32, kInt64, kFloat32, kFloat64 };
enum class Unary : int { kNeg, kRelu, kExp, kLog };
enum class Binary : int { kAdd, kSub, kMul, kDiv, kPow, kReluBackward };
enum class Comparison : int { kEq, kNe, kLt, kLe, kGt, kGe };

template <class T>
__device__ void write(void* out, Type type, Index i, T value) {
  switch (type) {
    case Type::kBool:
      static_cast<bool*>(out)[i] = value != 0;
      break;
    case Type::kUint8:
      static_cast<unsigned char*>(out)[i] = static_cast<unsigned char>(Index(value));
      break;
    case Type::kInt32:
      static_cast<int*>(out)[i] = int(value);
      break;
    case Type::kInt64:
      static_cast<Index*>(out)[i] = Index(value);
      break;
    case Type::kFloat32:
      static_cast<float*>(out)[i] = float(value);
      break;
    case Type::kFloat64:
      static_cast<double*>(out)[i] = double(value);
      break;
  }
}

KERNEL copy(Walk<2> walk, void* out, Type out_type, const void* x, Type x_type) {
  FOR_EACH_THREAD(i, walk.count) {
    Index at[2];
    walk.locate(i, at);
    if (x_type == Type::kFloat32) {
      write(out, out_type, at[0], static_cast<const float*>(x)[at[1]]);
    } else if (x_type == Type::kFloat64) {
      write(out, out_type, at[0], static_cast<const double*>(x)[at[1]]);
    } else {
      const Index value = x_type == Type::kInt64   ? static_cast<const Index*>(x)[at[1]]
                          : x_type == Type::kInt32 ? static_cast<const int*>(x)[at[1]]
                                                   : static_cast<const unsigned char*>(x)[at[1]];
      write(out, out_type, at[0], value);
    }
  }
}

// `bits` holds one element of `size` bytes.
KERNEL fill(void* out, Index count, Index bits, int size) {
  const Type type = size == 1 ? Type::kUint8 : size == 4 ? Type::kInt32 : Type::kInt64;
  FOR_EACH_THREAD(i, count) write(out, type, i, bits);
}

template <class T>
__device__ T apply(Unary op, T x) {
  if constexpr (T(0.5) != 0) {  // floating point
    if (op == Unary::kExp) return expf(x);
    if (op == Unary::kLog) return logf(x);
  }
  return op == Unary::kNeg ? -x : x < 0 ? T(0) : x;
}

template <class T>
__device__ T apply(Binary op, T a, T b) {
  if constexpr (T(0.5) != 0) {
    if (op == Binary::kDiv) return a / b;
    if (op == Binary::kPow) return powf(a, b);
    if (op == Binary::kReluBackward) return b <= 0 ? T(0) : a;
  }
  return op == Binary::kAdd ? a + b : op == Binary::kSub ? a - b : a * b;
}

template <class T>
__device__ bool apply(Comparison op, T a, T b) {
  if (op == Comparison::kEq || op == Comparison::kNe) return (a == b) == (op == Comparison::kEq);
  if (op == Comparison::kLt || op == Comparison::kGt) return op == Comparison::kLt ? a < b : a > b;
  return op == Comparison::kLe ? a <= b : a >= b;
}

template <class T>
__device__ void map(const Walk<2>& walk, Unary op, T* out, const T* x) {
  FOR_EACH_THREAD(i, walk.count) {
    Index at[2];
    walk.locate(i, at);
    out[at[0]] = apply(op, x[at[1]]);
  }
}

template <class Op, class Out, class T>
__device__ void map(const Walk<3>& walk, Op op, Out* out, const T* a, const T* b) {
  FOR_EACH_THREAD(i, walk.count) {
    Index at[3];
    walk.locate(i, at);
    out[at[0]] = apply(op, a[at[1]], b[at[2]]);
  }
}

#define POINTWISE_KERNELS(dtype, T)                                                           \
  KERNEL unary_##dtype(Walk<2> walk, Unary op, T* out, const T* x) { map(walk, op, out, x); } \
  KERNEL binary_##dtype(Walk<3> walk, Binary op, T* out, const T* a, const T* b) {            \
    map(walk, op, out, a, b);                                                                 \
  }                                                                                           \
  KERNEL compare_##dtype(Walk<3> walk, Comparison op, bool* out, const T* a, const T* b) {    \
    map(walk, op, out, a, b);                                                                 \
  }

POINTWISE_KERNELS(float32, float)
POINTWISE_KERNELS(int64, Index)

// `velocity` is null when there is no momentum.
KERNEL sgd(Walk<3> walk, float* parameter, const float* grad, float* velocity, float lr,
           float momentum, float dampening, float weight_decay, int nesterov) {
  FOR_EACH_THREAD(i, walk.count) {
    Index at[3];
    walk.locate(i, at);
    float step = grad[at[1]];
    if (weight_decay != 0) step += weight_decay * parameter[at[0]];
    if (velocity) {
      const float updated = momentum * velocity[at[2]] + (1 - dampening) * step;
      velocity[at[2]] = updated;
      step = nesterov ? step + momentum * updated : updated;
    }
    parameter[at[0]] -= lr * step;
  }
}
