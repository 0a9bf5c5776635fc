"""Matrix products and recurrent layers."""

from __future__ import annotations

import numpy as np

from ferrule._backends.base import HostArray, implements
from ferrule._backends.cpu.arrays import CpuArrays
from ferrule._backends.reference.arrays import widened
from ferrule._dtypes import HALVES, float32, int8


class CpuMatmul(CpuArrays):
    def matmul(self, a: HostArray, b: HostArray, bias: HostArray | None) -> HostArray:
        if a.dtype == float32:
            return self.matmul_fused(a, b, bias, None, None, (), None)
        if a.dtype.char not in HALVES or not (a.size and b.size):
            return super().matmul(a, b, bias)
        out = self.empty((len(a), b.shape[1]), a.dtype)
        left, right = (x if x.itemsize in x.strides else self.upload(x) for x in (a, b))
        self.kernels.matmul_half(left, right, self._optional(bias), out)
        return out

    @implements(float32)
    def matmul_fused(
        self,
        a: HostArray,
        b: HostArray,
        bias: HostArray | None,
        residual: HostArray | None,
        activation: str | None,
        settings: tuple[float, ...],
        packed: HostArray | None,
    ) -> HostArray:
        out = self.empty((len(a), b.shape[1]), float32)
        bias, residual = self._optional(bias), self._optional(residual)
        self.kernels.matmul(a, b, bias, residual, activation, settings, packed, out)
        return out

    @implements(float32)
    def matmul_pack(self, b: HostArray, rows: int) -> HostArray:
        packed = self.empty((self.kernels.matmul_packed_size(b, rows),), float32)
        self.kernels.matmul_pack(b, rows, packed)
        return packed

    @implements(float32)
    def matmul_int8(
        self, x: HostArray, values: HostArray, bias: HostArray | None, absmax: HostArray
    ) -> HostArray:
        return self.matmul_int8_fused(x, values, bias, absmax, None, None, (), None)

    @implements(float32)
    def matmul_int8_fused(
        self,
        x: HostArray,
        values: HostArray,
        bias: HostArray | None,
        absmax: HostArray,
        residual: HostArray | None,
        activation: str | None,
        settings: tuple[float, ...],
        packed: HostArray | None,
    ) -> HostArray:
        out = self.empty((len(x), len(values)), float32)
        operands = self._dense(x), self._dense(values), self._dense(absmax)
        bias, residual = self._optional(bias), self._optional(residual)
        self.kernels.matmul_int8(*operands, bias, residual, activation, settings, packed, out)
        return out

    @implements(float32)
    def take_rows_int8(
        self, absmax: HostArray, index: HostArray, values: HostArray, from_end: bool
    ) -> HostArray:
        out = self.empty((len(index), values.shape[1]), float32)
        table = self._dense(values), self._dense(absmax)
        self.kernels.take_rows_int8(*table, self._dense(index), from_end, out)
        return out

    @implements(int8)
    def matmul_int8_pack(self, values: HostArray) -> HostArray:
        values = self._dense(values)
        packed = self.empty((self.kernels.matmul_int8_packed_size(values),), int8)
        self.kernels.matmul_int8_pack(values, packed)
        return packed

    @widened
    def bmm(self, a: HostArray, b: HostArray) -> HostArray:
        if a.dtype != float32:
            return super().bmm(a, b)
        out = self.empty((*a.shape[:-1], b.shape[-1]), float32)
        if not out.size:
            return out
        # The kernel takes exactly two dimensions of batch.
        for key in np.ndindex(a.shape[:-4]) if a.ndim > 4 else [(None,) * (4 - a.ndim)]:
            self.kernels.bmm(a[key], b[key], out[key])
        return out

    @implements(float32)
    def lstm(
        self,
        projected: HostArray,
        h0: HostArray,
        c0: HostArray,
        weight: HostArray,
        lengths: HostArray | None,
        reverse: bool,
    ) -> tuple[HostArray, ...]:
        shape = (len(projected), *h0.shape)
        hidden, cells, gates = (self.empty(x, float32) for x in (shape, shape, projected.shape))
        inputs = self._dense(projected), self._dense(h0), self._dense(c0)
        self.kernels.lstm(*inputs, weight, self._optional(lengths), reverse, hidden, cells, gates)
        return hidden, cells, gates

    @implements(float32)
    def lstm_backward(
        self,
        grad_hidden: HostArray,
        grad_last_cell: HostArray,
        c0: HostArray,
        weight: HostArray,
        cells: HostArray,
        gates: HostArray,
        lengths: HostArray | None,
        reverse: bool,
    ) -> tuple[HostArray, ...]:
        grad_gates, grad_h0 = self.empty(gates.shape, float32), self.empty(c0.shape, float32)
        outputs = grad_gates, grad_h0, self.upload(grad_last_cell)
        saved = self._dense(c0), weight, self._dense(cells), self._dense(gates)
        self.kernels.lstm_backward(
            self._dense(grad_hidden), *saved, self._optional(lengths), reverse, *outputs
        )
        return outputs

    @implements(float32)
    def gru(
        self,
        projected: HostArray,
        h0: HostArray,
        weight: HostArray,
        bias: HostArray | None,
        lengths: HostArray | None,
        reverse: bool,
    ) -> tuple[HostArray, ...]:
        (batch, size), steps = h0.shape, len(projected)
        hidden, gates = (self.empty((steps, batch, n), float32) for n in (size, 4 * size))
        inputs = self._dense(projected), self._dense(h0), weight, self._optional(bias)
        self.kernels.gru(*(*inputs, self._optional(lengths), reverse, hidden, gates))
        return hidden, gates

    @implements(float32)
    def gru_backward(
        self,
        grad_hidden: HostArray,
        previous: HostArray,
        weight: HostArray,
        gates: HostArray,
        lengths: HostArray | None,
        reverse: bool,
    ) -> tuple[HostArray, ...]:
        shape, state = (*gates.shape[:2], len(weight)), previous.shape[1:]
        outputs = self.empty(shape, float32), self.empty(shape, float32), self.empty(state, float32)
        inputs = self._dense(grad_hidden), self._dense(previous), weight, self._dense(gates)
        self.kernels.gru_backward(*inputs, self._optional(lengths), reverse, *outputs)
        return outputs
