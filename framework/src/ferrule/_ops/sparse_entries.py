"""Moving a sparse tensor's entries: into order, between layouts, and to and from dense tensors.

Only `assembled` and `sampled` record a gradient. Sorting and matching indices is done on the host,
because the size of the result depends on them. Values stay on their device.
"""

from __future__ import annotations

import math
from typing import Any, cast

import numpy as np

from ferrule._autograd.tape import linear_op
from ferrule._backends.base import HostArray
from ferrule._core.dispatch import cannot_replay, dispatch
from ferrule._core.sparse import Pattern, SparseArray, is_sparse, layout
from ferrule._core.tensor import Storage, Tensor
from ferrule._layout import Shape
from ferrule._ops.embedding_kernels import add_rows, take_rows
from ferrule._ops.views import reshaped

COO: layout = layout.sparse_coo
CSR: layout = layout.sparse_csr
CSC: layout = layout.sparse_csc


class _SparseStorage(Storage):
    """A write to the values is a write to the sparse tensor."""

    def __init__(self, array: SparseArray) -> None:
        super().__init__()
        self._array = array

    def checked_version(self) -> int:
        return super().checked_version() + int(self._array.values._storage.checked_version())


def made(pattern: Pattern, values: Tensor) -> Tensor:
    """A sparse tensor that shares the memory of both."""
    cannot_replay("it uses a sparse tensor")
    array = SparseArray(pattern, values.detach())
    return Tensor._wrap(array, _SparseStorage(array))


def entries(x: Tensor) -> tuple[Pattern, Tensor]:
    """The reverse of `made`."""
    cannot_replay("it uses a sparse tensor")
    array = cast(SparseArray, x._array)
    return array.pattern, array.values


def replace_entries(target: Tensor, source: Tensor) -> None:
    """`target`, and each tensor that `detach` made of it, takes over the entries of `source`."""
    array = cast(SparseArray, target._array)
    target._storage.version += 1 + array.values._storage.checked_version()
    target._storage.note_change()
    array.pattern, array.values = entries(source)


def full(like: Tensor, shape: Shape, value: int = 0) -> Tensor:
    return dispatch("full", shape, like.dtype, value, device=like._array.device)[0]


def _uploaded(indices: Any, like: Tensor) -> Tensor:
    return dispatch("upload", np.asarray(indices, np.int64), device=like._array.device)[0]


def as_matrix(values: Tensor) -> Tensor:
    """A row for each entry."""
    return reshaped(values, (len(values), math.prod(values.shape[1:])))


def _unflattened(matrix: Tensor, shape: Shape) -> Tensor:
    return dispatch("view", matrix, shape)[0]


def picked(values: Tensor, places: HostArray) -> Tensor:
    (rows,) = take_rows(as_matrix(values), _uploaded(places, values), "sparse")
    return _unflattened(rows, (len(places), *values.shape[1:]))


def expanded(starts: Tensor, count: int) -> Tensor:
    """The row of each entry, from where each row starts."""
    marks, ends = full(starts, (count + 1,)), starts[1:]
    dispatch("scatter_", marks, 0, ends, full(ends, ends.shape, 1), True, "sparse")
    return marks.cumsum(0)[:-1]


def coordinates(pattern: Pattern) -> list[Tensor]:
    """For each sparse dimension, where each entry is in it."""
    if pattern.layout is COO:
        whole = slice(0, pattern.nnz, 1)
        dims = range(pattern.sparse_dim)
        return [dispatch("index", pattern.indices[0], (dim, whole))[0] for dim in dims]
    starts, others = pattern.indices
    outer = expanded(starts, pattern.nnz)
    return [outer, others] if pattern.layout is CSR else [others, outer]


def keys(pattern: Pattern) -> Tensor:
    """Each entry's place among the sparse dimensions, counted row by row."""
    flat, *rest = coordinates(pattern)
    for size, index in zip(pattern.shape[1:], rest, strict=False):
        flat = flat * size + index
    return flat


