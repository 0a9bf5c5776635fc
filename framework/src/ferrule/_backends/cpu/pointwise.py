"""Functions of single elements."""

from __future__ import annotations

from ferrule._backends.base import HostArray, Links, implements
from ferrule._backends.cpu.arrays import NATIVE_FLOATS, CpuArrays
from ferrule._backends.reference.arrays import widened
from ferrule._dtypes import bool_, float32, int64

_ACTIVATIONS = ("relu", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh")
_GRADIENTS = frozenset(f"{op}_backward" for op in _ACTIVATIONS)
_NATIVE = _GRADIENTS.union(
    _ACTIVATIONS,
    ("add", "sub", "mul", "div", "maximum", "minimum", "neg", "abs", "reciprocal", "sqrt", "rsqrt"),
    ("exp", "expm1", "log", "log1p", "erf", "sin", "cos", "floor", "ceil", "round", "trunc"),
    ("sign",),
)
_COMBINED = {int64: ("add", "sub", "mul"), bool_: ("and", "or", "xor")}


class CpuPointwise(CpuArrays):
    chained_functions = _NATIVE

    def unary(self, op: str, x: HostArray) -> HostArray:
        is_single = (dtype := x.dtype) == float32
        if op not in _NATIVE or (not is_single and dtype.char not in NATIVE_FLOATS):
            return super().unary(op, x)
        out = self._like(x, x, dtype)
        if is_single:
            self.kernels.map(op, x, x, out)
        else:
            self.kernels.map_halves(op, x, x, out)
        return out

    def binary(self, op: str, a: HostArray, b: HostArray) -> HostArray:
        is_single = (dtype := a.dtype) == float32
        if op not in _NATIVE or (not is_single and dtype.char not in NATIVE_FLOATS):
            if op not in _COMBINED.get(dtype, ()):
                return super().binary(op, a, b)
            self.kernels.combine(op, a, b, out := self._like(a, b, dtype))
            return out
        # A gradient takes the layout of the forward pass.
        out = self._like(b, a, dtype) if op in _GRADIENTS else self._like(a, b, dtype)
        if is_single:
            self.kernels.map(op, a, b, out)
        else:
            self.kernels.map_halves(op, a, b, out)
        return out

    def compare(self, op: str, a: HostArray, b: HostArray) -> HostArray:
        if a.dtype != float32 and a.dtype != int64:
            return super().compare(op, a, b)
        self.kernels.combine(op, a, b, out := self._like(a, b, bool_))
        return out

    @implements(float32)
    def made_finite(self, x: HostArray, nan: float, highest: float, lowest: float) -> HostArray:
        return self._with_settings("nan_to_num", x, x, nan, highest, lowest)

    @implements(float32)
    def chain(self, links: Links, numbers: tuple[float, ...], *inputs: HostArray) -> HostArray:
        self.kernels.chain(inputs, numbers, links, out := self._like(inputs[0], inputs[0], float32))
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
        out = self._like(b, condition, float32) if 0 in a.strides else self._like(a, a, float32)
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
        self.kernels.activate(op, a, x, first, second, third, out := self._like(x, x, float32))
        return out

    @widened
    def dropout(self, x: HostArray, probability: float, key: HostArray) -> HostArray:
        if x.dtype != float32:
            return super().dropout(x, probability, key)
        out = self.empty(x.shape, float32)
        self.kernels.dropout(self._dense(x).reshape(-1), probability, key.item(), out.reshape(-1))
        return out
