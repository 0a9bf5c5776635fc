"""Runs small suites through the real plugin, with only the other plugins that a test names."""

import gc
import inspect
import json
import random
import re
import shlex
import sys
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import pytest

HEADER = """\
import json, os, random, unittest
import numpy as np
import pytest
from pytest_leeway import assert_close

def log(value):
    with open("log.jsonl", "a") as file:
        file.write(json.dumps(value) + "\\n")

def check(ratio):
    assert_close(float(ratio), 0.0, rtol=0, atol=1)

def script(*ratios):
    '''The ratio of each new seed in turn, the same in a replay. After the last, they pass.'''
    known = {}
    return lambda: known.setdefault(random.random(), [*ratios, 0][min(len(known), len(ratios))])

def by_chance(*ratios):
    '''The ratio of each call in turn, whatever its seed and process.'''
    with open("turns", "a") as file:  # leeway would distrust a process that read it.
        turn = file.tell()
        file.write(".")
    log(os.getpid())
    return ratios[turn] if turn < len(ratios) else 0

"""
_MODULES = {
    "xdist": "xdist",
    "randomly": "pytest_randomly",
    "rerunfailures": "pytest_rerunfailures",
    "benchmark": "pytest_benchmark",
    "timeout": "pytest_timeout",
}


def require(module):
    """Skip unless an isolated run could import `module`. Unlike importorskip, it loads nothing."""
    if find_spec(module) is None:
        pytest.skip(f"{module} is not installed")


class Libraries:
    """Keeps the installed modules that an inner run is the first to import.

    pytester would unload them, and a compiled module cannot be imported a second time.
    """

    def __init__(self):
        self.before, self.modules = set(sys.modules), {}

    def pytest_sessionfinish(self, session):
        folder = str(session.config.invocation_params.dir)
        for name in sys.modules.keys() - self.before:
            # Read without getattr, which would wake a lazy module.
            spec = inspect.getattr_static(sys.modules[name], "__spec__", None)
            if folder not in repr(spec):
                self.modules[name] = sys.modules[name]


@dataclass
class Run:
    result: pytest.RunResult
    report: dict | None
    log: list

    @property
    def output(self):
        return f"{self.result.stdout}\n{self.result.stderr}"

    @property
    def test(self):
        (only,) = self.report["tests"]
        return only

    def by_name(self, field):
        return {test["id"].partition("::")[2]: test[field] for test in self.report["tests"]}

    @property
    def printed_command(self):
        """The arguments of the first command that the run offers for reproducing a failure."""
        program, *arguments = shlex.split(re.search(r"Reproduce: (.*)", self.output)[1])
        assert program == "pytest"
        return arguments


@dataclass
class Suite:
    pytester: pytest.Pytester
    libraries: Libraries

    def write(self, source, name="test_it.py"):
        path = self.pytester.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(HEADER + textwrap.dedent(source), encoding="utf-8")
        return self

    def run(self, *arguments, seed=1, plugins=(), isolated=False):
        """Run with leeway on. A seed of None leaves the choice to it."""
        seeded = () if seed is None else (f"--leeway-seed={seed}",)
        flags = ("--leeway", "--leeway-report=report.json", *seeded, *arguments)
        return self.run_plain(*flags, plugins=plugins, isolated=isolated)

    def run_plain(self, *arguments, plugins=(), isolated=False):
        report, log = self.pytester.path / "report.json", self.pytester.path / "log.jsonl"
        report.unlink(missing_ok=True)
        log.write_text("")
        (self.pytester.path / "turns").unlink(missing_ok=True)
        flags = ["-p", "leeway", "-p", "no:cacheprovider"]
        for plugin in plugins:
            require(_MODULES[plugin])
            flags += ["-p", plugin]
        # Other plugins keep state in their modules, which the outer run may be using.
        if isolated or plugins:
            result = self.pytester.runpytest_subprocess(*flags, *arguments, timeout=300)
        else:
            with _apart():
                result = self.pytester.runpytest_inprocess(
                    *flags, *arguments, plugins=[self.libraries]
                )
            sys.modules.update(self.libraries.modules)
        return Run(
            result,
            json.loads(report.read_text(), parse_constant=_not_json) if report.exists() else None,
            [json.loads(line) for line in log.read_text().splitlines()],
        )


@contextmanager
def _apart():
    """Keeps an inner run's seeds from the outer one, and the outer's objects from its search."""
    python, bits, numpy = random.getstate(), np.random.get_bit_generator(), np.random.get_state()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        random.setstate(python)
        np.random.set_bit_generator(bits)
        np.random.set_state(numpy)


def _not_json(constant):
    raise ValueError(f"{constant} is not JSON")
