"""Normalisation, softmax, cross-entropy, embeddings and resampling: kernels on matrices."""

from __future__ import annotations

import functools
import math
from typing import overload

from ferrule._backends.base import HostArray, implements
from ferrule._backends.cpu.arrays import CpuArrays
from ferrule._backends.cpu.lines import lines_of
from ferrule._backends.reference.arrays import quiet, widened
from ferrule._dtypes import float32
from ferrule._layout import Order, Shape, order_of

_FEW_COLUMNS = 8  # Fewer would leave most of a register empty.


@functools.lru_cache(maxsize=1024)
def _with_last(axis: int, strides: Shape) -> Order:
    """The order of memory, but with `axis` innermost."""
    return (*(dim for dim in order_of(strides) if dim != axis), axis)


def _channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


class CpuStatistics(CpuArrays):
    @overload
    def _rows(self, x: HostArray, order: Order) -> HostArray: ...
    @overload
    def _rows(self, x: None, order: Order) -> None: ...
    def _rows(self, x: HostArray | None, order: Order) -> HostArray | None:
        """A dense matrix whose columns are the last dimension in `order`."""
        if x is None:
            return None
        if order == (0, 1):
            return self._dense(x)
        x = self._dense(x, order)
        return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])

    def _vectors(self, size: int) -> tuple[HostArray, HostArray]:
        return self.empty((size,), float32), self.empty((size,), float32)

    @implements(float32)
    def channel_moments(self, x: HostArray, axis: int) -> tuple[HostArray, ...]:
        moments = self._vectors(x.shape[axis])
        self.kernels.moments(self._rows(x, _with_last(axis, x.strides)), *moments)
        return moments

    @implements(float32)
    @quiet
    def update_moments_(
        self,
        running_mean: HostArray,
        running_var: HostArray,
        mean: HostArray,
        var: HostArray,
        momentum: float,
        correction: float,
    ) -> None:
        running_mean += momentum * (mean - running_mean)
        running_var += momentum * (var * correction - running_var)

    @implements(float32)
    def batch_norm(
        self,
        x: HostArray,
        mean: HostArray,
        var: HostArray,
        weight: HostArray | None,
        bias: HostArray | None,
        eps: float,
        axis: int,
        residual: HostArray | None,
        relu: bool,
    ) -> HostArray:
        order = _with_last(axis, x.strides)
        out = self.empty(x.shape, float32, order)
        vectors = self._dense(mean), self._dense(var), self._optional(weight), self._optional(bias)
        residual = self._rows(residual, order)
        self.kernels.batch_norm(
            self._rows(x, order), *vectors, eps, residual, relu, self._rows(out, order)
        )
        return out

    @implements(float32)
    def batch_norm_backward(
        self,
        grad: HostArray,
        x: HostArray,
        mean: HostArray,
        var: HostArray,
        weight: HostArray | None,
        eps: float,
        axis: int,
        training: bool,
        output: HostArray | None,
    ) -> tuple[HostArray, ...]:
        order = _with_last(axis, x.strides)
        out, affine = self.empty(x.shape, float32, order), self._vectors(len(mean))
        inputs = self._rows(grad, order), self._rows(x, order)
        vectors = self._dense(mean), self._dense(var), self._optional(weight)
        rest = self._rows(output, order), self._rows(out, order), *affine
        self.kernels.batch_norm_backward(*(*inputs, *vectors, eps, training, *rest))
        return out, *affine

    @implements(float32)
    def layer_norm(
        self, x: HostArray, weight: HostArray | None, bias: HostArray | None, eps: float
    ) -> tuple[HostArray, ...]:
        outputs = self.empty(x.shape, float32), *self._vectors(len(x))
        affine = self._optional(weight), self._optional(bias)
        self.kernels.layer_norm(self._dense(x), *affine, eps, *outputs)
        return outputs

    @implements(float32)
    def layer_norm_backward(
        self,
        grad: HostArray,
        x: HostArray,
        mean: HostArray,
        rstd: HostArray,
        weight: HostArray | None,
    ) -> tuple[HostArray, ...]:
        out, affine = self.empty(x.shape, float32), self.empty((2, x.shape[1]), float32)
        inputs = self._dense(grad), self._dense(x), self._dense(mean), self._dense(rstd)
        self.kernels.layer_norm_backward(*inputs, self._optional(weight), out, affine)
        return out, *map(self.upload, affine)

    @implements(float32)
    def rms_norm(self, x: HostArray, weight: HostArray | None, eps: float) -> tuple[HostArray, ...]:
        out, rstd = self.empty(x.shape, float32), self.empty((len(x),), float32)
        self.kernels.layer_norm(self._dense(x), self._optional(weight), None, eps, out, None, rstd)
        return out, rstd

    @implements(float32)
    def rms_norm_backward(
        self, grad: HostArray, x: HostArray, rstd: HostArray, weight: HostArray | None
    ) -> tuple[HostArray, ...]:
        out, affine = self.empty(x.shape, float32), self.empty((2, x.shape[1]), float32)
        inputs = self._dense(grad), self._dense(x), None, self._dense(rstd)
        self.kernels.layer_norm_backward(*inputs, self._optional(weight), out, affine)
        return out, self.upload(affine[0])

    def _pixel_rows(self, x: HostArray) -> HostArray:
        """Dense, as (images, pixels, channels)."""
        return self._dense(x, _channels_last(x.ndim)).reshape(len(x), -1, x.shape[1])

    @implements(float32)
    def group_norm(
        self,
        x: HostArray,
        weight: HostArray | None,
        bias: HostArray | None,
        groups: int,
        eps: float,
    ) -> tuple[HostArray, ...]:
        out = self.empty(x.shape, float32, _channels_last(x.ndim))
        moments = self.empty((len(x), groups), float32), self.empty((len(x), groups), float32)
        affine = self._optional(weight), self._optional(bias)
        self.kernels.group_norm(self._pixel_rows(x), *affine, eps, self._pixel_rows(out), *moments)
        return out, *moments

    @implements(float32)
    def group_norm_backward(
        self,
        grad: HostArray,
        x: HostArray,
        mean: HostArray,
        rstd: HostArray,
        weight: HostArray | None,
    ) -> tuple[HostArray, ...]:
        out = self.empty(x.shape, float32, _channels_last(x.ndim))
        affine = self.empty((2, x.shape[1]), float32)
        inputs = self._pixel_rows(grad), self._pixel_rows(x), self._dense(mean), self._dense(rstd)
        self.kernels.group_norm_backward(
            *inputs, self._optional(weight), self._pixel_rows(out), affine
        )
        return out, *map(self.upload, affine)

    @implements(float32)
    def softmax(self, x: HostArray, log: bool) -> HostArray:
        last = x.ndim - 1
        lines = None if x.flags.c_contiguous else lines_of(x.shape, x.strides, (last,), x.itemsize)
        if lines is not None and lines.inner >= _FEW_COLUMNS:
            out = self.empty(x.shape, float32, lines.order)
            source, target = x.transpose(lines.order), out.transpose(lines.order)
            self.kernels.softmax_columns(source, lines.length, lines.inner, log, target)
            return out
        order = _with_last(last, x.strides)
        out = self.empty(x.shape, float32, order)
        self.kernels.softmax(self._rows(x, order), log, self._rows(out, order))
        return out

    @implements(float32)
    def softmax_backward(self, grad: HostArray, y: HostArray, log: bool) -> HostArray:
        order = _with_last(y.ndim - 1, y.strides)
        out = self.empty(y.shape, float32, order)
        self.kernels.softmax_backward(
            self._rows(grad, order), self._rows(y, order), log, self._rows(out, order)
        )
        return out

    @widened
    def cross_entropy(
        self, logits: HostArray, targets: HostArray, ignored: int
    ) -> tuple[HostArray, HostArray]:
        if logits.dtype != float32:
            return super().cross_entropy(logits, targets, ignored)
        outputs = self.empty(targets.shape, float32), self.empty(logits.shape, float32)
        self.kernels.cross_entropy(self._dense(logits), self._dense(targets), ignored, *outputs)
        return outputs

    @widened
    def cross_entropy_backward(
        self, grad: HostArray, log_probs: HostArray, targets: HostArray, ignored: int
    ) -> HostArray:
        if grad.dtype != float32:
            return super().cross_entropy_backward(grad, log_probs, targets, ignored)
        out = self.empty(log_probs.shape, float32)
        self.kernels.cross_entropy_backward(
            self._dense(grad), self._dense(log_probs), self._dense(targets), ignored, out
        )
        return out

    @implements(float32)
    def take_rows(self, table: HostArray, index: HostArray, op: str) -> HostArray:
        if not self.kernels.are_within(index, len(table) - 1):
            wrong = index.min() if index.min() < 0 else index.max()
            raise IndexError(f"{op}: index {wrong} is out of range for {len(table)} rows")
        out = self.empty((len(index), table.shape[1]), float32)
        if table.flags.c_contiguous:
            self.kernels.take_rows(table, self._dense(index), out)
        else:
            out[...] = table[index]
        return out

    @implements(float32)
    def sparse_matmul(
        self,
        values: HostArray,
        rows: HostArray,
        compressed: bool,
        columns: HostArray,
        x: HostArray,
        count: int,
    ) -> HostArray:
        out = self.empty((count, x.shape[1]), float32)
        values, rows, columns, x = map(self._dense, (values, rows, columns, x))
        self.kernels.sparse_matmul(values, rows, compressed, columns, x, out)
        return out

    @implements(float32)
    def add_rows(self, grad: HostArray, index: HostArray, rows: int) -> HostArray:
        out = self.empty((rows, grad.shape[1]), float32)
        self.kernels.add_rows(self._dense(grad), self._dense(index), out)
        return out

    @implements(float32)
    def blend_rows(self, x: HostArray, positions: HostArray, weights: HostArray) -> HostArray:
        out = self.empty((len(x), len(positions), x.shape[2]), float32)
        self.kernels.blend_rows(self._dense(x), self._dense(positions), self._dense(weights), out)
        return out

    @implements(float32)
    def blend_rows_backward(
        self, grad: HostArray, positions: HostArray, weights: HostArray, rows: int
    ) -> HostArray:
        out = self.empty((len(grad), rows, grad.shape[2]), float32)
        taps = self._dense(positions), self._dense(weights)
        self.kernels.blend_rows_backward(self._dense(grad), *taps, out)
        return out
