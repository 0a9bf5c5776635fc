"""The two jobs of another platform: stock cibuildwheel builds and tests, and `collect` takes in.

On a hosted runner, the first is the workflow's own action, which leaves the same files.
"""

import logging
import os
import re
import sys
from pathlib import Path

from packaging.utils import parse_wheel_filename

from wainwright.audit.expectations import Expectations
from wainwright.build import output, sbom
from wainwright.build.builder import Built, stamp_of
from wainwright.config.cells import Cell
from wainwright.config.fields import Container
from wainwright.config.recipes import Recipes
from wainwright.formats.attempt import CIBUILDWHEEL_LOG
from wainwright.formats.record import TestRecord, add_tests
from wainwright.jobs import diagnose
from wainwright.jobs.context import Context
from wainwright.jobs.graph import cibuildwheel_job
from wainwright.jobs.reuse import build_inputs, unless_passed
from wainwright.jobs.stages import deliver, version_of
from wainwright.jobs.task import Outcome, Task
from wainwright.util import files, process
from wainwright.util.errors import WainwrightError
from wainwright.util.text import counted

log = logging.getLogger(__name__)

_GRACE_SECONDS = 15
# It removes its container after Ctrl-C, and would leave it after TERM.
_MAIN = (
    "import signal; signal.signal(signal.SIGTERM, signal.default_int_handler);"
    " from cibuildwheel.__main__ import main; main()"
)
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_TEST_STEP = re.compile(r"Testing wheel(?: on \w+)?\.\.\.$.*?^ +\S+ (\d+\.\d\d)s$", re.M | re.S)


def run_cibuildwheel(context: Context, task: Task) -> Outcome:
    if context.options.untrusted:
        return Outcome(state="skipped", summary="cibuildwheel does not confine untrusted code")
    platform, source = task.job.platform, context.source
    assert platform
    env = os.environ | {
        "CIBW_BUILD": " ".join(cell.identifier for cell in task.job.cells),
        "SOURCE_DATE_EPOCH": str(source.epoch),
    }
    command = [sys.executable, "-P", "-c", _MAIN, context.project.config.package]
    command += [f"--platform={platform.system}", f"--archs={platform.arch}"]

    def run() -> Outcome:
        log.info("running cibuildwheel")
        with context.scratch.scratch() as copy:
            source.copy_to(copy)
            full = [*command, f"--output-dir={task.folder}"]
            code = process.run(full, cwd=copy, env=env, grace=_GRACE_SECONDS)
        if code:
            said = "\n".join(diagnose.excerpt(diagnose.read_log(task.attempt.log)))
            return Outcome(state="failed", summary=f"exit code {code}", error=said or None)
        files.copy(task.attempt.log, task.folder / CIBUILDWHEEL_LOG)
        return Outcome(summary=counted(len(list(task.folder.glob("*.whl"))), "wheel"))

    def more() -> object:
        recipes = Recipes(context.project, platform.system)
        passed = [recipes.build(cell).variables for cell in task.job.cells]
        return source.epoch, passed, sorted(each for each in env.items() if "CIBW_" in each[0])

    return unless_passed(context, task, Container(), more, run)


def collect(context: Context, task: Task) -> Outcome:
    """Labels each cell's wheel as a build job would, and records how its tests went."""
    assert task.job.platform
    attempt, commit = task.attempts[cibuildwheel_job(task.job.platform)], context.commit
    is_this_commit = commit and not commit.dirty and attempt.commit == commit.sha
    if attempt.run != task.attempt.run and not is_this_commit:
        raise WainwrightError(f"{attempt.job} ran on another commit, or with changes")
    wheels = {cell: _wheel_for(cell, attempt.folder) for cell in task.job.cells}
    said = (attempt.folder / CIBUILDWHEEL_LOG).read_text(encoding="utf-8", errors="replace")
    untested = []
    for cell, wheel in wheels.items():
        built = _as_built(context, cell, wheel, said)
        expected = Expectations(max_size=cell.variant.max_size, is_foreign=True)
        version = version_of(context, wheel)
        made = output.finish(built, context.source, version, expected, context.cache, task.folder)
        seconds = seconds_of_tests(said, cell.identifier)
        untested += [] if seconds else [cell.name]
        tests = TestRecord(
            result="passed" if seconds else "skipped",
            seconds=round(sum(seconds), 2),
            sandbox=built.builder,
        )
        add_tests(made, cell.name, tests)
        deliver(context, made)
    if untested:
        log.warning(
            "cibuildwheel did not test %s. It needs its own `test-command`, no `test-skip`, and a"
            " runner that can run the wheel.",
            ", ".join(untested),
        )
    return Outcome(
        summary=f"{len(wheels) - len(untested)} of {counted(len(wheels), 'cell')} tested",
        inputs=build_inputs(context.project, context.source),
    )


def seconds_of_tests(output: str, identifier: str) -> list[float]:
    """Of each test step that a run which passed went through. Its exit code does not say."""
    after = _COLOURS.sub("", output).partition(f"Building {identifier} wheel")[2]
    own, finished, _ = after.partition(f"{identifier} finished in ")
    if not finished:
        raise WainwrightError(f"cibuildwheel's log does not say that {identifier} finished")
    return list(map(float, _TEST_STEP.findall(own)))


def _wheel_for(cell: Cell, folder: Path) -> Path:
    for wheel in sorted(folder.glob("*.whl")):
        if cell.accepts(parse_wheel_filename(wheel.name)[3]):
            return wheel
    found = ", ".join(sorted(wheel.name for wheel in folder.glob("*.whl"))) or "none"
    raise WainwrightError(
        f"cibuildwheel left no wheel for {cell.name} (it left {found})",
        tip="If the matrix has changed, run `wainwright workflow`. Else check the repair command.",
    )


def _as_built(context: Context, cell: Cell, wheel: Path, output: str) -> Built:
    assert cell.target
    found = re.search(r"^cibuildwheel version (\S+)", output, re.M)
    toolchain = {"kind": "cibuildwheel"} | ({"cibuildwheel": found[1]} if found else {})
    tools = [sbom.python_package("cibuildwheel", toolchain.get("cibuildwheel"))]
    document = sbom.describe(wheel, [*tools, *sbom.unpinned(context.project.build_requires)])
    stamp = stamp_of(context.project, context.source)
    return Built(
        cell=cell,
        wheel=wheel,
        content=files.fingerprint(wheel.name, files.sha256(wheel), document.decode(), stamp),
        sbom=document,
        builder="docker" if cell.target.system == "linux" else "host",
        toolchain=toolchain,
        requirements=(),
        reused=False,
        stamp=stamp,
    )
