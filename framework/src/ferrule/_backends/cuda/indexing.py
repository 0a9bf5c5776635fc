"""Sorting, and moving elements by their positions."""

from __future__ import annotations

from ferrule._backends.base import implements
from ferrule._backends.cuda import arguments
from ferrule._backends.cuda.arguments import DTYPES, Fields
from ferrule._backends.cuda.array import DeviceArray
from ferrule._backends.cuda.arrays import kernel_for, walk_over
from ferrule._backends.cuda.plans import planned
from ferrule._backends.cuda.sums import Sums
from ferrule._dtypes import int64, wide
from ferrule._layout import Shape, order_of

_FIRST_RUN = 64  # Runs this long are sorted by counting, and then merged.
_SHORT_RUN = 256  # One thread may add this many terms of a scatter.


def _replaced(sizes: Shape, dim: int, size: int) -> Shape:
    return (*sizes[:dim], size, *sizes[dim + 1 :])


def _without(steps: Shape, dim: int) -> Shape:
    return _replaced(steps, dim, 0)


class Indexing(Sums):
    def _range_check(self, op: str) -> Fields:
        message = ": {value} is out of range for a dimension of size {size}"
        return self._faults.range_check(op + message)

    def _sort(self, x: DeviceArray, descending: bool) -> tuple[DeviceArray, DeviceArray]:
        """The sorted keys of each row, which for integers are the values, and their positions."""
        count, length, run = x.size, x.shape[-1], _FIRST_RUN
        pair = self.empty(x.shape, int64), self.empty(x.shape, int64)
        self._launch("sort_runs", count, count, length, run, self._dense(x), descending, *pair)
        if length > run:
            spare = self.empty(x.shape, int64), self.empty(x.shape, int64)
            while length > run:
                self._launch("merge_runs", count, count, length, run, *pair, *spare)
                pair, spare, run = spare, pair, 2 * run
        return pair

    def argsort(self, x: DeviceArray, descending: bool) -> DeviceArray:
        return self._sort(x, descending)[1]

    def nonzero(self, mask: DeviceArray) -> DeviceArray:
        totals = self._scan(mask, 0, int64)
        found = int(self.download(totals.index((mask.size - 1,)))) if mask.size else 0
        out = self.empty((found,), int64)
        self._launch("nonzero", mask.size, mask.size, out, totals)
        return out

    @planned()
    def gather(self, op: str, x: DeviceArray, dim: int, index: DeviceArray) -> DeviceArray:
        return self._gather(x, dim, index, -x.shape[dim], self._range_check(op))

    def _gather(
        self, x: DeviceArray, dim: int, index: DeviceArray, lowest: int, check: Fields
    ) -> DeviceArray:
        out, size, step = self.empty(index.shape, x.dtype), x.shape[dim], x.steps[dim]
        walk = arguments.walk(out.shape, None, out.steps, _without(x.steps, dim), index.steps)
        self._launch("gather", out.size, walk, out, x, index, lowest, size, step, check)
        return out

    @implements(*DTYPES)
    @planned()
    def take_rows(self, table: DeviceArray, index: DeviceArray, op: str) -> DeviceArray:
        check = self._faults.range_check(op + ": index {value} is out of range for {size} rows")
        spread = index.strided((index.size, table.shape[1]), (*index.strides, 0))
        return self._gather(table, 0, spread, 0, check)

    @implements(*DTYPES)
    def check_within(
        self, x: DeviceArray, low: float, high: float, error: type[Exception], message: str
    ) -> None:
        check = self._faults.range_check(message, error, x.dtype)
        self._launch(kernel_for("check_within", x), x.size, walk_over(x), x, low, high, check)

    def scatter_(
        self,
        target: DeviceArray,
        dim: int,
        index: DeviceArray,
        source: DeviceArray,
        add: bool,
        op: str,
    ) -> None:
        if not index.size:
            return
        rows = self._resolved(op, index, dim, target.shape[dim])
        back = (*range(dim), index.ndim - 1, *range(dim, index.ndim - 1))
        indices, positions = (x.permute(back).expand(index.shape) for x in self._sort(rows, False))
        length, order = index.shape[dim], order_of(source.strides)
        chunk = 1 << length.bit_length() // 2  # about its root, which gives the shortest chain
        steps = _without(source.steps, dim), _without(target.steps, dim)
        sums, sums_steps = None, (0,) * index.ndim
        sizes = length, chunk, source.steps[dim], target.steps[dim]
        if add and length > _SHORT_RUN:
            shape = _replaced(index.shape, dim, length // chunk)
            sums = self.empty(shape, wide(source.dtype), order)
            firsts, sums_steps = _replaced(indices.steps, dim, chunk), sums.steps
            chunks = (*arguments.walk(shape, order, *steps, firsts, sums_steps), *sizes, 0)
            kernel = kernel_for("sum_chunks", target)
            self._launch(kernel, sums.size, chunks, sums, source, indices, positions)
        walk = arguments.walk(index.shape, order, *steps, indices.steps, _without(sums_steps, dim))
        rest = (*walk, *sizes, sums_steps[dim]), target, source, sums, indices, positions, add
        self._launch(kernel_for("scatter", target), index.size, *rest)

    def _resolved(self, op: str, index: DeviceArray, dim: int, size: int) -> DeviceArray:
        """Rows along `dim`, with -1 for what is out of range. A broadcast row is kept once."""
        others = [other for other in range(index.ndim) if other != dim]
        for other in others:
            if not index.strides[other]:
                index = index.narrow(other, 0, 1)
        index = index.permute((*others, dim))
        out = self.empty(index.shape, int64)
        walk = walk_over(out, index)
        self._launch("resolve", out.size, walk, out, index, size, self._range_check(op))
        return out
