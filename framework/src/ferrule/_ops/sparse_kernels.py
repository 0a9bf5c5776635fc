"""The kernels that take sparse tensors, written in kernels on their indices and values.

Ops do not know that a tensor is sparse, so their checks and gradients serve it as they are. Each
function here takes the arguments of the kernel of its name, and gives None for a call that is
left to the dense fallback.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ferrule._backends.base import WRITTEN_ARGUMENTS
from ferrule._core.dispatch import dispatch
from ferrule._core.fused import Outputs, fused
from ferrule._core.sparse import Pattern, first_sparse, is_sparse
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType
from ferrule._layout import Order, Shape
from ferrule._ops import sparse_entries as sparse
from ferrule._ops import sparse_fallback
from ferrule._ops.copies import contiguous
from ferrule._ops.embedding_kernels import take_rows
from ferrule._ops.joining import stack
from ferrule._ops.sparse_entries import COO, CSC, CSR, coalesced, entries, made

# fmt: off
_KEEP_ZERO = frozenset({
    "neg", "abs", "sign", "relu", "expm1", "log1p", "sqrt", "erf", "sin", "tan", "asin", "atan",
    "sinh", "tanh", "asinh", "atanh", "floor", "ceil", "round", "trunc",
})
# fmt: on
_TERMS_AT_ONCE = 1 << 24
_REPLACE_COO_VALUES = frozenset({"add_", "sub_", "mul_", "copy_"})
_NOT_WRITABLE = (
    "cannot write dense values to a sparse tensor in place; write to its values(), or use "
    "to_dense()"
)


@fused()
def sparse_matmul(
    values: Tensor, rows: Tensor, compressed: bool, columns: Tensor, x: Tensor, count: int
) -> Outputs:
    """A sparse matrix of `count` rows, times `x`. If `compressed`, `rows` has where each starts."""
    rows = sparse.expanded(rows, len(values)) if compressed else rows
    out, step = sparse.full(x, (count, x.shape[1])), 1 + _TERMS_AT_ONCE // (1 + x.shape[1])
    for part in (slice(start, start + step) for start in range(0, len(values), step)):
        terms = take_rows(x, columns[part], "matmul")[0] * values[part, None]
        dispatch("scatter_", out, 0, rows[part, None].expand(terms.shape), terms, True, "matmul")
    return (out,)


def _transposed(x: Tensor) -> Tensor:
    return dispatch("permute", x, (1, 0))[0]


def _matmul(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor | None:
    if (is_flipped := is_sparse(b)) == is_sparse(a):
        return None
    pattern, values = entries(b if is_flipped else a)
    if values.ndim > 1:
        return None
    if is_flipped:
        (pattern, values), b = entries(_transposed(b)), _transposed(a)
    is_csr = pattern.layout is CSR
    rows, columns = pattern.indices if is_csr else sparse.coordinates(pattern)
    (out,) = sparse_matmul(values, rows, is_csr, columns, b, pattern.shape[0])
    if is_flipped:
        out = _row_major(_transposed(out), out.dtype)
    return out if bias is None else out + bias.detach()


def _permute(x: Tensor, dims: Shape) -> Tensor | None:
    pattern, values = entries(x)
    count, shape = pattern.sparse_dim, tuple(pattern.shape[dim] for dim in dims)
    if dims == tuple(range(len(dims))):
        return x.detach()
    if max(dims[:count]) >= count:
        return None
    values = values.permute(0, *(dim - count + 1 for dim in dims[count:]))
    if dims[:count] == tuple(range(count)):
        return made(pattern._replace(shape=shape), values)
    if pattern.layout is not COO:
        return made(Pattern(CSC if pattern.layout is CSR else CSR, shape, pattern.indices), values)
    indices = stack([pattern.indices[0][dim] for dim in dims[:count]])
    return made(Pattern(COO, shape, (indices,), pattern.nnz < 2), values.clone())


def _row_major(x: Tensor, dtype: DType) -> Tensor:
    return dispatch("copy", x, dtype, tuple(range(x.ndim)))[0]


def _copy(x: Tensor, dtype: DType, order: Order = ()) -> Tensor:
    pattern, values = entries(x)
    indices = tuple(_row_major(index, index.dtype) for index in pattern.indices)
    return made(pattern._replace(indices=indices), _row_major(values, dtype))


def _unary(op: str, x: Tensor) -> Tensor | None:
    if op not in _KEEP_ZERO:
        return None
    pattern, values = entries(x if op == "neg" else coalesced(x))
    return made(pattern, *dispatch("unary", op, values))


def _is_broadcast(x: Tensor) -> list[bool]:
    return [not stride for size, stride in zip(x.shape, x._array.strides, strict=True) if size > 1]


def _added(a: Tensor, b: Tensor) -> Tensor:
    (left, first), (right, second) = entries(a), entries(b)
    if left.is_same(right):
        return made(left, *dispatch("binary", "add", first, second))
    (indices,) = dispatch("concatenate", [_as_coo(left), _as_coo(right)], 1)
    out = made(
        Pattern(COO, left.shape, (indices,), False), *dispatch("concatenate", [first, second], 0)
    )
    if left.layout is COO and not (left.is_coalesced and right.is_coalesced):
        return out
    return coalesced(out, left.layout)


def _as_coo(pattern: Pattern) -> Tensor:
    return pattern.indices[0] if pattern.layout is COO else stack(sparse.coordinates(pattern))


def _intersected(a: Tensor, b: Tensor) -> Tensor:
    pattern, values = entries(coalesced(a))
    found, factors = sparse.matched(b, pattern)
    flat = sparse.keys(pattern)._read()[found]
    return sparse.from_keys(flat, sparse.picked(values, found) * factors, a.shape, pattern.layout)


def _binary(op: str, a: Tensor, b: Tensor) -> Tensor | None:
    if is_sparse(a) and is_sparse(b):
        if op not in ("add", "sub", "mul") or a.sparse_dim() != b.sparse_dim():
            return None
        if op == "mul":
            return _intersected(a, b)
        return _added(a, b if op == "add" else dispatch("unary", "neg", b)[0])
    own, other = (a, b) if is_sparse(a) else (b, a)
    if op in ("add", "sub") and not any(_is_broadcast(other)):
        other = contiguous(other.detach())  # PyTorch's result is row-major.
        operands = (sparse.dense(x) if x is own else other for x in (a, b))
        return dispatch("binary", op, *operands)[0]
    if op == "mul" or (op == "div" and own is a and all(_is_broadcast(b))):
        pattern, values = entries(own)
        return made(pattern, *dispatch("binary", op, values, sparse.values_at(other, pattern)))
    return None


def _sum(x: Tensor, dims: Shape) -> Tensor:
    pattern, values = entries(x)
    count = pattern.sparse_dim
    within = tuple(dim - count + 1 for dim in dims if dim >= count)
    if not (kept := [dim for dim in range(count) if dim not in dims]):
        return dispatch("sum", values, (0, *within))[0]
    shape = tuple(size for dim, size in enumerate(pattern.shape) if dim not in dims)
    places = sparse.coordinates(pattern)
    rest = Pattern(COO, shape, (stack([places[dim] for dim in kept]),), False)
    return coalesced(made(rest, *dispatch("sum", values, within)))


_KERNELS: dict[str, Callable[..., Tensor | None]] = {
    "matmul": _matmul,
    "permute": _permute,
    "copy": _copy,
    "unary": _unary,
    "binary": _binary,
    "sum": _sum,
}


def assign(target: Tensor, op: str, source: Tensor) -> None:
    """Stores the result of an op in place. Those who share its memory see what PyTorch's would."""
    if not is_sparse(source):
        raise RuntimeError(_NOT_WRITABLE)
    (pattern, values), (new_pattern, new_values) = entries(target), entries(source)
    if pattern.layout is not new_pattern.layout:
        raise RuntimeError(f"{op}: cannot write {new_pattern.layout} into {pattern.layout}")
    if pattern.is_same(new_pattern) and not (pattern.layout is COO and op in _REPLACE_COO_VALUES):
        values.copy_(new_values)
    elif pattern.layout is COO:
        target._rebind(_copy(source, source.dtype))
    else:
        sparse.replace_entries(target, _copy(source, source.dtype))


def run(_: Tensor, kernel: str, args: tuple[Any, ...]) -> Outputs:
    """What `dispatch` does with a call that has a sparse tensor."""
    written = WRITTEN_ARGUMENTS.get(kernel)
    if written and first_sparse(args[position] for position in written) is not None:
        raise RuntimeError(_NOT_WRITABLE)
    if kernel in _KERNELS and (out := _KERNELS[kernel](*args)) is not None:
        return (out,)
    return sparse_fallback.run(kernel, args)
