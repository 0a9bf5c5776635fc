"""Gathers the tests' records from pytest's reports, in the process that owns the terminal."""

from collections.abc import Generator
from typing import Any

import pytest

from . import _document, _internals, _settings, _summary
from ._document import Record
from ._settings import Seed, Settings

Report = pytest.TestReport | pytest.CollectReport


class Reporter:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self.config = config
        self.settings = settings
        self.reports: list[Report] = []
        self.document: Record = {}
        self.announced = False

    def pytest_report_header(self) -> str:
        self.announced = True
        return f"leeway: --leeway-seed={self.settings.seed}"

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Generator[None]:
        # The seed is on disk and on the terminal, even with -q, before anything can crash.
        if not self.config.getoption("collectonly"):
            try:
                self._write(finished=False)
            except OSError as error:
                raise pytest.UsageError(f"--leeway-report: cannot write it: {error}") from None
        yield
        if terminal := self.config.pluginmanager.get_plugin("terminalreporter"):
            if not (self.announced or self.config.getoption("collectonly")):
                terminal.write_line(self.pytest_report_header())
            terminal.flush()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Reading them all at the end costs a fraction of reading each between two tests.
        self.reports.append(report)
        if _is_flaky(report) and not self.config.pluginmanager.is_registered(_FlakyStatus):
            self.config.pluginmanager.register(_FlakyStatus, "leeway-flaky-status")

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        # Only the run's seed is given: it also replays a crash that came in a retry.
        path = self.config.rootpath / crashitem.partition("::")[0]
        command = _settings.reproduce_command(self.config, [(path, crashitem)], self.settings.seed)
        _internals.annotate(report, f"Reproduce: {command}")

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        if not self.config.getoption("collectonly"):
            cut_short = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR)
            self._write(finished=exitstatus not in cut_short)

    def _write(self, *, finished: bool) -> None:
        records = _records(self.reports, self.settings.seed)
        root = self.config.rootpath
        self.document = _document.build(records, self.settings, root, finished=finished)
        if (path := self.settings.report) is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(_document.to_json(self.document) + "\n", encoding="ascii")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self.document:
            return
        survey, verbose = self.settings.survey is not None, self.config.get_verbosity() > 0
        if lines := list(_summary.lines(self.document, survey=survey, verbose=verbose)):
            terminalreporter.section("leeway")
            for line in lines:
                terminalreporter.line(line, yellow=line.startswith("FLAKY"))


def _is_flaky(report: Report) -> bool:
    return "leeway_flaky" in vars(report) and report.passed


class _FlakyStatus:
    """A plugin of its own, so that a run with no flaky test does not pay for the hook."""

    @staticmethod
    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(report: Report) -> tuple[str, str, Any] | None:
        return ("flaky", "~", ("FLAKY", {"yellow": True})) if _is_flaky(report) else None


def _records(reports: list[Report], seed: Seed) -> list[Record]:
    records: list[Record] = []
    # By test and xdist worker, since one id may run on several.
    latest: dict[tuple[str, object], Record] = {}
    for report in reports:
        key = report.nodeid, getattr(report, "node", None)
        if report.when == "setup" or key not in latest:
            latest[key] = {"id": report.nodeid, "verdict": None, "seed": None, "checks": []}
            records.append(latest[key])
        record, outcome = latest[key], "flaky" if _is_flaky(report) else str(report.outcome)
        record.update(getattr(report, "leeway", ()))
        settled = record["verdict"] in ("failed", "rerun")
        if outcome == "rerun" or (not settled and (report.when == "call" or outcome != "passed")):
            record["verdict"] = outcome
    for record in records:
        if record["seed"] is None:  # Its worker crashed, or it is a file that was not collected.
            record["seed"] = _settings.seed_for(record["id"], seed)
    # Left out: a test that was interrupted, and a run that pytest-rerunfailures replaced.
    return [record for record in records if record["verdict"] not in (None, "rerun")]
