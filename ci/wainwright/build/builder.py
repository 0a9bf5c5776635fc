"""Builds one cell, unless the cache already holds the wheel for exactly these inputs."""

import logging
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from wainwright.build import compile_cache, sbom
from wainwright.build.collect import collect, differences, member_hashes
from wainwright.build.inputs import Inputs, gather_inputs
from wainwright.build.source import Source
from wainwright.build.steps import Distribution, Steps, prepare
from wainwright.config.cells import Cell
from wainwright.config.project import Project
from wainwright.sandbox.environment import Environment
from wainwright.sandbox.workspace import Workspace, shell_script
from wainwright.toolchain.requirements import pin_of
from wainwright.util import files
from wainwright.util.cache import Cache, remove
from wainwright.util.errors import CommandError, WainwrightError

log = logging.getLogger(__name__)

_MAX_LATE_ROUNDS = 4
_SBOM = "sbom.json"
_Result = TypeVar("_Result")


@dataclass(frozen=True, kw_only=True)
class Built:
    """A repaired wheel in the cache, still under the version that its backend gave it."""

    cell: Cell
    wheel: Path
    content: str
    """A digest of its files, whatever their order and times in the archive, and of its SBOM."""
    sbom: bytes
    builder: Literal["docker", "host"]
    toolchain: dict[str, str]
    requirements: tuple[str, ...]
    reused: bool
    stamp: str | None = None
    """The commit that labelling writes into it. That counts as content."""
    served_torch: str | None = None
    """Its cell's series, with a `+` once it is known to serve the later ones too."""

    @property
    def symbols(self) -> Path:
        return self.wheel.with_name("symbols.zip")


class _Answer(BaseModel):
    missing: list[str] = []
    dependencies: list[str] | None = None


class _LateRequirements(Exception):
    def __init__(self, missing: list[str]) -> None:
        self.missing = tuple(missing)


