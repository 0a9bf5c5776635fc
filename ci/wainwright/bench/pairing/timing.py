"""Makes the `benchmark` fixture take turns. All use of pytest-benchmark's private names is here."""

from __future__ import annotations

import contextlib
import gc
import operator
import os
import resource
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean
from typing import Any

import pytest
from pytest_benchmark import __version__ as benchmark_version
from pytest_benchmark.fixture import BenchmarkFixture

from .channel import Channel
from .gpu import Gpus

_SHORTEST = 1e-12
"""A coarse timer can report no time at all, which has no logarithm."""
# A suite may replace these, as freezegun does in every module that has one under a name.
_CLOCKS = (time.perf_counter, time.thread_time, time.process_time)


class Turns:
    """A benchmark's side of the conversation. The process is stopped between orders."""

    def __init__(self, channel: Channel, fixture: Any, *, declared: bool) -> None:
        self._channel, self._declared = channel, declared
        self._in_real_time = fixture._timer is _CLOCKS[0]
        self._ask(declared=declared)

    def report(self, seconds: float | None, calls: int, *, last: bool = False) -> None:
        wall, own, others, sleeps = map(operator.sub, _counters(), self._start)
        waited = max(_waited(self._threads) - self._waited, 0) if self._in_real_time else 0
        threaded = others > max(own, wall / 10) / 10
        # A declared turn holds its setup too. Some sandboxes count CPU time in long ticks.
        counted = self._in_real_time and not self._declared and 0 < own < wall * 1.02
        alone = counted and not (threaded or sleeps or self.gpus)
        self._ask(
            seconds=None if seconds is None else max(seconds, _SHORTEST),
            on_core=own / calls if alone else None,
            waited=waited / calls,
            wall=wall,
            threaded=threaded,
            last=last,
        )

    def _ask(self, **message: object) -> None:
        self._channel.send(**message)
        order = self._channel.receive()
        self.calls: int = order["calls"]
        if order.get("cpu") is not None:
            _move_to(order["cpu"])
        self._threads = "self/task/*" if order.get("cpu") is None else "thread-self"
        self.gpus = Gpus()
        self._waited = _waited(self._threads)
        self._start = _counters()


def _counters() -> tuple[float, float, float, int]:
    """The time, this thread's CPU time, that of the others, and how often this one has slept."""
    sleeps = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    wall, thread, process = _CLOCKS
    own = thread()
    return wall(), own, process() - own, sleeps


def _waited(threads: str) -> float:
    """The seconds for which some threads have been ready to run, and had no core."""
    nanoseconds = 0
    for path in Path("/proc").glob(f"{threads}/schedstat"):
        with contextlib.suppress(OSError, IndexError):  # The thread has ended.
            nanoseconds += int(path.read_bytes().split()[1])
    return nanoseconds / 1e9


def _move_to(cpu: int) -> None:
    """The thread is not left pinned, since the threads that it starts would inherit that."""
    allowed = os.sched_getaffinity(0)
    if cpu in allowed:
        os.sched_setaffinity(0, {cpu})
        os.sched_setaffinity(0, allowed)


def _time(
    fixture: Any, gpus: Gpus, call: Callable[..., Any], args: Any, kwargs: Any, loops: Iterable[int]
) -> tuple[float, Any]:
    """With no loops there is one call, whose result is kept."""
    timer, result, collecting = fixture._timer, None, gc.isenabled()
    tracer, profiler = sys.gettrace(), sys.getprofile()
    sys.settrace(None)
    sys.setprofile(None)
    if fixture._disable_gc:
        gc.disable()
    try:
        gpus.wait()
        start = timer()
        if loops:
            for _ in loops:
                call(*args, **kwargs)
        else:
            result = call(*args, **kwargs)
        end = timer()
        # A lone call may be the one that first uses a GPU.
        if used := gpus or (not loops and Gpus()):
            used.wait()
            end = timer()
        return end - start, result
    finally:
        if collecting:
            gc.enable()
        sys.settrace(tracer)
        sys.setprofile(profiler)


def take_turns(channel: Channel) -> None:
    fixture_type: Any = BenchmarkFixture
    for name in ("_raw", "_raw_pedantic", "_make_runner", "_make_stats"):
        if not hasattr(fixture_type, name):
            raise pytest.UsageError(f"pytest-benchmark {benchmark_version} is not supported")
    run_pedantic = fixture_type._raw_pedantic
    timed = set()

    def is_retry(fixture: Any) -> bool:
        """A plugin may run a failed test again, which the coordinator does not expect."""
        fixture.disabled = fixture.fullname in timed
        timed.add(fixture.fullname)
        return bool(fixture.disabled)

    def plain(fixture: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if is_retry(fixture):
            return call(*args, **kwargs)
        turns, stats = Turns(channel, fixture, declared=False), fixture._make_stats(1)
        while turns.calls:
            calls = turns.calls
            seconds = _time(fixture, turns.gpus, call, args, kwargs, range(calls))[0] / calls
            stats.update(seconds)
            turns.report(seconds, calls)
        return call(*args, **kwargs)

    def pedantic(fixture: Any, call: Callable[..., Any], /, **options: Any) -> Any:
        # pytest-benchmark's own loop keeps the meaning of setup, teardown and the counts.
        if not is_retry(fixture):
            turns = Turns(channel, fixture, declared=True)
            fixture._make_runner = _Rounds(fixture, turns, options).runner
        return run_pedantic(fixture, call, **options)

    fixture_type._raw, fixture_type._raw_pedantic = plain, pedantic


class _Rounds:
    """Deals a `pedantic` benchmark's declared rounds out over turns."""

    def __init__(self, fixture: Any, turns: Turns, options: dict[str, Any]) -> None:
        self._fixture, self._turns, self._options = fixture, turns, options
        self._done = 0
        self._times: list[float] = []

    def runner(self, call: Callable[..., Any], args: Any, kwargs: Any) -> Callable[..., Any]:
        def run(loops: range | None) -> Any:
            seconds, result = _time(
                self._fixture, self._turns.gpus, call, args, kwargs, loops or ()
            )
            self._record(seconds / self._options["iterations"])
            return seconds if loops else (seconds, result)

        return run

    def _record(self, seconds: float) -> None:
        self._done += 1
        timed = self._done - self._options["warmup_rounds"]
        if timed == 0:
            self._turns.report(None, 1)
        elif timed > 0:
            self._times.append(seconds)
            last = timed == self._options["rounds"]
            if last or len(self._times) == self._turns.calls:
                times, self._times = self._times, []
                calls = len(times) * self._options["iterations"]
                self._turns.report(fmean(times), calls, last=last)
