"""Records each test's checks, and runs it again when it misses by a little or is surveyed.

That happens while the report of the first call is being made. So leeway does not replace pytest's
run protocol, a passing test runs just as it would without it, and one setup, one call and one
teardown report are logged for each test.
"""

import shlex
from collections.abc import Callable, Generator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter, time
from typing import Any, cast

import pytest

from . import _attempts, _checks, _internals, _seeds, _settings, _verdict
from ._attempts import Result
from ._budget import CHARGED, Budget
from ._document import to_json
from ._processes import Launcher
from ._seeding import Seeding
from ._settings import GIVEN_SEED, SEED, Seed, Settings
from ._verdict import Attempt, Decision, Retry, Step


@dataclass(slots=True)
class _Run:
    """One test, from its first setup to its last teardown."""

    item: pytest.Item
    seed: int
    pinned: bool
    recorder: _checks.Recorder
    started: float = field(default_factory=time)
    in_body: bool = False
    has_subtests: bool = False
    repeating: bool = False
    seconds: float = 0.0
    """What its first attempt took."""
    failure_elsewhere: str = ""
    """What went wrong in a new process."""
    attempts: list[Attempt] = field(default_factory=list)
    findings: dict[str, Any] = field(default_factory=dict)
    """The fields that the test's entry in the JSON report gains."""

    def note(self, result: Result, step: Step | None = None) -> None:
        self.attempts.append(attempt := result.attempt())
        if step:
            attempt["step"] = step
        if result.miss:
            self.recorder.tally.add(result.miss.checks)

    def is_small(self, result: Result) -> bool:
        return result.miss is not None and result.miss.ratio <= self.recorder.max_ratio

    def next_seed(self) -> int:
        if self.pinned:
            return self.seed
        return _seeds.derive(self.seed, f"attempt {len(self.attempts)}")

    def run(self, seed: int, between: Callable[[], None] | None = None) -> Result:
        self.recorder.deferred.clear()
        self.repeating = True
        try:
            return _attempts.run_again(cast(pytest.Function, self.item), seed, between)
        finally:
            self.repeating = False

    def run_to_the_end(self, seed: int, between: Callable[[], None] | None = None) -> Result:
        """Run a seed until no small miss stops the test, so that every check gets to see it."""
        stops: list[_checks.Miss] = []
        fatal = self.recorder.fatal
        result = self.run(seed, between)
        while (miss := result.miss) and self.is_small(result):
            stops.append(miss)
            if miss.places <= fatal:  # Raised before the body, as by a fixture, and kept.
                break
            fatal |= miss.places
            result = self.run(seed)
        if result.report.passed and (misses := self.recorder.deferred or stops):
            return result._replace(miss=_checks.merge(misses))
        return result

    def obstacle(self) -> str | None:
        if self.has_subtests:
            return "subtests report at once, so a test that has them is not run again"
        return _attempts.obstacle(self.item)


_RUN = pytest.StashKey[_Run]()


