"""Installs a wheel into a clean environment and runs a command there, for tests and benchmarks."""

import contextlib
import logging
import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from wainwright.build.local_packages import build_folder
from wainwright.config.cells import Cell
from wainwright.config.fields import Suite, is_folder_requirement
from wainwright.config.names import project_of
from wainwright.config.project import Project
from wainwright.config.recipes import Variables
from wainwright.formats.lock import Pinned
from wainwright.formats.wheel import open_wheel
from wainwright.sandbox.environment import Environment
from wainwright.sandbox.workspace import Workspace, shell_script
from wainwright.toolchain.requirements import applicable
from wainwright.util import files
from wainwright.util.errors import CommandError, UsageError
from wainwright.util.strict_shell import signal_of

log = logging.getLogger(__name__)

PASSED_ON = ("LEEWAY_SEED",)
_PASSED_ON_HOST = ("CUDA_VISIBLE_DEVICES",)
_CRASH_TIP = (
    "Native code crashed. The log has Python's stack at that moment, and the `.symbols.zip` beside"
    " the wheel has the symbols for a debugger."
)
_SIGNAL_TIPS = {
    "SIGKILL": "It may have run out of memory. See `memory` under [{table}.container], and --jobs.",
    "SIGILL": "The wheel has instructions that this CPU lacks. Build without `-march=native`.",
    "SIGPIPE": "A part of a pipe was cut short, as by `head`. Put it in `( ... || true )`.",
}


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What is installed beside the wheel."""

    requires: Sequence[str]
    extras: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Installed:
    project: Project
    table: str
    space: Workspace
    wheel: str
    packages: frozenset[str]
    setup: Sequence[str]

    def copy_in(self, relative: str) -> None:
        """Copies one of the project's files or folders to the same place under the command's."""
        source, target = self.project.code(relative), self.space.folder / "run" / relative
        if source.is_dir():
            # In an untrusted tree, links could lead in a circle, and `.git` may hold a token.
            wary = self.space.confined
            ignored = shutil.ignore_patterns("__pycache__", ".pytest_cache", *[".git"] * wary)
            shutil.copytree(source, target, symlinks=wary, ignore=ignored, dirs_exist_ok=True)
        elif source.is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
        else:
            raise UsageError(f"[{self.table}] names {relative!r}, which does not exist")

    def run(self, commands: Sequence[str], what: str, variables: Variables) -> None:
        """Installs the wheel, then runs the commands. `what` begins the message if one fails."""
        space = self.space
        space.env |= variables.literal
        script = "\n".join(
            [
                shell_script((), space.work, self.setup),
                shell_script(variables.evaluated, f"{space.work}/run", commands),
            ]
        )
        log.info("running")
        if code := space.run(script):
            if killer := signal_of(code):
                tip = _SIGNAL_TIPS.get(killer.name, _CRASH_TIP).format(table=self.table)
                raise CommandError(f"{what}, killed by {killer.name}", self.table, tip=tip)
            raise CommandError(what, self.table)


def pin_needs(
    project: Project, environment: Environment, dependencies: Sequence[str], needs: Needs
) -> tuple[Pinned, list[Path]]:
    """Pins what comes from an index, and builds the requirements that are the project's folders."""
    folders = [text for text in needs.requires if is_folder_requirement(text)]
    local = [build_folder(project, environment, text) for text in folders]
    requires = [text for text in needs.requires if text not in folders]
    for wheel in local:
        requires += dependencies_of(wheel)
    requires += _with_extras(project.name, environment.cell, dependencies, needs.extras)
    return environment.toolchain.requirements.pin(environment.cell, requires), local


def _with_extras(
    name: str, cell: Cell, dependencies: Sequence[str], extras: Sequence[str]
) -> list[str]:
    """An extra may ask for the package itself with more extras, which no index must answer."""
    found = [Requirement(text) for text in applicable(dependencies, cell, extras)]
    more = {extra for each in found if each.name == name for extra in each.extras}
    if more - set(extras):
        return _with_extras(name, cell, dependencies, [*extras, *more])
    return [str(each) for each in found if each.name != name]


def dependencies_of(path: Path) -> list[str]:
    with open_wheel(path) as wheel:
        return list(wheel.metadata.get_all("Requires-Dist", []))


def create_venv(
    environment: Environment,
    space: Workspace,
    needs: Needs,
    pinned: Pinned,
    wheels: Sequence[Path],
    name: str = "venv",
) -> list[str]:
    """The commands that make an environment in the workspace. The extras are the first wheel's."""
    venv, folder = f"{space.work}/{name}", space.folder / f"{name}-wheels"
    folder.mkdir()
    for path in wheels:
        shutil.copyfile(path, folder / path.name)
    # Everything is asked for by name, so a dependency that a wheel omits is not installed.
    wanted = [f"{space.work}/{folder.name}/{path.name}" for path in wheels]
    if needs.extras:
        wanted[0] += f"[{','.join(needs.extras)}]"
    wanted += [text for text in needs.requires if not is_folder_requirement(text)]
    create = ["uv", "venv", "--quiet", f"--python={environment.mount_python(space)}", venv]
    commands = [shlex.join(create), *environment.link_unpacked(space, pinned, f"{venv}/bin/python")]
    if wanted:
        links = environment.mount_wheels(space, pinned, f"{name}-requirements")
        offline = (f"--python={venv}", "--no-index", f"--find-links={links}")
        commands.append(shlex.join(["uv", "pip", "install", *offline, *wanted]))
    return commands


def activate_venv(space: Workspace) -> None:
    space.prepend("PATH", f"{space.work}/venv/bin")
    space.env["VIRTUAL_ENV"] = f"{space.work}/venv"


@contextlib.contextmanager
def install(
    project: Project, environment: Environment, wheel: Path, table: str, suite: Suite, needs: Needs
) -> Iterator[Installed]:
    log.info("fetching requirements")
    pinned, local = pin_needs(project, environment, dependencies_of(wheel), needs)
    name = f"{table}-{files.fingerprint(project.root)[:8]}-{environment.cell.name}"
    with environment.workspace(project, name, suite.container, "tester") as space:
        (space.folder / "run").mkdir()
        activate_venv(space)
        space.env["PYTHONFAULTHANDLER"] = "1"
        passed = PASSED_ON if space.image else PASSED_ON + _PASSED_ON_HOST
        space.env |= {name: os.environ[name] for name in passed if name in os.environ}
        names = (*pinned.files, *(path.name for path in local))
        yield Installed(
            project=project,
            table=table,
            space=space,
            wheel=f"{space.work}/venv-wheels/{wheel.name}",
            packages=frozenset(map(project_of, names)),
            setup=create_venv(environment, space, needs, pinned, [wheel, *local]),
        )
