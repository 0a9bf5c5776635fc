"""Real pytest processes for the engine's tests. A suite tells the sides apart by `HEAD`."""

import sys
import textwrap

import pytest

from wainwright.bench.pairing.coordinator import Rules, compare
from wainwright.bench.pairing.rounds import Pace, run_round
from wainwright.bench.pairing.worker import Side, Suite

QUICK = Pace(seconds=0.005, more_turns=4)
PREAMBLE = "import os, time, pytest\nHEAD = os.environ['SIDE'] == 'head'\n"


@pytest.fixture
def sides():
    pytest.importorskip("pytest_benchmark")
    return [
        Side(name, sys.executable, (), {"SIDE": name, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
        for name in ("base", "head")
    ]


@pytest.fixture
def suite(tmp_path):
    def suite(patience=60, **modules):
        for name, text in modules.items():
            (tmp_path / f"{name}.py").write_text(PREAMBLE + textwrap.dedent(text))
        return Suite(str(tmp_path), ["-p", "pytest_benchmark.plugin"], patience)

    return suite


@pytest.fixture
def one_round(sides):
    return lambda suite: {
        name.partition("::")[2]: attempts for name, attempts in run_round(sides, suite, QUICK)
    }


@pytest.fixture
def judge(sides):
    def judge(suite, budget=0, **rules):
        findings = compare(sides, suite, Rules(0.05, {}, budget, **rules), QUICK)
        return {each["name"].rpartition("::")[2]: each for each in findings}

    return judge
