"""Sums, products and statistics along dimensions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

from ferrule import _dtypes
from ferrule._autograd.grad_mode import is_grad_enabled
from ferrule._autograd.tape import Gradients, Needs, needs_grad, record
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.fused import Outputs, differentiable, fused
from ferrule._core.sparse import is_sparse
from ferrule._core.strides import note_row_major
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS, DType
from ferrule._layout import Shape
from ferrule._ops.autocast import raised, ranged
from ferrule._ops.choices import where
from ferrule._ops.copies import cast, clone
from ferrule._ops.joining import cat, stack
from ferrule._ops.logic import truth
from ferrule._ops.operands import align, floating, widened
from ferrule._ops.views import broadcast, reshaped

__all__ = [
    "all",
    "any",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "diff",
    "logaddexp",
    "logsumexp",
    "mean",
    "norm",
    "prod",
    "std",
    "sum",
    "var",
]

Dims: TypeAlias = int | Sequence[int] | None


def named_dims(op: str, input: Tensor, dim: Dims) -> Shape:
    """Sorted. As in PyTorch, naming none means all."""
    checks.tensors(op, input=input)
    if (ndim := len(input._array.shape)) and type(dim) is int:
        return (checks.dim(op, dim, ndim),)
    dims = () if dim is None else sorted(checks.dims(op, dim, ndim))
    return tuple(dims if dims and ndim else range(ndim))


@functools.lru_cache(maxsize=1024)
def kept(shape: Shape, dims: Shape) -> Shape:
    return tuple([1 if dim in dims else size for dim, size in enumerate(shape)])


def count(shape: Shape, dims: Shape) -> int:
    return math.prod(map(shape.__getitem__, dims))


def _accumulated(op: str, input: Tensor, dtype: DType | None) -> Tensor:
    """`input` in the type that it is summed or multiplied in."""
    input = ranged(input) if dtype is None else cast(input, _dtypes.checked(op, dtype))
    return input if input._array.dtype.char in FLOATS else cast(input, _dtypes.int64)


def _finished(out: Tensor, shape: Shape, dims: Shape, keepdim: bool, dtype: DType | None) -> Tensor:
    if dtype is not None:
        out = cast(out, dtype)
    return reshaped(out, kept(shape, dims)) if keepdim else out


def _total(op: str, input: Tensor, dims: Shape, divisor: int = 1) -> Tensor:
    shape = input._array.shape

    def backward(grad: Tensor, _: Needs) -> Gradients:
        return (_spread(op, grad if divisor == 1 else grad / divisor, shape, dims),)

    (out,) = dispatch("sum", input, dims)
    return record(op, out if divisor == 1 else out / divisor, (input,), backward)


def _spread(op: str, total: Tensor, shape: Shape, dims: Shape) -> Tensor:
    """A view of a reduction's result at each place that went into it."""
    return broadcast(op, reshaped(total, kept(shape, dims)) if total._array.shape else total, shape)


@fused()
def sum_squared_gaps(a: Tensor, b: Tensor | None, dims: Shape) -> Outputs:
    gaps = a if b is None else a - b
    return (_total("sum", gaps * gaps, dims),)


def squared_distance(op: str, a: Tensor, b: Tensor | None, dims: Shape) -> Tensor:
    """The sum of (a - b) ** 2, for one shape and a dtype wider than 16 bits. None stands for 0."""
    shape = a._array.shape

    def backward(grad: Tensor, needs: Needs, a: Tensor, b: Tensor | None) -> Gradients:
        slope = _spread(op, grad * 2, shape, dims) * (a if b is None else a - b)
        return slope, -slope if needs[1] else None

    if is_sparse(a) or is_sparse(b):
        return _total(op, (a if b is None else a - b) ** 2, dims)
    return record(op, sum_squared_gaps(a, b, dims)[0], (a, b), backward, (a, b))


