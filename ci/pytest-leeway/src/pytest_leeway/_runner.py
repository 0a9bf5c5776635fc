"""Records each test's checks, and runs it again when it misses by a little or is surveyed.

That happens while the report of the first call is being made. So leeway does not replace pytest's
run protocol, a passing test runs just as it would without it, and one setup, one call and one
teardown report are logged for each test.
"""

from collections.abc import Generator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, cast

import pytest

from . import _attempts, _checks, _internals, _seeds, _settings, _verdict
from ._attempts import Result
from ._budget import Budget
from ._document import to_json
from ._seeding import Seeding
from ._settings import SEED, Seed, Settings
from ._verdict import Attempt, Decision


@dataclass(slots=True)
class _Run:
    """One test, from its first setup to its last teardown."""

    item: pytest.Item
    seed: int
    pinned: bool
    max_ratio: float
    recorder: _checks.Recorder
    in_body: bool = False
    has_subtests: bool = False
    repeating: bool = False
    attempts: list[Attempt] = field(default_factory=list)
    findings: dict[str, Any] = field(default_factory=dict)
    """The fields that the test's entry in the JSON report gains."""

    def note(self, result: Result) -> None:
        self.attempts.append(result.attempt())
        if result.miss:
            self.recorder.tally.add(result.miss.checks)

    def repeat(self, *, fresh: bool) -> Result:
        seed = self.seed
        if fresh and not self.pinned:
            seed = _seeds.derive(seed, f"attempt {len(self.attempts)}")
        self.repeating = True
        try:
            result = _attempts.run_again(cast(pytest.Function, self.item), seed)
        finally:
            self.repeating = False
        self.note(result)
        return result

    def obstacle(self) -> str | None:
        if self.has_subtests:
            return "subtests report at once, so a test that has them is not run again"
        return _attempts.obstacle(self.item)


_RUN = pytest.StashKey[_Run]()


class Runner:
    def __init__(
        self, config: pytest.Config, settings: Settings, budget: Budget, seeding: Seeding
    ) -> None:
        self.config = config
        self.settings = settings
        self.budget = budget
        self.seeding = seeding

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["leeway_seed"] = self.settings.seed.run
        node.workerinput["leeway_ledger"] = self.budget.shared

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if _RUN not in item.stash:
            self._begin(item)
        # Only here, and not again before the body, so that a fixture's own seeding holds.
        self.seeding.seed(item.stash[SEED])

    def _begin(self, item: pytest.Item) -> None:
        marked = _settings.marker_arguments(item)
        seed = _settings.seed_for(item.nodeid, self.settings.seed, marked.get("seed"))
        pinned = "seed" in marked or self.settings.seed.pinned is not None
        # pytest-rerunfailures is asked to rerun tests in the hope of other inputs.
        if (execution := getattr(item, "execution_count", 1)) > 1 and not pinned:
            seed = _seeds.derive(seed, f"rerun {execution}")
        max_ratio = marked.get("max_ratio", self.settings.max_ratio)
        recorder = _checks.Recorder(str(item.path), _checks.Tally())
        item.stash[SEED] = seed
        item.stash[_RUN] = _Run(item, seed, pinned, max_ratio, recorder)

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
        elif call.when == "call" and (report.failed or self.settings.survey):
            self._judge(run, call, report)
            return report
        if report.failed:
            self._explain(run, report, Result.of(item.stash[SEED], call, report))
        if call.when == "teardown":
            del item.stash[_RUN]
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
                shown = self._survey(run, first, self.settings.survey)
        elif first.miss:
            shown, forgiven = self._retry(run, first)
        report.duration += perf_counter() - started
        if not shown.report.failed:
            return
        report.outcome, report.longrepr = "failed", shown.report.longrepr
        report.sections = shown.report.sections
        self._explain(run, report, shown)
        if forgiven:
            report.outcome, report.longrepr, call.excinfo = "passed", None, None
            vars(report)["leeway_flaky"] = True

    def _retry(self, run: _Run, first: Result) -> tuple[Result, bool]:
        """The failure to show, and whether the test is forgiven it."""
        _forbid_reruns(run.item)
        shown = first
        while not (decision := self._decide(run)):
            result = run.repeat(fresh=len(run.attempts) > 1)
            if result.report.failed and (not result.miss or result.miss.ratio > run.max_ratio):
                shown = result
        run.findings["reason"] = decision.reason
        if decision.forgiven:
            run.findings["kind"] = _verdict.kind(run.attempts)
            # The replay repeats the first attempt, and says nothing of how often that fails.
            run.findings["rate"] = _verdict.rate([run.attempts[0], *run.attempts[2:]])
            if self.settings.strict:
                run.findings["reason"] += ", so it is flaky, which strict mode fails"
        return shown, decision.forgiven and not self.settings.strict

    def _decide(self, run: _Run) -> Decision | None:
        if decision := _verdict.decide(run.attempts, run.max_ratio, pinned=run.pinned):
            return decision
        if obstacle := run.obstacle():
            return Decision(False, obstacle)
        tests = len(run.item.session.items)
        if self.budget.take(tests):
            return None
        limit = self.budget.limit(tests)
        return Decision(False, f"the run's budget of {limit} retries is spent (--leeway-budget)")

    def _survey(self, run: _Run, first: Result, seeds: int) -> Result:
        """The first failure among `seeds` attempts, if there is one."""
        _forbid_reruns(run.item)
        shown = first
        while len(run.attempts) < seeds:
            result = run.repeat(fresh=True)
            if result.report.failed and not shown.report.failed:
                shown = result
        run.findings["rate"] = _verdict.rate(run.attempts)
        run.findings["reason"] = f"in the survey, {_verdict.format_rate(run.findings['rate'])}"
        return shown

    def _explain(self, run: _Run, report: pytest.TestReport, failure: Result) -> None:
        seed = Seed(self.settings.seed.run, failure.seed)
        command = _settings.reproduce_command(self.config, run.item.path, run.item.nodeid, seed)
        run.findings.setdefault("reproduce", command)
        lines = [failure.miss.description] if failure.miss and failure.miss.description else []
        if report.when == "call" and "reason" in run.findings:
            lines.append(f"Failed: {run.findings['reason']}.")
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
