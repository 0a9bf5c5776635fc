"""Decides from a test's attempts whether its miss was chance. Pure functions."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, NotRequired, TypedDict

# Wald's sequential test of a 2% miss rate against 10%. After the replay, a test is forgiven once it
# has run 22 seeds, and 20 more for each miss among them. It fails once it is 3 misses behind that
# pace, or at the eighth.
_SEEDS, _SEEDS_PER_MISS, _MISSES_BEHIND, _MOST_MISSES = 22, 20, 3, 7
# Once a test is out of time, 2% against 50%: the seeds that it needs with 0, 1 or 2 misses.
_SEEDS_IN_A_HURRY = (7, 11, 14)
# If the first new process misses, this many more must pass.
_MORE_PROCESSES = 2
# A test that misses in 2% of its runs does so again within these, 98 times in 100.
_SEEDS_TO_RECUR = 200

Step = Literal["replay", "fresh-seed", "new-process"]


class Attempt(TypedDict):
    seed: int
    outcome: Literal["passed", "missed", "error", "skipped"]
    ratio: float | None
    """The ratio, when the attempt missed."""
    step: NotRequired[Step]
    """What kind of retry it was."""
    leftover: NotRequired[str]
    """A file that a new process looked at, and that had changed since the first attempt began."""


class Rate(TypedDict):
    failures: int
    trials: int
    estimate: float
    low: float
    high: float


class Decision(NamedTuple):
    forgiven: bool
    reason: str


class Retry(NamedTuple):
    step: Step
    same_seed: bool


def decide(
    attempts: Sequence[Attempt], max_ratio: float, *, pinned: bool, out_of_time: bool
) -> Decision | Retry:
    """Judge a first failure and its retries so far, or ask for one more."""
    for attempt in attempts:
        if reason := _unforgivable(attempt, max_ratio):
            where = "in a new process, " if attempt.get("step") == "new-process" else ""
            return Decision(False, where + reason)
    if not (replays := _of_step(attempts, "replay")):
        return Retry("replay", True)
    if pinned and replays[0]["ratio"] == attempts[0]["ratio"]:
        return Decision(False, "the seed is pinned, and its replay missed by the same ratio")
    fresh = _of_step(attempts, "fresh-seed")
    misses = _misses(fresh)
    tally = f"{misses} of {len(fresh)} retries missed"
    if (rare := _is_rare(misses, len(fresh), out_of_time=out_of_time)) is None:
        return Retry("fresh-seed", pinned)
    if not rare:
        if all(attempt["ratio"] == replays[0]["ratio"] for attempt in fresh):
            reason = "every retry missed by the same ratio, so the input does not vary"
            return Decision(False, reason)
        return Decision(False, f"{tally}, which is too common to be bad luck")
    if len(fresh) < _SEEDS + _SEEDS_PER_MISS * misses:
        tally += " before its time ran out"
    # The input is the cause only if its seed still misses once the others have passed. Otherwise
    # the attempts may have changed what the later ones start from.
    if not pinned and _misses(replays) == len(replays):
        return Decision(True, tally) if len(replays) > 1 else Retry("replay", True)
    if unconfirmed := _confirm(attempts, pinned=pinned):
        return unconfirmed
    # A process that found the attempts' files was not fresh. Only another miss shows chance.
    if not misses and (leftover := _of_step(attempts, "new-process")[-1].get("leftover")):
        if not out_of_time and len(fresh) < _SEEDS_TO_RECUR:
            return Retry("fresh-seed", pinned)
        reason = f"it missed only before {leftover} was written or deleted, so its retries may"
        return Decision(False, f"{reason} pass because of that. Keep such files in tmp_path")
    return Decision(True, tally)


def _of_step(attempts: Sequence[Attempt], step: Step) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.get("step") == step]


def _misses(attempts: Sequence[Attempt]) -> int:
    return sum(attempt["outcome"] == "missed" for attempt in attempts)


def _unforgivable(attempt: Attempt, max_ratio: float) -> str | None:
    ratio = attempt["ratio"] or 0.0
    if attempt["outcome"] == "error":
        return "an error that is not a tolerance miss is never retried"
    if attempt["outcome"] == "skipped":
        return "a retry was skipped, so the miss stands"
    if math.isinf(ratio):
        return "an infinite ratio (NaN, or no tolerance) is never retried"
    if ratio > max_ratio:
        return f"a miss with a ratio above {max_ratio:g} is never retried"
    return None


def _confirm(attempts: Sequence[Attempt], *, pinned: bool) -> Decision | Retry | None:
    """None once the test has been seen to pass from fresh state."""
    if not (processes := _of_step(attempts, "new-process")):
        return Retry("new-process", True)
    first, *more = processes
    if _misses(more):
        return Decision(
            False,
            "it misses again in a new process, so its retries pass only because of state that an "
            "attempt changes, such as a parameter, a shared fixture or a cache",
        )
    if first["outcome"] == "passed" or len(more) == _MORE_PROCESSES:
        return None
    # Another ratio shows noise, in which an input near the limit misses often by chance alone.
    return Retry("new-process", pinned or first["ratio"] == attempts[0]["ratio"])


def _is_rare(misses: int, seeds: int, *, out_of_time: bool) -> bool | None:
    if misses > _MOST_MISSES or seeds < _SEEDS_PER_MISS * (misses - _MISSES_BEHIND):
        return False
    if not out_of_time:
        return seeds >= _SEEDS + _SEEDS_PER_MISS * misses or None
    if misses < len(_SEEDS_IN_A_HURRY):
        return seeds >= _SEEDS_IN_A_HURRY[misses] or None
    return seeds >= _SEEDS_IN_A_HURRY[0] * misses


def kind(attempts: Sequence[Attempt]) -> Literal["unlucky-input", "nondeterministic"]:
    """Why a test that was forgiven missed."""
    return "nondeterministic" if _of_step(attempts, "new-process") else "unlucky-input"


def rate(attempts: Sequence[Attempt]) -> Rate:
    """The share of attempts that failed, with Wilson's 95% interval."""
    # Running the failing seed again says nothing of how often a seed fails.
    outcomes = [a["outcome"] for a in attempts if a.get("step", "fresh-seed") == "fresh-seed"]
    trials = len(outcomes) - outcomes.count("skipped")
    failures = trials - outcomes.count("passed")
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
