"""Seeds each test, and runs it again when it misses by a little.

Retries happen while the report of the first call is being made. So leeway does not replace
pytest's run protocol, a passing test runs just as it would without it, and other plugins are
handed one setup, one call and one teardown report for each test.
"""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, Literal

import pytest

from . import _checks, _internals, _seeds, _settings, _verdict
from ._budget import Budget
from ._plugin import SEED
from ._verdict import Attempt, Decision

Phase = Literal["setup", "call", "teardown"]


@dataclass(slots=True)
class _Run:
    """One test, from its first setup to its last teardown."""

    seed: int
    pinned: bool
    max_ratio: float
    recorder: _checks.Recorder
    in_call: bool = False
    retrying: bool = False
    record: dict[str, Any] = field(default_factory=dict)


_RUN = pytest.StashKey[_Run]()


class Runner:
    def __init__(self, config: pytest.Config, settings: _settings.Settings, budget: Budget) -> None:
        self.settings = settings
        self.budget = budget

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["leeway_seed"] = self.settings.seed.run
        node.workerinput["leeway_ledger"] = self.budget.share()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if _RUN not in item.stash:
            marked = _settings.marker_arguments(item)
            seed = _settings.seed_for(item.nodeid, self.settings.seed, marked.get("seed"))
            item.stash[SEED] = seed
            item.stash[_RUN] = _Run(
                seed,
                "seed" in marked or self.settings.seed.pinned is not None,
                marked.get("max_ratio", self.settings.max_ratio),
                _checks.Recorder(str(item.path)),
            )
        _seeds.seed_all(item.stash[SEED])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        run = item.stash[_RUN]
        outer, _checks.active, run.in_call = _checks.active, run.recorder, True
        try:
            return (yield)
        finally:
            _checks.active, run.in_call = outer, False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        run = item.stash.get(_RUN, None)
        if run is None or run.retrying or run.in_call:
            return report
        if call.when == "call" and report.failed:
            first = _attempt(run.seed, call, report)
            if first["outcome"] == "missed":
                self._investigate(item, run, first, report)
        if report.failed:
            command = f"--leeway-seed={self.settings.seed.run}:{run.seed}"
            report.sections.append(("leeway", f"Seed {run.seed}. Reproduce with {command}"))
        if call.when == "teardown":
            vars(report)["leeway"] = {"seed": run.seed, **run.record}
            del item.stash[_RUN]
        return report

    def _investigate(
        self, item: pytest.Item, run: _Run, first: Attempt, report: pytest.TestReport
    ) -> None:
        attempts, run.retrying = [first], True
        with _internals.discarding_output(item):
            while (decision := _verdict.decide(attempts, run.max_ratio)) is None:
                if not self.budget.take(len(item.session.items)):
                    decision = Decision(False, "the run's retry budget is spent")
                    break
                fresh = len(attempts) > 1 and not run.pinned
                item.stash[SEED] = (
                    _seeds.derive(run.seed, str(len(attempts))) if fresh else run.seed
                )
                _phase(item, "teardown", nextitem=item.parent)
                _internals.reset(item)
                call, again = _phase(item, "setup")
                if again.passed:
                    call, again = _phase(item, "call")
                attempts.append(_attempt(item.stash[SEED], call, again))
        run.retrying = False
        run.record.update(reason=decision.reason, flaky=decision.forgiven)
        if decision.forgiven and not self.settings.strict:
            report.outcome, report.longrepr = "passed", None


def _phase(
    item: pytest.Item, when: Phase, **arguments: object
) -> tuple[pytest.CallInfo[None], pytest.TestReport]:
    hook = getattr(item.ihook, f"pytest_runtest_{when}")
    call: pytest.CallInfo[None] = pytest.CallInfo.from_call(
        lambda: hook(item=item, **arguments), when, (pytest.exit.Exception, KeyboardInterrupt)
    )
    return call, item.ihook.pytest_runtest_makereport(item=item, call=call)


def _attempt(seed: int, call: pytest.CallInfo[None], report: pytest.TestReport) -> Attempt:
    if not report.failed:
        return {"seed": seed, "outcome": "passed" if report.passed else "skipped", "ratio": None}
    ratio = _checks.ratio_of(call.excinfo.value) if call.excinfo else None
    return {"seed": seed, "outcome": "error" if ratio is None else "missed", "ratio": ratio}
