"""Numbers and tables that follow the batch size, found by comparing recordings at several."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule import _layout
from ferrule._graph.trees import key_of
from ferrule.onnx._types import Array


class Unexplained(Exception):
    """Something differs between the recordings, in no way that is known here."""


@dataclass(frozen=True)
class Size:
    """factor * batch + offset."""

    factor: int
    offset: int = 0

    def at(self, batch: int) -> int:
        return self.factor * batch + self.offset


@dataclass(frozen=True, eq=False)
class Rows:
    """A table with a part for each sample, each `step` more than the last, as from arange(batch).

    `first` and `step` have the shape (outer, 1, inner). With no `step`, all the parts are equal.
    """

    first: Array
    step: Array | None
    shape: tuple[int | Size, ...]


def merged(versions: Sequence[Any], batches: Sequence[int]) -> Any:
    """One thing that stands for what each recording had."""
    first = versions[0]
    if any(type(x) is not type(first) for x in versions):
        raise Unexplained
    if isinstance(first, np.ndarray):
        return _table(versions, batches)
    if all(key_of(x) == key_of(first) for x in versions):
        return first
    if type(first) in (tuple, list, _layout.Size) and len(set(map(len, versions))) == 1:
        items = [merged(parts, batches) for parts in zip(*versions, strict=True)]
        return items if type(first) is list else tuple(items)
    if isinstance(first, slice):
        return slice(*merged([(x.start, x.stop, x.step) for x in versions], batches))
    if type(first) in (int, float) and all(float(x).is_integer() for x in versions):
        factor = int(versions[1] - first) // (batches[1] - batches[0])
        size = Size(factor, int(first) - factor * batches[0])
        if [size.at(batch) for batch in batches] == list(versions):
            return size
    raise Unexplained


def _table(versions: Sequence[Array], batches: Sequence[int]) -> Array | Rows:
    first = versions[0]
    if all(np.array_equal(x, first, equal_nan=True) for x in versions):
        return first
    each = first.size // batches[0]
    if not each or any(x.size != each * batch for x, batch in zip(versions, batches, strict=True)):
        raise Unexplained
    shape = merged([x.shape for x in versions], batches)
    axis, size = next((at, x) for at, x in enumerate(shape) if isinstance(x, Size))
    # Where the batch shares its axis, as with heads, it may be the outer part or the inner.
    before = math.prod(shape[:axis])
    for outer in (before, before * size.factor):
        parts = [x.reshape(outer, batch, -1) for x, batch in zip(versions, batches, strict=True)]
        if rows := _rows(parts, shape):
            return rows
    raise Unexplained


def _rows(parts: Sequence[Array], shape: tuple[int | Size, ...]) -> Rows | None:
    start, second = parts[0][:, :1], parts[0][:, 1:2]
    if all(np.array_equal(x, np.broadcast_to(start, x.shape), equal_nan=True) for x in parts):
        return Rows(start, None, shape)
    if start.dtype.kind == "b" or not all(np.isfinite(x).all() for x in parts):
        return None
    step = second - start
    expected = (start + np.arange(x.shape[1]).astype(x.dtype)[:, None] * step for x in parts)
    return Rows(start, step, shape) if all(map(np.array_equal, parts, expected)) else None
