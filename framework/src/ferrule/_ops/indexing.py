"""`tensor[key]`, for reading and for assignment.

Integers, slices and None give a view first. Index arrays and masks then choose from that view:
their dimensions are brought together and flattened, so that one gather or scatter does the rest.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ferrule import _dtypes
from ferrule._autograd.tape import needs_grad
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.fused import Outputs, fused
from ferrule._core.sparse import is_sparse
from ferrule._core.strides import are_unpermuted, is_layout_known, likely_strides, note_order
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS
from ferrule._layout import Key, Shape, broadcast_shape, elementwise_order, is_descending
from ferrule._modes import modes
from ferrule._ops.choices import masked_fill
from ferrule._ops.copies import cast, clone, move
from ferrule._ops.creation import arange, tensor
from ferrule._ops.gathering import along, placed, taken
from ferrule._ops.inplace import update, write
from ferrule._ops.joining import stack
from ferrule._ops.logic import truth
from ferrule._ops.operands import Operand, spread
from ferrule._ops.views import broadcast, can_view, permuted, position, reshaped, subview, whole_key

__all__ = ["masked_select", "nonzero"]

_ALL = slice(None)
_NESTED = (list, tuple, range, np.ndarray, Tensor)
_ASSIGNMENT = "index assignment"
_NOT_A_VIEW = "in an export to ONNX, a tensor as an index gives a copy and not a view"


class _Chooser(NamedTuple):
    """An index array or a mask, and the dimensions of the view that it chooses from."""

    values: Tensor
    dims: range


def _item(item: Any, device: str) -> Any:
    """None, ..., a slice, an int, or a tensor of int64 or bool."""
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    if isinstance(item, Tensor):
        array = item._array
        if array.dtype in (_dtypes.int64, _dtypes.bool_) and array.shape and array.device == device:
            return item
    elif isinstance(item, np.integer):
        return int(item)
    elif isinstance(item, bool | np.bool_ | list | tuple | range | np.ndarray):
        values = np.asarray(item)
        empty = not (values.size or isinstance(item, np.ndarray))
        counts = empty or (values.dtype.kind in "iu" and values.dtype != _dtypes.uint8)
        item = tensor(values, dtype=_dtypes.int64 if counts else None)
    if not isinstance(item, Tensor) or item.dtype.char in FLOATS:
        got = f"{item.dtype} values" if isinstance(item, Tensor) else type(item).__name__
        raise TypeError(
            f"index: expected integers, slices, None, ... or arrays of integers or bools, got {got}"
        )
    if item.dtype.kind == "b":
        return move(item, device)
    if item.dtype == _dtypes.uint8:
        raise IndexError(
            "index: uint8 is a mask in PyTorch and positions in NumPy; convert it to bool or int64"
        )
    return move(cast(item, _dtypes.int64), device) if item.shape or modes.exporting else int(item)


def _width(item: Any) -> int:
    """How many dimensions an item stands for."""
    if item is None or item is Ellipsis:
        return 0
    return len(item._array.shape) if isinstance(item, Tensor) and _is_mask(item) else 1


def _is_mask(x: Tensor) -> bool:
    return x._array.dtype.kind == "b"


def _items(input: Tensor, key: Any) -> list[Any]:
    """With ... spelt out, so that all dimensions are accounted for."""
    device, shape = input._array.device, input._array.shape
    if type(key) is list and len(key) < 32 and any(isinstance(x, _NESTED) for x in key):
        raise IndexError(
            "index: a short list of sequences or tensors is an index for each dimension in PyTorch "
            "and one array in NumPy; give a tuple or a tensor"
        )
    items = [_item(item, device) for item in (key if isinstance(key, tuple) else (key,))]
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
    given = sum(map(_width, items))
    if len(ellipses) > 1:
        raise IndexError("index: only one ... is allowed")
    if given > len(shape):
        raise IndexError(f"index: got {given} indices for a tensor of shape {shape}")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [_ALL] * (len(shape) - given)
    return items


def _slice(item: slice, size: int) -> slice:
    start, stop, step = item.indices(size)
    if step < 0:
        raise ValueError(f"index: a slice's step must be positive, got {step}; reverse with flip()")
    return slice(start, max(start, stop), min(step, size or 1))


def _parse(input: Tensor, key: Any) -> tuple[Tensor, list[_Chooser]]:
    shape = input._array.shape
    if (plain := _basic(shape, key)) is not None:
        return subview(input, plain), []
    sizes = iter(shape)
    basic: list[int | slice | None] = []
    choosers = []
    for item in _items(input, key):
        if item is None:
            basic.append(None)
        elif type(item) is slice:
            basic.append(_slice(item, next(sizes)))
        elif type(item) is int:
            basic.append(position("index", item, next(sizes)))
        else:
            covered = tuple(itertools.islice(sizes, _width(item)))
            if _is_mask(item) and item._array.shape != covered:
                raise IndexError(
                    f"index: a mask of shape {item.shape} does not fit sizes {covered}"
                )
            first = len(basic) - list(map(type, basic)).count(int)
            choosers.append(_Chooser(item, range(first, first + len(covered))))
            basic += whole_key(covered)
    if choosers and tuple(basic) == whole_key(shape) and not is_sparse(input):
        return input, choosers
    return subview(input, tuple(basic)), choosers


def _true_positions(mask: Tensor) -> Tensor:
    return dispatch("nonzero", reshaped(mask, (mask.numel(),)))[0]


@fused()
def flat_index(indices: list[Tensor], sizes: Shape, shape: Shape) -> Outputs:
    """Positions among dimensions of these sizes, counted row by row. All broadcast to `shape`."""
    flat = indices[0].new_zeros(shape)
    for index, size in zip(indices, sizes, strict=True) if 0 not in shape else ():
        # Looking each position up checks its range and counts it from the front, on the device.
        checked = taken("index", arange(size, device=index.device), 0, index.flatten())
        flat = flat * size + reshaped(checked, index.shape)
    return (flat,)


def _flat_index(sizes: Shape, found: list[_Chooser], shape: Shape) -> Tensor:
    """Positions among all the dimensions chosen from."""
    if len(found) == 1:
        return found[0].values
    covered = tuple([math.prod(sizes[dims.start : dims.stop]) for _, dims in found])
    return flat_index([index for index, _ in found], covered, shape)[0]


@functools.lru_cache(maxsize=1024)
def _arrangement(
    sizes: Shape, choosers: tuple[tuple[range, bool], ...]
) -> tuple[Shape | None, Shape, int]:
    """From the dimensions of each chooser, and whether it is an array and not one integer.

    Gives the order that brings those together, if it is another, the shape with them as one, and
    which one that is. It is the first if the arrays are apart.
    """
    chosen = [dim for dims, _ in choosers for dim in dims]
    others = [dim for dim in range(len(sizes)) if dim not in chosen]
    starts = [dims.start for dims, is_array in choosers if is_array]
    are_together = starts and all(dim in chosen for dim in range(starts[0], starts[-1]))
    at = sum(dim < starts[0] for dim in others) if are_together else 0
    order = (*others[:at], *chosen, *others[at:])
    merged = [sizes[dim] for dim in others]
    merged.insert(at, math.prod(sizes[dim] for dim in chosen))
    return None if order == tuple(range(len(sizes))) else order, tuple(merged), at


class _Choice(NamedTuple):
    source: Tensor  # the view, with the dimensions chosen from next to each other
    merged: Shape  # its shape with those as one
    dim: int  # which one that is
    places: Tensor  # for `gather` from that shape
    shape: Shape  # of the result


def _choice(view: Tensor, choosers: list[_Chooser]) -> _Choice:
    sizes = view._array.shape
    kinds = tuple([(dims, bool(x._array.shape) or _is_mask(x)) for x, dims in choosers])
    order, merged, at = _arrangement(sizes, kinds)
    found = [_Chooser(_true_positions(x) if _is_mask(x) else x, dims) for x, dims in choosers]
    picks = broadcast_shape(*[x._array.shape for x, _ in found])
    if picks is None:
        shapes = ", ".join(str(x.shape) for x, _ in found)
        raise IndexError(f"index: arrays of shapes {shapes} do not broadcast")
    shape = merged[:at] + picks + merged[at + 1 :]
    # To bring the dimensions together may take a copy of all, which a few elements do not repay.
    if (
        order is not None
        and not (at or modes.exporting or 0 in shape)
        and 4 * math.prod(picks) < merged[0]
        and are_unpermuted([x for x, _ in found])
    ):
        found, picks = _with_those_between(view, found, picks)
        end = found[-1].dims.stop
        order, merged = None, (math.prod(sizes[:end]), *sizes[end:])
    source = view if order is None else permuted(view, order)
    return _Choice(
        source, merged, at, along("index", _flat_index(sizes, found, picks), merged, at), shape
    )


def _with_those_between(
    view: Tensor, found: list[_Chooser], picks: Shape
) -> tuple[list[_Chooser], Shape]:
    """Also takes all of each other dimension before the last that is chosen from."""
    sizes, device = view._array.shape, view._array.device
    chosen = {dim for _, dims in found for dim in dims}
    skipped = [dim for dim in range(found[-1].dims.stop) if dim not in chosen]
    ones = (1,) * len(skipped)
    found = [_Chooser(reshaped(x, x._array.shape + ones), dims) for x, dims in found]
    for place, dim in enumerate(skipped, 1):
        every = reshaped(arange(sizes[dim], device=device), (sizes[dim], *ones[place:]))
        found.append(_Chooser(every, range(dim, dim + 1)))
    found.sort(key=lambda chooser: (chooser.dims.start, chooser.dims.stop))
    return found, (*picks, *(sizes[dim] for dim in skipped))


def _basic(shape: Shape, key: Any) -> Key | None:
    """A quick reading of the commonest keys: integers and slices, with one ... at most."""
    items = key if type(key) is tuple else (key,)
    basic: list[int | slice | None] = []
    skipped = None
    for item in items:
        if item is Ellipsis and skipped is None:
            skipped = shape[len(basic) : len(basic) + max(len(shape) - len(items) + 1, 0)]
            basic += whole_key(skipped)
        elif len(basic) == len(shape):
            return None
        elif type(item) is slice:
            basic.append(_slice(item, shape[len(basic)]))
        elif type(item) is int and -(size := shape[len(basic)]) <= item < size:
            basic.append(item % size)
        else:
            return None
    return (*basic, *whole_key(shape)[len(basic) :])


def getitem(input: Tensor, key: Any) -> Tensor:
    view, choosers = _parse(input, key)
    if not choosers:
        return view
    source, merged, dim, index, shape = _choice(view, choosers)
    out = taken("index", reshaped(source, merged), dim, index)
    if modes.exporting and all(not (x.shape or _is_mask(x)) for x, _ in choosers):
        out._storage.read_only = _NOT_A_VIEW
    out = reshaped(out, shape)
    if are_unpermuted([view, *[x for x, _ in choosers]]):
        return out
    return _in_pytorchs_order(out, view, choosers, dim)


def _in_pytorchs_order(out: Tensor, view: Tensor, choosers: list[_Chooser], at: int) -> Tensor:
    """That of an elementwise op on the indices and on the dimensions that they leave alone."""
    chosen = {dim for _, dims in choosers for dim in dims}
    strides = likely_strides(view)
    if is_descending(strides) and not is_layout_known(view):
        strides = view._array.strides  # `out` is row-major, and would hide the doubt.
    kept = [step for dim, step in enumerate(strides) if dim not in chosen]
    after, indices = len(kept) - at, [x for x, _ in choosers if not _is_mask(x)]
    layouts = (
        (out._array.shape, (*kept[:at], *[0] * (out.ndim - len(kept)), *kept[at:])),
        *(((*x.shape, *[1] * after), (*likely_strides(x), *[0] * after)) for x in indices),
    )
    # There, even a dimension of size 1 can change the order of the others.
    known = 1 not in out.shape and all(map(is_layout_known, (view, *indices)))
    return note_order(out, elementwise_order(out._array.shape, layouts), known)


def _new_values(input: Tensor, value: Any) -> Operand:
    if isinstance(value, list | tuple | np.ndarray):
        value = tensor(value, dtype=input.dtype)
    if not isinstance(value, Tensor):
        return checks.scalar(_ASSIGNMENT, value)
    # Leading dimensions of size 1 are allowed beyond those of the target.
    leading = next((dim for dim, size in enumerate(value.shape) if size != 1), value.ndim)
    return move(reshaped(value, value.shape[leading:]) if leading else value, input._array.device)


def setitem(input: Tensor, key: Any, value: Any) -> None:
    view, choosers = _parse(input, key)
    new = _new_values(input, value)
    if not choosers:
        write(_ASSIGNMENT, view, new)
        return
    (mask, dims), *others = choosers
    if not others and mask.dtype.kind == "b" and not getattr(new, "shape", ()):
        # No shape depends on the mask's values here, so this does not split a graph.
        mask = reshaped(clone(mask), mask.shape + (1,) * (view.ndim - dims.stop))
        new = spread(_ASSIGNMENT, new, view.dtype, (), view._array.device)
        update(_ASSIGNMENT, masked_fill, view, mask, new)
        return
    _scatter(_choice(view, choosers), new)


def _scatter(choice: _Choice, new: Operand) -> None:
    target, merged, dim, index, shape = choice
    source = reshaped(
        spread(_ASSIGNMENT, new, target.dtype, shape, target._array.device), index.shape
    )
    overlaps = target._storage in (source._storage, index._storage)
    is_plain = not (overlaps or target._storage.twins or target._data_alias)
    if needs_grad(target) or needs_grad(source) or not is_plain or not can_view(target, merged):
        result = placed("index", reshaped(target, merged), dim, index, source, False)
        write(_ASSIGNMENT, target, reshaped(result, target.shape), derived=True)
    else:
        dispatch("scatter_", reshaped(target, merged), dim, index, source, False, "index")


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where the mask is true. The two broadcast."""
    checks.tensors("masked_select", input=input, mask=mask)
    shape = broadcast_shape(input.shape, mask.shape)
    if shape is None or mask.dtype.kind != "b":
        raise RuntimeError(
            f"masked_select: expected a bool mask that broadcasts with shape {input.shape}, "
            f"got {mask.dtype} of shape {mask.shape}"
        )
    return getitem(*(broadcast("masked_select", x, shape) for x in (input, mask)))


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """A row of indices for each element other than zero, or a vector for each dimension."""
    flat, shape = _true_positions(truth("nonzero", input)), input.shape
    columns = tuple(flat // math.prod(shape[dim + 1 :]) % size for dim, size in enumerate(shape))
    if as_tuple:
        return columns or (flat,)
    return note_order(stack(columns, 1), (1, 0)) if columns else flat.new_zeros(len(flat), 0)
