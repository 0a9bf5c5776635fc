"""The jobs that take one cell through a stage: build, sdist, test and bench."""

import functools
import json
import logging
import os
import time
from dataclasses import replace
from pathlib import Path

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from wainwright.audit import libtorch
from wainwright.audit.binaries import read_binaries
from wainwright.audit.expectations import for_cell
from wainwright.bench import gate
from wainwright.bench.single import run_benchmarks
from wainwright.build import left_out, output, versions
from wainwright.build.builder import Built
from wainwright.build.inputs import own_digest
from wainwright.build.label import normalise_sdist
from wainwright.config.cells import Cell
from wainwright.config.matrix import select_cells
from wainwright.config.recipes import Recipes
from wainwright.formats import figures
from wainwright.formats.attempt import BENCH_REPORT, LEEWAY_REPORT, TESTED, Attempt, TestedWheel
from wainwright.formats.comparison import comparison_path, write_comparison
from wainwright.formats.leeway import load_report
from wainwright.formats.manifest import NO_GPU
from wainwright.formats.record import TestRecord, add_tests, require_record, sound_record
from wainwright.formats.wheel import open_wheel
from wainwright.jobs.context import Context
from wainwright.jobs.reuse import build_inputs, unless_passed
from wainwright.jobs.task import Outcome, Task, failure
from wainwright.testing.installed import PASSED_ON
from wainwright.testing.suite import gpu_settings, run_tests
from wainwright.util import files
from wainwright.util.errors import WainwrightError
from wainwright.util.text import one_line

log = logging.getLogger(__name__)


def build(context: Context, task: Task) -> Outcome:
    """The wheel gets its commit's version now, so that the file tested is the file published."""
    if context.source.warning:
        log.warning("%s", context.source.warning)
    left_out.note_new_files(context.project, context.source)
    for setting in Recipes(context.project).unused():
        log.warning("%s", setting)
    if shared := _shared_wheel(context, task):
        wheel = output.copy_wheel(shared, task.folder, task.cell)
        summary = f"shares {require_record(shared).cells[0]}"
    else:
        wheel, summary = _build_own(context, task)
    deliver(context, wheel)
    size = figures.size(wheel.stat().st_size)
    return Outcome(
        summary=f"{summary}, {size}", inputs=build_inputs(context.project, context.source)
    )


def deliver(context: Context, wheel: Path) -> None:
    if not context.options.untrusted:
        with context.output_folder() as folder:
            copy = output.copy_wheel(wheel, folder)
            # A folder that the user named may hold wheels that they want to keep.
            if folder == context.project.wheels:
                output.remove_superseded(folder, copy)


def _shared_wheel(context: Context, task: Task) -> Path | None:
    """One that this run has built and that the cell can install, such as an abi3 or pure one."""
    for job in task.jobs:
        attempt = task.attempts.get(job.name)
        if job.kind == "build" and job.cell and job.cell.variant == task.cell.variant and attempt:
            is_done = (attempt.run, attempt.state) == (task.attempt.run, "passed")
            for wheel in attempt.folder.glob("*.whl") if is_done else ():
                served = require_record(wheel).torch
                if task.cell.accepts(_tags(wheel)) and served in _may_serve(context, task.cell):
                    return wheel
    return None


def _may_serve(context: Context, cell: Cell) -> tuple[str | None, ...]:
    """What a wheel's record may say of torch, if the wheel is to be this cell's."""
    return (
        (str(cell.torch), f"{_with_oldest_torch(context, cell).torch}+") if cell.torch else (None,)
    )


def _with_oldest_torch(context: Context, cell: Cell) -> Cell:
    return select_cells(context.project, [str(cell.python)], [cell.variant.name])[0]


def _build_own(context: Context, task: Task) -> tuple[Path, str]:
    options, start = context.options, time.monotonic()
    built = _build_for_torch(context, task)
    said = ["unchanged" if built.reused else f"built in {time.monotonic() - start:.0f} s"]
    if options.check_reproducible:
        context.builder(built.cell, task.threads).check_reproducible(built)
        said.append("reproducible")
    log.info("auditing")
    left_out.check_package_data(context.project, context.source, built.wheel)
    version, expected = version_of(context, built.wheel), for_cell(context.project, built.cell)
    own = replace(built, cell=task.cell)
    wheel = output.finish(own, context.source, version, expected, context.cache, task.folder)
    return wheel, ", ".join(said)


def version_of(context: Context, built: Path) -> Version:
    name, version, _, _ = parse_wheel_filename(built.name)
    if context.options.keep_version or versions.is_computed(context.project, version):
        return version
    return versions.commit_version(name, version, context.source.commit)


def _build_for_torch(context: Context, task: Task) -> Built:
    """If the oldest torch gives a wheel that keeps to the stable ABI, that serves every series."""

    @functools.cache
    def build_as(cell: Cell) -> Built:
        return _build_as_oldest(context, cell, task.threads)

    @functools.cache
    def is_stable(cell: Cell) -> bool:
        with open_wheel(build_as(cell).wheel) as wheel:
            return libtorch.is_stable(read_binaries(wheel))

    if (cell := task.cell).torch:
        oldest, is_likely = _with_oldest_torch(context, cell), context.project.may_use_stable_torch
        if (is_likely or is_stable(cell)) and is_stable(oldest):
            return replace(build_as(oldest), served_torch=f"{oldest.torch}+")
    return build_as(cell)


