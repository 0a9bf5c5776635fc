"""One fresh process for each side, taken through the benchmarks in turns."""

from __future__ import annotations

import contextlib
import os
import random
import time
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .channel import Message
from .worker import Side, Suite, Worker


@dataclass(frozen=True)
class Pace:
    slice: float = 0.002
    """Short enough that most slices meet no interruption, and their neighbours the same machine."""
    threaded_slice: float = 0.01
    """A pool's threads take a while to wake and to spread over the cores."""
    seconds: float = 0.12
    """Each side's time in one benchmark."""
    turns: int = 4
    """The fewest timed slices for each side."""
    more_turns: int = 12
    """Some costs fall only on one call in ten, and threads need luck to run undisturbed."""
    more_seconds: float = 1
    """Each side's most time for them."""
    one_core: bool = False
    """Whether the processes see only one core, so that libraries start no pool of threads."""


@dataclass
class Attempt:
    """What one process made of one benchmark."""

    outcome: str = "absent"
    """Or passed, skipped or failed."""
    reason: str = ""
    detail: str = ""
    group: str | None = None
    info: dict[str, Any] = field(default_factory=dict)
    """The fixture's `extra_info`."""
    times: list[float] = field(default_factory=list)
    """Seconds a call, in each turn."""
    on_core: list[float] = field(default_factory=list)
    """The same by the CPU clock, for turns in which one thread worked and never slept."""
    waits: list[float] = field(default_factory=list)
    """Seconds a call for which its threads waited for a core, in each turn."""
    threaded: bool = False
    peak: int = 0
    """The most bytes that the process has had resident so far."""

    @property
    def crowded(self) -> bool:
        return self.threaded and sum(self.waits) > sum(self.times) / 10

    def conclude(self, message: Message) -> None:
        self.outcome, self.reason = message["outcome"], message.get("reason", "")
        self.detail, self.info = message.get("detail", ""), message.get("info", {})
        self.group, self.peak = message.get("group") or self.group, message.get("peak", 0)
        if self.outcome == "passed" and not self.times:
            self.outcome, self.reason = "skipped", "it timed nothing"


Attempts = dict[str, Attempt]
"""By side."""


def run_round(
    sides: Sequence[Side], suite: Suite, pace: Pace, only: Container[str] | None = None
) -> Iterator[tuple[str, Attempts]]:
    """Yields each benchmark. A file that gave no side any benchmark stands for those in it."""
    done: set[str] = set()
    while True:
        with _started(sides, suite, pace) as workers:
            listings = {side: _listing(worker) for side, worker in workers.items()}
            names = [name for name in _names(listings, only) if name not in done]
            for side, worker in workers.items():
                if worker.alive:
                    worker.ask(run=[name for name in names if name in listings[side]["benchmarks"]])
            for name in names:
                attempts = {side: _expected(name, listing) for side, listing in listings.items()}
                able = {s: p for s, p in workers.items() if name in listings[s]["benchmarks"]}
                _Measurement(able, attempts, pace).run()
                done.add(name)
                yield name, attempts
                # The rest still deserve an answer, from processes that are fresh on every side.
                if name != names[-1] and not all(worker.alive for worker in able.values()):
                    break
            else:
                _dismiss(workers.values())
                return


@contextlib.contextmanager
def _started(sides: Sequence[Side], suite: Suite, pace: Pace) -> Iterator[dict[str, Worker]]:
    # One hash seed gives the sides the same luck with dicts and sets.
    seed = random.randrange(1, 2**32)
    core = _any_core() if pace.one_core else None
    with contextlib.ExitStack() as stack:
        workers = {
            side.name: stack.enter_context(contextlib.closing(Worker(side, suite, seed, core)))
            for side in random.sample(sides, len(sides))
        }
        yield {side.name: workers[side.name] for side in sides}


def _any_core() -> int:
    return random.choice(sorted(os.sched_getaffinity(0)))


def _listing(worker: Worker) -> Message:
    answer = worker.listen()
    return answer if worker.alive else {"benchmarks": {}, "broken": {".": answer}}


def _dismiss(workers: Collection[Worker]) -> None:
    """Lets pytest finish, since a suite may clean up in its last hooks."""
    for worker in workers:
        worker.resume()
    for worker in workers:
        worker.await_exit()


