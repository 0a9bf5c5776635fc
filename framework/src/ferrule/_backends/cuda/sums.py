"""Reductions and running sums."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ferrule._backends.cuda import arguments
from ferrule._backends.cuda.arguments import PACK, Fields
from ferrule._backends.cuda.array import DeviceArray
from ferrule._backends.cuda.arrays import Arrays, ceil_div, kernel_for, team_for, width_for
from ferrule._backends.cuda.interface import BLOCK, Driver
from ferrule._backends.cuda.plans import planned
from ferrule._dtypes import DType, float32, float64, int64, wide
from ferrule._layout import Shape, is_dense, order_of

_REDUCTIONS = ("sum", "prod", "max", "min")  # Reduction in reduce.cu
_BUSY_THREADS = 65536  # about what it takes to fill a GPU
_RUN = 64  # the elements that one thread scans
_BUSY_BLOCKS = 1024  # A sum down columns is cut into parts until it has this many,
_MOST_PARTS = 256  # or until the last block would take long to merge them.


def _parts_for(outputs: int, length: int, team: int) -> int:
    """How many teams share each sum. Short runs keep the GPU full and rounding small."""
    terms = 64 if outputs * team < _BUSY_THREADS else 512
    return max(1, ceil_div(length, team * terms))


def _nearest_stride(x: DeviceArray) -> float:
    dims = zip(x.shape, x.strides, strict=True)
    return min((stride for size, stride in dims if size > 1), default=math.inf)


def _split(x: DeviceArray, dims: Shape, may_pack: bool) -> tuple[Fields, int, Shape, bool]:
    """A `Split`, its teams' size, the shape of the parts that it gives, and whether it packs."""
    kept = x.permute(tuple(dim for dim in range(x.ndim) if dim not in dims))
    reduced = x.permute(dims)
    order = order_of(reduced.strides)
    may_pack &= arguments.is_packable(x) and not any(step % PACK for step in kept.steps)
    dense = arguments.dense_walk(order, reduced) if may_pack else None
    walk = dense or arguments.walk(reduced.shape, order, reduced.steps)
    # Neighbouring threads should read neighbouring elements.
    team = team_for(walk[0]) if _nearest_stride(reduced) <= _nearest_stride(kept) else 1
    parts = _parts_for(kept.size, walk[0], team)
    fields = (*arguments.walk(kept.shape, None, kept.steps), *walk, parts)
    return fields, team, (*kept.shape, parts), dense is not None


class Sums(Arrays):
    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self._tickets = driver.allocate(4 * _BUSY_BLOCKS)
        driver.upload(self._tickets, 0, np.zeros(_BUSY_BLOCKS, np.int32))

    def _down_columns(self, kernel: str, matrix: Shape, width: int, *rest: Any) -> None:
        """Launches a kernel whose first parameters are those of `down_columns` in columns.cuh."""
        packs = matrix[1] // width
        lanes = min(32 // width, 1 << (packs - 1).bit_length())
        self._in_parts(kernel, matrix, lanes, ceil_div(packs, lanes), 2 * width + 1, *rest)

    def _in_parts(
        self, kernel: str, matrix: Shape, lanes: int, strips: int, floats: int, *rest: Any
    ) -> None:
        """For a kernel that calls `merge_parts`, with a state of at most this many floats."""
        wanted = ceil_div(matrix[0], 8 * BLOCK // lanes)  # At least 8 rows for each thread.
        parts = max(1, min(wanted, _MOST_PARTS, _BUSY_BLOCKS // max(strips, 1)))
        partials = self.empty((strips, parts, lanes, floats), float32) if parts > 1 else None
        columns = (*matrix, lanes, strips, parts, self._tickets.ptr)
        self._launch(kernel, strips * parts * BLOCK, columns, partials, *rest)

    def _reduce(self, op: str, x: DeviceArray, dims: Shape, dtype: DType) -> DeviceArray:
        split, team, shape, is_packed = _split(x, dims, may_pack=True)
        out = self.empty(shape, dtype if shape[-1] == 1 else wide(dtype))
        kernel = "reduce_dense" if is_packed else kernel_for("reduce", x)
        self._launch(kernel, out.size * team, split, team, _REDUCTIONS.index(op), out, x)
        return self._join_parts(op, out, dtype)

    def _join_parts(self, op: str, parts: DeviceArray, dtype: DType) -> DeviceArray:
        if parts.shape[-1] == 1:
            return parts.view(parts.shape[:-1])
        return self._reduce(op, parts, (parts.ndim - 1,), dtype)

    @planned()
    def sum(self, x: DeviceArray, dims: Shape) -> DeviceArray:
        kept = [dim for dim in range(x.ndim) if dim not in dims]
        order = (*sorted(dims, key=x.strides.__getitem__, reverse=True), *kept)
        matrix = math.prod(x.shape[dim] for dim in dims), math.prod(x.shape[dim] for dim in kept)
        if (
            matrix[0] < 64  # Most of a block would have no row.
            or width_for(matrix[1], x) == 1
            or not is_dense(x.shape, x.strides, order, x.dtype.itemsize)
        ):
            return self._reduce("sum", x, dims, x.dtype)
        out = self.empty(tuple(x.shape[dim] for dim in kept), x.dtype)
        self._down_columns("sum_columns", matrix, PACK, out, x)
        return out

    @planned()
    def reduce(self, op: str, x: DeviceArray, dims: Shape) -> DeviceArray:
        return self._reduce(op, x, dims, x.dtype)

    @planned()
    def argmax(self, x: DeviceArray, dim: int) -> DeviceArray:
        peaks = self.reduce("max", x, (dim,))
        split, team, shape, _ = _split(x, (dim,), may_pack=False)
        out = self.empty(shape, int64)
        self._launch(kernel_for("find_peak", x), out.size * team, split, team, out, x, peaks)
        return self._join_parts("min", out, int64)

    def cumsum(self, x: DeviceArray, dim: int) -> DeviceArray:
        return self._scan(x, dim, x.dtype)

    def _scan(self, x: DeviceArray, dim: int, dtype: DType) -> DeviceArray:
        out, x, kernel = self.empty(x.shape, dtype), self._dense(x), kernel_for("cumsum", x)
        outer, length, inner = math.prod(x.shape[:dim]), x.shape[dim], math.prod(x.shape[dim + 1 :])
        scan, runs, sums = (outer, length, inner, _RUN), ceil_div(length, _RUN), None
        if runs > 1:
            totals = self.empty((outer, runs, inner), int64 if dtype == int64 else float64)
            self._launch(kernel, totals.size, scan, None, x, totals)
            sums = self.cumsum(totals, 1)
        self._launch(kernel, outer * runs * inner, scan, out, x, sums)
        return out
