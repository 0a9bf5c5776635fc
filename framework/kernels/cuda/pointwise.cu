// Element-wise kernels over any strides. An output may be the same memory as an input.
#include "functions.cuh"
#include "packs.cuh"
#include "random.cuh"

#define MAPS(T)                                                                          \
  KERNEL unary_##T(Walk<2> walk, Unary op, Buffer<T> out, Buffer<T> x) {                 \
    FOR_EACH_THREAD(i, walk.count) {                                                     \
      const auto at = walk[i];                                                           \
      const bool invert = op == Unary::kNot && x.type == Type::kBool;                    \
      out.set(at[0], invert ? T(!x[at[1]]) : apply(op, x[at[1]]));                       \
    }                                                                                    \
  }                                                                                      \
  KERNEL binary_##T(Walk<3> walk, Binary op, Buffer<T> out, Buffer<T> a, Buffer<T> b) {  \
    FOR_EACH_THREAD(i, walk.count) {                                                     \
      const auto at = walk[i];                                                           \
      out.set(at[0], apply(op, a.operand(at[1]), b.operand(at[2])));                     \
    }                                                                                    \
  }                                                                                      \
  KERNEL compare_##T(Walk<3> walk, Comparison op, bool* out, Buffer<T> a, Buffer<T> b) { \
    FOR_EACH_THREAD(i, walk.count) {                                                     \
      const auto at = walk[i];                                                           \
      out[at[0]] = apply(op, a.operand(at[1]), b.operand(at[2]));                        \
    }                                                                                    \
  }
FOR_NUMBERS(MAPS)

// Runs function(a, b) on each pair in turn, so that its code is there only once.
template <class Function>
__device__ Pack<4> one_by_one(Pack<4> a, Pack<4> b, Function function) {
  ROLLED for (int k = 0; k < 4; ++k) {
    a = {{a[1], a[2], a[3], function(a[0], b[0])}};
    b = {{b[1], b[2], b[3], b[0]}};
  }
  return a;
}

KERNEL unary_dense(Walk<2> walk, Unary op, Floats out, Floats x) {
  FOR_EACH_THREAD_AS(unsigned, i, walk.count) {
    const auto at = walk[i];
    Pack<4> y = load_operand(x, walk, 1, at[1]);
    if (op == Unary::kRelu) {
      UNROLLED(k, 4) y[k] = apply(Unary::kRelu, y[k]);
    } else {
      y = one_by_one(y, y, [op](float value, float) { return apply(op, value); });
    }
    store<4>(out, at[0], y);
  }
}

KERNEL binary_dense(Walk<3> walk, Binary op, Floats out, Floats a, Floats b) {
  FOR_EACH_THREAD_AS(unsigned, i, walk.count) {
    const auto at = walk[i];
    Pack<4> x = load_operand(a, walk, 1, at[1]);
    const Pack<4> y = load_operand(b, walk, 2, at[2]);
    if (op == Binary::kAdd) {
      UNROLLED(k, 4) x[k] = apply(Binary::kAdd, x[k], y[k]);
    } else if (op == Binary::kMul) {
      UNROLLED(k, 4) x[k] = apply(Binary::kMul, x[k], y[k]);
    } else if (op == Binary::kReluBackward) {
      UNROLLED(k, 4) x[k] = apply(Binary::kReluBackward, x[k], y[k]);
    } else {
      x = one_by_one(x, y, [op](float left, float right) { return apply(op, left, right); });
    }
    store<4>(out, at[0], x);
  }
}

// The last strides of dropout's walk are row-major, and so give each element's place.
// The epilogue finishes a product in place: bias, residual, ReLU.
#define FLOAT_MAPS(T)                                                                              \
  KERNEL dropout_##T(Walk<3> walk, Buffer<T> out, Buffer<T> x, const Index* key, Index threshold,  \
                     T scale) {                                                                    \
    FOR_EACH_THREAD(i, walk.count) {                                                               \
      const auto at = walk[i];                                                                     \
      out.set(at[0], x[at[1]] * (draw(*key, at[2], walk.count) >= threshold ? scale : 0));         \
    }                                                                                              \
  }                                                                                                \
  KERNEL epilogue_##T(Walk<3> walk, Buffer<T> out, Buffer<T> bias, Buffer<T> residual, int relu) { \
    FOR_EACH_THREAD(i, walk.count) {                                                               \
      const auto at = walk[i];                                                                     \
      const T sum = out[at[0]] + bias.value_or(at[1], 0) + residual.value_or(at[2], 0);            \
      out.set(at[0], relu ? larger(sum, T(0)) : sum);                                              \
    }                                                                                              \
  }
FOR_FLOATS(FLOAT_MAPS)

KERNEL epilogue_dense(Walk<3> walk, Floats out, Floats bias, Floats residual, int relu) {
  FOR_EACH_THREAD_AS(unsigned, i, walk.count) {
    const auto at = walk[i];
    Pack<4> y = load<4>(out, at[0]);
    const Pack<4> shift = bias ? load_operand(bias, walk, 1, at[1]) : Pack<4>{};
    const Pack<4> rest = residual ? load_operand(residual, walk, 2, at[2]) : Pack<4>{};
    UNROLLED(k, 4) y[k] = y[k] + shift[k] + rest[k];
    if (relu) UNROLLED(k, 4) y[k] = larger(y[k], 0.0f);
    store<4>(out, at[0], y);
  }
}
