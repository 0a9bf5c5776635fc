"""All that is known of one benchmark, and the finding that it amounts to."""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import median

from . import samples, verdicts
from .memory import Peaks
from .rounds import Attempt

_ON_ONE_CORE = "its threads had to wait for cores, so this was measured on one core"


@dataclass
class Tally:
    name: str
    group: str | None
    threshold: float
    samples: list[float] = field(default_factory=list)
    seconds: dict[str, list[float]] = field(default_factory=dict)
    peaks: Peaks | None = None
    fate: str | None = None
    """A verdict that is not about speed, or `skipped`."""
    note: str = ""
    crowded: int = 0
    """How many of the pairs had threads that waited for cores."""
    one_core: list[float] = field(default_factory=list)
    """Samples from processes that saw a single core: a second witness, where those are most."""
    needs_cores: bool = False
    """It does not run on one."""

    def add(self, base: Attempt | None, head: Attempt) -> None:
        for side, attempt in (("base", base), ("head", head)):
            if attempt and attempt.outcome == "passed":
                self.seconds.setdefault(side, []).append(median(attempt.times))
        if base and base.outcome == head.outcome == "passed":
            self.crowded += (crowded := base.crowded or head.crowded)
            self.samples.append((samples.by_fastest if crowded else samples.by_mean)(base, head))
        elif head.outcome == "failed" or not self.samples:
            self.fate, self.note = _fate(base, head)

    def add_on_one_core(self, base: Attempt, head: Attempt) -> None:
        if base.outcome == head.outcome == "passed":
            self.one_core.append(samples.by_mean(base, head))
        else:
            self.needs_cores = True

    def is_open(self, compared: int, one_core: bool = False) -> bool:
        if self.fate or (one_core and (self.needs_cores or not self._is_crowded)):
            return False
        return not self._estimate(compared, one_core).settled

    def is_suspect(self, compared: int, one_core: bool = False) -> bool:
        """Whether it is unclear in a way that could decide the release."""
        if not self.is_open(compared, one_core):
            return False
        found = self._estimate(compared, one_core)
        beyond = found.verdict == "inconclusive" and found.ratio > 1 + self.threshold
        return beyond or found.verdict == "noisy"

    def is_urgent(self, compared: int, one_core: bool = False) -> bool:
        """Threads that wait for cores take longest and tell least, so their overtime comes last."""
        return (one_core or not self._is_crowded) and self.is_suspect(compared, one_core)

    def finding(self, compared: int) -> dict[str, object]:
        known: dict[str, object] = {
            "name": self.name,
            "group": self.group,
            "threshold": self.threshold,
            **{f"{side}_seconds": median(each) for side, each in self.seconds.items()},
        }
        if self.fate:
            return {**known, "verdict": self.fate, "note": self.note}
        found, pairs = self._estimate(compared), len(self.samples)
        if self.one_core and self._is_crowded:
            second = verdicts.overruling(found, self._estimate(compared, one_core=True))
            if second:
                found, pairs, known["note"] = second, len(self.one_core), _ON_ONE_CORE
        known |= {"ratio": found.ratio, "low": found.low, "high": found.high}
        known |= {"verdict": found.verdict, "pairs": pairs}
        if peaks := self.peaks:
            known |= {"base_bytes": peaks.base, "head_bytes": peaks.head}
            if peaks.larger:
                known["verdict"] = "slower" if found.verdict == "slower" else "larger"
                known["note"] = f"its peak memory is {peaks.head / peaks.base - 1:.1%} higher"
        return known

    @property
    def _is_crowded(self) -> bool:
        return len(self.samples) >= verdicts.MIN_PAIRS and self.crowded > len(self.samples) / 2

    def _estimate(self, compared: int, one_core: bool = False) -> verdicts.Estimate:
        taken = self.one_core if one_core else self.samples
        return verdicts.estimate(taken or [0], self.threshold, compared)


def _fate(base: Attempt | None, head: Attempt) -> tuple[str, str]:
    if head.outcome == "failed":
        return "error", head.reason
    if head.outcome == "passed":
        return "new", _excuse("base", base) if base else ""
    if base and base.outcome == "passed":
        return "missing", _excuse("head", head)
    return "skipped", ""


def _excuse(side: str, attempt: Attempt) -> str:
    if attempt.outcome == "absent":
        return f"{side} does not have it"
    return f"{attempt.outcome} on {side}: {attempt.reason}"
