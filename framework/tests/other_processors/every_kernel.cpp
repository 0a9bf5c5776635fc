// Runs each CPU kernel on fixed data with the instruction set `tested`, and writes what they give:
// for each result a line with its name and size, and then its floats.
#include <cstdio>
#include <random>

#include "halves.h"
#include "kernels.h"
#include "lines.h"
#include "threads.h"

namespace ferrule {
namespace isas {
extern const Isa tested;
extern const Int8Routines tested_int8;
}  // namespace isas
namespace {

using Floats = std::vector<float>;
const Isa& isa = isas::tested;

Floats draw(Index count, float least = -1) {
  static std::minstd_rand bits;
  Floats values(count);
  for (float& value : values) value = least + float(bits() % 4096) / 2048;
  return values;
}

void show(const char* name, const Floats& values) {
  std::printf("%s %zu\n", name, values.size());
  std::fwrite(values.data(), sizeof(float), values.size(), stdout);
}

void products(Index m, Index k, Index n) {
  const Floats a = draw(m * k), b = draw(k * n), bias = draw(n), residual = draw(m * n);
  const Strided<2> rows{b.data(), {k, n}, {n, 1}}, columns{b.data(), {k, n}, {1, k}};
  Floats out(m * n), packed(matmul_packed_size(isa, m, rows));
  matmul(isa, {a.data(), {m, k}, {1, m}}, columns, nullptr, {}, out.data());
  show("matmul-transposed", out);
  if (!packed.empty()) matmul_pack(isa, rows, packed.data());
  matmul(isa, {a.data(), {m, k}, {k, 1}}, rows, packed.empty() ? nullptr : packed.data(),
         {bias.data(), residual.data(), {Map::relu}}, out.data());
  show("matmul-packed", out);
}

void narrow_products(Index m, Index k, Index n) {
  const Floats a = draw(m * k), b = draw(n * k), absmax = draw(n);
  Floats out(m * n);
  for (const Half kind : {Half::float16, Half::bfloat16}) {
    std::vector<std::uint16_t> narrowed(m * k);
    Floats again(m * k);
    const std::vector<Axis<3>> axes{{m * k, {1, 1, 1}}};
    const AnyFloats wide{a.data(), {}}, halves{narrowed.data(), kind};
    map(isa, Map::copy, axes, wide, wide, halves);
    map(isa, Map::mul, axes, halves, wide, {again.data(), {}});
    show("halves", again);
  }
  // Whole numbers up to 127 are rounded alike, with or without fused multiply-add.
  Floats x(m * k);
  std::vector<std::int8_t> weights(n * k);
  for (Index i = 0; i < m * k; ++i) x[i] = i % k % kInt8Group ? int(a[i] * 127) : 127;
  for (Index i = 0; i < n * k; ++i) weights[i] = std::int8_t(b[i] * 127);
  Isa whole = isa;
  whole.int8 = &isas::tested_int8;
  matmul_int8(whole, m, x.data(), {weights.data(), n, k}, absmax.data(), nullptr, {}, out.data());
  show("matmul_int8", out);
}

void attend(Index queries, Index size) {
  const auto heads = [&](const Floats& x, Index count, Index length) {
    return Strided<4>{x.data(), {1, count, length, size}, {0, length * size, size, 1}};
  };
  const Index keys = 130;
  Floats q = draw(4 * queries * size), k = draw(2 * keys * size), v = draw(k.size());
  Floats mask = draw(queries * keys), out(q.size()), peaks(4 * queries), shares(4 * queries);
  const Attention call{heads(q, 4, queries),
                       heads(k, 2, keys),
                       heads(v, 2, keys),
                       {mask.data(), {1, 4, queries, keys}, {0, 0, keys, 1}},
                       0.3f,
                       queries > 1,
                       {7, 1u << 30, 1.25f, queries > 1 ? 4 * queries * keys : 0}};
  attention(isa, call, heads(out, 4, queries), peaks.data(), shares.data());
  show("attention", out);
  Floats grad = draw(q.size()), dq(q.size()), dk(k.size()), dv(k.size());
  attention_backward(isa, call, heads(grad, 4, queries), heads(out, 4, queries), peaks.data(),
                     shares.data(), heads(dq, 4, queries), heads(dk, 2, keys), heads(dv, 2, keys));
  for (const Floats& each : {dq, dk, dv}) show("attention_backward", each);
}

Window square(Index channels, Index side, Index stride) {
  const Slide slide{14, (14 + 2 - side) / stride + 1, side, stride, 1, 1};
  return {3, channels, slide, slide};
}

Index results(const Window& w, Index channels) {
  return w.batch * w.y.output * w.x.output * channels;
}

void convolutions(const Window& w, Index outputs, Index groups) {
  const Convolution conv{w, outputs, groups};
  const Index side = w.y.kernel, inputs = w.channels / groups;
  Floats x = draw(w.batch * w.y.input * w.x.input * w.channels), grad = draw(results(w, outputs));
  Floats weight = draw(outputs * inputs * side * side), out(grad.size()), input_grad(x.size());
  const Strided<4> filters{
      weight.data(), {outputs, inputs, side, side}, {inputs * side * side, side * side, side, 1}};
  Floats packed(conv2d_packed_size(isa, conv));
  if (!packed.empty()) conv2d_pack(isa, conv, filters, packed.data());
  conv2d(isa, conv, x.data(), filters, packed.empty() ? nullptr : packed.data(),
         {draw(outputs).data(), grad.data(), {Map::relu}}, out.data());
  show("conv2d", out);
  conv2d_input_grad(isa, conv, grad.data(), filters, input_grad.data());
  show("conv2d_input_grad", input_grad);
  conv2d_weight_grad(isa, conv, grad.data(), x.data(), weight.data());
  show("conv2d_weight_grad", weight);
}

void pooling(const Window& w) {
  Floats x = draw(w.batch * w.y.input * w.x.input * w.channels), out(results(w, w.channels));
  std::vector<std::int32_t> taps(out.size());
  max_pool2d(isa, w, x.data(), out.data(), taps.data());
  show("max_pool2d", out);
  max_pool2d_backward(isa, w, out.data(), taps.data(), x.data());
  show("max_pool2d_backward", x);
}

void pointwise(Index count) {
  Floats a = draw(count), b = draw(count, 0.5), out(count);
#define FERRULE_SHOW(name)                                                                 \
  map(isa, Map::name, {{count, 1, 1, 1}}, a.data(), b.data(), out.data(), {0.5, 0.75, 2}); \
  show(#name, out);
  FERRULE_MAPS(FERRULE_SHOW)
  std::vector<std::uint8_t> mask(count);
  for (Index i = 0; i < count; i += 3) mask[i] = 1;
  choose(isa, {{count, 1, 1, 1, 1}}, mask.data(), a.data(), b.data(), out.data());
  show("choose", out);
  dropout(isa, {0x123456789abcdef, 1u << 30, 2, count}, a.data(), out.data());
  show("dropout", out);
  Floats state = draw(count);
  sgd(isa, {{count, out.data(), a.data(), {state.data()}}}, {0.1, 0.9, 0, 0.01, true});
  show("sgd", out);
  adam(isa, {{count, out.data(), a.data(), {state.data(), b.data()}}},
       {0.9, 0.99, 0.1, 0.01, 1e-8, 0.01, 1, 0.1, 0.5});
  show("adam", out);
  rmsprop(isa, {{count, out.data(), a.data(), {b.data(), nullptr, state.data()}}},
          {0.1, 0.9, 0.1, 1e-8, 0.01, 0.5});
  show("rmsprop", out);
  show("sum_of_squares", {float(sum_of_squares(isa, a.data(), count))});
}

void statistics(Rows rows) {
  const Index size = rows.count * rows.columns;
  const Floats x = draw(size), grad = draw(size), weight = draw(rows.columns);
  Floats y(size), dx(size), mean(rows.columns), variance(rows.columns), affine(2 * rows.columns);
  moments(isa, rows, x.data(), mean.data(), variance.data());
  const BatchNorm norm{rows, mean.data(), variance.data(), weight.data(), 1e-5};
  batch_norm(isa, norm, x.data(), {weight.data(), grad.data(), {Map::relu}}, y.data());
  show("batch_norm", y);
  batch_norm_backward(isa, norm, {grad.data(), x.data()}, x.data(), true, dx.data(), affine.data(),
                      affine.data() + rows.columns);
  show("batch_norm_backward", dx);
  Floats means(rows.count), rstd(rows.count);
  layer_norm(isa, rows, x.data(), weight.data(), weight.data(), 1e-5, y.data(), means.data(),
             rstd.data());
  show("layer_norm", y);
  layer_norm_backward(isa, rows, grad.data(), x.data(), means.data(), rstd.data(), weight.data(),
                      dx.data(), affine.data());
  show("layer_norm_backward", dx);
  show("layer_norm_affine", affine);
  const GroupNorm groups{1, rows, 1, weight.data()};
  group_norm(isa, groups, x.data(), weight.data(), 1e-5, y.data(), means.data(), rstd.data());
  show("group_norm", y);
  group_norm_backward(isa, groups, grad.data(), x.data(), means.data(), rstd.data(), dx.data(),
                      affine.data());
  show("group_norm_backward", dx);
  const std::int64_t positions[] = {0, rows.count - 1};
  Floats blended(rows.columns);
  blend_rows(isa, {1, rows.count, 1, rows.columns, 2, positions, grad.data()}, x.data(),
             blended.data());
  show("blend_rows", blended);
  const std::int64_t starts[] = {0, 2};
  sparse_matmul(isa, {1, 2, starts, true, positions, grad.data()}, rows, x.data(), blended.data());
  show("sparse_matmul", blended);
  for (const bool log : {false, true}) {
    softmax(isa, rows, x.data(), log, y.data());
    softmax_backward(isa, rows, grad.data(), y.data(), log, dx.data());
    show("softmax", y);
    show("softmax_backward", dx);
  }
}

void lines(Index width) {
  const Floats x = draw(70 * width), other = draw(70 * width);
  Floats out(70 * width), totals(70);
  reduce(isa, Map::add, {70, width, 1}, x.data(), totals.data());
  show("sum", totals);
  for (const Index stride : {0, 1}) {
    squared_gaps(isa, {70, width}, x.data(), {other.data(), width, stride}, totals.data());
    show("squared_gaps", totals);
    softmax_columns(isa, {1, 70, width}, x.data(), stride, out.data());
    show("softmax_columns", out);
  }
  bmm(isa, {x.data(), {1, 10, 7, 1}, {0, 7, 1, 1}}, {other.data(), {1, 10, 1, width}, {0, 1, 1, 2}},
      out.data());
  show("bmm", out);
}

void recurrence(Index steps, Index batch, Index size) {
  const Floats weight = draw(4 * size * size), projected = draw(steps * batch * 4 * size);
  Floats first = draw(batch * size), grad_cell = first, grad_first = first;
  Floats hidden(steps * batch * size), cells = hidden, gates = projected, grad_gates = gates;
  Recurrent layer{steps, batch, size, {weight.data(), {4 * size, size}, {size, 1}}, nullptr, false};
  lstm(isa, layer, projected.data(), first.data(), first.data(), hidden.data(), cells.data(),
       gates.data());
  show("lstm", hidden);
  lstm_backward(isa, layer, hidden.data(), first.data(), cells.data(), gates.data(),
                grad_gates.data(), grad_first.data(), grad_cell.data());
  show("lstm_backward", grad_gates);
  layer.weight.shape[0] = 3 * size;
  gru(isa, layer, projected.data(), first.data(), weight.data(), hidden.data(), gates.data());
  show("gru", hidden);
  Floats grad_recurrent = gates;
  gru_backward(isa, layer, hidden.data(), cells.data(), gates.data(), grad_gates.data(),
               grad_recurrent.data(), grad_first.data());
  show("gru_backward", grad_gates);
}

}  // namespace
}  // namespace ferrule

int main() {
  using namespace ferrule;
  set_thread_count(3);
  for (const Index n : {1, 7, 18, 35, 61, 300}) {
    for (const Index m : {1, 5, 67}) products(m, 290, n);
    narrow_products(7, 290, n);
    attend(n, 21);
    pooling(square(n, 3, 2));
    pointwise(n * 7);
    lines(n);
    statistics({301, n + 2});
    convolutions(square(n, 3, 2), n, n);
    convolutions(square(6, 2, 2), 2 * n, 2);
  }
  for (const Index side : {3, 5}) {
    for (const Index outputs : {45, 70, 130}) convolutions(square(75, side, 1), outputs, 1);
  }
  recurrence(3, 17, 21);
}
