"""Functions of single elements."""

from __future__ import annotations

from ferrule._backends.base import BINARY, COMPARISONS, UNARY, implements
from ferrule._backends.cuda import arguments
from ferrule._backends.cuda.array import DeviceArray
from ferrule._backends.cuda.arrays import Arrays, kernel_for, walk_over
from ferrule._backends.cuda.plans import planned
from ferrule._backends.cuda.scalars import HostScalar, on_host
from ferrule._dtypes import DType, bool_, int64
from ferrule._layout import dense_strides, order_of


class Pointwise(Arrays):
    def _like(self, dtype: DType, *inputs: DeviceArray) -> DeviceArray:
        """Laid out as the first input that is not broadcast."""
        model = next((x for x in inputs if 0 not in x.strides), inputs[0])
        return self.empty(model.shape, dtype, order_of(model.strides))

    def _map(self, family: str, op: int, dtype: DType, *inputs: DeviceArray) -> DeviceArray:
        out = self._like(dtype, *inputs)
        if walk := arguments.dense_walk(order_of(out.strides), out, *inputs):
            kernel = f"{family}_dense"
        else:
            kernel, walk = kernel_for(family, inputs[0]), walk_over(out, *inputs)
        self._launch(kernel, walk[0], walk, op, out, *inputs)
        return out

    @planned()
    def unary(self, op: str, x: DeviceArray) -> DeviceArray:
        return self._map("unary", UNARY.index(op), x.dtype, x)

    def binary(self, op: str, a: DeviceArray, b: DeviceArray) -> DeviceArray:
        if a.shape or op != "add" or a.dtype != int64:
            return self._binary(op, a, b)
        # A counter, such as batch norm's, counts on the host for as long as no kernel reads it.
        left, right = on_host(a), on_host(b)
        if left is not None and right is not None:
            total = (left + right + 2**63) % 2**64 - 2**63
            return DeviceArray(HostScalar(total, self._store), 0, (), (), int64)
        # Nor does this call `empty`, since a graph counts on the same calls each time.
        out = DeviceArray(self.driver.allocate(8), 0, (), (), int64)
        self._launch("binary_Index", 1, walk_over(out, a, b), BINARY.index(op), out, a, b)
        return out

    @implements(int64)
    def increment_(self, counter: DeviceArray) -> None:
        one = DeviceArray(HostScalar(1, self._store), 0, (), (), int64)
        self.copy_(counter, self.binary("add", counter, one))

    @planned(1, 2)
    def _binary(self, op: str, a: DeviceArray, b: DeviceArray) -> DeviceArray:
        return self._map("binary", BINARY.index(op), a.dtype, a, b)

    @planned(1, 2)
    def compare(self, op: str, a: DeviceArray, b: DeviceArray) -> DeviceArray:
        return self._map("compare", COMPARISONS.index(op), bool_, a, b)

    @planned(1, 2)
    def where(self, condition: DeviceArray, a: DeviceArray, b: DeviceArray) -> DeviceArray:
        out = self._like(a.dtype, a, b, condition)
        self._launch("where", out.size, walk_over(out, condition, a, b), out, condition, a, b)
        return out

    def dropout(self, x: DeviceArray, probability: float, key: DeviceArray) -> DeviceArray:
        out, places = self._like(x.dtype, x), dense_strides(x.shape, range(x.ndim), 1)
        walk = arguments.walk(x.shape, order_of(out.strides), out.steps, x.steps, places)
        threshold, scale = arguments.dropout(probability)
        self._launch(kernel_for("dropout", x), out.size, walk, out, x, key, threshold, scale)
        return out
