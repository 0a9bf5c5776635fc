"""Counts the false alarms and the detections of `wainwright bench compare`, at a 2% threshold.

Each trial is the whole command. Trials alternate between identical wheels and a head in which half
of the eight benchmarks do 5% more work. Exits 1 if a target is missed: equal code is stopped once
in 100 at most, and a slowdown is found 9 times in 10.
"""

import argparse
import contextlib
import copy
import io
import json
import random
import runpy
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from wainwright.bench.pairing import coordinator
from wainwright.bench.pairing.hardware import describe_hardware
from wainwright.bench.pairing.rounds import Attempts, Pace, run_round
from wainwright.bench.pairing.worker import Side, Suite
from wainwright.config.settings import Bench
from wainwright.formats.comparison import EXCUSABLE, read_comparison

SUITE = Path(__file__).resolve().with_name("gate")
NAMES = runpy.run_path(str(SUITE / "workloads.py"))["__all__"]
INFO = "workloads-1.0.dist-info"
THRESHOLD, SLOWDOWN = 0.02, 1.05
# It uses a core and the memory bus in bursts, as a neighbour's compiler would.
LOAD = """
import random, time
block = bytearray(32_000_000)
while True:
    end = time.monotonic() + random.uniform(0.05, 1)
    while time.monotonic() < end:
        bytes(block), sum(range(100_000))
    time.sleep(random.uniform(0, 0.2))
"""

Verdicts = dict[str, str]
"""By workload."""


def workload(test: str) -> str:
    return test.partition("[")[2].removesuffix("]")


def source(slowed: Collection[str]) -> str:
    text = (SUITE / "workloads.py").read_text(encoding="utf-8")
    return text.replace("SLOWED = ()", f"SLOWED = {tuple(slowed)!r}")


def make_wheel(folder: Path, slowed: Collection[str]) -> Path:
    folder.mkdir()
    path = folder / "workloads-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("workloads.py", source(slowed))
        metadata = "Metadata-Version: 2.1\nName: workloads\nVersion: 1.0\nRequires-Dist: numpy\n"
        wheel.writestr(f"{INFO}/METADATA", metadata)
        wheel.writestr(f"{INFO}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{INFO}/RECORD", "")
    return path


def whole_command(slowed: Collection[str]) -> Verdicts:
    with tempfile.TemporaryDirectory() as scratch:
        base, head = make_wheel(Path(scratch, "a"), ()), make_wheel(Path(scratch, "b"), slowed)
        results = Path(scratch, "results.json")
        options = [f"--base={base}", f"--head={head}", f"--json={results}", str(SUITE)]
        command = [sys.executable, "-m", "wainwright", "bench", "compare"]
        command += [f"--threshold={THRESHOLD:%}", *options]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
        if not results.exists():
            sys.exit(done.stderr)
        comparison = read_comparison(results)
    print(f"{len(slowed)} slowed: {comparison.tally}, in {comparison.seconds:.0f} s", flush=True)
    return {workload(each.name): each.verdict for each in comparison.benchmarks}


def stock(slowed: Collection[str]) -> Verdicts:
    """pytest-benchmark's own method: one run of each, and then their medians."""
    medians = []
    for each in ((), slowed):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "workloads.py").write_text(source(each), encoding="utf-8")
            Path(scratch, "test_it.py").write_bytes((SUITE / "test_workloads.py").read_bytes())
            flags = ["-p", "no:randomly", "--benchmark-json=results.json"]
            command = [sys.executable, "-m", "pytest", *flags]
            subprocess.run(command, cwd=scratch, capture_output=True, check=True)
            found = json.loads(Path(scratch, "results.json").read_bytes())["benchmarks"]
        medians.append({workload(each["name"]): each["stats"]["median"] for each in found})
    base, head = medians
    return {n: "slower" if head[n] > base[n] * (1 + THRESHOLD) else "same" for n in NAMES}


@dataclass
class Pair:
    """What two real processes with equal code gave, and the seconds that each benchmark took."""

    attempts: dict[str, Attempts]
    seconds: dict[str, float]
    start: float


Recording = dict[bool, list[Pair]]
"""By whether the processes saw only one core."""


