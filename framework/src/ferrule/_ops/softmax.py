"""Scores as probabilities."""

from __future__ import annotations

import functools
import warnings

from ferrule import _dtypes
from ferrule._autograd.tape import Gradients, Needs, record
from ferrule._core import checks
from ferrule._core.fused import differentiable
from ferrule._core.generators import random_tensor
from ferrule._core.strides import note_row_major
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType
from ferrule._ops import softmax_kernels as kernels
from ferrule._ops.aliasing import as_owner
from ferrule._ops.autocast import raised
from ferrule._ops.copies import cast, clone, contiguous
from ferrule._ops.operands import widened
from ferrule._ops.views import movedim

__all__ = ["log_softmax", "softmax"]


def softmax_gradient(log: bool, grad: Tensor, _: Needs, out: Tensor) -> Gradients:
    return differentiable(kernels.softmax_backward, grad, out, log)


def along_last(x: Tensor, log: bool) -> Tensor:
    """The softmax, or its logarithm, in the dtype of `x`."""
    if 0 in x._array.shape:
        return clone(x)
    (out,) = kernels.softmax(x, log)
    backward = functools.partial(softmax_gradient, log)
    return record("log_softmax" if log else "softmax", out, (x,), backward, (out,))


def _softmax(op: str, input: Tensor, dim: int | None, dtype: DType | None, log: bool) -> Tensor:
    checks.tensors(op, input=input)
    (x,) = (
        raised(input, only_on="cuda")
        if dtype is None
        else (cast(input, _dtypes.checked(op, dtype)),)
    )
    checks.floats(op, input=x)
    if dim is None:
        dim = int(x.ndim not in (0, 1, 3))
        warnings.warn(f"{op}: no dim was given, so it is {dim}; pass dim={dim}", stacklevel=3)
    rank = len(x._array.shape)
    dim = checks.dim(op, dim, rank)
    if not rank:
        return along_last(x.unsqueeze(0), log).squeeze(0)
    if dim == rank - 1:
        return contiguous(along_last(x, log))
    out = movedim(along_last(movedim(x, dim, -1), log), -1, dim)
    if rank > 2 and x.stride(dim) == 1:  # It is channels-last.
        return as_owner(out, x)
    return note_row_major(as_owner(contiguous(out)))


def softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """exp(input), scaled to sum to 1 along `dim`.

    The classes lie along `dim`: by default 0 in an input of 0, 1 or 3 dimensions, and otherwise 1.
    With a `dtype`, the input is first converted.
    """
    return _softmax("softmax", input, dim, dtype, log=False)


def log_softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that rounds to 0.

    The classes lie along `dim`: by default 0 in an input of 0, 1 or 3 dimensions, and otherwise 1.
    With a `dtype`, the input is first converted.
    """
    return _softmax("log_softmax", input, dim, dtype, log=True)


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, *, dim: int = -1) -> Tensor:
    """A soft sample of one class. With `hard` it is one-hot, and keeps the soft one's gradient.

    Args:
        logits: A score for each class. The result has their shape.
        tau: The temperature. The lower, the nearer to one-hot.
        hard: Rounds the sample to one-hot.
        dim: The dimension of the classes.
    """
    checks.floats("gumbel_softmax", logits=logits)
    dim = checks.real_dim("gumbel_softmax", dim, logits.ndim)
    wide, shape = widened(logits._densified()), logits.shape
    noise = random_tensor(lambda rng: rng.gumbel(size=shape), wide.dtype, logits.device, None)
    soft = cast(softmax((wide + noise) / tau, dim), logits.dtype)
    if not hard:
        return soft
    chosen = soft.new_zeros(shape).scatter(dim, soft.argmax(dim, True), 1)
    return chosen + (soft - soft.detach())