def _build_as_oldest(context: Context, cell: Cell, threads: int) -> Built:
    """An abi3 wheel's bytes must not depend on which Pythons this run was asked for."""
    rebuild = context.options.rebuild
    built = context.builder(cell, threads).build(rebuild=rebuild)
    tags = _tags(built.wheel)
    if all(tag.abi != "abi3" for tag in tags):
        return built
    whole = select_cells(context.project, variants=[cell.variant.name])
    oldest = next((c for c in whole if c.accepts(tags) and c.torch == cell.torch), cell)
    if oldest.python >= cell.python:
        return built
    older = context.builder(oldest, threads).build(rebuild=rebuild)
    return older if older.wheel.name == built.wheel.name else built


def _tags(wheel: Path) -> frozenset[Tag]:
    return parse_wheel_filename(wheel.name)[3]


def sdist(context: Context, task: Task) -> Outcome:
    built = context.builder(task.cell).build_sdist(rebuild=context.options.rebuild)
    normalise_sdist(built, made := task.folder / built.name)
    if not context.options.untrusted:
        with context.output_folder() as folder:
            files.copy(made, folder / made.name)
    return Outcome(
        summary=one_line(made.name), inputs=build_inputs(context.project, context.source)
    )


def test(context: Context, task: Task) -> Outcome:
    project, cell, wheel = context.project, task.cell, task.wheel(task.cell)
    settings = gpu_settings(project.config) if task.job.kind == "gpu" else project.config.test
    environment, sha256 = context.environment(cell), require_record(wheel).sha256

    def note_beside_wheel(tests: TestRecord) -> None:
        with context.output_folder() as folder:
            if (record := sound_record(folder / wheel.name)) and record.sha256 == sha256:
                add_tests(folder / wheel.name, cell.name, tests)

    def run() -> Outcome:
        # Should the job be stopped, an earlier pass must not go on vouching for the wheel.
        note_beside_wheel(TestRecord(result="failed", seconds=0, sandbox=context.sandbox.name))
        record, error = run_tests(
            project, context.source, environment, settings, wheel, task.attempt.log
        )
        bare = TestedWheel(sha256=sha256, record=record.model_copy(update={"leeway": None}))
        files.write_text(task.folder / TESTED, bare.model_dump_json())
        if record.leeway:
            files.write_text(task.folder / LEEWAY_REPORT, json.dumps(record.leeway))
        outcome = failure(error, task.attempt.log) if error else Outcome()
        is_unproved = cell.variant.cuda and not error and not record.gpu
        said = [_tally(record), NO_GPU if is_unproved else ""]
        return replace(outcome, summary=", ".join(filter(None, said)))

    recipe = Recipes(project).test(cell)
    more = (
        (recipe, context.sandbox.name, own_digest("testing"), list(map(os.environ.get, PASSED_ON))),
        [files.stamp(project.code(path)) for path in (*recipe.sources, *settings.sources)],
    )
    outcome = unless_passed(context, task, settings.container, lambda: more, run)
    note_beside_wheel(read_tested(task.attempt).record)
    return outcome


def read_tested(attempt: Attempt) -> TestedWheel:
    """With pytest-leeway's report in its record again."""
    tested = TestedWheel.model_validate_json((attempt.folder / TESTED).read_bytes())
    report = attempt.folder / LEEWAY_REPORT
    leeway = load_report(report.read_bytes() if report.exists() else None)
    return tested.model_copy(update={"record": tested.record.model_copy(update={"leeway": leeway})})


def _tally(record: TestRecord) -> str:
    counts = record.report.summary
    kinds = ("failed", "passed", "flaky", "skipped")
    if record.result == "skipped":
        return "not tested, by `test-skip`"
    # A command can fail after pytest has counted nothing but passes.
    agrees = record.result == "passed" or counts.get("failed")
    return ", ".join(f"{counts[kind]} {kind}" for kind in kinds if agrees and counts.get(kind))


def bench(context: Context, task: Task) -> Outcome:
    project, wheel = context.project, task.wheel(task.cell)
    # Whoever runs untrusted code keeps the site's credentials away from it.
    site = (project.untrusted and project.config.publish.url) or context.site
    environment, accept = context.environment(task.cell), context.options.accept
    comparison = gate.compare_with_published(project, environment, wheel, site, accept)
    if comparison is None:
        return Outcome(summary="this wheel is published already")
    write_comparison(task.folder / BENCH_REPORT, comparison)
    write_comparison(project.output / "bench" / f"{task.cell.name}.compare.json", comparison)
    with context.output_folder() as folder:
        if (folder / wheel.name).exists():
            write_comparison(comparison_path(folder / wheel.name), comparison)
    try:
        gate.require_pass(comparison)
    except WainwrightError as error:
        return replace(failure(error, task.attempt.log), summary=comparison.tally)
    return Outcome(summary=comparison.tally)


def time_alone(context: Context, task: Task) -> Outcome:
    run_benchmarks(context.project, context.environment(task.cell), task.wheel(task.cell))
    return Outcome()


def compare(context: Context, task: Task) -> Outcome:
    """Unlike `bench`, it passes whatever the verdicts."""
    options, environment = context.options, context.environment(task.cell)
    comparison = gate.compare_in_sandbox(
        context.project, environment, options.base, task.wheel(task.cell), options.only
    )
    write_comparison(task.folder / BENCH_REPORT, comparison)
    return Outcome(summary=" ".join(map(figures.ratio, comparison.benchmarks)))
