"""Borders round a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ferrule._core import checks
from ferrule._core.tensor import Tensor
from ferrule._layout import Pair
from ferrule._ops.autocast import raised
from ferrule._ops.copies import clone
from ferrule._ops.rearranging import constant_pad
from ferrule._ops.resampling import pick

_NUMPY_MODES: dict[str, Literal["reflect", "edge", "wrap"]] = {
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Adds elements at the ends of the last dimensions.

    Args:
        input: Of any shape.
        pad: (left, right, top, bottom, ...), last dimension first. Negative ones crop.
        mode: "constant", "reflect", "replicate" or "circular".
        value: The constant, by default 0.
    """
    checks.tensors("pad", input=input)
    if mode == "constant":
        return constant_pad(input, pad, 0 if value is None else value)
    if mode not in _NUMPY_MODES:
        raise ValueError(
            f"pad: mode is 'constant', 'reflect', 'replicate' or 'circular', got {mode!r}"
        )
    if value:
        raise ValueError(f"pad: a value is for mode 'constant', not {mode!r}")
    if mode != "circular":
        (input,) = raised(input, only_on="cpu")
    out = input
    for dim, border in enumerate(_borders(input, checks.integers("pad", "pad", (pad,)))):
        if any(border):
            out = _extend(out, dim, border, mode)
    return clone(input) if out is input else out


def _borders(input: Tensor, amounts: tuple[int, ...]) -> list[Pair]:
    """Before and after, for each dimension in order."""
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise RuntimeError(
            f"pad: expected two numbers for each padded dimension of {input.shape}, got {amounts}"
        )
    given = list(zip(amounts[::2], amounts[1::2], strict=True))
    borders = [(0, 0)] * (input.ndim - len(given)) + given[::-1]
    for size, (before, after) in zip(input.shape, borders, strict=True):
        if size + min(before, 0) + min(after, 0) < 0:
            raise RuntimeError(f"pad: {amounts} crops more than there is of shape {input.shape}")
    return borders


def _kept(size: int, border: Pair) -> slice:
    return slice(max(-border[0], 0), size + min(border[1], 0), 1)


def _extend(input: Tensor, dim: int, border: Pair, mode: str) -> Tensor:
    positions, added = np.arange(input.shape[dim]), (max(border[0], 0), max(border[1], 0))
    if mode == "circular":  # It wraps round what the cropping leaves, as in PyTorch.
        positions, border = positions[_kept(len(positions), border)], added
    size = len(positions)
    if max(added) > {"reflect": size - 1, "circular": size}.get(mode, max(added) if size else 0):
        raise RuntimeError(
            f"pad: mode {mode!r} cannot add {max(added)} to dimension {dim} of shape {input.shape}"
        )
    positions = np.pad(positions, added, _NUMPY_MODES[mode])
    return pick(input, dim, positions[_kept(len(positions), border)])
