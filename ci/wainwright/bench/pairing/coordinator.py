"""Compares head with base: fresh pairs of processes, until each answer is clear or time is up."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, replace

from .memory import weigh
from .rounds import Attempt, Attempts, Pace, run_round
from .tally import Tally
from .thresholds import Matching, threshold_of
from .verdicts import MIN_PAIRS
from .worker import Side, Suite

_ABSENT = {"base": Attempt(), "head": Attempt()}


@dataclass(frozen=True)
class Rules:
    threshold: float
    thresholds: Mapping[str, float]
    budget: float
    overtime: float = 0
    """The seconds beyond the budget, for benchmarks that may have become slower."""
    memory: float | None = None
    """The threshold for peak memory, if that is measured."""
    only: str = "*"
    """A pattern that chooses the benchmarks."""


def compare(
    sides: Sequence[Side], suite: Suite, rules: Rules, pace: Pace
) -> list[dict[str, object]]:
    """The sides are named base and head. With head alone, each benchmark is timed once."""
    series = _Series(sides, suite, rules, pace)
    deadline = time.monotonic() + rules.budget
    series.add_pair(Matching(rules.only))
    series.go_on(Tally.is_open, deadline)
    deadline = time.monotonic() + rules.overtime
    series.go_on(Tally.is_urgent, deadline)
    series.go_on(Tally.is_suspect, deadline)
    if rules.memory and series.compared:
        print("measuring peak memory", flush=True)
        for tally in series.tallies.values():
            if not tally.fate:
                tally.peaks = weigh(sides, suite, tally.name, rules.memory)
    return [tally.finding(series.compared) for tally in series.tallies.values()]


class _Series:
    def __init__(self, sides: Sequence[Side], suite: Suite, rules: Rules, pace: Pace) -> None:
        self.tallies: dict[str, Tally] = {}
        self._sides, self._suite, self._rules, self._pace = sides, suite, rules, pace
        self._pairs = 0
        self._shown: set[str] = set()

    @property
    def compared(self) -> int:
        """How many series of samples could raise an alarm."""
        return sum(bool(each.samples) + bool(each.one_core) for each in self.tallies.values())

    def go_on(self, wanted: Callable[[Tally, int, bool], bool], deadline: float) -> None:
        # The first pairs are always run, or a large suite would get no verdict at all.
        while self._pairs < MIN_PAIRS or time.monotonic() < deadline:
            compared = self.compared
            names, crowded = (
                {name for name, tally in self.tallies.items() if wanted(tally, compared, one_core)}
                for one_core in (False, True)
            )
            if not (names or crowded):
                return
            if names:
                print(f"pair {self._pairs + 1}: {len(names)} still unclear", flush=True)
                self.add_pair(names)
            if crowded:
                print(f"a pair on one core: {len(crowded)} with threads that wait", flush=True)
                self._add_pair_on_one_core(crowded)

    def _add_pair_on_one_core(self, names: Collection[str]) -> None:
        pace = replace(self._pace, one_core=True)
        found = dict(run_round(self._sides, self._suite, pace, names))
        for name in names:  # One whose id holds the number of cores is absent.
            self.tallies[name].add_on_one_core(**found.get(name, _ABSENT))

    def add_pair(self, names: Container[str]) -> None:
        self._pairs += 1
        for name, attempts in run_round(self._sides, self._suite, self._pace, names):
            if name not in self.tallies:
                self.tallies[name] = _new_tally(name, attempts, self._rules)
            self.tallies[name].add(attempts.get("base"), head := attempts["head"])
            if head.outcome == "failed" and head.detail not in self._shown:
                self._shown.add(head.detail)
                print(f"{name} failed on head:\n{head.detail or head.reason}\n", flush=True)


def _new_tally(name: str, attempts: Attempts, rules: Rules) -> Tally:
    group = next((str(each.group) for each in attempts.values() if each.group), None)
    return Tally(name, group, threshold_of(name, group, rules.threshold, rules.thresholds))
