"""Runs a pytest-benchmark suite on an installed wheel."""

import json
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from wainwright import files
from wainwright.build.recipe import Variables
from wainwright.errors import WainwrightError
from wainwright.installed import Needs, install
from wainwright.matrix import Cell
from wainwright.session import Session


@dataclass(frozen=True, kw_only=True)
class Timing:
    name: str
    median: float
    spread: float
    """The interquartile range. Both are in seconds."""
    rounds: int


@dataclass(frozen=True, kw_only=True)
class Benchmarked:
    cell: Cell
    timings: tuple[Timing, ...]
    results: Path
    """pytest-benchmark's own JSON."""


def needs_for_benchmarks(session: Session) -> Needs:
    return Needs(requires=("pytest", "pytest-benchmark", *session.config.bench.requires))


def run_benchmarks(session: Session, cell: Cell, wheel: Path, suite: str) -> Benchmarked:
    needs = needs_for_benchmarks(session)
    results = session.project.output / "bench" / f"{cell.name}.json"
    with install(session, cell, wheel, "bench", session.config.bench, needs) as installed:
        installed.copy_in(suite)
        variables = Variables(literal=session.config.bench.environment, evaluated=())
        flags = ["--benchmark-only", f"--benchmark-json={installed.space.work}/results.json"]
        command = shlex.join(["python", "-m", "pytest", *flags, f"./{suite}"])
        installed.run([command], f"the benchmarks failed on {cell.name}", variables)
        written = installed.space.folder / "results.json"
        if not written.is_file() or not written.stat().st_size:
            raise WainwrightError(f"no test in {suite} uses the `benchmark` fixture")
        with files.replacing(results) as scratch:
            shutil.copyfile(written, scratch)
    timings = tuple(
        Timing(
            name=entry["name"],
            median=entry["stats"]["median"],
            spread=entry["stats"]["iqr"],
            rounds=entry["stats"]["rounds"],
        )
        for entry in json.loads(results.read_bytes())["benchmarks"]
    )
    return Benchmarked(cell=cell, timings=timings, results=results)
