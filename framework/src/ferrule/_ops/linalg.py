"""Matrix products."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ferrule import _checks
from ferrule._autograd import Gradients, Needs, needs_grad, record
from ferrule._dispatch import dispatch
from ferrule._ops.views import permuted

if TYPE_CHECKING:
    from ferrule._tensor import Tensor


def _t(matrix: Tensor) -> Tensor:
    return permuted(matrix, (1, 0))


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a @ b + bias for a matrix `b`. The leading dimensions of `a` become one set of rows."""
    if a.ndim != 2:
        *batch, depth = a.shape
        return _product(a.reshape(math.prod(batch), depth), b, bias).reshape(*batch, b.shape[1])
    row_stride, column_stride = b._array.strides

    def backward(grad: Tensor, needs: Needs, a: Tensor, b: Tensor) -> Gradients:
        grad_b = None
        if needs[1]:
            # Computed in b's own layout, which saves transposing every Linear weight's gradient.
            transposed = row_stride < column_stride
            grad_b = _t(_product(_t(grad), a)) if transposed else _product(_t(a), grad)
        return (
            _product(grad, _t(b)) if needs[0] else None,
            grad_b,
            grad.sum(0) if needs[2] else None,
        )

    (out,) = dispatch("matmul", a, b, bias)
    saved = (a if needs_grad(b) else None, b if needs_grad(a) else None)
    return record("matmul", out, (a, b, bias), backward, saved)


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The product of a vector, a matrix or a batch of them with one vector or matrix."""
    _checks.floats("matmul", input=input, other=other)
    if other.ndim > 2:
        raise NotImplementedError(
            f"matmul: the second operand must be a vector or a matrix, got shape {other.shape}"
        )
    if not input.shape or input.shape[-1:] != other.shape[:1]:
        raise RuntimeError(f"matmul: shapes {input.shape} and {other.shape} cannot be multiplied")
    if other.ndim == 1:
        return _product(input, other.unsqueeze(1)).squeeze(-1)
    return _product(input, other)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias, for a weight of shape (out_features, in_features)."""
    _checks.floats("linear", input=input, weight=weight, bias=bias)
    if weight.ndim != 2 or input.shape[-1:] != weight.shape[1:]:
        raise RuntimeError(
            f"linear: an input of shape {input.shape} does not fit a weight of shape "
            f"{weight.shape}; expected (..., in_features) and (out_features, in_features)"
        )
    _checks.bias("linear", bias, weight.shape[0])
    return _product(input, _t(weight), bias)