@dataclass(frozen=True, kw_only=True)
class Builder:
    project: Project
    source: Source
    environment: Environment
    scratch: Cache
    """Lasts for one run, whose jobs share it."""
    threads: int = 1

    def build(self, *, rebuild: bool = False) -> Built:
        return self._with_late_requirements(lambda inputs: self._build(inputs, rebuild))

    def check_reproducible(self, built: Built) -> None:
        """Builds again with no compile cache, and raises unless the wheels hold the same bytes."""
        log.info("building again")
        with self.scratch.scratch() as again:
            self._with_late_requirements(
                lambda inputs: self._compile(inputs, again, "wheel", reuse_objects=False)
            )
            if found := differences(built.wheel, next(again.glob("*.whl"))):
                raise WainwrightError(
                    "\n  ".join([f"two builds of {built.cell.name} differ:", *found]),
                    tip="Look for a time or a random name that the build writes there.",
                )

    def build_sdist(self, *, rebuild: bool = False) -> Path:
        def attempt(inputs: Inputs) -> Path:
            cache = self.environment.cache if inputs.is_repeatable and not rebuild else self.scratch
            key = files.fingerprint("sdist", inputs.cache_key(self.source))
            entry = cache.entry("wheels", key, lambda into: self._compile(inputs, into, "sdist"))
            return next(entry.glob("*.tar.gz"))

        return self._with_late_requirements(attempt)

    def ask_backend(self) -> list[str]:
        """Pins all that the backend asks for, and returns the package's dependencies."""
        project = self.project
        dynamic = project.is_dynamic("dependencies") or project.is_dynamic("optional-dependencies")

        def attempt(inputs: Inputs) -> list[str]:
            with self._workspace() as space:
                steps = prepare(inputs, self.source, space, threads=1, read_dependencies=dynamic)
                log.info("asking the backend")
                self._copy_source(space)
                self._check(space.run(steps.script(only_ask=True)), space, steps)
                answered = _answer(space).dependencies
                return project.dependencies if answered is None else answered

        return self._with_late_requirements(attempt)

    def shell(self) -> int:
        """Opens a shell in what the cell's failed build left, or else in a fresh workspace."""
        inputs = gather_inputs(self.project, self.environment)
        failed = (self.environment.cache.root / "work" / self._work_name / "settings.json").exists()
        with self._workspace(fresh=not failed) as space:
            steps = prepare(inputs, self.source, space, threads=1)
            if not failed:
                self._copy_source(space)
            log.warning(
                "This is %s build of %s. It is a copy: edits here do not reach the project.",
                "the failed" if failed else "a fresh",
                inputs.cell.name,
            )
            script = shell_script(steps.exports, steps.package, () if failed else steps.set_up)
            return space.sandbox.interact(f"{script}\nexec bash --norc", space)

    def _with_late_requirements(self, attempt: Callable[[Inputs], _Result]) -> _Result:
        """A sandbox cannot download, so what a backend asks for late costs a second attempt."""
        missing: tuple[str, ...] = ()
        for _ in range(_MAX_LATE_ROUNDS):
            log.info("resolving %s", ", ".join(missing) or "requirements")
            try:
                return attempt(gather_inputs(self.project, self.environment, missing))
            except _LateRequirements as late:
                missing = late.missing
        raise WainwrightError(
            f"the build backend keeps asking for {', '.join(missing)}",
            tip="List it in `requires` under [build-system] in pyproject.toml.",
        )

    def _build(self, inputs: Inputs, rebuild: bool) -> Built:
        """Wheels are stored by their content, and a note leads there from the inputs."""
        cache, key = self.environment.cache, inputs.cache_key(self.source)
        with cache.lock(f"build-{key}"):
            known = (cache if inputs.is_repeatable and not rebuild else self.scratch).recall(key)
            entry = reused = cache.find("wheels", known) if known else None
            if not entry:
                with cache.scratch() as made:
                    self._compile(inputs, made, "wheel", reuse_objects=not rebuild)
                    wheel = next(made.glob("*.whl"))
                    (made / _SBOM).write_bytes(document := sbom.for_build(inputs, wheel))
                    content = files.fingerprint(wheel.name, member_hashes(wheel), document.decode())
                    copy = partial(shutil.copytree, made, dirs_exist_ok=True)
                    entry = cache.entry("wheels", content, copy)
                self.scratch.remember(key, entry.name)
                if inputs.is_repeatable:
                    cache.remember(key, entry.name)
        stamp = stamp_of(self.project, self.source)
        return Built(
            cell=inputs.cell,
            wheel=next(entry.glob("*.whl")),
            content=files.fingerprint(entry.name, stamp) if stamp else entry.name,
            sbom=(entry / _SBOM).read_bytes(),
            builder=self.environment.sandbox.name,
            toolchain=inputs.describe_toolchain(),
            requirements=tuple(map(pin_of, inputs.requirements.files)),
            reused=bool(reused),
            stamp=stamp,
            served_torch=str(inputs.cell.torch) if inputs.cell.torch else None,
        )

    def _compile(
        self, inputs: Inputs, into: Path, distribution: Distribution, *, reuse_objects: bool = True
    ) -> None:
        log.info("setting up")
        with self._workspace() as space:
            steps = prepare(
                inputs,
                self.source,
                space,
                threads=self.threads,
                reuse_objects=reuse_objects,
                distribution=distribution,
            )
            log.info("building")
            self._copy_source(space)
            with compile_cache.counting(space):
                self._check(space.run(steps.script()), space, steps)
            made = collect(space, into, ".whl" if distribution == "wheel" else ".tar.gz")
            is_native = distribution == "wheel" and not made.name.endswith("-any.whl")
            is_watched = inputs.environment.kind == "locked" and not self.project.needs_rust
            if inputs.cell.torch and is_native and is_watched and not compile_cache.objects(space):
                raise WainwrightError(
                    f"the build of {inputs.cell.name} made a native wheel and compiled nothing",
                    tip="If setup.py downloads a wheel, set the variable that makes it build,"
                    " in `environment` under [build].",
                )

    @property
    def _work_name(self) -> str:
        return f"{self.project.slug}-{self.environment.cell.name}"

    def _workspace(self, *, fresh: bool = True) -> AbstractContextManager[Workspace]:
        container = self.project.config.build.container
        return self.environment.workspace(self.project, self._work_name, container, fresh=fresh)

    def _snapshot(self) -> Path:
        """One copy serves every cell, so an edit during the run reaches none of them."""
        copy = self.source.copy_to
        return (
            self.scratch.entry("source", self.source.digest, lambda to: copy(to / "tree")) / "tree"
        )

    def _copy_source(self, space: Workspace) -> None:
        remove(space.folder / "project")
        shutil.copytree(self._snapshot(), space.folder / "project", symlinks=True)

    def _check(self, code: int, space: Workspace, steps: Steps) -> None:
        if code == 0:
            return
        if missing := _answer(space).missing:
            raise _LateRequirements(missing)
        name = self.environment.cell.name
        tip = (
            None
            if space.confined
            else f"`wainwright shell {name}` opens a shell in the failed build."
        )
        raise CommandError(f"{name} did not build", "build", tip=tip, source=steps.project)


def stamp_of(project: Project, source: Source) -> str | None:
    commit = source.commit if project.config.build.stamp_commit else None
    return commit.sha + "-dirty" * commit.dirty if commit else None


def _answer(space: Workspace) -> _Answer:
    try:
        return _Answer.model_validate_json(space.read("answer.json") or b"{}")
    except ValidationError:
        raise WainwrightError("the build spoiled the list of what its backend needs") from None
