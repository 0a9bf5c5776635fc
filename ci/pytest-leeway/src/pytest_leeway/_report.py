"""Gathers the tests' records from pytest's reports, in the process that owns the terminal."""

from collections.abc import Generator
from typing import Any

import pytest

from . import _document, _internals, _settings, _summary
from ._document import Record
from ._settings import Settings


class Reporter:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self.config = config
        self.settings = settings
        self.records: list[Record] = []
        # By test and xdist worker, since one id may run on several.
        self.latest: dict[tuple[str, object], Record] = {}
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

    def _open(self, nodeid: str) -> Record:
        seed = _settings.seed_for(nodeid, self.settings.seed)
        record: Record = {"id": nodeid, "verdict": None, "seed": seed, "checks": []}
        self.records.append(record)
        return record

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._open(report.nodeid)["verdict"] = report.outcome

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        key = report.nodeid, getattr(report, "node", None)
        if report.when == "setup" or key not in self.latest:
            self.latest[key] = self._open(report.nodeid)
        record, outcome = self.latest[key], str(report.outcome)
        if report.when == "teardown":
            record.update(getattr(report, "leeway", ()))
        if record["verdict"] in ("failed", "rerun") and outcome != "rerun":
            return
        if hasattr(report, "leeway_flaky") and report.passed:
            record["verdict"] = "flaky"
        elif report.when == "call" or outcome != "passed":
            record["verdict"] = outcome

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        # Only the run's seed is given: it also replays a crash that came in a retry.
        path = self.config.rootpath / crashitem.partition("::")[0]
        command = _settings.reproduce_command(self.config, path, crashitem, self.settings.seed)
        _internals.annotate(report, f"Reproduce: {command}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        if hasattr(report, "leeway_flaky") and report.passed:
            return "flaky", "~", ("FLAKY", {"yellow": True})
        return None

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        if not self.config.getoption("collectonly"):
            cut_short = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR)
            self._write(finished=exitstatus not in cut_short)

    def _write(self, *, finished: bool) -> None:
        # Left out: a test that was interrupted, and a run that pytest-rerunfailures replaced.
        records = [record for record in self.records if record["verdict"] not in (None, "rerun")]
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
