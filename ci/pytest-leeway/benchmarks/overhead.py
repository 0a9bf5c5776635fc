"""What `--leeway` adds to a suite of passing tests that take a millisecond each.

    python benchmarks/overhead.py [--tests 2000] [--pairs 3] [--milliseconds 1]

Runs pytest with and without the flag at the same time on one core, so that both meet the same
machine, and compares their CPU time from start to exit. Linux only. Exits with 1 at 5% or more.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

SUITE = """
import numpy as np
import pytest
from pytest_leeway import assert_close
from numpy.testing import assert_allclose

@pytest.mark.parametrize("n", range({tests}))
def test_it(n):
    x = np.random.rand(1000)
    for _ in range({loops}):
        np.tanh(x)
    {check}(x.astype(np.float32), x, rtol=1e-6)
"""


def loops_for(seconds: float) -> int:
    x = np.random.default_rng(0).random(1000)
    return round(seconds / (min(timeit.repeat(lambda: np.tanh(x), number=200, repeat=20)) / 200))


def cpu_times(folder: str, *sides: tuple[str, ...]) -> list[float]:
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    # Both sides load the plugin, so that both search the entry points, as any usual run does.
    command = (sys.executable, "-m", "pytest", "-q", "-p", "leeway")
    runs = [
        subprocess.Popen([*command, *flags], cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        for flags in sides
    ]
    times = []
    for run in runs:
        _, run.returncode, usage = os.wait4(run.pid, 0)
        times.append(usage.ru_utime + usage.ru_stime)
    if any(run.returncode for run in runs):
        sys.exit("the suite failed")
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tests", type=int, default=2000)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--milliseconds", type=float, default=1, help="the work in each test")
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    loops = loops_for(options.milliseconds / 1000)
    medians = []
    for check in ("assert_allclose", "assert_close"):
        with tempfile.TemporaryDirectory() as folder:
            source = SUITE.format(tests=options.tests, loops=loops, check=check)
            Path(folder, "test_suite.py").write_text(source)
            cpu_times(folder, ("--leeway", "--collect-only"))  # Fills the bytecode caches.
            pairs = [cpu_times(folder, (), ("--leeway",)) for _ in range(options.pairs)]
        ratios = [on / off for off, on in pairs]
        medians.append(statistics.median(ratios))
        plain = 1000 * statistics.median(off for off, _ in pairs) / options.tests
        print(
            f"{check}: {plain:.2f} ms a test without leeway, and {medians[-1]:.3f} times that "
            f"with it ({min(ratios):.3f} to {max(ratios):.3f})"
        )
    return 0 if max(medians) < 1.05 else 1


if __name__ == "__main__":
    sys.exit(main())
