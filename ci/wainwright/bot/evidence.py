"""Reads what a job left behind. The pull request's code had a hand in all of it."""

import io
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, Field

from wainwright.bench.report import Comparison
from wainwright.errors import WainwrightError
from wainwright.jobs.history import BENCH_REPORT, LEEWAY_REPORT, LOG, RECORD, Attempt
from wainwright.versioned import parse_versioned

MAX_BYTES = 40 * 1024 * 1024
"""Of an archive, and of each file."""
_LOG_LINES = 15
_Model = TypeVar("_Model", bound=BaseModel)
_Seed = Annotated[int, Field(ge=0, lt=2**64)]


class _Try(BaseModel, frozen=True):
    seed: _Seed
    outcome: str
    ratio: float | None = None
    """Of a miss. None stands for infinity."""


class ReportedTest(BaseModel, frozen=True):
    """An entry of pytest-leeway's report."""

    id: str
    verdict: str
    seed: _Seed | None = None
    reproduce: str | None = None
    attempts: tuple[_Try, ...] = ()
    kind: str | None = None
    """Set where it is flaky, even if strict mode made that a failure."""

    @property
    def first_failure(self) -> _Try | None:
        return next((each for each in self.attempts if each.outcome in ("missed", "error")), None)


class _LeewayReport(BaseModel):
    version: Literal[1]
    finished: bool
    tests: tuple[ReportedTest, ...]


@dataclass(frozen=True, kw_only=True)
class Evidence:
    summary: str = ""
    log: tuple[str, ...] = ()
    """The few lines that say what went wrong."""
    tests: tuple[ReportedTest, ...] | None = None
    """Those that failed or were flaky. None without a report of a whole run."""
    bench: Comparison | None = None
    problems: tuple[str, ...] = ()


def last_lines(log: bytes) -> tuple[str, ...]:
    lines = log[-65_536:].decode(errors="replace").splitlines()
    return tuple([line for line in lines if line.strip()][-_LOG_LINES:])


def read_folder(folder: Path) -> Evidence:
    def read(name: str) -> bytes | None:
        path = folder / name
        if path.is_symlink() or not path.is_file():
            return None
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)

    return _gather(read)


def read_archive(data: bytes, job: str) -> Evidence:
    """Reads a zip file in memory. Nothing is unpacked, so no name or link in it can do harm."""

    def read(name: str) -> bytes | None:
        member = members.get(f"{job}/{name}") or members.get(name)
        if member is None:
            return None
        # Only these two are expanded a bounded piece at a time.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile(f"{name} is compressed in an unusual way")
        with archive.open(member) as file:
            return file.read(MAX_BYTES + 1)

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {member.filename: member for member in archive.infolist()}
            return _gather(read)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        return Evidence(problems=(f"its report is not a sound zip file: {error}",))


def _gather(read: Callable[[str], bytes | None]) -> Evidence:
    problems = []

    def parsed(model: type[_Model], name: str) -> _Model | None:
        data = read(name)
        try:
            if data is not None and len(data) > MAX_BYTES:
                raise WainwrightError(f"{name} is larger than the limit of {MAX_BYTES:,} bytes")
            return None if data is None else parse_versioned(model, data, name)
        except WainwrightError as error:
            problems.append(str(error))
            return None

    record, report = parsed(Attempt, RECORD), parsed(_LeewayReport, LEEWAY_REPORT)
    bench = parsed(Comparison, BENCH_REPORT)
    told = record.error.encode(errors="replace") if record and record.error else read(LOG)
    notable = [t for t in report.tests if t.verdict in ("failed", "flaky")] if report else []
    return Evidence(
        summary=record.summary if record else "",
        log=last_lines(told or b""),
        tests=tuple(notable) if notable or (report and report.finished) else None,
        bench=bench,
        problems=tuple(problems),
    )
