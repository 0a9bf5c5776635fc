"""The record of one attempt at a job, and the files that lie beside it."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from wainwright.formats.record import TestRecord
from wainwright.formats.versioned import read_versioned
from wainwright.util import files

State = Literal[
    "waiting", "running", "passed", "failed", "timed-out", "blocked", "skipped", "interrupted"
]
UNDERWAY: tuple[State, ...] = ("waiting", "running")
RECORD, LOG, TESTED = "attempt.json", "job.log", "tested.json"
LEEWAY_REPORT, BENCH_REPORT = "leeway.json", "bench.json"
CIBUILDWHEEL_LOG = "cibuildwheel.log"


class Attempt(BaseModel, frozen=True):
    version: Literal[1] = 1
    job: str
    number: int
    run: str
    """The names of later runs sort later."""
    state: State = "waiting"
    started: datetime | None = None
    seconds: float | None = None
    summary: str = ""
    """One line, such as `3 failed, 80 passed`."""
    error: str | None = None
    """The lines of the log that say what went wrong."""
    commit: str | None = None
    """None for a changed or an untrusted tree."""
    inputs: str | None = None
    """A digest of what the job read."""
    folder: Path = Field(default=Path(), exclude=True)
    is_misconfigured: bool = Field(default=False, exclude=True)

    @property
    def ended(self) -> bool:
        return self.state not in UNDERWAY

    @property
    def unsuccessful(self) -> bool:
        return self.state in ("failed", "timed-out", "blocked", "interrupted")

    @property
    def log(self) -> Path:
        return self.folder / LOG

    def save(self, **changes: object) -> "Attempt":
        changed = self.model_copy(update=changes)
        files.write_text(self.folder / RECORD, changed.model_dump_json(indent=2), durable=True)
        return changed


def read_attempt(folder: Path) -> Attempt | None:
    attempt = read_versioned(Attempt, folder / RECORD, "Delete its folder.")
    return attempt and attempt.model_copy(update={"folder": folder})


class TestedWheel(BaseModel):
    """What a test job leaves in `TESTED`."""

    __test__ = False

    version: Literal[1] = 1
    sha256: str
    record: TestRecord
    """Without pytest-leeway's report, which is a file of its own."""
