"""Ops whose gradient for a sparse tensor is sparse too, and conversions to and from SciPy."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from ferrule._autograd.tape import Gradients, Needs, needs_grad, record
from ferrule._core import checks
from ferrule._core.sparse import is_sparse
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType, Scalar
from ferrule._ops import autocast, linalg
from ferrule._ops.creation import tensor
from ferrule._ops.embedding import rows_at
from ferrule._ops.reductions import Dims
from ferrule._ops.sparse_creation import from_parts
from ferrule._ops.sparse_entries import assembled, coordinates, entries
from ferrule._ops.sparse_fallback import DenseFallbackWarning
from ferrule._ops.sparse_methods import masked
from ferrule._ops.views import broadcast

__all__ = ["DenseFallbackWarning", "addmm", "from_scipy", "mm", "sum", "to_scipy"]


def _mm_backward(grad: Tensor, needs: Needs, a: Tensor, b: Tensor) -> Gradients:
    grad, grad_a = grad._densified(), None
    if needs[0]:
        rows, columns = coordinates(pattern := entries(a)[0])
        products = rows_at("mm", grad, rows) * rows_at("mm", b, columns)
        grad_a = assembled("mm", pattern, products.sum(1))
    return grad_a, mm(a.t(), grad) if needs[1] else None


def mm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """`ferrule.mm`, but a sparse operand gets a gradient only at its entries."""
    checks.tensors("sparse.mm", mat1=mat1, mat2=mat2)
    if is_sparse(mat1) and is_sparse(mat2):
        return linalg.mm(masked("mm", mat1), masked("mm", mat2))
    if is_sparse(mat2) and mat2.ndim == 2 == mat1.ndim:
        return mm(mat2.t(), mat1.t()).t().contiguous()
    if not (is_sparse(mat1) and needs_grad(mat1)):
        return linalg.mm(mat1, mat2)
    if mat1.dense_dim():
        raise RuntimeError("sparse.mm: an operand has a dense dimension; use ferrule.mm")
    a, b = autocast.lowered(masked("mm", mat1), mat2)
    return record("mm", linalg.mm(a.detach(), b.detach()), (a, b), _mm_backward, (a, b))


def addmm(
    mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """beta * mat + alpha * sparse.mm(mat1, mat2). With a beta of 0, `mat` is not read."""
    checks.tensors("sparse.addmm", mat=mat)
    out = mm(mat1, mat2) * alpha
    mat = broadcast("sparse.addmm", autocast.lowered(mat)[0], out.shape)
    checks.alike("sparse.addmm", out, mat=mat)
    return out.add(mat, alpha=beta) if beta else out


def sum(input: Tensor, dim: Dims = None, dtype: DType | None = None) -> Tensor:
    """`input.sum(dim)`, with a gradient only at the entries."""
    return masked("sum", _required("sparse.sum", input)).sum(dim, dtype=dtype)


def _required(op: str, input: Tensor) -> Tensor:
    checks.tensors(op, input=input)
    if not is_sparse(input):
        raise RuntimeError(f"{op}: expected a sparse tensor; make one with to_sparse()")
    return input


def from_scipy(matrix: Any) -> Tensor:
    """A coalesced copy of a SciPy sparse array or matrix. All but CSR and CSC become COO."""
    if not hasattr(matrix, "tocoo"):
        raise TypeError(f"from_scipy: expected a SciPy sparse array, got {type(matrix).__name__}")
    is_compressed = matrix.format in ("csr", "csc") and matrix.ndim == 2
    own = matrix.copy() if is_compressed else matrix.tocoo(copy=True)
    if is_compressed:
        own.sum_duplicates()
    indices = (own.indptr, own.indices) if is_compressed else (np.stack(own.coords),)
    parts = [tensor(part) for part in (*indices, own.data)]
    out = from_parts(f"sparse_{own.format}", parts, own.shape, False)
    return out if is_compressed else out.coalesce()


def to_scipy(input: Tensor) -> Any:
    """A copy as SciPy's `coo_array`, `csr_array` or `csc_array`. It has no gradient."""
    pattern, values = entries(_required("to_scipy", input))
    if input.dense_dim() or input.dtype.name in ("float16", "bfloat16"):
        raise RuntimeError("to_scipy: SciPy has no dense dimensions, and no 16-bit floats")
    data, *indices = (x._read().copy() for x in (values, *pattern.indices))
    name = pattern.layout.name.removeprefix("sparse_")
    make = getattr(importlib.import_module("scipy.sparse"), f"{name}_array")
    parts = (data, tuple(indices[0])) if input.is_sparse else (data, *indices[::-1])
    return make(parts, shape=pattern.shape)
