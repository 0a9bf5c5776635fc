"""From the turns of one pair of processes to a sample: the log of head's time over base's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean, median

from .rounds import Attempt


def by_mean(base: Attempt, head: Attempt) -> float:
    """Every turn counts, since a slow one may be the code's own: a flush, a collection, a resize.

    For a lone thread that never sleeps, CPU time is real time less that lost to other processes.
    Real time is far steadier for code that spins until a deadline. Where it is only a little
    steadier, that is the luck of a few turns.
    """
    if all(len(each.on_core) == len(each.times) for each in (base, head)) and (
        _scatter(base.on_core, head.on_core) < 3 * _scatter(base.times, head.times)
    ):
        return math.log(fmean(head.on_core) / fmean(base.on_core))
    if base.threaded or head.threaded:  # A wait of one thread need not be a delay of the call.
        return math.log(fmean(head.times) / fmean(base.times))
    return math.log(_less_waits(head) / _less_waits(base))


def by_fastest(base: Attempt, head: Attempt) -> float:
    """For threads that wait for cores. One can hold up all the others, in nearly every turn."""
    return math.log(min(head.times) / min(base.times))


def _less_waits(attempt: Attempt) -> float:
    """A wait may have fallen beside the timed calls, so no turn drops below the fastest."""
    fastest, waits = min(attempt.times), attempt.waits or [0] * len(attempt.times)
    return fmean([max(time - waits[turn], fastest) for turn, time in enumerate(attempt.times)])


def _scatter(base: Sequence[float], head: Sequence[float]) -> float:
    """How far a pair's turns disagree. It is blind to which side is faster."""
    ratios = [math.log(head[turn] / base[turn]) for turn in range(min(len(base), len(head)))]
    middle = median(ratios)
    return fmean([abs(each - middle) for each in ratios])
