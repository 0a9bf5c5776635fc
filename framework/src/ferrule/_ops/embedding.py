"""Vectors for class numbers."""

from __future__ import annotations

import math

from ferrule._autograd.grad_mode import no_grad
from ferrule._autograd.tape import Gradients, Needs, linear_op, needs_grad, record
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.pending import flush_for
from ferrule._core.sparse import Pattern
from ferrule._core.tensor import Tensor
from ferrule._dtypes import int64
from ferrule._layout import Shape
from ferrule._ops import embedding_kernels as kernels
from ferrule._ops.copies import cast
from ferrule._ops.creation import arange, ones
from ferrule._ops.sparse_entries import COO, assembled
from ferrule._ops.value_checks import require_classes
from ferrule._ops.views import reshaped


def as_indices(op: str, name: str, numbers: Tensor) -> Tensor:
    """As int64."""
    if not isinstance(numbers, Tensor):
        checks.tensors(op, **{name: numbers})
    if numbers._array.dtype.kind not in "iu":
        raise RuntimeError(
            f"{op}: {name} must be integers, got {numbers.dtype}; convert with .long()"
        )
    return cast(numbers, int64)


def rows_at(
    op: str, table: Tensor, index: Tensor, frozen: int | None = None, averaged: bool = False
) -> Tensor:
    """The row `frozen` gets no gradient. If `averaged`, a row gets the mean over its uses."""
    rows = table._array.shape[0]

    def take(table: Tensor, index: Tensor) -> tuple[Tensor, ...]:
        return kernels.take_rows(table, index, op)

    def backward(grad: Tensor, _: Needs, index: Tensor) -> Gradients:
        total = linear_op(op, grad, lambda x, at: kernels.add_rows(x, at, rows), take, index)
        if averaged:
            each = ones(len(index), 1, dtype=grad.dtype, device=grad.device)
            total = total / kernels.add_rows(each, index, rows)[0].clamp(min=1)
        if frozen is not None:
            total[frozen] = 0
        return (total,)

    return record(op, take(table, index)[0], (table,), backward, (index,))


def sparse_gradient(grad: Tensor, index: Tensor, shape: Shape, frozen: int | None) -> Tensor:
    """An entry for each use of a row but `frozen`."""
    grad = grad._densified()
    if frozen is not None:
        flush_for([grad])  # Sizes vary from here on, and a compiled graph's must not.
        kept = (index != frozen).nonzero()[:, 0]
        index, grad = index[kept], rows_at("embedding", grad, kept)
    (indices,) = dispatch("view", index, (1, len(index)))
    (indices,) = dispatch("copy", indices, int64, (0, 1))  # The caller may refill its batch.
    return assembled("embedding", Pattern(COO, shape, (indices,), False), grad)


def _sparse_rows_at(table: Tensor, index: Tensor, frozen: int | None) -> Tensor:
    shape = table._array.shape

    def backward(grad: Tensor, _: Needs, index: Tensor) -> Gradients:
        return (sparse_gradient(grad, index, shape, frozen),)

    (out,) = kernels.take_rows(table, index, "embedding")
    return record("embedding", out, (table,), backward, (index,))


def padding_row(op: str, padding_idx: int | None, rows: int) -> int | None:
    """Counts from the front."""
    if padding_idx is None:
        return None
    if not -rows <= checks.integer(op, "padding_idx", padding_idx) < rows:
        raise ValueError(f"{op}: padding_idx {padding_idx} is out of range for {rows} rows")
    return padding_idx % rows


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The row of `weight` for each integer. With `max_norm`, long rows first shrink in place.

    The arguments and shapes are those of `nn.Embedding`.
    """
    if sparse and scale_grad_by_freq and needs_grad(weight):
        raise RuntimeError("embedding: scale_grad_by_freq needs sparse=False")
    index = as_indices("embedding", "indices", input)
    shape = index._array.shape
    index = reshaped(index, (math.prod(shape),))
    checks.floats("embedding", weight=weight)
    if len(table := weight._array.shape) != 2:
        raise RuntimeError(f"embedding: expected a weight with 2 dimensions, got {weight.shape}")
    frozen = padding_row("embedding", padding_idx, table[0])
    if max_norm is not None:
        _shrink_rows(weight, index, max_norm, norm_type)
    if sparse:
        out = _sparse_rows_at(weight, index, frozen)
    else:
        out = rows_at("embedding", weight, index, frozen, scale_grad_by_freq)
    return reshaped(out, (*shape, table[1]))


@no_grad()
def _shrink_rows(weight: Tensor, index: Tensor, max_norm: float, norm_type: float) -> None:
    rows = rows_at("embedding", weight, index)
    norms = rows.norm(norm_type, 1, True)
    rows = rows * (max_norm / (norms + 1e-7)).masked_fill(norms <= max_norm, 1)
    dispatch("scatter_", weight, 0, index[:, None].expand(rows.shape), rows, False, "embedding")


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Adds a last dimension, of int64. Without `num_classes`, this reads the largest number.

    The integers in `tensor`, of shape (...), become (..., num_classes).
    """
    index = as_indices("one_hot", "classes", tensor).reshape(tensor.numel())
    if checks.integer("one_hot", "num_classes", num_classes) == -1:
        if not len(index):
            raise RuntimeError("one_hot: an empty tensor needs num_classes")
        num_classes = max(int(index.max()), 0) + 1
    require_classes("one_hot", index, num_classes)
    out = cast(index[:, None] == arange(num_classes, device=index.device), int64)
    return out.reshape(*tensor.shape, num_classes)