class Runner:
    def __init__(
        self, settings: Settings, budget: Budget, seeding: Seeding, launcher: Launcher
    ) -> None:
        self.launcher = launcher
        self.settings = settings
        self.budget = budget
        self.seeding = seeding

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["leeway_seed"] = self.settings.seed.run
        node.workerinput["leeway_ledger"] = self.budget.shared

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> None:
        if not settings.func_only:
            item.stash[_attempts.TIMEOUT] = settings

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        # Only here, and not again before the body, so that a fixture's own seeding holds.
        if _RUN in item.stash:
            self.seeding.repeat_test(item.stash[SEED])
        else:
            self._begin(item)

    def _begin(self, item: pytest.Item) -> None:
        marked = _settings.marker_arguments(item)
        seed = _settings.seed_for(item.nodeid, self.settings.seed, marked.get("seed"))
        pinned = "seed" in marked or self.settings.seed.pinned is not None
        # pytest-rerunfailures is asked to rerun tests in the hope of other inputs.
        if (execution := getattr(item, "execution_count", 1)) > 1 and not pinned:
            seed = _seeds.derive(seed, f"rerun {execution}")
        seed = item.stash.get(GIVEN_SEED, seed)
        max_ratio = marked.get("max_ratio", self.settings.max_ratio)
        recorder = _checks.Recorder(str(item.path), max_ratio)
        item.stash[SEED] = seed
        item.stash[_RUN] = _Run(item, seed, pinned, recorder)
        self.seeding.start_test(item, seed, pinned=pinned)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        run = item.stash[_RUN]
        outer, _checks.active, run.in_body = _checks.active, run.recorder, True
        try:
            return (yield)
        finally:
            _checks.active, run.in_body = outer, False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        run = item.stash.get(_RUN, None)
        if run is None:
            return report
        if run.in_body:
            run.has_subtests = True
        elif run.repeating:
            return report
        else:
            run.seconds += call.duration
            if call.when == "call" and (report.failed or self.settings.survey):
                self._judge(run, call, report)
                return report
        if report.failed:
            self._explain(run, report, Result.of(item.stash[SEED], call, report))
        if call.when == "teardown":
            del item.stash[_RUN]
            self.launcher.history[item.nodeid] = run.seconds
            _attach(run, report)
        return report

    def _judge(self, run: _Run, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
        """Run the test as often as it takes, and make `report` say how that ended."""
        started = perf_counter()
        first = Result.of(run.seed, call, report)
        run.note(first)
        shown, forgiven = first, False
        if self.settings.survey:
            if not (report.skipped or hasattr(report, "wasxfail") or run.obstacle()):
                with self.seeding.repeating():
                    shown = self._survey(run, first, self.settings.survey)
        elif first.miss:
            with self.seeding.repeating() if run.is_small(first) else nullcontext():
                shown, forgiven = self._retry(run, first, first.miss)
        report.duration += perf_counter() - started
        if not shown.report.failed:
            return
        report.outcome, report.longrepr = "failed", shown.report.longrepr
        report.sections = shown.report.sections
        self._explain(run, report, shown)
        if forgiven:
            report.outcome, report.longrepr, call.excinfo = "passed", None, None
            vars(report)["leeway_flaky"] = True

    def _retry(self, run: _Run, first: Result, miss: _checks.Miss) -> tuple[Result, bool]:
        """The failure to show, and whether the test is forgiven it."""
        _forbid_reruns(run.item)
        shown = first
        run.recorder.fatal |= miss.places
        deadline = perf_counter() + self.settings.retry_time
        while isinstance(decision := self._decide(run, deadline), Retry):
            step, seed = decision.step, run.seed if decision.same_seed else run.next_seed()
            if step == "new-process":
                # It starts once the fixtures, with their mocks and locks, are torn down. A replay
                # follows, since the teardown that pytest has yet to make needs a test that ran.
                result = run.run_to_the_end(run.seed, partial(self._run_elsewhere, run, seed))
                step = "replay"
            else:
                result = run.run_to_the_end(seed)
            run.note(result, step)
            if result.report.failed and not run.is_small(result):
                shown = result
        run.findings["reason"] = decision.reason
        if decision.forgiven:
            run.findings["kind"] = _verdict.kind(run.attempts)
            run.findings["rate"] = _verdict.rate(run.attempts)
            if self.settings.strict:
                run.findings["reason"] += ", so it is flaky, which strict mode fails"
        return shown, decision.forgiven and not self.settings.strict

    def _run_elsewhere(self, run: _Run, seed: int) -> None:
        settings = self.settings
        attempt, failure = self.launcher.run(
            run.item.nodeid, seed, settings.seed, settings.retry_time, run.started
        )
        attempt["step"] = "new-process"
        run.attempts.append(attempt)
        if attempt["outcome"] == "error" or (attempt["ratio"] or 0) > run.recorder.max_ratio:
            run.failure_elsewhere = failure

    def _decide(self, run: _Run, deadline: float) -> Decision | Retry:
        late = perf_counter() >= deadline
        wanted = _verdict.decide(
            run.attempts, run.recorder.max_ratio, pinned=run.pinned, out_of_time=late
        )
        if isinstance(wanted, Decision):
            return wanted
        if obstacle := run.obstacle():
            return Decision(False, obstacle)
        tests = len(run.item.session.items)
        if len(run.attempts) > CHARGED or self.budget.take(tests):
            return wanted
        limit = self.budget.limit(tests)
        return Decision(False, f"the run's budget of {limit} retries is spent (--leeway-budget)")

    def _survey(self, run: _Run, first: Result, seeds: int) -> Result:
        """The first failure among `seeds` attempts, if there is one."""
        _forbid_reruns(run.item)
        shown = first
        while len(run.attempts) < seeds:
            run.note(result := run.run(run.next_seed()))
            if result.report.failed and not shown.report.failed:
                shown = result
        run.findings["rate"] = _verdict.rate(run.attempts)
        run.findings["reason"] = f"in the survey, {_verdict.format_rate(run.findings['rate'])}"
        return shown

    def _explain(self, run: _Run, report: pytest.TestReport, failure: Result) -> None:
        independent = self.seeding.is_independent(run.item)
        seed = Seed(self.settings.seed.run, failure.seed) if independent else self.settings.seed
        config = run.item.config
        if tests := [run.item] if independent else self.seeding.needed_by(run.item):
            command = _settings.reproduce_command(config, [(t.path, t.nodeid) for t in tests], seed)
        else:
            arguments = _settings.arguments_with(config, f"--leeway-seed={seed}")
            command = shlex.join(["pytest", *arguments])
        run.findings.setdefault("reproduce", command)
        lines = [failure.miss.description] if failure.miss and failure.miss.description else []
        if report.when == "call" and "reason" in run.findings:
            lines.append(f"Failed: {run.findings['reason']}.")
        if report.when == "call" and run.failure_elsewhere:
            lines.append(f"In the new process:\n{run.failure_elsewhere}")
        if not independent and (names := ", ".join(sorted(self.seeding.streams))):
            lines.append(f"The suite seeds {names} itself, and leeway keeps to that.")
        lines.append(f"Seed {failure.seed}. Reproduce: {command}")
        _internals.annotate(report, "\n".join(lines))


def _forbid_reruns(item: pytest.Item) -> None:
    """Keep pytest-rerunfailures from repeating the series, or from overruling its verdict."""
    if hasattr(item, "execution_count"):
        item.add_marker(pytest.mark.flaky(reruns=0, condition=False), append=False)


def _attach(run: _Run, report: pytest.TestReport) -> None:
    """Put what is known of the test on its last report, which xdist carries to the controller."""
    record = {"seed": run.seed, **run.findings, "checks": list(run.recorder.tally.values())}
    if run.attempts:
        record["attempts"] = run.attempts
        properties = {"seed": run.seed, **run.findings, "attempts": run.attempts}
        for name, value in properties.items():
            text = value if isinstance(value, str) else to_json(value)
            report.user_properties.append((f"leeway.{name}", text))
    vars(report)["leeway"] = record
