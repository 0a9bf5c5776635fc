"""The diagonals of matrices."""

from __future__ import annotations

from ferrule._core import checks
from ferrule._core.sparse import require_dense
from ferrule._core.tensor import Tensor
from ferrule._ops.aliasing import linked_copy
from ferrule._ops.autocast import raised
from ferrule._ops.creation import arange
from ferrule._ops.views import can_view, key_along, movedim, reshaped, subview

__all__ = ["diag", "diag_embed", "diagonal", "trace"]


def _places(op: str, matrices: Tensor, offset: int) -> tuple[Tensor, Tensor]:
    """The rows and the columns of a diagonal."""
    offset = checks.integer(op, "offset", offset)
    top, left = max(-offset, 0), max(offset, 0)
    steps = arange(min(matrices.shape[-2] - top, matrices.shape[-1] - left), device=matrices.device)
    return steps + top, steps + left


def _check_matrix(op: str, input: Tensor) -> None:
    checks.tensors(op, input=input)
    if input.ndim != 2:
        raise RuntimeError(f"{op}: expected a matrix, got shape {input.shape}")


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal of two dimensions, which becomes the last dimension."""
    checks.tensors("diagonal", input=input)
    rank = len(input._array.shape)
    first, second = checks.dims("diagonal", (dim1, dim2), rank)
    offset = checks.integer("diagonal", "offset", offset)
    require_dense("diagonal", input)
    if input._array.strides[first] < input._array.strides[second]:
        first, second, offset = second, first, -offset
    is_last = (first, second) == (rank - 2, rank - 1)
    matrices = input if is_last else movedim(input, (first, second), (-2, -1))
    *batch, rows, columns = matrices._array.shape
    top, left = max(-offset, 0), max(offset, 0)
    count, flat = max(min(rows - top, columns - left), 0), (*batch, rows * columns)
    elements = reshaped(matrices if can_view(matrices, flat) else linked_copy(matrices), flat)
    start = top * columns + left if count else 0
    run = slice(start, start + max((count - 1) * (columns + 1) + 1, 0), columns + 1)
    return subview(elements, key_along(flat, rank - 2, run))


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix with this vector on a diagonal, or a diagonal of this matrix."""
    checks.tensors("diag", input=input)
    if input.ndim != 1:
        _check_matrix("diag", input)
        return input[_places("diag", input, diagonal)]
    size = len(input) + abs(checks.integer("diag", "diagonal", diagonal))
    out = input.new_zeros(size, size)
    out[_places("diag", out, diagonal)] = input
    return out


def diag_embed(input: Tensor) -> Tensor:
    """A diagonal matrix for each vector along the last dimension."""
    checks.tensors("diag_embed", input=input)
    input = input._densified()
    shape = input._array.shape
    size = shape[checks.real_dim("diag_embed", -1, len(shape))]
    out = input.new_zeros(*shape, size)
    diagonal(out, 0, -2, -1).copy_(input)
    return out


def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    _check_matrix("trace", input)
    return diag(*raised(input, only_on="cpu")).sum()


def fill_diagonal_(input: Tensor, fill_value: float) -> Tensor:
    """Writes one value along a matrix's diagonal."""
    _check_matrix("fill_diagonal_", input)
    input[_places("fill_diagonal_", input, 0)] = fill_value
    return input
