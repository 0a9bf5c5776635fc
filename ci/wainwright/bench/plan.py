"""Hands a comparison to the `pairing` package, wherever that is to run, and reads its answer."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import BaseModel

from wainwright import files
from wainwright.bench import pairing
from wainwright.bench.pairing.conductor import Rules
from wainwright.bench.pairing.player import Side, Suite
from wainwright.bench.pairing.thresholds import matches
from wainwright.bench.report import Build, Comparison, Finding, Hardware, Positive
from wainwright.bench.settings import Bench
from wainwright.errors import WainwrightError
from wainwright.names import nearest
from wainwright.record import sound_record
from wainwright.testing import importable
from wainwright.versioned import parse_versioned
from wainwright.wheelfile import open_wheel

RESULTS = "results.json"
_PACKAGE = "wainwright_pairing"


class _Results(BaseModel):
    benchmarks: tuple[Finding, ...]
    skipped: tuple[str, ...]
    imports: dict[str, Positive]
    hardware: Hardware
    seconds: Positive


@dataclass(frozen=True, kw_only=True)
class Entrant:
    wheel: Path
    venv: str
    """As the conductor knows it. Base's and head's are of one length, which can affect speed."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    entrants: Mapping[str, Entrant]
    """Head, and base if there is one."""
    suite: str
    arguments: Sequence[str] = ()
    settings: Bench
    folder: Path
    work: str
    """`folder`, as the conductor knows it."""

    def write(self) -> list[str]:
        """Returns the command that carries it out."""
        source = Path(pairing.__file__).parent
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, self.folder / "tools" / _PACKAGE, ignore=ignored)
        settings = self.settings
        plan = {
            "sides": [asdict(_side(name, each)) for name, each in self.entrants.items()],
            "suite": asdict(Suite(self.suite, self.arguments, settings.patience)),
            "rules": asdict(Rules(settings.threshold, settings.thresholds, settings.budget)),
        }
        files.write_text(self.folder / "plan.json", json.dumps(plan))
        path = ":".join(
            filter(None, [f"{self.work}/tools", settings.environment.get("PYTHONPATH")])
        )
        return [
            *("env", f"PYTHONPATH={path}", f"{self.entrants['head'].venv}/bin/python"),
            *("-m", _PACKAGE, f"{self.work}/plan.json", f"{self.work}/{RESULTS}"),
        ]

    def read(self, answer: bytes, cell: str) -> Comparison:
        """`answer` is what the command wrote to `RESULTS` in the folder."""
        results = parse_versioned(_Results, answer, "the comparison's answer")
        if not results.benchmarks:
            name = Path(self.suite).name
            if results.skipped:
                raise WainwrightError(f"every benchmark in {name} was skipped")
            raise WainwrightError(
                f"no test in {name} uses the `benchmark` fixture",
                tip="pytest looks for tests in files named test_*.py.",
            )
        builds = {
            name: _build(entrant.wheel, results.imports.get(name))
            for name, entrant in self.entrants.items()
        }
        return Comparison(
            base=builds.get("base"),
            head=builds["head"],
            cell=cell,
            hardware=results.hardware,
            seconds=results.seconds,
            benchmarks=results.benchmarks,
            skipped=results.skipped,
        )


def _side(name: str, entrant: Entrant) -> Side:
    python = f"{entrant.venv}/bin/python"
    return Side(name, python, importable(entrant.wheel), {"VIRTUAL_ENV": entrant.venv})


def _build(wheel: Path, import_seconds: float | None) -> Build:
    sha256, record = files.sha256(wheel), sound_record(wheel)
    known = record and record.sha256 == sha256 and not record.dirty
    with open_wheel(wheel) as opened:
        return Build(
            wheel=wheel.name,
            version=str(opened.version),
            sha256=sha256,
            size=wheel.stat().st_size,
            commit=record.commit if record and known else None,
            import_seconds=import_seconds,
        )


def idle_thresholds(settings: Bench, comparison: Comparison) -> list[str]:
    """A sentence for each pattern that matched nothing, which is usually a misspelling."""
    known = [(finding.name, finding.group) for finding in comparison.benchmarks]
    known += [(name, None) for name in comparison.skipped]
    tests = [name.rpartition("::")[2] for name, _ in known]
    return [
        f"The threshold for {pattern!r} matches no benchmark. {nearest(pattern, tests)}"
        for pattern in settings.thresholds
        if not any(matches(pattern, *each) for each in known)
    ]
