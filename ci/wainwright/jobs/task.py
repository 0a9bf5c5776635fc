"""What a job is given when it starts, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from wainwright.build.output import find_wheels
from wainwright.config.cells import Cell
from wainwright.formats.attempt import Attempt, State
from wainwright.jobs import diagnose
from wainwright.jobs.graph import LABEL, Job, Jobs, wheel_job
from wainwright.util.errors import UsageError, WainwrightError


@dataclass(frozen=True, kw_only=True)
class Outcome:
    state: State = "passed"
    summary: str = ""
    error: str | None = None
    inputs: str | None = None
    is_misconfigured: bool = False


@dataclass(frozen=True, kw_only=True)
class Task:
    job: Job
    jobs: Jobs
    attempts: Mapping[str, Attempt]
    """This run's, as they stood when the job started, and the earlier ones that it builds on."""
    wheels: Mapping[Cell, Path]
    """Those that the run was given."""
    threads: int

    @property
    def attempt(self) -> Attempt:
        return self.attempts[self.job.name]

    @property
    def folder(self) -> Path:
        return self.attempt.folder

    @property
    def cell(self) -> Cell:
        assert self.job.cell
        return self.job.cell

    def wheel(self, cell: Cell) -> Path:
        """Under the release's version, if it has been given one."""
        if cell in self.wheels:
            return self.wheels[cell]
        for name in (LABEL, wheel_job(cell)):
            attempt = self.attempts.get(name)
            if (
                attempt
                and attempt.state == "passed"
                and (found := find_wheels(attempt.folder, [cell]))
            ):
                return found[cell]
        raise WainwrightError(f"{wheel_job(cell)} left no wheel", tip="Run that job again.")

    def needed_files(self) -> list[Path]:
        """The wheels and sdists of the job's direct needs."""
        found: list[Path] = []
        for need in (self.jobs[name] for name in self.job.needs):
            if need.built_cells:
                found += map(self.wheel, need.built_cells)
            elif need.name != LABEL and need.name in self.attempts:
                folder = self.attempts[need.name].folder
                found += sorted([*folder.glob("*.whl"), *folder.glob("*.tar.gz")])
        return found


def failure(error: Exception, log: Path, start: int = 0) -> Outcome:
    said = diagnose.explain(error, log, start)
    summary = said.partition("\n")[0].removesuffix(":")
    return Outcome(
        state="failed", summary=summary, error=said, is_misconfigured=isinstance(error, UsageError)
    )
