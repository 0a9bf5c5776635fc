"""How first failures end under pytest-leeway and under pytest-rerunfailures.

    python benchmarks/corpus.py [--tests 1000] [--seed 1]

Each kind of test fails for its own reason. Every test is pinned to an input that fails in its
first attempt, and takes its input from the seed after that, so each is one first failure. Both
plugins run the same file through pytest. Exits with 1 if leeway misses a target.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

# Kind, and the share of its tests that leeway may leave green: (at least, at most).
TARGETS = {
    "rounding_2": (0.97, 1),
    "nondeterministic_2": (0.97, 1),
    "fault_10": (0, 1),
    "fault_25": (0, 1),
    "fault_50": (0, 0.03),
    "fault_always": (0, 0),
    "large_2": (0, 0),
    "nan_2": (0, 0),
}


def green(folder: Path, tests: int, seed: int, *flags: str) -> dict[str, int]:
    junit = folder / "junit.xml"
    corpus = Path(__file__).with_name("corpus_cases.py")
    command = [sys.executable, "-m", "pytest", "-c", os.devnull, "-p", "no:cacheprovider"]
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CORPUS": f"{tests}:{seed}"}
    run = subprocess.run(
        [*command, "--tb=native", f"--junitxml={junit}", *flags, str(corpus)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if run.returncode not in (0, 1):
        sys.exit(run.stdout + run.stderr)
    # pytest-rerunfailures writes a testcase for each attempt; the last has the verdict.
    last = {case.attrib["name"]: case for case in ElementTree.parse(junit).iter("testcase")}
    if len(last) != tests * len(TARGETS):
        sys.exit(f"expected {tests * len(TARGETS)} tests, found {len(last)}")
    passed = [name for name, case in last.items() if case.find("failure") is None]
    return {kind: sum(f"[{kind}-" in name for name in passed) for kind in TARGETS}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tests", type=int, default=1000, help="first failures of each kind")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    tests, seed = options.tests, options.seed
    # Every test here fails at first, which no default budget is meant for.
    flags = ("-p", "leeway", f"--leeway-seed={seed}", "--leeway-budget=1000000000")
    with tempfile.TemporaryDirectory() as folder:
        ours = green(Path(folder), tests, seed, *flags)
        theirs = green(Path(folder), tests, seed, "-p", "rerunfailures", "--reruns=2")
    print(f"{'ends green':20}{'leeway':>8}{'--reruns=2':>12}")
    missed = [
        kind for kind, (low, high) in TARGETS.items() if not low <= ours[kind] / tests <= high
    ]
    for kind in TARGETS:
        note = "  misses its target" if kind in missed else ""
        print(f"{kind:20}{ours[kind] / tests:8.1%}{theirs[kind] / tests:12.1%}{note}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
