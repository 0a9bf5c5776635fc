"""Resize. Which elements each output blends is a table that follows from the shapes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

import ferrule
from ferrule import Tensor
from ferrule._ops.operands import widened
from ferrule._ops.resampling import Taps, blend, pick
from ferrule.onnx._registry import Use, floats_only, operator
from ferrule.onnx._types import Array

Mode: TypeAlias = Literal["nearest", "linear", "cubic"]
Policy: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Transformation: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
]

_TIE = 1e-6  # A place that is so near to halfway counts as halfway.
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Change(NamedTuple):
    dim: int
    old: int
    new: int
    scale: float


def _changes(
    x: Tensor, axes: list[int], scales: list[float] | None, sizes: list[int] | None, policy: Policy
) -> list[_Change]:
    olds = [x.shape[axis] for axis in axes]
    if sizes:
        scales = [new / old for new, old in zip(sizes, olds, strict=True)]
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            sizes = [int(scales[0] * old + 0.5) for old in olds]
    elif scales:
        # In double precision, 10 times float32's 0.7 is a little under 7.
        sizes = [int(np.float32(scale * old)) for scale, old in zip(scales, olds, strict=True)]
    else:
        raise RuntimeError("Resize: expected either scales or sizes")
    dims = [axis % x.ndim for axis in axes]
    return [_Change(*each) for each in zip(dims, olds, sizes, scales, strict=True)]


def _sources(change: _Change, how: Transformation, real: type[np.floating[Any]]) -> Array:
    """Where in the input each output lies, computed in the precision of `real`."""
    _, old, new, scale = change  # As Python's numbers, these take the array's precision.
    at: Array = np.arange(new, dtype=real)
    if how == "asymmetric":
        return at / scale
    if how == "align_corners":
        return at * (old - 1) / (new - 1) if new > 1 else at
    if how == "pytorch_half_pixel" and new == 1:
        return at
    if how == "half_pixel_symmetric":
        scale = float(real(scale))
        offset = float(old / 2 * (1 - new / real(old * scale)))
        return np.asarray(offset + (at.astype(float) + 0.5) / scale - 0.5, real)
    return (at + 0.5) / scale - (0 if how == "tf_half_pixel_for_nn" else 0.5)


def _taps(sources: Array, size: int, a: float | None, squeeze: float, inside_only: int) -> Taps:
    """`a` is the cubic's coefficient. A `squeeze` below 1 widens the filter."""
    reach = math.ceil((1 if a is None else 2) / squeeze)
    positions = np.floor(sources).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(positions - sources[:, None]) * squeeze
    if a is None:
        weights = np.maximum(1 - d, 0)
    else:
        near, far = ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        weights = np.where(d <= 1, near, np.where(d < 2, far, 0))
    if inside_only:
        weights = weights * ((positions >= 0) & (positions < size))
    return Taps(positions.clip(0, size - 1), weights / weights.sum(1, keepdims=True))


def _nearest(x: Tensor, change: _Change, how: Transformation, rounding: Rounding) -> Tensor:
    # With an inexact scale, the last bit decides which element is taken. ONNX names no precision,
    # so this follows ONNX Runtime's.
    sources, dim = _sources(change, how, np.float32).astype(float), change.dim
    places = _ROUNDINGS[rounding](sources).clip(0, change.old - 1).astype(np.int64)
    if x.is_floating_point():
        return pick(x, dim, places)
    return x.index_select(dim, ferrule.tensor(places, device=x.device))


def _limit(use: Use) -> str | bool:
    if use.version < 11:
        return "before opset 11"
    return use.attributes.get("mode", "nearest") != "nearest" and floats_only(use)


@operator("Resize", limit=_limit)
def resize(
    x: Tensor,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: list[int] | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: Policy = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    out, a = x, cubic_coeff_a if mode == "cubic" else None
    for change in _changes(x, axes or list(range(x.ndim)), scales, sizes, keep_aspect_ratio_policy):
        if change.scale == 1:
            continue
        if mode == "nearest":
            out = _nearest(out, change, coordinate_transformation_mode, nearest_mode)
        else:
            sources = _sources(change, coordinate_transformation_mode, np.float64)
            squeeze = min(change.scale, 1) if antialias else 1
            taps = _taps(sources, change.old, a, squeeze, exclude_outside)
            out = blend(widened(out), change.dim, taps)
    return out.to(x.dtype)
