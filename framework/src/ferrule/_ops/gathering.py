"""Reading and writing along one dimension, at positions that a tensor holds.

A position out of range is an IndexError. So is a negative one, which is often a label for padding,
except in `index_fill` and `take_along_dim`. The kernels count it from the end, as indexing does.
"""

from __future__ import annotations

import math

from ferrule import _dtypes
from ferrule._autograd.tape import Gradients, Needs, linear_op, record
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.fused import Outputs, fused
from ferrule._core.strides import note_row_major
from ferrule._core.tensor import Tensor
from ferrule._layout import Shape
from ferrule._ops.copies import Overwritable, cast, clone, contiguous_format, move, preserve_format
from ferrule._ops.operands import Operand, common_shape, spread
from ferrule._ops.value_checks import require_within
from ferrule._ops.views import broadcast, reshaped, subview, whole_key

__all__ = [
    "gather",
    "index_add",
    "index_copy",
    "index_fill",
    "index_select",
    "scatter",
    "scatter_add",
    "take_along_dim",
]


def positions(op: str, index: Tensor, input: Tensor) -> Tensor:
    """`index` as int64, on the device of `input`."""
    checks.tensors(op, input=input, index=index)
    array, device = index._array, input._array.device
    if array.dtype == _dtypes.int64 and array.device == device:
        return index
    if array.dtype.kind not in "iu":
        raise RuntimeError(f"{op}: index must be integers, got {index.dtype}; convert with .long()")
    return move(cast(index, _dtypes.int64), device)


def _require_in_range(op: str, index: Tensor, size: int) -> None:
    message = f"{op}: {{value}} is out of range for a dimension of size {size}"
    require_within(index, 0, size - 1, IndexError, message)


# These two refuse a negative position. `index` is `given`, or that broadcast.


@fused(widens=False)
def gather_within(x: Tensor, index: Tensor, dim: int, given: Tensor, op: str) -> Outputs:
    _require_in_range(op, given, x._array.shape[dim])
    return dispatch("gather", op, x, dim, index)


@fused(writes=(0,), widens=False)
def scatter_within_(
    target: Tensor, index: Tensor, dim: int, given: Tensor, source: Tensor, add: bool, op: str
) -> Outputs:
    _require_in_range(op, given, target._array.shape[dim])
    return dispatch("scatter_", target, dim, index, source, add, op)


