"""What the jobs of one run share."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from wainwright.build.builder import Builder
from wainwright.build.source import Commit, Source, read_commit, read_source
from wainwright.config.cells import Cell
from wainwright.config.project import Project, Untrusted
from wainwright.config.recipes import Recipes
from wainwright.config.settings import Publish
from wainwright.config.untrusted import admit
from wainwright.formats.layout import Channel
from wainwright.index.storage import is_folder
from wainwright.jobs.history import History
from wainwright.sandbox.choice import BuilderName, choose_sandbox
from wainwright.sandbox.environment import Environment
from wainwright.sandbox.workspace import Sandbox
from wainwright.toolchain.pins import Relock
from wainwright.toolchain.tools import Toolchain
from wainwright.util import files
from wainwright.util.cache import Cache
from wainwright.util.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the command line asked for."""

    builder: BuilderName | None = None
    workers: int | None = None
    untrusted: Untrusted | None = None
    out: Path | None = None
    wheels: Mapping[Cell, Path] = field(default_factory=dict)
    """Built earlier, and taken in place of those of the build jobs."""
    base: Path | None = None
    """The wheel that a `compare` job holds its own to."""
    only: str = "*"
    """The benchmarks that it times."""
    keep_version: bool = False
    """Whether a wheel keeps the project's version, and does not get its commit's."""
    rebuild: bool = False
    check_reproducible: bool = False
    reuse: bool = False
    """Whether a job's last pass stands, if its inputs are the same."""
    accept: str | None = None
    site: str | None = None
    files: str | None = None
    conda: bool = False
    channel: Channel | None = None
    relock: Literal["keep", "upgrade"] | None = None


@dataclass(kw_only=True)
class Context:
    """Each part is made when it is first used. What the run makes, its jobs' processes inherit."""

    base: Project
    """The trusted checkout."""
    options: Options
    cache: Cache
    scratch: Cache
    """Lasts as long as the run."""

    @cached_property
    def project(self) -> Project:
        untrusted = self.options.untrusted
        return admit(self.base, untrusted) if untrusted else self.base

    @property
    def history(self) -> History:
        untrusted = self.options.untrusted
        return History((untrusted.state if untrusted else self.base.output) / "jobs")

    @property
    def site(self) -> str:
        return self.base.destinations(self.options.site)[0]

    @property
    def pypi(self) -> str | None:
        return self.base.destinations(self.options.site)[1]

    @property
    def publishing(self) -> Publish:
        return self.base.config.publish.overridden(self.options.files, conda=self.options.conda)

    @property
    def site_folder(self) -> Path | None:
        return Path(self.site).resolve() if is_folder(self.site) else None

    @cached_property
    def commit(self) -> Commit | None:
        return None if self.options.untrusted else read_commit(self.base, self.site_folder)

    @cached_property
    def source(self) -> Source:
        return read_source(self.project, self.site_folder)

    @cached_property
    def toolchain(self) -> Toolchain:
        asked = self.options.relock
        relock = Relock(upgrade=asked == "upgrade", notes=self.scratch) if asked else None
        return Toolchain(self.project, self.cache, relock)

    @cached_property
    def sandbox(self) -> Sandbox:
        return choose_sandbox(self.project, self.toolchain, self.cache, self.options.builder)

    def environment(self, cell: Cell) -> Environment:
        return Environment(
            cell=cell,
            sandbox=self.sandbox,
            toolchain=self.toolchain,
            cache=self.cache,
            stock=Recipes(self.project).build(cell).image,
        )

    def builder(self, cell: Cell, threads: int = 1) -> Builder:
        return Builder(
            project=self.project,
            source=self.source,
            environment=self.environment(cell),
            scratch=self.scratch,
            threads=threads,
        )

    @contextlib.contextmanager
    def output_folder(self) -> Iterator[Path]:
        """The folder in which the user finds the wheels, locked against other jobs."""
        folder = self.options.out or self.project.wheels
        with self.cache.lock(f"wheels-of-{files.fingerprint(folder)}"):
            yield folder


@contextlib.contextmanager
def open_context(project: Project, options: Options) -> Iterator[Context]:
    if sys.platform != "linux":
        raise UsageError(f"wainwright runs its jobs on Linux, not on {sys.platform}")
    cache = Cache()
    if options.untrusted:
        cache = Cache(options.untrusted.state / "cache", shared=cache)
    with cache.in_use(), cache.scratch() as scratch:
        yield Context(base=project, options=options, cache=cache, scratch=Cache(scratch))
