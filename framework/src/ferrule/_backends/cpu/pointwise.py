"""Functions of single elements."""

from __future__ import annotations

from ferrule._backends.base import HostArray, Links, implements
from ferrule._backends.cpu.arrays import NATIVE_FLOATS, CpuArrays
from ferrule._backends.reference.arrays import widened
from ferrule._dtypes import float32
from ferrule._layout import order_of

_ACTIVATIONS = ("relu", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh")
_GRADIENTS = frozenset(f"{op}_backward" for op in _ACTIVATIONS)
_NATIVE = _GRADIENTS.union(
    _ACTIVATIONS,
    ("add", "sub", "mul", "div", "maximum", "minimum", "neg", "abs", "reciprocal", "sqrt", "rsqrt"),
    ("exp", "expm1", "log", "log1p", "erf", "sin", "cos", "floor", "ceil", "round", "trunc"),
    ("sign",),
)


class CpuPointwise(CpuArrays):
    chained_functions = _NATIVE

    def _like(self, x: HostArray) -> HostArray:
        return self.empty(x.shape, float32, order_of(x.strides))

    def unary(self, op: str, x: HostArray) -> HostArray:
        if op not in _NATIVE or (kind := x.dtype.char) not in NATIVE_FLOATS:
            return super().unary(op, x)
        out = self.empty(x.shape, x.dtype, order_of(x.strides))
        (self.kernels.map if kind == "f" else self.kernels.map_halves)(op, x, None, out)
        return out

    def binary(self, op: str, a: HostArray, b: HostArray) -> HostArray:
        if op not in _NATIVE or (kind := a.dtype.char) not in NATIVE_FLOATS:
            return super().binary(op, a, b)
        # A gradient takes the layout of the forward pass, and a broadcast operand has none to give.
        first, second = (b, a) if op in _GRADIENTS else (a, b)
        if 0 in (strides := first.strides):
            strides = second.strides
        out = self.empty(a.shape, a.dtype, order_of(strides))
        (self.kernels.map if kind == "f" else self.kernels.map_halves)(op, a, b, out)
        return out

    @implements(float32)
    def chain(self, links: Links, numbers: tuple[float, ...], *inputs: HostArray) -> HostArray:
        self.kernels.chain(inputs, numbers, links, out := self._like(inputs[0]))
        return out

    @implements(float32)
    def chain_(self, links: Links, numbers: tuple[float, ...], *inputs: HostArray) -> None:
        if not self.kernels.chain(inputs, numbers, links, inputs[0]):
            self.copy_(inputs[0], self.chain(links, numbers, *inputs))

    @implements(float32)
    def fill_where_(self, target: HostArray, mask: HostArray, source: HostArray) -> None:
        if target.flags.c_contiguous:
            self.kernels.choose(mask, source, target, target)
        else:
            self.copy_(target, self.where(mask, source, target))

    def where(self, condition: HostArray, a: HostArray, b: HostArray) -> HostArray:
        if a.dtype != float32:
            return super().where(condition, a, b)
        out = self._like(next((x for x in (a, b) if 0 not in x.strides), condition))
        self.kernels.choose(condition, a, b, out)
        return out

    @implements(float32)
    def activate(self, x: HostArray, name: str, settings: tuple[float, ...]) -> HostArray:
        return self._with_settings(name, x, x, *settings)

    @implements(float32)
    def activate_backward(
        self, grad: HostArray, x: HostArray, name: str, settings: tuple[float, ...]
    ) -> HostArray:
        return self._with_settings(f"{name}_backward", grad, x, *settings)

    def _with_settings(
        self,
        op: str,
        a: HostArray,
        x: HostArray,
        first: float = 0,
        second: float = 0,
        third: float = 0,
    ) -> HostArray:
        self.kernels.activate(op, a, x, first, second, third, out := self._like(x))
        return out

    @widened
    def dropout(self, x: HostArray, probability: float, key: HostArray) -> HostArray:
        if x.dtype != float32:
            return super().dropout(x, probability, key)
        out = self.empty(x.shape, float32)
        self.kernels.dropout(self._dense(x).reshape(-1), probability, key.item(), out.reshape(-1))
        return out