def _names(listings: Mapping[str, Message], only: Container[str] | None) -> list[str]:
    names = [name for listing in listings.values() for name in listing["benchmarks"]]
    broken = [place for listing in listings.values() for place in listing["broken"]]
    empty = [place for place in broken if not any(_holds(place, name) for name in names)]
    return list(dict.fromkeys([*(name for name in names if only is None or name in only), *empty]))


def _holds(place: str, name: str) -> bool:
    return place in (".", name) or name.startswith((f"{place}::", f"{place}/"))


def _expected(name: str, listing: Message) -> Attempt:
    attempt = Attempt(group=listing["benchmarks"].get(name))
    if name not in listing["benchmarks"]:
        for place, message in listing["broken"].items():
            if _holds(place, name):
                attempt.conclude(message)
    return attempt


class _Measurement:
    """One benchmark. Every side makes the same calls, so one that keeps state stays in step."""

    def __init__(self, workers: Mapping[str, Worker], attempts: Attempts, pace: Pace) -> None:
        self._workers, self._attempts, self._pace = dict(workers), attempts, pace
        self._order = random.sample(list(workers), len(workers))
        self._cpu = _any_core()
        self._calls = 1
        self._threaded = False
        self._turns = 0

    def run(self) -> None:
        ready = self._ask(self._order)
        declared = [side for side, answer in ready.items() if answer["declared"]]
        if free := [side for side in ready if side not in declared]:
            self._run_freely(free)
        while declared:
            answers = self._turn(declared)
            self._keep(answers)
            self._lengthen(answers)
            declared = [side for side, answer in answers.items() if not answer["last"]]
        self._ask(self._order, calls=0)

    def _run_freely(self, sides: list[str]) -> None:
        self._turn(sides)  # A first call pays for caches and lazy imports.
        answers = self._turn(sides)
        while self._lengthen(answers):
            answers = self._turn(sides)
        start, kept = time.monotonic(), 0
        while answers:
            self._keep(answers)
            kept += 1
            if kept % 2 == 0 and self._is_enough(kept, (time.monotonic() - start) / len(sides)):
                return
            answers = self._turn(sides)

    def _is_enough(self, turns: int, seconds: float) -> bool:
        pace = self._pace
        if turns < pace.more_turns and seconds < pace.more_seconds:
            return False
        return turns >= pace.turns and seconds > pace.seconds

    def _turn(self, sides: Sequence[str]) -> dict[str, Message]:
        # A random order and then its reverse, so that a steady drift favours nobody.
        if self._turns % 2:
            self._order.reverse()
        else:
            random.shuffle(self._order)
        self._turns += 1
        order = [side for side in self._order if side in sides]
        # Cores of a shared machine differ in speed. Threaded code uses them all anyway.
        return self._ask(order, calls=self._calls, cpu=None if self._threaded else self._cpu)

    def _ask(self, sides: Sequence[str], **message: object) -> dict[str, Message]:
        """The answers of those whose test goes on."""
        answers = {}
        for side in [side for side in sides if side in self._workers]:
            answer = self._workers[side].ask(**message)
            if "outcome" in answer:
                self._attempts[side].conclude(answer)
                del self._workers[side]
            else:
                answers[side] = answer
        return answers

    def _keep(self, answers: Mapping[str, Message]) -> None:
        for side, answer in answers.items():
            attempt = self._attempts[side]
            attempt.threaded |= answer["threaded"]
            if answer["seconds"] is not None:
                attempt.times.append(answer["seconds"])
                attempt.waits.append(answer["waited"])
            if answer["on_core"] is not None:
                attempt.on_core.append(answer["on_core"])

    def _lengthen(self, answers: Mapping[str, Message]) -> bool:
        """Asks for more calls a turn if the slowest side's was well short of a slice."""
        self._threaded |= any(answer["threaded"] for answer in answers.values())
        wanted = self._pace.threaded_slice if self._threaded else self._pace.slice
        longest = max((answer["wall"] for answer in answers.values()), default=wanted)
        if longest > wanted / 2:
            return False
        self._calls = int(self._calls * min(10, wanted / longest))
        return True
