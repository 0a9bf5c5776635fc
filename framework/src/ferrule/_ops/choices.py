"""Ops that take each element from one operand or another."""

from __future__ import annotations

import math
from typing import Any, overload

import numpy as np

from ferrule import _backends
from ferrule._autograd.tape import Gradients, Needs, linear_op, record
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.fused import Outputs, fused
from ferrule._core.strides import follow_layout
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS, finfo
from ferrule._modes import modes
from ferrule._ops import chains
from ferrule._ops.copies import Overwritable, clone
from ferrule._ops.operands import Operand, align, common_dtype, common_shape, spread
from ferrule._ops.views import broadcast

__all__ = [
    "clamp",
    "clamp_max",
    "clamp_min",
    "masked_fill",
    "maximum",
    "minimum",
    "nan_to_num",
    "tril",
    "triu",
    "where",
]


def _check_mask(op: str, name: str, mask: Tensor) -> None:
    if not isinstance(mask, Tensor):
        checks.tensors(op, **{name: mask})
    if mask._array.dtype.kind != "b":
        raise RuntimeError(f"{op}: {name} must be bool, got {mask.dtype}; convert with .bool()")


def _choose(op: str, mask: Tensor, a: Tensor, b: Tensor) -> Tensor:
    def backward(grad: Tensor, needs: Needs, mask: Tensor) -> Gradients:
        return (
            where(mask, grad, 0) if needs[0] else None,
            where(mask, 0, grad) if needs[1] else None,
        )

    (out,) = dispatch("where", broadcast(op, mask, a._array.shape), a, b)
    return record(op, out, (a, b), backward, (mask,))


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    """`input` where the condition holds, and `other` elsewhere. With neither, where it holds."""
    if input is None and other is None:
        checks.tensors("where", condition=condition)
        return condition.nonzero(as_tuple=True)
    _check_mask("where", "condition", condition)
    dtype, device = common_dtype("where", input, other), condition._array.device
    shapes = [x._array.shape for x in (condition, input, other) if isinstance(x, Tensor)]
    shape = common_shape("where", *shapes)
    a, b = (
        spread("where", input, dtype, shape, device),
        spread("where", other, dtype, shape, device),
    )
    return _choose("where", condition, a, b)


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """A copy with `value` where the mask is true."""
    checks.tensors("masked_fill", input=input)
    _check_mask("masked_fill", "mask", mask)
    array = input._array
    dtype, device = array.dtype, array.device
    if not isinstance(value, Tensor):
        checks.fitting("masked_fill", value, dtype)
    shape = common_shape("masked_fill", array.shape, mask._array.shape)
    a, b = (
        spread("masked_fill", value, dtype, shape, device),
        broadcast("masked_fill", input, shape),
    )
    if (
        type(b) is Overwritable
        and _backends.get(device).fuses("fill_where_", dtype)
        and not modes.tracer
    ):
        dispatch("fill_where_", b, broadcast("masked_fill", mask, shape), a)
        return b
    return _row_major_in_pytorch(_choose("masked_fill", mask, a, b))


def _row_major_in_pytorch(out: Tensor) -> Tensor:
    storage = out._storage
    storage.layout, storage.is_row_major_in_pytorch, storage.is_plain = None, True, True
    return out


def _extreme(op: str, input: Operand, other: Operand) -> Tensor:
    def backward(grad: Tensor, needs: Needs, a: Tensor, b: Tensor) -> Gradients:
        shared = where(a == b, grad * 0.5, grad)
        low, high = (a, b) if op == "maximum" else (b, a)
        return (
            where(low < high, 0, shared) if needs[0] else None,
            where(low > high, 0, shared) if needs[1] else None,
        )

    a, b = align(op, input, other)
    return record(op, dispatch("binary", op, a, b)[0], (a, b), backward, (a, b))


def maximum(input: Operand, other: Operand) -> Tensor:
    """The larger of each pair, or NaN if either is. Equal ones share the gradient."""
    return _extreme("maximum", input, other)


def minimum(input: Operand, other: Operand) -> Tensor:
    """The smaller of each pair, or NaN if either is. Equal ones share the gradient."""
    return _extreme("minimum", input, other)


def _bounded(kernel: str, input: Tensor, bound: Operand) -> Tensor:
    def backward(grad: Tensor, needs: Needs, x: Tensor, bound: Tensor) -> Gradients:
        inside = x >= bound if kernel == "maximum" else x <= bound
        return where(inside, grad, 0), where(inside, 0, grad) if needs[1] else None

    a, b = align("clamp", input, bound)
    return record("clamp", dispatch("binary", kernel, a, b)[0], (a, b), backward, (a, b))


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limits each element to a range. If `min` is above `max`, the result is `max`."""
    checks.tensors("clamp", input=input)
    if min is None and max is None:
        raise ValueError("clamp: give min, max or both")
    if found := chains.arguments(input, chains.RECIPES["clamp"](min, max)):
        return dispatch("chain", *found)[0]
    if min is not None:
        input = _bounded("maximum", input, min)
    return input if max is None else _bounded("minimum", input, max)


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """clamp(input, min=min)."""
    return clamp(input, min)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """clamp(input, max=max)."""
    return clamp(input, None, max)


@fused()
def made_finite(x: Tensor, nan: float, highest: float, lowest: float) -> Outputs:
    out = where(x.isnan(), nan, x)
    return (where(x == -math.inf, lowest, where(x == math.inf, highest, out)),)


def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replaces NaN and the infinities, which by default become the dtype's extremes."""

    def backward(grad: Tensor, _: Needs, x: Tensor) -> Gradients:
        return (where(x.isfinite(), grad, 0),)

    checks.tensors("nan_to_num", input=input)
    if (dtype := input._array.dtype).char not in FLOATS:
        return clone(input)
    largest = finfo(dtype).max
    nan = 0.0 if nan is None else nan
    new = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    (out,) = made_finite(input, *[float(checks.fitting("nan_to_num", x, dtype)) for x in new])
    return record("nan_to_num", follow_layout(out, input), (input,), backward, (input,))


@fused(widens=False)
def triangle(x: Tensor, diagonal: int, upper: bool) -> Outputs:
    """Matrices with zeros above a diagonal, or if `upper`, below it."""
    rows, columns = x.shape[-2:]
    below = np.tri(rows, columns, diagonal - upper, bool)
    (dropped,) = dispatch("upload", below if upper else ~below, device=x._array.device)
    return (masked_fill(x, dropped, 0),)


def _triangle(op: str, input: Tensor, diagonal: int) -> Tensor:
    def zeroed(x: Tensor) -> Outputs:
        return triangle(x, diagonal, op == "triu")

    checks.tensors(op, input=input)
    if len(shape := input._array.shape) < 2:
        raise RuntimeError(f"{op}: expected a matrix or a batch of them, got shape {input.shape}")
    diagonal = max(-shape[-2], min(checks.integer(op, "diagonal", diagonal), shape[-1]))
    return _row_major_in_pytorch(linear_op(op, input._densified(), zeroed, zeroed))


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeroes what is above a diagonal of each matrix. Positive diagonals are above the main one."""
    return _triangle("tril", input, diagonal)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeroes what is below a diagonal of each matrix. Positive diagonals are above the main one."""
    return _triangle("triu", input, diagonal)
