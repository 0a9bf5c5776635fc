"""Reductions, running sums, sorting and indexing along one dimension."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from ferrule._backends.base import HostArray, implements
from ferrule._backends.cpu.arrays import CpuArrays
from ferrule._backends.reference.arrays import widened
from ferrule._backends.reference.indexing import refuse_outside
from ferrule._dtypes import HALVES, bool_, float32, float64, int8, int16, int32, int64, uint8
from ferrule._layout import Order, Shape, is_dense, order_of

_REDUCTIONS = {"max": "maximum", "min": "minimum", "prod": "mul"}
_ORDERED = float32, float64, int64


class _Lines(NamedTuple):
    """An order is None where the array is row-major."""

    order: Order | None  # of the input
    length: int  # of the dimensions in question
    inner: int  # the size of those within them
    kept_shape: Shape
    kept_order: Order | None


@functools.lru_cache(maxsize=1024)
def lines_of(shape: Shape, strides: Shape, dims: Shape, unit: int) -> _Lines | None:
    """None unless the array is dense, and `dims` are neighbours in its memory."""
    order = order_of(strides)
    places = [i for i, dim in enumerate(order) if dim in dims and shape[dim] != 1]
    if not places or 0 in shape or not is_dense(shape, strides, order, unit):
        return None
    stored, first, end = [shape[dim] for dim in order], places[0], places[-1] + 1
    length, inner = math.prod(stored[first:end]), math.prod(stored[end:])
    if length != math.prod(shape[dim] for dim in dims):
        return None
    kept = [dim for dim in range(len(shape)) if dim not in dims]
    kept_shape = tuple(shape[dim] for dim in kept)
    if order == tuple(range(len(shape))):
        return _Lines(None, length, inner, kept_shape, None)
    kept_order = tuple(kept.index(dim) for dim in order if dim in kept)
    return _Lines(order, length, inner, kept_shape, kept_order)


class CpuLines(CpuArrays):
    def _reduced(self, function: str, x: HostArray, dims: Shape) -> HostArray | None:
        if (lines := lines_of(x.shape, x.strides, dims, x.itemsize)) is None:
            return None
        order, length, inner, kept_shape, kept_order = lines
        target = out = self.empty(kept_shape, x.dtype, kept_order)
        if order is not None:
            x, target = x.transpose(order), out.transpose(kept_order)
        self.kernels.reduce(function, x, length, inner, target)
        return out

    def sum(self, x: HostArray, dims: Shape) -> HostArray:
        is_native = x.dtype == float32 or x.dtype == int64
        if is_native and (out := self._reduced("add", x, dims)) is not None:
            return out
        return self._wide_sum(x, dims) if x.dtype.char in HALVES else super().sum(x, dims)

    _wide_sum = widened(sum)

    def reduce(self, op: str, x: HostArray, dims: Shape) -> HostArray:
        if x.dtype == float32 and (out := self._reduced(_REDUCTIONS[op], x, dims)) is not None:
            return out
        if x.dtype == bool_ and op != "prod":  # NumPy's own are quick to start, and stop early.
            return np.asarray((np.logical_or if op == "max" else np.logical_and).reduce(x, dims))
        return (self._wide_reduce if x.dtype.char in HALVES else super().reduce)(op, x, dims)

    _wide_reduce = widened(reduce)

    @implements(float32)
    def sum_squared_gaps(self, a: HostArray, b: HostArray | None, dims: Shape) -> HostArray:
        lines = lines_of(a.shape, a.strides, dims, a.itemsize)
        if lines is None or lines.inner > 1 or lines.length < 8:
            gaps = a if b is None else self.binary("sub", a, b)
            return self.sum(self.binary("mul", gaps, gaps), dims)
        order, length, _, kept_shape, kept_order = lines
        target = out = self.empty(kept_shape, float32, kept_order)
        if order is not None:
            a, target = a.transpose(order), out.transpose(kept_order)
            b = None if b is None else b.transpose(order)
        if b is not None:
            b = b.reshape(-1, length)
            b = b if b.strides[1] in (0, b.itemsize) else self.upload(b)
        self.kernels.squared_gaps(a.reshape(-1, length), b, target)
        return out

    def argmax(self, x: HostArray, dim: int) -> HostArray:
        if x.dtype != float32 or not x.size:
            return (self._wide_argmax if x.dtype.char in HALVES and x.size else super().argmax)(
                x, dim
            )
        rank = x.ndim
        rows = self._dense(
            x, None if dim == rank - 1 else (*range(dim), *range(dim + 1, rank), dim)
        )
        shape = rows.shape
        self.kernels.argmax(rows, shape[-1], out := self.empty(shape[:-1], int64))
        return out

    _wide_argmax = widened(argmax)

    def cumsum(self, x: HostArray, dim: int) -> HostArray:
        return self._scanned("add", x, dim) if x.dtype == float32 else super().cumsum(x, dim)

    @implements(float32)
    def running_product(self, x: HostArray, dim: int) -> HostArray:
        return self._scanned("mul", x, dim)

    def _scanned(self, function: str, x: HostArray, dim: int) -> HostArray:
        out = self.empty(shape := x.shape, float32)
        if out.size:
            inner = math.prod(shape[dim + 1 :])
            self.kernels.scan(function, self._dense(x), shape[dim], inner, out)
        return out

    @widened
    def argsort(self, x: HostArray, descending: bool) -> HostArray:
        if x.dtype not in _ORDERED:
            return super().argsort(x, descending)
        out, sizes = self.empty(x.shape, int64), (math.prod(x.shape[:-1]), x.shape[-1])
        self.kernels.sort_rows(self._dense(x).reshape(sizes), descending, None, out.reshape(sizes))
        return out

    @implements(*_ORDERED, uint8, int8, int16, int32)
    def first_sorted(self, x: HostArray, count: int, descending: bool) -> tuple[HostArray, ...]:
        if x.itemsize < 8 and x.dtype != float32:
            order = tuple(range(x.ndim))
            values, places = self.first_sorted(self.copy(x, int64, order), count, descending)
            return self.copy(values, x.dtype, order), places
        batch, length = x.shape[:-1], x.shape[-1]
        shape, rows = (*batch, count), math.prod(batch)
        values, places = self.empty(shape, x.dtype), self.empty(shape, int64)
        outputs = values.reshape(rows, count), places.reshape(rows, count)
        self.kernels.sort_rows(self._dense(x).reshape(rows, length), descending, *outputs)
        return values, places

    @implements(*_ORDERED)
    def search_rows(self, rows: HostArray, values: HostArray, right: bool) -> HostArray:
        out, count = self.empty(values.shape, int64), math.prod(rows.shape[:-1])
        rows, values, places = (
            self._dense(x).reshape(count, x.shape[-1]) for x in (rows, values, out)
        )
        self.kernels.search_rows(rows, values, right, places)
        return out

    def gather(self, op: str, x: HostArray, dim: int, index: HostArray) -> HostArray:
        self.kernels.gather(x, dim, index, True, op, out := self.empty(index.shape, x.dtype))
        return out

    def scatter_(
        self, target: HostArray, dim: int, index: HostArray, source: HostArray, add: bool, op: str
    ) -> None:
        if add and target.dtype != float32 and target.dtype != int64:
            self.launch(super().scatter_, target, dim, index, source, add, op)
        else:
            self.kernels.scatter(source, dim, index, add, True, op, target)

    @implements(float32, int64)
    def gather_within(
        self, x: HostArray, index: HostArray, dim: int, given: HostArray, op: str
    ) -> HostArray:
        self.kernels.gather(x, dim, index, False, op, out := self.empty(index.shape, x.dtype))
        return out

    @implements(float32, int64)
    def scatter_within_(
        self,
        target: HostArray,
        index: HostArray,
        dim: int,
        given: HostArray,
        source: HostArray,
        add: bool,
        op: str,
    ) -> None:
        self.kernels.scatter(source, dim, index, add, False, op, target)

    @implements(int64)
    def flat_index(self, indices: list[HostArray], sizes: Shape, shape: Shape) -> HostArray:
        out = self.full(shape, int64, 0)
        for index, size in zip(indices, sizes, strict=True):
            self.kernels.fold_index(self.expand(index, shape), size, out)
        return out

    @implements(int64)
    def check_within(
        self, x: HostArray, low: float, high: float, error: type[Exception], message: str
    ) -> None:
        if low != 0 or type(high) is not int or not self.kernels.are_within(x, min(high, 2**62)):
            refuse_outside(x, low, high, error, message)
