"""Decides from a test's attempts whether its miss is rare or common. Pure functions."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict

# A sequential test of a 2% miss rate against 50%. After the replay, a test is forgiven once it has
# run this many seeds with 0, 1 or 2 misses among them, and fails at the third. That leaves 0.2% of
# the 2% flakes red and 1.4% of the 50% faults green.
_SEEDS_TO_FORGIVE = (7, 11, 14)


class Attempt(TypedDict):
    seed: int
    outcome: Literal["passed", "missed", "error", "skipped"]
    ratio: float | None
    """The ratio, when the attempt missed."""


class Rate(TypedDict):
    failures: int
    trials: int
    estimate: float
    low: float
    high: float


class Decision(NamedTuple):
    forgiven: bool
    reason: str


def decide(attempts: Sequence[Attempt], max_ratio: float, *, pinned: bool) -> Decision | None:
    """Judge a first failure, its replay and the fresh seeds so far. None asks for one more."""
    last = attempts[-1]
    ratio = last["ratio"] or 0.0
    if last["outcome"] == "error":
        return Decision(False, "an error that is not a tolerance miss is never retried")
    if last["outcome"] == "skipped":
        return Decision(False, "a retry was skipped, so the miss stands")
    if last["outcome"] == "missed" and math.isinf(ratio):
        return Decision(False, "an infinite ratio (NaN, or no tolerance) is never retried")
    if last["outcome"] == "missed" and ratio > max_ratio:
        return Decision(False, f"a miss with a ratio above {max_ratio:g} is never retried")
    if pinned and len(attempts) == 2 and ratio == attempts[0]["ratio"]:
        return Decision(False, "the seed is pinned, and its replay missed by the same ratio")
    fresh = attempts[2:]
    misses = [attempt for attempt in fresh if attempt["outcome"] == "missed"]
    tally = f"{len(misses)} of {len(fresh)} retries missed"
    if len(misses) < len(_SEEDS_TO_FORGIVE):
        return Decision(True, tally) if len(fresh) >= _SEEDS_TO_FORGIVE[len(misses)] else None
    if all(attempt["ratio"] == ratio for attempt in attempts):
        return Decision(False, "every retry missed by the same ratio, so the input does not vary")
    return Decision(False, f"{tally}, which is too common to be bad luck")


def kind(attempts: Sequence[Attempt]) -> Literal["unlucky-input", "nondeterministic"]:
    """What the replay of the failing seed shows."""
    return "unlucky-input" if attempts[1]["outcome"] == "missed" else "nondeterministic"


def rate(attempts: Sequence[Attempt]) -> Rate:
    """The share of attempts that failed, with Wilson's 95% interval."""
    trials = sum(attempt["outcome"] != "skipped" for attempt in attempts)
    failures = trials - sum(attempt["outcome"] == "passed" for attempt in attempts)
    z = 1.959964
    centre = (failures + z * z / 2) / (trials + z * z)
    spread = z * math.sqrt(failures * (trials - failures) / trials + z * z / 4) / (trials + z * z)
    return {
        "failures": failures,
        "trials": trials,
        "estimate": failures / trials,
        "low": centre - spread if failures else 0.0,
        "high": centre + spread if failures < trials else 1.0,
    }


def format_rate(rate: Rate) -> str:
    estimate, low, high = (f"{100 * rate[key]:.3g}%" for key in ("estimate", "low", "high"))
    return f"{rate['failures']} of {rate['trials']} runs failed: {estimate} ({low} to {high})"
