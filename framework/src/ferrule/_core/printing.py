"""How a tensor's values are shown."""

from __future__ import annotations

from typing import Any

import numpy as np

__all__ = ["set_printoptions"]

_PROFILES: dict[str, dict[str, Any]] = {
    "default": {"precision": 4, "threshold": 1000, "edgeitems": 3, "max_line_width": 80},
    "short": {"precision": 2, "threshold": 1000, "edgeitems": 2, "max_line_width": 80},
    "full": {"precision": 4, "threshold": np.inf, "edgeitems": 3, "max_line_width": 80},
}
_options: dict[str, Any] = {"precision": 4}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Changes how tensors print.

    Args:
        precision: The most digits after the point.
        threshold: With more elements than this, only the edges are shown.
        edgeitems: How many, at each end of a dimension.
        linewidth: Characters in a line.
        profile: "default", "short" or "full", to which the other arguments then apply.
        sci_mode: Whether floats have an exponent. With None their range decides.
    """
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: profile is one of {list(_PROFILES)}, got {profile!r}")
    _options.update(_PROFILES.get(profile or "", {}), sci_mode=sci_mode)
    given = zip(_PROFILES["default"], (precision, threshold, edgeitems, linewidth), strict=True)
    _options.update((name, value) for name, value in given if value is not None)


def shown(values: np.ndarray[Any, Any], prefix: str) -> str:
    options = dict(_options)
    if (sci_mode := options.pop("sci_mode", None)) is not None:
        form = f"{{:.{options['precision']}{'e' if sci_mode else 'f'}}}"
        options["formatter"] = {"float_kind": form.format}
    return np.array2string(values, separator=", ", prefix=prefix, **options)
