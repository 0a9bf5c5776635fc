"""What a sparse tensor has in the place of an array: dense tensors of indices and of values."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from ferrule._layout import Shape, dense_layout
from ferrule._modes import watchers

# No dense tensor that the user has not asked for by name stands in for a larger sparse one.
MAX_DENSE_BYTES = 256 << 20


class layout(enum.Enum):
    """How a tensor stores its elements."""

    strided, sparse_coo, sparse_csr, sparse_csc = range(4)

    def __repr__(self) -> str:
        return f"ferrule.{self.name}"

    __str__ = __repr__


INDEX_NAMES = {
    layout.sparse_coo: ("indices",),
    layout.sparse_csr: ("crow_indices", "col_indices"),
    layout.sparse_csc: ("ccol_indices", "row_indices"),
}


class Pattern(NamedTuple):
    """Where the entries are."""

    layout: layout
    shape: Shape
    indices: tuple[Any, ...]  # tensors of int64, as in INDEX_NAMES
    is_coalesced: bool = True  # The entries are in order, and no two have one place.

    @property
    def sparse_dim(self) -> int:
        """How many leading dimensions the indices cover. An entry spans the others."""
        return len(self.indices[0]) if self.layout is layout.sparse_coo else 2

    @property
    def nnz(self) -> int:
        return int(self.indices[-1].shape[-1])

    def is_same(self, other: Pattern) -> bool:
        """Whether it has the very same indices, which takes no look at them."""
        pairs = zip(self.indices, other.indices, strict=True)
        return self[:2] == other[:2] and all(a._array is b._array for a, b in pairs)


class SparseArray:
    """Has the strides of a row-major array, so that ops can plan as they do for any other."""

    def __init__(self, pattern: Pattern, values: Any) -> None:
        watchers.add(SparseArray)  # Until now, `dispatch` did not need to look for one.
        self.pattern, self.values = pattern, values  # The values have no history.
        self.shape, self.dtype, self.device = pattern.shape, values.dtype, values._array.device
        self.strides = dense_layout(self.shape, None, self.dtype.itemsize)[1]

    def parts(self) -> dict[str, Any]:
        """Its dense tensors, by name."""
        names = (*INDEX_NAMES[self.pattern.layout], "values")
        return dict(zip(names, (*self.pattern.indices, self.values), strict=True))


def is_sparse(value: object) -> bool:
    """Whether it is a tensor of any sparse layout."""
    return type(getattr(value, "_array", None)) is SparseArray


def first_sparse(args: Iterable[Any]) -> Any:
    """The first sparse tensor among a kernel's arguments, or None."""
    for arg in args:
        if type(getattr(arg, "_array", None)) is SparseArray:
            return arg
        if type(arg) is list and (found := first_sparse(arg)) is not None:
            return found
    return None


def require_dense(op: str, tensor: Any) -> None:
    if is_sparse(tensor):
        raise TypeError(f"{op}: this tensor is sparse; use .to_dense() or .values()")


def require_small(tensor: Any, problem: str, advice: str) -> None:
    """Comes before a dense tensor of this sparse one's shape is made unasked."""
    if (size := math.prod(tensor.shape) * tensor.dtype.itemsize) > MAX_DENSE_BYTES:
        raise RuntimeError(
            f"{problem}, and a dense tensor of shape {tuple(tensor.shape)} would take "
            f"{math.ceil(size / 2**20):,} MiB, over the limit of {MAX_DENSE_BYTES >> 20}; {advice}"
        )
