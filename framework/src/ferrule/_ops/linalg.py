"""Matrix products."""

from __future__ import annotations

import math

from ferrule import _dtypes
from ferrule._autograd.grad_mode import is_grad_enabled
from ferrule._autograd.tape import Gradients, Needs, needs_grad, record_product
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.sparse import SparseArray, require_small
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS, Scalar
from ferrule._layout import Shape, broadcast_shape
from ferrule._ops import autocast, sparse_entries
from ferrule._ops.copies import cast, contiguous
from ferrule._ops.views import broadcast, can_view, reshaped

__all__ = ["addmm", "baddbmm", "bmm", "cross", "dot", "matmul", "mm", "mv", "outer"]


def _t(matrix: Tensor) -> Tensor:
    """Transposes a matrix, and records nothing."""
    return dispatch("permute", matrix, (1, 0))[0]


def _plain(a: Tensor, b: Tensor) -> Tensor:
    return dispatch("matmul", a, b, None)[0]


def _seen_as(x: Tensor, shape: Shape) -> Tensor:
    """`reshaped`, for a kernel to read or one's result. It records nothing, which is quicker."""
    if x._array.shape == shape:
        return x
    return dispatch("view", x if can_view(x, shape) else contiguous(x), shape)[0]


def product(a: Tensor, b: Tensor, bias: Tensor | None = None, flipped: bool = False) -> Tensor:
    """a @ b + bias for a matrix `b`, or with b.T. The leading dimensions of `a` are all rows."""
    shape = a._array.shape
    rows = math.prod(shape[:-1]), shape[-1]
    if type(a._array) is SparseArray or type(b._array) is SparseArray:
        if shape != rows:
            out = product(reshaped(a, rows), b, bias, flipped)
            return reshaped(out, (*shape[:-1], out._array.shape[1]))
        sparse = [x for x in (a, b) if type(x._array) is SparseArray]
        if len(sparse) == 2 and bias is None and not flipped:
            return _of_two_sparse(a, b)
        for x in filter(needs_grad, sparse):
            problem = "matmul gives a sparse tensor a dense gradient"
            require_small(x, problem, "use ferrule.sparse.mm")
    left, right = a, _t(b) if flipped else b
    if shape != rows:
        a = a if can_view(a, rows) else contiguous(a)
        (left,) = dispatch("view", a, rows)
    (row_stride, column_stride), width = right._array.strides, right._array.shape[1]

    def backward(grad: Tensor, needs: Needs, a: Tensor, b: Tensor) -> Gradients:
        if is_grad_enabled():
            flat = reshaped(grad, (rows[0], width))
            grad_b = None
            if needs[1]:
                a = reshaped(a, rows)
                grad_b = product(flat.T, a) if flipped else product(a.T, flat)
            return (
                product(grad, b, None, not flipped) if needs[0] else None,
                grad_b,
                flat.sum(0) if needs[2] else None,
            )
        grad, grad_b = _seen_as(grad, (rows[0], width)), None
        if needs[1]:
            # Computed in b's own layout, which saves copying every weight's gradient.
            a, by_columns = _seen_as(a, rows), row_stride < column_stride
            grad_b = _plain(_t(grad), a) if by_columns else _plain(_t(a), grad)
            grad_b = grad_b if by_columns == flipped else _t(grad_b)
        return (
            _seen_as(_plain(grad, b if flipped else _t(b)), shape) if needs[0] else None,
            grad_b,
            dispatch("sum", grad, (0,))[0] if needs[2] else None,
        )

    (out,) = dispatch("matmul", left, right, bias)
    if shape != rows:
        (out,) = dispatch("view", out, (*shape[:-1], width))
    return record_product("matmul", out, (a, b, bias), backward)


def _of_two_sparse(a: Tensor, b: Tensor) -> Tensor:
    """It has an entry wherever two entries meet, even if their sum is zero."""
    left, right = a._densified(), b._densified()
    result = left.new_zeros(()).expand(len(a), b.shape[1])
    require_small(result, "matmul of two sparse tensors has no sparse kernel", "make one dense")
    meetings = _plain(sparse_entries.presence(a), sparse_entries.presence(b))
    pattern, _ = sparse_entries.entries(meetings.to_sparse(layout=a.layout))
    values = sparse_entries.sampled("matmul", product(left, right), pattern)
    return sparse_entries.assembled("matmul", pattern, values)


def _batched_backward(grad: Tensor, needs: Needs, a: Tensor, b: Tensor) -> Gradients:
    return (
        _batched(grad, b.mT) if needs[0] else None,
        _batched(a.mT, grad) if needs[1] else None,
    )


def _batched(a: Tensor, b: Tensor) -> Tensor:
    return record_product("matmul", dispatch("bmm", a, b)[0], (a, b), _batched_backward)


