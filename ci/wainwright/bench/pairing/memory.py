"""Peak memory. A benchmark gets new processes, since an allocator keeps what earlier ones freed."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from .rounds import Pace, run_round
from .worker import Side, Suite

_PAIRS = 5
_FEW_CALLS = Pace(slice=0, threaded_slice=0, seconds=0, turns=1, more_turns=1)


class Peaks(NamedTuple):
    """Resident bytes."""

    base: int
    head: int
    larger: bool


def weigh(sides: Sequence[Side], suite: Suite, name: str, threshold: float) -> Peaks | None:
    """None if a side cannot run the benchmark alone."""
    pairs: list[tuple[int, int]] = []
    while (peaks := judge(pairs, threshold)) is None:
        attempts = dict(run_round(sides, suite, _FEW_CALLS, {name})).get(name, {})
        if [each.outcome for each in attempts.values()] != ["passed", "passed"]:
            return None
        pairs.append((attempts["base"].peak, attempts["head"].peak))
    return peaks


def judge(pairs: Sequence[tuple[int, int]], threshold: float) -> Peaks | None:
    """None while it takes another pair. Peaks vary little, so one that has not grown is enough."""
    suspect = all(head > base * (1 + threshold / 2) for base, head in pairs)
    if suspect and len(pairs) < _PAIRS:
        return None
    base, head = (round(median(pair[side] for pair in pairs)) for side in (0, 1))
    return Peaks(base, head, larger=suspect and head > base * (1 + threshold))