def from_keys(flat: HostArray, values: Tensor, shape: Shape, kind: layout) -> Tensor:
    """A coalesced tensor of this layout. The values of equal keys are added."""
    sizes = shape[: len(shape) - values.ndim + 1]
    if kind is CSC:
        flat, sizes = flat % sizes[1] * sizes[0] + flat // sizes[1], sizes[::-1]
    if not (flat[1:] > flat[:-1]).all():
        flat, places = np.unique(flat, return_inverse=True)
        (sums,) = add_rows(as_matrix(values), _uploaded(places, values), len(flat))
        values = _unflattened(sums, (len(flat), *values.shape[1:]))
    found = np.unravel_index(flat, sizes) if len(flat) else (flat,) * len(sizes)
    parts = [found] if kind is COO else [found[0].searchsorted(np.arange(sizes[0] + 1)), found[1]]
    return made(Pattern(kind, shape, tuple(_uploaded(x, values) for x in parts)), values)


def coalesced(x: Tensor, kind: layout | None = None) -> Tensor:
    """In its own layout, or in another. It may be `x`, or share its values."""
    pattern, values = entries(x)
    if pattern.is_coalesced and kind in (None, pattern.layout):
        return x
    return from_keys(keys(pattern)._read(), values, pattern.shape, kind or pattern.layout)


def emptied(x: Tensor) -> Tensor:
    pattern, values = entries(x)
    nothing = full(values, (0, *values.shape[1:]))
    return from_keys(np.zeros(0, np.int64), nothing, pattern.shape, pattern.layout)


def from_dense(x: Tensor, sparse_dim: int, kind: layout) -> Tensor:
    shape = x._array.shape
    slices = reshaped(x.detach(), (math.prod(shape[:sparse_dim]), *shape[sparse_dim:]))
    flat = dispatch("nonzero", (as_matrix(slices) != 0).any(1))[0]._read()
    return from_keys(flat, picked(slices, flat), shape, kind)


def dense(x: Tensor) -> Tensor:
    pattern, values = entries(x)
    places = math.prod(pattern.shape[: pattern.sparse_dim])
    return _unflattened(add_rows(as_matrix(values), keys(pattern), places)[0], pattern.shape)


def presence(x: Tensor) -> Tensor:
    """A dense tensor that is above zero where `x` has an entry."""
    pattern, values = entries(x)
    return dense(made(pattern, full(values, values.shape, 1)))


def matched(x: Tensor, pattern: Pattern) -> tuple[HostArray, Tensor]:
    """Which of the pattern's entries a sparse tensor has too, and its values there."""
    own, values = entries(coalesced(x, COO))
    have, wanted = keys(own)._read(), keys(pattern)._read()
    places = have.searchsorted(wanted)
    found = np.flatnonzero(np.append(have, -1)[places] == wanted)
    return found, picked(values, places[found])


def values_at(x: Tensor, pattern: Pattern) -> Tensor:
    """What a sparse or dense tensor has at each of the pattern's entries. It may be a view."""
    shape = (pattern.nnz, *pattern.shape[pattern.sparse_dim :])
    if 0 in shape:
        return full(x, shape)
    x = x.detach()
    if is_sparse(x):
        own, values = entries(x)
        if own.is_coalesced and own.is_same(pattern):
            return values.detach()
        if own.sparse_dim == pattern.sparse_dim:
            found, values = matched(x, pattern)
            (rows,) = add_rows(as_matrix(values), _uploaded(found, x), pattern.nnz)
            return _unflattened(rows, shape)
        x = x._densified()
    # Indexing would first copy all of a broadcast tensor, which may be vast.
    strides = x._array.strides[: pattern.sparse_dim]
    x = x[tuple(slice(None) if stride else 0 for stride in strides)]
    if not any(strides):
        return dispatch("expand", x, shape)[0]
    return x[tuple(at for at, stride in zip(coordinates(pattern), strides, strict=True) if stride)]


def _adjoints(pattern: Pattern) -> tuple[Any, Any]:
    """Both are given the indices again, so that the tape checks those for writes."""
    return (
        lambda values, *_: (made(pattern, values),),
        lambda x, *_: (values_at(x, pattern).detach(),),
    )


def assembled(op: str, pattern: Pattern, values: Tensor) -> Tensor:
    """`made`, with a gradient."""
    make, take = _adjoints(pattern)
    return linear_op(op, values, make, take, *pattern.indices)


def sampled(op: str, x: Tensor, pattern: Pattern) -> Tensor:
    """`values_at`, with a gradient that has this pattern."""
    make, take = _adjoints(pattern)
    return linear_op(op, x, take, make, *pattern.indices)