def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Integers and bools are summed as int64, and 16-bit floats in float32 or wider."""
    dims = named_dims("sum", input, dim)
    out = _total("sum", _accumulated("sum", input, dtype), dims)
    if dtype is None and not keepdim:
        return out
    return _finished(out, input._array.shape, dims, keepdim, dtype)


def mean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The average, which is NaN for no elements."""
    dims, shape = named_dims("mean", input, dim), input._array.shape
    if dtype is not None:
        input = cast(input, _dtypes.checked("mean", dtype))
    checks.floats("mean", input=input)
    out = _total("mean", widened(input), dims, count(shape, dims))
    return _finished(out, shape, dims, keepdim, input._array.dtype)


def _other_factors(x: Tensor, dims: Shape) -> Tensor:
    """For each element, the product of the rest. It has the right gradient beside a zero too."""
    front = tuple(range(len(dims)))
    moved = x.movedim(dims, front) if dims else x
    rows = reshaped(moved, (count(x.shape, dims), *moved.shape[len(dims) :]))
    one = rows.new_ones(1, *rows.shape[1:])
    before, after = (cumprod(cat([one, way]), 0)[:-1] for way in (rows, rows.flip(0)))
    others = reshaped(before * after.flip(0), moved.shape)
    return others.movedim(front, dims) if dims else others