def resized(shape: Shape, dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


def taken(op: str, input: Tensor, dim: int, index: Tensor, given: Tensor | None = None) -> Tensor:
    """The kernel with its gradient. `index` is int64 and has the other sizes of `input`.

    With the positions as they were `given`, it refuses a negative one.
    """
    shape = input._array.shape

    def take(x: Tensor, index: Tensor) -> tuple[Tensor, ...]:
        return dispatch("gather", op, x, dim, index)

    def put_back(grad: Tensor, index: Tensor) -> tuple[Tensor]:
        total = grad.new_zeros(shape)
        dispatch("scatter_", total, dim, index, grad, True, op)
        return (total,)

    def backward(grad: Tensor, _: Needs, index: Tensor) -> Gradients:
        return (linear_op(op, grad, put_back, take, index),)

    if given is None:
        (out,) = take(input, index)
    else:
        out = note_row_major(gather_within(input, index, dim, given, op)[0])
    return record(op, out, (input,), backward, (index,))


def placed(
    op: str,
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    add: bool,
    given: Tensor | None = None,
) -> Tensor:
    """A copy of `input` with `source`, of the shape of `index`, written or added into it."""

    def backward(grad: Tensor, needs: Needs, index: Tensor) -> Gradients:
        remaining = grad
        if needs[0] and not add:
            zeros = spread(op, 0, grad.dtype, index.shape, grad._array.device)
            remaining = placed(op, grad, dim, index, zeros, False)
        covered = _corner(op, "input", grad, index.shape, dim)
        return remaining, taken(op, covered, dim, index) if needs[1] else None

    layout = preserve_format if op == "index_fill" else contiguous_format
    is_own = type(input) is Overwritable
    out = input if is_own else clone(input.detach()._densified(), memory_format=layout)
    target = _corner(op, "input", out, index._array.shape, dim)
    if given is None:
        dispatch("scatter_", target, dim, index, source, add, op)
    else:
        scatter_within_(target, index, dim, given, source, add, op)
    return record(op, out, (input, source), backward, (index,))


def _corner(op: str, name: str, x: Tensor, shape: Shape, whole: int | None) -> Tensor:
    """The part of `x` that an index of this shape covers, with all of the dimension `whole`."""
    own = x._array.shape
    wanted = shape if whole is None or len(own) != len(shape) else resized(shape, whole, own[whole])
    if wanted == own:
        return x
    if len(own) != len(shape) or any(a > b for a, b in zip(wanted, own, strict=True)):
        raise RuntimeError(
            f"{op}: an index of shape {shape} does not fit {name} of shape {x.shape}"
        )
    return subview(x, whole_key(wanted))


def _at_least_1d(x: Tensor) -> Tensor:
    return x if x._array.shape else reshaped(x, (1,))


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """For dim 0 of a matrix, out[i, j] = input[index[i, j], j], and so on."""
    return gathered(input, dim, index, from_end=False)


def gathered(input: Tensor, dim: int, index: Tensor, from_end: bool = True) -> Tensor:
    """`gather`, in which a negative position may count from the end."""
    at, x = _at_least_1d(positions("gather", index, input)), _at_least_1d(input)
    dim = checks.dim("gather", dim, len(input._array.shape))
    x = _corner("gather", "input", x, at._array.shape, dim)
    out = taken("gather", x, dim, at, None if from_end else at)
    return out if at is index or index.shape else reshaped(out, ())


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """Like `gather`, but the other dimensions broadcast. Without `dim`, both are flattened."""
    op = "take_along_dim"
    index = positions(op, indices, input)
    if dim is None:
        return taken(op, input.flatten(), 0, index := index.flatten(), index)
    if not 0 < input.ndim == index.ndim:
        raise RuntimeError(
            f"{op}: shapes {input.shape} and {index.shape} must have one rank above 0"
        )
    dim = checks.dim(op, dim, input.ndim)
    shape = common_shape(op, resized(input.shape, dim, 1), resized(index.shape, dim, 1))
    x, index = (broadcast(op, x, resized(shape, dim, x.shape[dim])) for x in (input, index))
    return taken(op, x, dim, index)


def _source(op: str, input: Tensor, source: Operand, shape: Shape) -> Tensor:
    if not isinstance(source, Tensor):
        number = checks.fitting(op, source, input.dtype)
        return spread(op, number, input.dtype, shape, input._array.device)
    if source._array.dtype != input._array.dtype:
        raise RuntimeError(f"{op}: input is {input.dtype}, but its new values are {source.dtype}")
    return _at_least_1d(source)


def _scattered(op: str, input: Tensor, dim: int, index: Tensor, src: Operand, add: bool) -> Tensor:
    index = _at_least_1d(positions(op, index, input))
    shape, rank = index._array.shape, len(input._array.shape)
    source = _corner(op, "src", _source(op, input, src, shape), shape, None)
    out = placed(op, _at_least_1d(input), checks.dim(op, dim, rank), index, source, add, index)
    return out if rank else reshaped(out, ())


def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: float | None = None,
) -> Tensor:
    """A copy where, for dim 0 of a matrix, out[index[i, j], j] = src[i, j]. The last one wins."""
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise TypeError("scatter: give either src or value")
    return _scattered("scatter", input, dim, index, source, False)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Like `scatter`, but adds, and does so as often as an index repeats."""
    return _scattered("scatter_add", input, dim, index, src, True)


def along(op: str, index: Tensor, shape: Shape, dim: int) -> Tensor:
    """A vector of positions in `dim`, repeated without a copy for all the rest of `shape`."""
    count = math.prod(index._array.shape)
    upright = reshaped(index, (count,) + (1,) * (len(shape) - dim - 1))
    return broadcast(op, upright, resized(shape, dim, count))


def _slices(
    op: str, input: Tensor, dim: int, index: Tensor, from_end: bool
) -> tuple[int, Tensor, Tensor | None]:
    """The `dim`, `index` and `given` of `taken` and `placed`."""
    index = positions(op, index, input)
    shape = input._array.shape
    if len(index._array.shape) > 1 or not shape:
        raise RuntimeError(
            f"{op}: expected a vector of indices into a tensor with dimensions, "
            f"got shapes {index.shape} and {input.shape}"
        )
    dim = checks.dim(op, dim, len(shape))
    if 0 in shape and not from_end:  # The kernel may have no element to look at.
        _require_in_range(op, index, shape[dim])
    return dim, along(op, index, shape, dim), None if from_end else index


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    return taken("index_select", input, *_slices("index_select", input, dim, index, False))


def selected(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`index_select`, in which a negative position counts from the end."""
    return taken("index_select", input, *_slices("index_select", input, dim, index, True))


def _slices_placed(
    op: str, input: Tensor, dim: int, index: Tensor, new: Operand, add: bool
) -> Tensor:
    dim, index, given = _slices(op, input, dim, index, op == "index_fill")
    source = _source(op, input, new, shape := index._array.shape)
    if source._array.shape != shape:
        raise RuntimeError(f"{op}: source must have shape {index.shape}, got {source.shape}")
    return placed(op, input, dim, index, source, add, given)


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor:
    """A copy with slice i of `alpha * source` added to slice index[i]."""
    scaled = source if alpha == 1 else source * alpha
    return _slices_placed("index_add", input, dim, index, scaled, True)


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy in which slice index[i] is slice i of `source`."""
    return _slices_placed("index_copy", input, dim, index, source, False)


def index_fill(input: Tensor, dim: int, index: Tensor, value: float) -> Tensor:
    """A copy with `value` in the slices that `index` names."""
    return _slices_placed("index_fill", input, dim, index, value, False)
