"""What the bot needs of a forge, and of whatever runs the jobs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Protocol

from wainwright.bot.definition import Definition
from wainwright.bot.reports import Report
from wainwright.formats.attempt import UNDERWAY, State
from wainwright.jobs.graph import Jobs
from wainwright.util.errors import WainwrightError


class BusyError(WainwrightError):
    """The run was restarted by someone else in the meantime."""


class RefusedError(WainwrightError):
    """A request cannot be met. The message is Markdown for the person who asked."""


@dataclass(frozen=True, kw_only=True)
class Pull:
    repository: str
    number: int
    is_open: bool
    author: str
    head: str
    head_repository: str | None
    """None once the fork has been deleted."""
    head_branch: str
    base_branch: str
    base: str


@dataclass(frozen=True, kw_only=True)
class Comment:
    id: int
    author: str
    body: str
    url: str


@dataclass(frozen=True, kw_only=True)
class Result:
    """How one job stands."""

    name: str
    state: State | None
    """None for a job that nobody has asked for yet."""
    attempt: int = 1
    """The attempt of the run in which this job last started or was queued."""
    earlier: tuple[State | None, ...] = ()
    """How it ended before, on the same commit."""
    id: int = 0
    url: str | None = None

    @property
    def is_underway(self) -> bool:
        return self.state in UNDERWAY

    @property
    def has_run(self) -> bool:
        return self.state in ("passed", "failed", "timed-out")

    @property
    def has_failed(self) -> bool:
        return self.state in ("failed", "timed-out", "interrupted")


@dataclass(frozen=True, kw_only=True)
class Run:
    """All that has been run on one commit."""

    commit: str
    attempt: int
    results: Mapping[str, Result]
    jobs: Jobs
    """The same jobs, with their needs and groups."""
    is_busy: bool = False
    is_held: bool = False
    """Whether the commit is an outsider's, and still needs a maintainer's word."""
    id: str = ""
    url: str | None = None
    created: datetime | None = None

    @property
    def failed(self) -> list[str]:
        return [name for name, result in self.results.items() if result.has_failed]

    @property
    def left_out(self) -> list[str]:
        """Jobs that were skipped though no need failed, as for want of a runner or a GPU."""
        blocked = set(self.jobs.with_dependants(self.failed))
        skipped = (name for name, result in self.results.items() if result.state == "skipped")
        return [name for name in skipped if name not in blocked]

    @property
    def lacking(self) -> list[str]:
        """Those left out without which the run cannot pass."""
        required = self.jobs.required("stable")
        return [name for name in self.left_out if name in required and not self.jobs[name].may_skip]

    @property
    def has_failed(self) -> bool:
        return not set(self.failed).isdisjoint(self.jobs.required("stable"))

    @property
    def has_passed(self) -> bool:
        states = {self.results[name].state for name in self.jobs.required("stable")}
        has_begun = any(result.state == "passed" for result in self.results.values())
        return has_begun and states <= {"passed", "skipped"} and not self.lacking

    def restarted(self, jobs: Collection[str]) -> "Run":
        """How it stands once these jobs are queued, which a forge may take a moment to show."""
        attempt, results = self.attempt + 1, dict(self.results)
        for name in jobs:
            earlier = (*results[name].earlier, results[name].state)
            results[name] = Result(name=name, state="waiting", attempt=attempt, earlier=earlier)
        return replace(self, attempt=attempt, results=results, is_busy=True)


class Forge(Protocol):
    """Pull requests and their conversations."""

    @property
    def account(self) -> str:
        """Who the bot's comments appear to be from."""

    def pull(self, repository: str, number: int) -> Pull: ...

    def pulls_from(self, repository: str, owner: str, branch: str) -> list[int]: ...

    def can_write(self, repository: str, user: str) -> bool: ...

    def read_base(self, pull: Pull, path: str) -> bytes | None: ...

    def comments(self, pull: Pull) -> list[Comment]: ...

    def add_comment(self, pull: Pull, body: str) -> Comment: ...

    def edit_comment(self, pull: Pull, comment: Comment, body: str) -> None: ...

    def delete_comment(self, pull: Pull, comment: Comment) -> None: ...


class Backend(Protocol):
    """Where jobs run: in GitHub Actions, or on the bot's own machine."""

    def notice(self, pull: Pull, definition: Definition, *, pusher: str, head: str) -> None:
        """Is told that the pull request was opened, closed or pushed to."""
        return

    def run(self, pull: Pull, definition: Definition) -> Run | None:
        """The run on the pull request's head."""

    def base_run(self, pull: Pull, definition: Definition, jobs: Collection[str]) -> Run | None:
        """A run on the base branch with which to compare these jobs."""

    def release(self, pull: Pull, run: Run) -> None:
        """Lets a held run go ahead, or raises `RefusedError`."""

    def start(self, pull: Pull, run: Run, jobs: Collection[str]) -> list[str]:
        """Starts the next attempt, and returns all the jobs that it will run."""

    def show(self, pull: Pull, run: Run) -> None:
        """Brings the checks on the pull request's page up to date."""
        return

    def report(self, pull: Pull, run: Run, result: Result) -> Report: ...
