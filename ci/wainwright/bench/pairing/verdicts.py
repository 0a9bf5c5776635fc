"""From samples to verdicts. A sample is the log of head's time over base's, in one pair.

The intervals are confidence sequences: each holds after every sample at once. So it may be read
after each pair, and sampling may stop for any reason, at no cost in false alarms.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import NamedTuple

RISK = 0.05
"""The chance that one benchmark's interval ever misses its true ratio."""
FALSE_ALARMS = 0.01
"""The chance that any benchmark of a comparison is wrongly found to have changed."""
MARGIN = 0.15
"""A slowdown this far beyond the threshold is large, and must be ruled out."""
MIN_PAIRS = 6
"""A process can be lucky for its whole life, and fewer pairs can all agree by chance."""
# Any value is valid. This one gives nearly the narrowest intervals from 6 to 20 pairs.
_PRECISION = 0.2
_WIDEST = math.log(1e6)


class Interval(NamedTuple):
    low: float
    centre: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low


@dataclass(frozen=True)
class Estimate:
    ratio: float
    low: float | None
    high: float | None
    verdict: str
    settled: bool
    """The whole interval is on one side of each threshold, so more pairs would add nothing."""


def mean_interval(samples: Sequence[float], risk: float) -> Interval:
    """The scale-invariant t sequence of Wang and Ramdas (arXiv:2310.03722). Narrow early."""
    count, mean = len(samples), fmean(samples)
    level, weight = _boundary(count, risk)
    if level <= weight:
        return Interval(-math.inf, mean, math.inf)
    variance = fmean([(each - mean) ** 2 for each in samples])
    radius = math.sqrt(variance * (1 - level) / (level - weight))
    return Interval(mean - radius, mean, mean + radius)


def _boundary(count: int, risk: float) -> tuple[float, float]:
    weight = _PRECISION / (count + _PRECISION)
    return (risk**2 * weight) ** (1 / count), weight


def median_interval(samples: Sequence[float], risk: float) -> Interval:
    """A sequential sign test, inverted. It needs a dozen samples, but no outlier widens it."""
    ordered, count = sorted(samples), len(samples)

    def refutes(fewer: int) -> bool:
        """Whether a coin of unknown bias explains this split far better than a fair one."""
        biased = math.lgamma(fewer + 0.5) + math.lgamma(count - fewer + 0.5)
        biased -= math.lgamma(count + 1) + math.log(math.pi)
        return biased + count * math.log(2) >= -math.log(risk)

    outside = max(filter(refutes, range(count // 2)), default=None)
    if outside is None:
        return Interval(-math.inf, median(ordered), math.inf)
    return Interval(ordered[outside], median(ordered), ordered[-1 - outside])


def _narrower(samples: Sequence[float], risk: float) -> Interval:
    both = median_interval(samples, risk / 2), mean_interval(samples, risk / 2)
    return min(both, key=lambda interval: interval.width)


def estimate(samples: Sequence[float], threshold: float, compared: int) -> Estimate:
    """Any benchmark can raise a false alarm, so those `compared` share that risk.

    A slowdown gets through only if its own interval misses, so that risk is not shared.
    """
    low, centre, high = shown = _narrower(samples, RISK)
    if len(samples) < MIN_PAIRS or shown.width > _WIDEST:
        return Estimate(math.exp(centre), None, None, "noisy", settled=False)
    strict, limit = _narrower(samples, FALSE_ALARMS / max(compared, 1)), math.log1p(threshold)
    if strict.low > 0 and centre > limit:
        verdict, settled = "slower", low > limit
    elif strict.high < 0 and centre < -limit:
        verdict, settled = "faster", high < -limit
    elif -limit <= low and high <= limit:
        verdict, settled = "same", True
    else:
        large = high > math.log1p(threshold + MARGIN)
        verdict, settled = "noisy" if large else "inconclusive", False
    return Estimate(math.exp(centre), math.exp(low), math.exp(high), verdict, settled)


def overruling(crowded: Estimate, one_core: Estimate) -> Estimate | None:
    """The second estimate, where it knows better than that from threads which waited for cores.

    One core shows how much work a call is, and not how well that is shared out. So it never gives
    "same", and clears nothing that the threads show to have slowed down.
    """
    if crowded.verdict in ("slower", "faster") or one_core.verdict == "noisy":
        return None
    if one_core.verdict == "slower":
        return one_core
    if crowded.verdict == "noisy" and (crowded.low or 0) <= 1:
        return replace(one_core, verdict="inconclusive")
    return None
