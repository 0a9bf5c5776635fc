"""What a job is, and how jobs are chosen. Nothing here reads a file or runs a program."""

import difflib
import graphlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal

from wainwright.config.cells import Cell
from wainwright.config.settings import JobSettings
from wainwright.config.targets import Platform, System
from wainwright.formats.layout import Channel
from wainwright.util.errors import UsageError

Kind = Literal[
    "build",
    "cibuildwheel",
    "collect",
    "test",
    "gpu",
    "bench",
    "sdist",
    "command",
    "label",
    "publish",
    "verify",
    "lock",
    "time",
    "compare",
]
EVERYTHING, LABEL, PUBLISH = "all", "label-wheels", "publish"
_SUGGESTIONS = 3


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    kind: Kind = "command"
    needs: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    timeout: float = 3600
    os: System = "linux"
    runner: tuple[str, ...] = ()
    """Labels for a hosted CI system. With none, it gets the usual runner for its `os`."""
    required: bool | Literal["stable"] = True
    """Whether publishing waits for it, or only publishing to the stable channel."""
    may_skip: bool = False
    """Whether it is required only where it can run."""
    cell: Cell | None = None
    cells: tuple[Cell, ...] = ()
    """Those of one platform, for its `cibuildwheel` and `collect` jobs."""
    settings: JobSettings | None = None
    """A command job's own table."""

    @property
    def may_be_absent(self) -> bool:
        return self.may_skip or not self.leaves_attempt

    @property
    def leaves_attempt(self) -> bool:
        """A command on Windows or macOS leaves none. The workflow itself waits for it."""
        return self.os == "linux" or self.kind != "command"

    @property
    def platform(self) -> Platform | None:
        return self.cells[0].target if self.cells else None

    @property
    def built_cells(self) -> tuple[Cell, ...]:
        """Those whose finished wheels it leaves."""
        if self.kind == "build" and self.cell:
            return (self.cell,)
        return self.cells if self.kind == "collect" else ()

    def answers_to(self, word: str) -> bool:
        return word == EVERYTHING or word in self.groups or fnmatchcase(self.name, word)


def wheel_job(cell: Cell) -> str:
    """The job that leaves the cell's finished wheel."""
    return f"collect-{cell.target}" if cell.target else f"build-{cell.name}"


def cibuildwheel_job(platform: Platform) -> str:
    return f"cibuildwheel-{platform}"


class UnknownJobError(UsageError):
    def __init__(self, nearest: Mapping[str, list[str]]) -> None:
        lines = (
            f"no job or group matches {word!r}."
            + (f" Did you mean {' or '.join(close)}?" if close else "")
            for word, close in nearest.items()
        )
        super().__init__("\n".join(lines), tip="`wainwright run --list` shows the jobs.")
        self.nearest = dict(nearest)
        """For each word that matched nothing, the closest names."""


class Jobs:
    """A project's jobs. They, and every list of names that a method returns, keep one order."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._jobs = {job.name: job for job in jobs}
        self._needs = {job.name: job.needs for job in self}
        try:
            graphlib.TopologicalSorter(self._needs).prepare()
        except graphlib.CycleError as error:
            circle = " needs ".join(reversed(error.args[1]))
            raise UsageError(f"these jobs wait for each other: {circle}") from None

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs.values())

    def __getitem__(self, name: str) -> Job:
        return self._jobs[name]

    def __contains__(self, name: object) -> bool:
        return name in self._jobs

    @property
    def names(self) -> list[str]:
        return list(self._jobs)

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(group for job in self for group in job.groups))

    def match(self, word: str) -> list[str]:
        """The jobs that a name, a group, a glob or `all` stands for, in any case of letters."""
        return [job.name for job in self if job.answers_to(word.lower())]

    def nearest(self, word: str) -> list[str]:
        choices = dict.fromkeys([*self.names, *self.groups])
        return difflib.get_close_matches(word.lower(), choices, _SUGGESTIONS, 0.55)

    def select(self, words: Iterable[str]) -> list[str]:
        """Raises `UnknownJobError` if any word matches nothing."""
        matches = {word: self.match(word) for word in words}
        if unknown := [word for word, names in matches.items() if not names]:
            raise UnknownJobError({word: self.nearest(word) for word in unknown})
        return self._in_order({name for names in matches.values() for name in names})

    def only(self, names: Collection[str]) -> "Jobs":
        """These jobs, which no longer wait for any other."""
        kept = (job for job in self if job.name in names)
        return Jobs(replace(job, needs=tuple(n for n in job.needs if n in names)) for job in kept)

    def required(self, channel: Channel) -> list[str]:
        """All that must pass before this channel gets a release."""
        return self.with_needs(job.name for job in self if job.required in (True, channel))

    def with_needs(self, names: Iterable[str]) -> list[str]:
        """These jobs, and all that must pass before them."""
        return self._in_order(_reachable(names, self._needs))

    def with_dependants(self, names: Iterable[str]) -> list[str]:
        """These jobs, and all that wait for them."""
        waiting: dict[str, list[str]] = {name: [] for name in self._jobs}
        for job in self:
            for need in job.needs:
                waiting[need].append(job.name)
        return self._in_order(_reachable(names, waiting))

    def _in_order(self, names: Collection[str]) -> list[str]:
        return [name for name in self._jobs if name in names]


def _reachable(start: Iterable[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    found, unseen = set(), list(start)
    while unseen:
        if (name := unseen.pop()) not in found:
            found.add(name)
            unseen += edges[name]
    return found
