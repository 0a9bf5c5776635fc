"""What `--leeway` adds to a suite of passing tests that take a millisecond each.

    python benchmarks/overhead.py [--tests 1000] [--pairs 9]

Runs pytest with and without the plugin, in alternating order, and takes the median of the pairs'
ratios of CPU time, from the start of the process to its end. Exits with 1 at 5% or more.
"""

import argparse
import os
import resource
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

@pytest.mark.parametrize("n", range({tests}))
def test_it(n):
    x = np.random.rand(1000)
    for _ in range({loops}):
        np.tanh(x)
    np.testing.assert_allclose(x.astype(np.float32), x, rtol=1e-6)
"""


def loops_for(seconds: float) -> int:
    x = np.random.default_rng(0).random(1000)
    return round(seconds / (min(timeit.repeat(lambda: np.tanh(x), number=200, repeat=20)) / 200))


def cpu_time(folder: str, *flags: str) -> float:
    def children() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = children()
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *flags],
        cwd=folder,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OPENBLAS_NUM_THREADS": "1"},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return children() - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tests", type=int, default=1000)
    parser.add_argument("--pairs", type=int, default=9)
    parser.add_argument("--milliseconds", type=float, default=1, help="the work in each test")
    options = parser.parse_args()
    sides = [(), ("-p", "leeway", "--leeway")]
    with tempfile.TemporaryDirectory() as folder:
        source = SUITE.format(tests=options.tests, loops=loops_for(options.milliseconds / 1000))
        Path(folder, "test_suite.py").write_text(source)
        cpu_time(folder, *sides[1])  # Fills the bytecode caches.
        pairs = []
        for number in range(options.pairs):
            times = {flags: cpu_time(folder, *flags) for flags in sides[:: (-1) ** number]}
            pairs.append([times[flags] for flags in sides])
    ratios = [on / off for off, on in pairs]
    ratio, plain = statistics.median(ratios), statistics.median(off for off, _ in pairs)
    print(f"without leeway: {1000 * plain / options.tests:.2f} ms a test")
    print(f"with leeway:    {ratio:.3f} times (pairs from {min(ratios):.3f} to {max(ratios):.3f})")
    return 0 if ratio < 1.05 else 1


if __name__ == "__main__":
    sys.exit(main())
