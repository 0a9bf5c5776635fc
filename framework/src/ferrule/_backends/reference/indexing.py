"""Finding elements, and moving them by their positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule._backends.base import HostArray
from ferrule._backends.reference.arrays import Arrays, quiet, widened
from ferrule._dtypes import HALVES


def check_range(op: str, index: HostArray, size: int) -> None:
    if index.size:
        # A broadcast index is looked at only once.
        distinct = index[(*(slice(None) if stride else 0 for stride in index.strides), ...)]
        for extreme in (distinct.min(), distinct.max()):
            if not -size <= extreme < size:
                raise IndexError(f"{op}: {extreme} is out of range for a dimension of size {size}")


def refuse_outside(
    values: HostArray, low: float, high: float, error: type[Exception], message: str
) -> None:
    """See `check_within`."""
    if values.size and not low <= values.min() <= values.max() <= high:
        wrong = values[~((values >= low) & (values <= high))]
        raise error(message.format(value=wrong[0]))


def _key(dim: int, index: HostArray) -> tuple[HostArray, ...]:
    key: list[HostArray] = list(np.indices(index.shape, sparse=True))
    key[dim] = index
    return tuple(key)


def _whole_slices(dim: int, index: HostArray) -> HostArray | None:
    """The index as a vector, if it is only broadcast along the other dimensions."""
    others = [one for one in range(index.ndim) if one != dim]
    if not index.size or any(index.strides[one] and index.shape[one] > 1 for one in others):
        return None
    return index[tuple(0 if one in others else slice(None) for one in range(index.ndim))]


class Indexing(Arrays):
    @widened
    def argsort(self, x: HostArray, descending: bool) -> HostArray:
        if not descending:
            return x.argsort(kind="stable")
        backwards = x[..., ::-1].argsort(kind="stable")[..., ::-1]
        return np.asarray(x.shape[-1] - 1 - backwards, order="C")

    def nonzero(self, mask: HostArray) -> HostArray:
        return np.flatnonzero(mask)

    def gather(self, op: str, x: HostArray, dim: int, index: HostArray) -> HostArray:
        check_range(op, index, x.shape[dim])
        if (vector := _whole_slices(dim, index)) is not None:
            # `take` is the faster, but first copies all of an array that has gaps.
            return (
                x.take(vector, dim) if x.flags.c_contiguous else x[(slice(None),) * dim + (vector,)]
            )
        return x[_key(dim, index)]

    @quiet
    def scatter_(
        self, target: HostArray, dim: int, index: HostArray, source: HostArray, add: bool, op: str
    ) -> None:
        check_range(op, index, target.shape[dim])
        vector = _whole_slices(dim, index)
        key: Any = _key(dim, index) if vector is None else (slice(None),) * dim + (vector,)
        if not add:
            target[key] = source
        elif vector is not None and len(np.unique(vector % target.shape[dim])) == len(vector):
            target[key] += source
        elif target.dtype.char in HALVES:
            total = target.astype(np.float32)
            np.add.at(total, key, source.astype(np.float32))
            target[...] = total
        else:
            np.add.at(target, key, source)