def prod(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Integers and bools are multiplied as int64."""
    dims, shape = named_dims("prod", input, dim), input._array.shape

    def backward(grad: Tensor, _: Needs, x: Tensor) -> Gradients:
        if is_grad_enabled():
            return (reshaped(grad, kept(shape, dims)) * _other_factors(x, dims),)
        zero = x == 0
        factors = where(zero, 1, widened(x))
        others = where(sum(zero, dims, True) > zero, 0, prod(factors, dims, True) / factors)
        return (reshaped(grad, kept(shape, dims)) * cast(others, x.dtype),)

    input = _accumulated("prod", raised(input)[0] if dtype is None else input, dtype)
    out = record("prod", dispatch("reduce", "prod", input, dims)[0], (input,), backward, (input,))
    return _finished(out, shape, dims, keepdim, dtype)


def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sum along `dim`. Integers and bools give int64."""
    checks.tensors("cumsum", input=input)
    rank = len(input._array.shape)
    dim = checks.dim("cumsum", dim, rank)

    def backward(grad: Tensor, _: Needs) -> Gradients:
        return (cumsum(grad.flip(dim), dim).flip(dim),)

    input = _accumulated("cumsum", input, dtype)
    if rank:
        out = record("cumsum", dispatch("cumsum", input, dim)[0], (input,), backward)
    else:
        out = clone(input)
    return out if dtype is None else cast(out, dtype)


@fused()
def running_product(x: Tensor, dim: int) -> Outputs:
    out, size = clone(x), x.shape[dim]
    # Each round doubles the run that an element covers. Nothing is divided, so zeros do no harm.
    for reach in (2**power for power in range(max(size - 1, 0).bit_length())):
        done, rest = out.split((reach, size - reach), dim)
        out = cat([done, rest * out.narrow(dim, 0, size - reach)], dim)
    return (out,)


def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product along `dim`. Integers and bools give int64."""
    checks.tensors("cumprod", input=input)
    dim = checks.dim("cumprod", dim, input.ndim)
    input = _accumulated("cumprod", input, dtype)
    x = widened(input)
    if not x.ndim:
        out = clone(x)
    else:
        (out,) = (
            differentiable(running_product, x, dim) if needs_grad(x) else running_product(x, dim)
        )
    return cast(note_row_major(out), input.dtype if dtype is None else dtype)


def _quantified(op: str, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    dims, shape = named_dims(op, input, dim), input._array.shape
    if (
        dim is not None and isinstance(dim, Sequence) and not dim
    ):  # Here alone, naming none means none.
        return clone(truth(op, input))
    if count(shape, dims):
        (out,) = dispatch("reduce", "min" if op == "all" else "max", truth(op, input), dims)
    else:
        left = [size for one, size in enumerate(shape) if one not in dims]
        out = input.new_full(left, op == "all", dtype=_dtypes.bool_)
    return _finished(out, shape, dims, keepdim, None)


def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element is other than zero."""
    return _quantified("any", input, dim, keepdim)


def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether no element is zero."""
    return _quantified("all", input, dim, keepdim)


def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements are other than zero."""
    return sum(truth("count_nonzero", input), named_dims("count_nonzero", input, dim))


def _variance(
    op: str, input: Tensor, dim: Dims, unbiased: bool, keepdim: bool, correction: float | None
) -> Tensor:
    checks.floats(op, input=input)
    if isinstance(dim, bool):  # PyTorch's var(input, unbiased)
        return _variance(op, input, None, dim, keepdim, correction)
    dims, x = named_dims(op, input, dim), widened(input)
    shape = x._array.shape
    size = count(shape, dims)
    centre = _spread(op, _total(op, x, dims, size), shape, dims)
    out = squared_distance(op, x, centre, dims)
    freedom = size - (unbiased if correction is None else correction)
    return _finished(out / max(freedom, 0), shape, dims, keepdim, None)


def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The squared deviations, summed and divided by their count less `correction`, by default 1."""
    return cast(_variance("var", input, dim, unbiased, keepdim, correction), input._array.dtype)


def _root(x: Tensor, degree: float = 2) -> Tensor:
    """Its gradient at 0 is 0, as that of a length should be, and not infinite."""
    if not needs_grad(x):
        return x.sqrt() if degree == 2 else x ** (1 / degree)
    zero = x == 0
    safe = where(zero, 1, x)
    return where(zero, 0, safe.sqrt() if degree == 2 else safe ** (1 / degree))


def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return cast(
        _root(_variance("std", input, dim, unbiased, keepdim, correction)), input._array.dtype
    )


def norm(input: Tensor, p: float | str = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The p-norm of the elements along `dim`, taken as one vector. "fro" is 2."""
    checks.floats("norm", input=input)
    degree = 2 if p == "fro" else checks.scalar("norm", p)
    dims, x = named_dims("norm", input, dim), widened(input := ranged(input))
    if degree == 0:
        out = sum(x != 0, dims, keepdim)
    elif degree == 1:
        out = sum(x.abs(), dims, keepdim)
    elif math.isinf(degree):
        out = x.abs().amax(dims, keepdim) if degree > 0 else x.abs().amin(dims, keepdim)
    elif 0 < degree < 1:  # An element of 0 has an infinite slope, and gets no gradient.
        out = _root(sum(_root(x.abs(), 1 / degree), dims, keepdim), degree)
    elif degree == 2:
        out = _root(squared_distance("norm", x, None, dims))
        out = _finished(out, x._array.shape, dims, keepdim, None)
    else:
        out = _root(sum(x.abs() ** degree, dims, keepdim), degree)
    return cast(out, input._array.dtype)


def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """log(sum(exp(input))), without overflow."""
    input = floating("logsumexp", input)
    dims, x = named_dims("logsumexp", input, dim), widened(input)
    if not x.numel():
        return sum(input, dims, keepdim).log()
    peak = x.detach().amax(dims, True)
    peak = where(peak.isinf(), 0, peak)
    total = sum((x - peak).exp(), dims, keepdim)
    return cast(total.log() + reshaped(peak, total.shape), input.dtype)


def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """log(exp(input) + exp(other)), without overflow."""
    checks.tensors("logaddexp", input=input, other=other)
    return logsumexp(stack(align("logaddexp", input, other, floating=True)), 0)


def diff(input: Tensor, n: int = 1, dim: int = -1) -> Tensor:
    """Each element minus the one before it along `dim`, `n` times over."""
    checks.tensors("diff", input=input)
    dim = checks.real_dim("diff", dim, input.ndim)
    if checks.integer("diff", "n", n) < 0:
        raise ValueError(f"diff: n cannot be negative, got {n}")
    out = clone(input) if n == 0 or not input.shape[dim] else input
    for size in range(input.shape[dim] - 1, -1, -1)[:n]:
        later, earlier = out.narrow(dim, 1, size), out.narrow(dim, 0, size)
        out = later != earlier if out.dtype.kind == "b" else later - earlier
    return out