def _multiplied(op: str, input: Tensor, other: Tensor) -> Tensor:
    checks.tensors(op, input=input, other=other)
    a: Tensor
    b: Tensor
    # PyTorch's autocast on the CPU leaves these two in full precision.
    exact = op in ("dot", "mv") and input.dtype == other.dtype
    a, b = (input, other) if exact else autocast.lowered(input, other)
    dtype, left, right = a._array.dtype, a._array.shape, b._array.shape
    if dtype != b._array.dtype or dtype.kind == "b":
        checks.floats(op, input=a, other=b)
    batch = broadcast_shape(left[:-2], right[:-2])
    if batch is None or not (left and right) or left[-1] != right[-2:][0]:
        raise RuntimeError(f"{op}: shapes {left} and {right} cannot be multiplied")
    if dtype.char not in FLOATS and dtype != _dtypes.int64:
        return cast(_multiplied(op, a.long(), b.long()), dtype)
    if len(right) == 2:
        return product(a, b)
    if len(right) == 1:
        return reshaped(product(a, reshaped(b, (*right, 1))), left[:-1])
    if len(left) == 1:
        return _multiplied(op, a.unsqueeze(0), b).squeeze(-2)
    return _batched(broadcast(op, a, batch + left[-2:]), broadcast(op, b, batch + right[-2:]))


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The product of vectors, matrices or batches of matrices, whose batch sizes broadcast."""
    return _multiplied("matmul", input, other)


def _check_rank(op: str, rank: int, input: Tensor, other: Tensor) -> None:
    checks.tensors(op, input=input, other=other)
    if input.ndim != rank or other.ndim != rank:
        raise RuntimeError(
            f"{op}: both operands must have {rank} dimensions, got shapes {input.shape} and "
            f"{other.shape}; matmul() takes any number"
        )


def dot(input: Tensor, other: Tensor) -> Tensor:
    """`matmul` of two vectors."""
    _check_rank("dot", 1, input, other)
    return _multiplied("dot", input, other)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """`matmul` of two matrices."""
    _check_rank("mm", 2, input, mat2)
    return _multiplied("mm", input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """`matmul` of two batches of matrices."""
    _check_rank("bmm", 3, input, mat2)
    return _multiplied("bmm", input, mat2)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """out[i, j] = input[i] * vec2[j]."""
    _check_rank("outer", 1, input, vec2)
    return input.unsqueeze(1) * vec2


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias, for a weight of shape (out_features, in_features).

    (..., in_features) becomes (..., out_features). `bias` is (out_features,) or None.
    """
    input, weight, bias = autocast.lowered(input, weight, bias)
    checks.floats("linear", input=input, weight=weight, bias=bias)
    shape = weight._array.shape
    if len(shape) != 2 or input._array.shape[-1:] != shape[1:]:
        raise RuntimeError(
            f"linear: an input of shape {input.shape} does not fit a weight of shape "
            f"{weight.shape}; expected (..., in_features) and (out_features, in_features)"
        )
    checks.bias("linear", bias, shape[0])
    return product(input, weight, bias, flipped=True)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    """`matmul` of a matrix and a vector."""
    checks.tensors("mv", input=input, vec=vec)
    if (input.ndim, vec.ndim) != (2, 1):
        raise RuntimeError(f"mv: expected a matrix and a vector, got {input.shape} and {vec.shape}")
    return _multiplied("mv", input, vec)


def _plus_product(
    op: str, rank: int, input: Tensor, factors: tuple[Tensor, Tensor], beta: Scalar, alpha: Scalar
) -> Tensor:
    checks.tensors(op, input=input)
    _check_rank(op, rank, *factors)
    out = _multiplied(op, *factors)
    input = broadcast(op, autocast.lowered(input)[0], out.shape)
    if input.dtype != out.dtype:
        checks.floats(op, input=input, product=out)
    out = out if alpha == 1 else out * alpha
    return out.add(input, alpha=beta) if beta else out


def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """beta * input + alpha * mm(mat1, mat2). With a beta of 0, `input` is not read."""
    return _plus_product("addmm", 2, input, (mat1, mat2), beta, alpha)


def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`addmm` for batches of matrices."""
    return _plus_product("baddbmm", 3, input, (batch1, batch2), beta, alpha)


def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product of vectors along `dim`, by default the first dimension of size 3."""
    checks.tensors("cross", input=input, other=other)
    if dim is None:
        dim = input.shape.index(3) if 3 in input.shape else -1
    if input.ndim != other.ndim or not input.size(dim) == other.size(dim) == 3:
        raise RuntimeError(
            f"cross: expected size 3 in dim {dim} of shapes {input.shape} and {other.shape}"
        )
    return (input * other.roll(-1, dim) - input.roll(-1, dim) * other).roll(-1, dim)