def record(recording: Recording) -> None:
    recording[False].append(pair := record_pair(Pace(), None))
    if crowded := {n for n, both in pair.attempts.items() if any(a.crowded for a in both.values())}:
        recording[True].append(record_pair(Pace(one_core=True), crowded))


def record_pair(pace: Pace, only: Collection[str] | None) -> Pair:
    variables = {"PYTHONPATH": str(SUITE), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    sides = [Side(name, sys.executable, environment=variables) for name in ("base", "head")]
    suite = Suite(str(SUITE), ["-p", "pytest_benchmark.plugin"])
    attempts, seconds, last = {}, {}, time.monotonic()
    for name, each in run_round(sides, suite, pace, only):
        attempts[name], seconds[name], last = each, time.monotonic() - last, time.monotonic()
    # The first one's time includes the start of the processes.
    first, second, *_ = *seconds, *seconds
    start = seconds[first] - seconds[second] + time.monotonic() - last
    return Pair(attempts, seconds | {first: seconds[second]}, start)


def resampled(recording: Recording, slowed: Collection[str]) -> Verdicts:
    """The real coordinator, fed recorded pairs at random. A slowdown multiplies head's times."""
    now = 0.0

    def replay(sides, suite, pace, only) -> Iterator[tuple[str, Attempts]]:
        nonlocal now
        pair = random.choice(recording[pace.one_core])
        now += pair.start
        for name in filter(only.__contains__, pair.attempts):
            now += pair.seconds[name]
            # The two ran the same files. Left as they are, their luck would be drawn as a bias.
            base, head = map(copy.copy, random.sample(list(pair.attempts[name].values()), 2))
            if workload(name) in slowed:
                for field in ("times", "on_core", "waits"):
                    setattr(head, field, [each * SLOWDOWN for each in getattr(head, field)])
            yield name, {"base": base, "head": head}

    rules = coordinator.Rules(THRESHOLD, {}, Bench().budget, Bench().overtime)
    with (
        mock.patch.multiple(coordinator, run_round=replay, time=mock.Mock(monotonic=lambda: now)),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        findings = coordinator.compare([], Suite(""), rules, Pace())
    return {workload(each["name"]): each["verdict"] for each in findings}


@contextlib.contextmanager
def loading() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", LOAD]) as load:
        try:
            yield
        finally:
            load.kill()


def summarise(trials: list[tuple[list[str], Verdicts]]) -> bool:
    equal = [set(verdicts.values()) for slowed, verdicts in trials if not slowed]
    stopped = sum(not each.isdisjoint(("error", *EXCUSABLE)) for each in equal)
    planted = [(name, verdicts[name]) for slowed, verdicts in trials for name in slowed]
    missed = Counter(name for name, verdict in planted if verdict != "slower")
    print(f"\n{describe_hardware()}")
    print(f"Equal code is stopped: {stopped} of {len(equal)}")
    print(f"  as slower: {sum('slower' in each for each in equal)}")
    print(f"  as noisy: {sum('noisy' in each for each in equal)}")
    print(f"Slowdowns found: {len(planted) - missed.total()} of {len(planted)}")
    print(f"  missed: {dict(missed)}")
    return stopped <= len(equal) / 100 and missed.total() <= len(planted) / 10


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add, add_one = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--trials", type=int, default=20, help="of each kind")
    add("--load", type=int, nargs="?", const=1, default=0, help="busy processes to run alongside")
    add_one("--stock", action="store_true", help="judge by pytest-benchmark's own method")
    add_one("--resample", type=int, metavar="PAIRS", help="draw each trial from so many real pairs")
    args = parser.parse_args()
    if args.trials < 1:
        parser.error("--trials must be 1 or more")
    plans = [each for n in range(args.trials) for each in ([], NAMES[n % 2 :: 2])]
    with contextlib.ExitStack() as load:
        for _ in range(args.load):
            load.enter_context(loading())
        if args.resample:
            recording: Recording = {False: [], True: []}
            for _ in range(args.resample):
                record(recording)
            load.close()
            print(f"Recorded {args.resample} pairs.", flush=True)
            trials = [(slowed, resampled(recording, slowed)) for slowed in plans]
        else:
            trials = [(each, (stock if args.stock else whole_command)(each)) for each in plans]
    return 0 if summarise(trials) else 1


if __name__ == "__main__":
    sys.exit(main())
