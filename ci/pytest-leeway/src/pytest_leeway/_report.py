"""Gathers each test's record from the reports, and writes the summary and the JSON report."""

import json
from typing import Any

import pytest

from . import _settings


class Reporter:
    def __init__(self, config: pytest.Config, settings: _settings.Settings) -> None:
        self.settings = settings
        self.tests: dict[str, dict[str, Any]] = {}

    def pytest_report_header(self) -> str:
        return f"leeway: --leeway-seed={self.settings.seed.run}"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        seed = _settings.seed_for(report.nodeid, self.settings.seed)
        test = self.tests.setdefault(
            report.nodeid, {"id": report.nodeid, "verdict": "passed", "seed": seed}
        )
        test.update(getattr(report, "leeway", {}))
        if test["verdict"] == "passed" and not report.passed:
            test["verdict"] = report.outcome
        if report.failed:
            test["verdict"] = "failed"
        if test["verdict"] == "passed" and test.get("flaky"):
            test["verdict"] = "flaky"

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for test in self.tests.values():
            if test["verdict"] == "flaky":
                terminalreporter.line(f"FLAKY {test['id']}: seed {test['seed']}, {test['reason']}")

    def pytest_sessionfinish(self) -> None:
        if (path := self.settings.report) is None:
            return
        tests = list(self.tests.values())
        verdicts = [test["verdict"] for test in tests]
        summary = {name: verdicts.count(name) for name in ("passed", "flaky", "failed", "skipped")}
        document = {
            "version": 1,
            "seed": self.settings.seed.run,
            "summary": summary,
            "tests": tests,
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document), encoding="ascii")
