"""Zeroing elements at random."""

from __future__ import annotations

from ferrule._autograd.tape import linear_op
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.generators import dropout_key
from ferrule._core.strides import follow_layout
from ferrule._core.tensor import Tensor
from ferrule._layout import CHANNELS_LAST, order_of
from ferrule._ops.activations import written_back
from ferrule._ops.creation import ones


def probability(op: str, p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"{op}: the dropout probability must be from 0 to 1, got {p}")
    return float(p)


def _masked(x: Tensor, p: float, key: Tensor, channels_last: bool) -> Tensor:
    """The kernel counts elements row by row, so it is given them in their order in memory."""
    if not channels_last:
        return dispatch("dropout", x, p, key)[0]
    (out,) = dispatch("dropout", *dispatch("permute", x, CHANNELS_LAST), p, key)
    (out,) = dispatch("permute", out, (0, 3, 1, 2))
    return follow_layout(out, x)


def with_mask(x: Tensor, p: float, key: Tensor, channels_last: bool = False) -> Tensor:
    """The same key drops the same elements of a shape."""

    def masked(x: Tensor, key: Tensor) -> tuple[Tensor]:
        return (_masked(x, p, key, channels_last),)

    return linear_op("dropout", x, masked, masked, key)


def _dropped(x: Tensor, p: float) -> Tensor:
    if p == 1:
        return x * 0
    channels_last = order_of(x._array.strides) == CHANNELS_LAST and not x.is_contiguous()
    return with_mask(x, p, dropout_key(x._array.device), channels_last)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zeroes each element with probability `p`, and divides the rest by 1 - p.

    It acts only in `training`. The other arguments and shapes are those of `nn.Dropout`.
    """
    p = probability("dropout", p)
    checks.floats("dropout", input=input)
    if not (training and p):
        return input
    return written_back("dropout", input, inplace, lambda x: _dropped(x, p))


def _drop_channels(
    op: str, rank: int, input: Tensor, p: float, training: bool, inplace: bool
) -> Tensor:
    p = probability(op, p)
    checks.floats(op, input=input)
    if input.ndim not in (rank + 1, rank + 2):
        raise RuntimeError(f"{op}: expected a batch of {rank}-D channels, got shape {input.shape}")
    if not (training and p):
        return input
    leading = 2 if rank == 2 else input.ndim - rank
    shape = (*input.shape[:leading], *[1] * (input.ndim - leading))
    mask = _dropped(ones(shape, dtype=input.dtype, device=input.device), p)
    return input.mul_(mask) if inplace else input * mask


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of (N, C, L) or (C, L).

    It acts only in `training`. The other arguments and shapes are those of `nn.Dropout1d`.
    """
    return _drop_channels("dropout1d", 1, input, p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of (N, C, H, W). As in PyTorch, 3 dimensions are (N, C, L).

    It acts only in `training`. The other arguments and shapes are those of `nn.Dropout2d`.
    """
    return _drop_channels("dropout2d", 2, input, p, training, inplace)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of (N, C, D, H, W) or (C, D, H, W).

    It acts only in `training`. The other arguments and shapes are those of `nn.Dropout3d`.
    """
    return _drop_channels("dropout3d", 3, input, p, training, inplace)
