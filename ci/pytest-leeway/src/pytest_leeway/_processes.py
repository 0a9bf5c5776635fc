"""Runs a test in a new process, to which nothing that its attempts have changed can carry over."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, time

import pytest

from ._seeds import plain_id
from ._settings import Seed, arguments_with
from ._verdict import Attempt

# By the option that shows a plugin to be there: what keeps it from this run's files and workers.
_OVERRIDES = {
    "basetemp": "--basetemp={folder}/tmp",
    "log_file": "--log-file={folder}/log",
    "xmlpath": "--junitxml={folder}/junit.xml",
    "report_log": "--report-log={folder}/log.jsonl",
    "numprocesses": "--numprocesses=0",
    "no_cov": "--no-cov",
    "benchmark_storage": "--benchmark-storage={folder}/benchmarks",
    "randomly_seed": "--randomly-seed={value}",
}
_OUTPUT_SHOWN = 2000


class Launcher:
    """Starts pytest as this run was started. It is made before a conftest file changes anything."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.started = perf_counter()
        self.environment = {k: v for k, v in os.environ.items() if "PYTEST_XDIST_WORKER" not in k}
        self.environment["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
        self.history: dict[str, float] = {}
        """The tests that this process has run, and the seconds of their first attempts."""

    def run(
        self, nodeid: str, seed: int, run_seed: Seed, seconds: float, since: float
    ) -> tuple[Attempt, str]:
        """Run a test after earlier ones, which may be why it missed.

        Those are all of its own file, and any in the last `seconds` of tests. Its first attempt
        began at the time `since`. Returns its attempt, and what went wrong if it failed.
        """
        tests, file = [nodeid], nodeid.partition("::")[0]
        for earlier, duration in reversed(self.history.items()):
            seconds -= duration
            # Another plugin may have run this very test before.
            if earlier != nodeid and (seconds >= 0 or earlier.partition("::")[0] == file):
                tests.append(earlier)
        with TemporaryDirectory(prefix="leeway-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            request = {"tests": [plain_id(test) for test in reversed(tests)], "seed": seed}
            (folder / "request").write_text(json.dumps(request | {"attempts": [since, time()]}))
            output = self._launch(folder, run_seed)
            if (folder / "result").exists():
                attempt, failure = json.loads((folder / "result").read_text())
                return attempt, failure
        return {"seed": seed, "outcome": "error", "ratio": None}, output

    def _launch(self, folder: Path, run_seed: Seed) -> str:
        called, options = self.config.invocation_params, vars(self.config.option)
        flags = [f"-p{plugin}" for plugin in called.plugins or () if isinstance(plugin, str)]
        flags += [f"-p{__package__}._child", f"--leeway-child={folder}", "--leeway-budget=0"]
        flags += [f"--leeway-seed={run_seed}", f"--leeway-report={folder}/report.json"]
        flags += [
            flag.format(folder=folder, value=options[name])
            for name, flag in _OVERRIDES.items()
            if name in options
        ]
        # It repeats a part of what this process has done.
        limit = 60 + 2 * (perf_counter() - self.started)
        with (folder / "output").open("wb") as output:
            try:
                subprocess.run(
                    [sys.executable, "-Pm", "pytest", *arguments_with(self.config, *flags)],
                    cwd=called.dir,
                    env=self.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    timeout=limit,
                    check=False,
                )
            except subprocess.TimeoutExpired:
                return f"It did not end in {limit:.0f} seconds."
            except OSError as error:
                return f"It could not be started: {error}"
        return (folder / "output").read_text(errors="replace")[-_OUTPUT_SHOWN:]
