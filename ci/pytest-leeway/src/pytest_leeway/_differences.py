"""Finite differences along one element, and what a range of step sizes says about them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ._arrays import Array, Tolerance

_EPSILON = float(np.finfo(np.float64).eps)
# Near the cube root of epsilon, where a central difference's rounding and truncation errors meet.
DEFAULT_STEP = 2.0**-17
_LADDER = np.geomspace(1e-12, 1e-1, 20)


class Slopes(NamedTuple):
    step: float
    left: float
    right: float
    central: float
    moved: Array
    """Which outputs changed."""


class Probe(NamedTuple):
    """The weighted sum of a function's outputs, as one element of its inputs moves from `x`."""

    outputs_at: Callable[[float], Array]
    x: float
    outputs: Array
    weights: Array

    def slopes(self, step: float) -> Slopes:
        """`step` is relative to `x` where that is larger than 1."""
        size = step * max(1.0, abs(self.x))
        low, high = self.x - size, self.x + size
        below, above = self.outputs_at(low), self.outputs_at(high)

        # Subtracting before summing keeps the outputs that do not move out of the rounding error.
        def slope(start: Array, end: Array, width: float) -> float:
            return float(self.weights @ np.where(start == end, 0, end - start) / np.float64(width))

        return Slopes(
            step,
            slope(below, self.outputs, self.x - low),
            slope(self.outputs, above, high - self.x),
            slope(below, above, high - low),
            (below != self.outputs) | (above != self.outputs),
        )

    def rounding(self, moved: Array) -> float:
        """The error in a slope at step 1 that rounding these outputs could cause."""
        size = float(np.abs(self.weights[moved]) @ np.abs(self.outputs[moved]))
        return _EPSILON * size / max(1.0, abs(self.x))


class Estimate(NamedTuple):
    """The slope at the step sizes where it holds steadiest."""

    slopes: Slopes
    uncertainty: float
    kink: bool


def refine(probe: Probe, tolerance: Tolerance) -> Estimate:
    """Find the derivative by trying every step size, with no regard to the value hoped for."""
    usual = probe.slopes(DEFAULT_STEP)
    ladder = [slopes for step in _LADDER if (slopes := _finite_slopes(probe, float(step)))]
    if usual.left != 0 and usual.right != 0:
        # The function is not flat here, so a step that changes nothing was lost in rounding.
        ladder = [slopes for slopes in ladder if slopes.moved.any()]
    moved = np.any([slopes.moved for slopes in (usual, *ladder)], axis=0)
    # If nothing moved at any step, any output may have swallowed the change.
    rounding = probe.rounding(moved if moved.any() else np.isfinite(probe.outputs))
    best, best_score = Estimate(usual, math.inf, False), math.inf
    for small, middle, large in zip(ladder, ladder[1:], ladder[2:], strict=False):
        centrals = small.central, middle.central, large.central
        uncertainty = max(centrals) - min(centrals) + rounding / middle.step
        allowed = tolerance.atol + tolerance.rtol * abs(middle.central)
        # Curvature parts the one-sided slopes in proportion to the step; a kink by a fixed amount.
        gap, wide_gap = small.right - small.left, large.right - large.left
        kink = abs(gap) > allowed + 10 * uncertainty and abs(wide_gap - gap) < abs(gap) / 2
        score = uncertainty / max(allowed, math.ulp(0))
        if score < best_score:
            best, best_score = Estimate(middle, uncertainty, kink), score
        if score < 0.25:
            break  # Larger steps may agree just as well by stepping over a narrow feature.
    return best


def _finite_slopes(probe: Probe, step: float) -> Slopes | None:
    try:
        slopes = probe.slopes(step)
    except Exception:  # A large step can leave the function's domain.
        return None
    return slopes if math.isfinite(slopes.central) else None
