"""Runs the project's tests on an installed wheel."""

import logging
import re
import shlex
import time
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from wainwright.build.source import Source
from wainwright.config.project import Project
from wainwright.config.recipes import Recipes, TestRecipe, expand
from wainwright.config.settings import Config, Test
from wainwright.formats.leeway import load_report
from wainwright.formats.record import TestRecord
from wainwright.formats.wheel import open_wheel
from wainwright.sandbox.environment import Environment
from wainwright.sandbox.workspace import TOOLS_ROOT, Workspace
from wainwright.testing.installed import Needs, install
from wainwright.util import files
from wainwright.util.errors import CommandError, WainwrightError
from wainwright.util.machine import has_gpu

log = logging.getLogger(__name__)

_REPORT = "leeway.json"
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_PYTEST_SUMMARY = re.compile(r"(no tests ran|\d+ [a-z ]+(, \d+ [a-z ]+)*) in [\d.]+s( \([\d:]+\))?")
_MODULE = re.compile(r"(.+?)\.(py|cpython-[^.]+\.so|abi3\.so)")
_STRAYS = {"tests", "test", "docs", "doc", "examples", "benchmarks", "scripts", "tools", "build"}
"""Folders of programs, which a backend's search for namespace packages sweeps into a wheel."""
_SCRIPTS = Path(__file__).with_name("scripts")
_TALLY = "wainwright_tally"


def needs_for_tests(own: Test, recipe: TestRecipe) -> Needs:
    requires = [*recipe.requires, *own.requires]
    if "pip" in f"{recipe.before} {own.command or recipe.command}".split():
        requires.append("pip")
    return Needs(requires=requires, extras=(*recipe.extras, *own.extras))


def gpu_settings(config: Config) -> Test:
    """A GPU job is the test stage with the machine's GPUs."""
    own = config.test
    changes = {
        "container": own.container.model_copy(update={"gpus": own.container.gpus or "all"}),
        "environment": {"WAINWRIGHT_GPU": "1"} | own.environment,
        "extras": (*own.extras, *config.ci.gpu_extras),
    }
    return own.model_copy(update=changes)


def run_tests(
    project: Project, source: Source, environment: Environment, own: Test, wheel: Path, output: Path
) -> tuple[TestRecord, WainwrightError | None]:
    """`output` is the file that this process's own output goes to."""
    cell, sandbox = environment.cell, environment.sandbox.name
    recipe = Recipes(project).test(cell)
    if not recipe.enabled:
        return TestRecord(result="skipped", seconds=0, sandbox=sandbox, gpu=False), None
    command = own.command or recipe.command
    if command is None:
        log.warning(
            "No test command is set, so each wheel is only imported."
            " Set `command` under [test], or cibuildwheel's `test-command`."
        )
    needs = needs_for_tests(own, recipe)
    with install(project, environment, wheel, "test", own, needs) as installed:
        space, start = installed.space, time.monotonic()
        if command is None:
            script = space.mount(_SCRIPTS / "import_each.py", f"{TOOLS_ROOT}/import_each.py")
            command = shlex.join(["python", "-I", script, *importable(wheel), *extensions(wheel)])
        if "pytest" in installed.packages:
            _add_tally(space)
        for relative in (*recipe.sources, *own.sources):
            installed.copy_in(relative)
        copy = f"{space.work}/project"
        package = str(PurePosixPath(copy, project.config.package))
        written = (recipe.before, command)
        commands = [
            expand(c, project=copy, package=package, wheel=installed.wheel) for c in written
        ]
        if recipe.before or any(copy in each for each in commands):
            source.copy_to(space.folder / "project")
        if recipe.before:
            commands[0] = f"cd {shlex.quote(copy)}\n{commands[0]}"
        variables = recipe.variables.under(own.environment)
        if "pytest-leeway" in installed.packages:
            flag = shlex.quote(shlex.quote(f"--leeway-report={space.work}/{_REPORT}"))
            commands[-1] = f'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS "{flag}\n{commands[-1]}'
        error: WainwrightError | None = None
        try:
            installed.run(commands, f"{cell.name} failed its tests", variables)
        except CommandError as failed:
            error = failed
        if not error and ran_nothing(output, _tallied(space)):
            error = WainwrightError(
                f"{cell.name} ran no test: every one was skipped",
                tip="List what they need in `requires` under [test], or add one that runs here.",
            )
        record = TestRecord(
            result="failed" if error else "passed",
            seconds=round(time.monotonic() - start, 2),
            sandbox=sandbox,
            gpu=_sees_gpu(space),
            leeway=load_report(space.read(_REPORT)),
        )
    return record, error


def _sees_gpu(space: Workspace) -> bool:
    is_hidden = space.env.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return bool(not space.image or space.container.gpus) and not is_hidden and has_gpu()


def _add_tally(space: Workspace) -> None:
    """pytest's summary can be switched off or sent elsewhere. A plugin is found on the path."""
    folder, info = space.folder / "tally", f"{_TALLY}-1.dist-info"
    files.copy(_SCRIPTS / f"{_TALLY}.py", folder / f"{_TALLY}.py")
    files.write_text(folder / info / "METADATA", f"Name: {_TALLY}\nVersion: 1\n")
    files.write_text(folder / info / "entry_points.txt", f"[pytest11]\n{_TALLY} = {_TALLY}\n")
    space.prepend("PYTHONPATH", f"{space.work}/{folder.name}")


def _tallied(space: Workspace) -> list[bool]:
    return [] if space.read("tally/started") is None else [space.read("tally/ran") is not None]


def ran_nothing(output: Path, known: Sequence[bool] = ()) -> bool:
    """Whether pytest or unittest was run, by their summaries or as is `known`, and ran no test."""
    ran, total = list(known), 0
    with output.open(encoding="utf-8", errors="replace") as lines:
        for line in (_COLOURS.sub("", each).strip("= \n") for each in lines):
            if _PYTEST_SUMMARY.fullmatch(line):
                ran.append(bool(re.search(r"passed|failed", line)))
            elif counted := re.fullmatch(r"Ran (\d+) tests? in [\d.]+s", line):
                total = int(counted[1])
                ran.append(total > 0)
            elif ran and line == f"OK (skipped={total})":
                ran[-1] = False
    return bool(ran) and not any(ran)


def _installed_names(path: Path) -> list[str]:
    with open_wheel(path) as wheel:
        return [re.sub(r"^[^/]+\.data/(plat|pure)lib/", "", m.filename) for m in wheel.members]


def extensions(path: Path) -> list[str]:
    return [n for n in _installed_names(path) if n.endswith(".so") and _MODULE.fullmatch(n)]


def importable(path: Path) -> list[str]:
    """The wheel's outermost packages and modules. To import a namespace package runs no code."""
    found = map(_MODULE.fullmatch, _installed_names(path))
    modules = [match[1].split("/") for match in found if match]
    packages = {tuple(parts[:-1]) for parts in modules if parts[-1] == "__init__"}
    names = set()
    for parts in modules:
        depth = next((n for n in range(1, len(parts)) if tuple(parts[:n]) in packages), len(parts))
        outer = parts[:depth]
        if (
            all(map(str.isidentifier, outer))
            and not _STRAYS & {*outer[:-1]}
            and outer[-1] != "__main__"
        ):
            names.add(".".join(outer))
    return sorted(names)
