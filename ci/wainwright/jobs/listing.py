"""Makes a project's jobs from its matrix and its [jobs.NAME] tables."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from wainwright.config.cells import Cell
from wainwright.config.matrix import nearest_cell, select_cells
from wainwright.config.project import Project
from wainwright.config.settings import NAME, Config, JobSettings
from wainwright.jobs.graph import (
    EVERYTHING,
    LABEL,
    PUBLISH,
    Job,
    Jobs,
    Kind,
    UnknownJobError,
    cibuildwheel_job,
    wheel_job,
)
from wainwright.util.errors import UsageError
from wainwright.util.text import nearest

MAX_JOBS = 1000
_PUBLISH_SECONDS = 6 * 3600 - 600
"""With its set-up, all that GitHub's own runners allow."""
_RESERVED = (EVERYTHING, "failed", LABEL, PUBLISH)
_SHARED_KEYS = {"needs", "groups", "timeout", "runner", "required"}


def list_jobs(project: Project) -> Jobs:
    return make_jobs(project.config, select_cells(project, every_platform=True))


def make_jobs(config: Config, cells: Sequence[Cell]) -> Jobs:
    if len(config.jobs) > MAX_JOBS:
        raise UsageError(f"there are {len(config.jobs):,} [jobs] tables; the limit is {MAX_JOBS:,}")
    jobs = {job.name: job for job in _matrix_jobs(config, cells)}
    for name, table in config.jobs.items():
        _check_table(name, table, taken=name in jobs)
        if table.command:
            jobs[name] = Job(name=name, os=table.os, groups=table.groups, settings=table)
    tables = {word: table for word, table in config.jobs.items() if word != PUBLISH}
    # A job's own table comes last, so that it wins over a pattern's.
    for word, table in sorted(tables.items(), key=lambda item: item[0] in jobs):
        chosen = [word] if table.command else _select(Jobs(jobs.values()), [word], f"jobs.{word}")
        jobs |= {name: _adjusted(jobs[name], table) for name in chosen}
    return Jobs(_with_needs(tables, Jobs(jobs.values())))


def publish_job(config: Config, needs: Iterable[str] = ()) -> Job:
    """It is not in the list, so that `all` never publishes."""
    job = Job(name=PUBLISH, kind="publish", needs=tuple(needs), timeout=_PUBLISH_SECONDS)
    return _adjusted(job, config.jobs.get(PUBLISH, JobSettings()))


def _matrix_jobs(config: Config, every: Sequence[Cell]) -> Iterator[Job]:
    def stage(kind: Kind, cell: Cell, timeout: float) -> Job:
        name, needs = f"{kind}-{cell.name}", () if kind == "build" else (f"build-{cell.name}",)
        return Job(name=name, kind=kind, needs=needs, groups=(kind,), timeout=timeout, cell=cell)

    cells = [cell for cell in every if not cell.target]
    home = nearest_cell(cells, config.ci.python)
    yield from (stage("build", cell, config.build.timeout) for cell in cells)
    yield from _platform_jobs(config, every)
    yield from (stage("test", cell, config.test.timeout) for cell in cells)
    for cell in gpu_cells(config, cells):
        yield replace(stage("gpu", cell, config.test.timeout), may_skip=True)
    if config.bench.suite:
        yield stage("bench", home, config.bench.timeout)
    yield Job(
        name="sdist", kind="sdist", timeout=config.build.timeout, required="stable", cell=home
    )


def _platform_jobs(config: Config, every: Sequence[Cell]) -> Iterator[Job]:
    for platform in dict.fromkeys(cell.target for cell in every if cell.target):
        cells = tuple(cell for cell in every if cell.target == platform)
        yield Job(
            name=cibuildwheel_job(platform),
            kind="cibuildwheel",
            groups=("cibuildwheel",),
            timeout=config.build.timeout + config.test.timeout,
            os=platform.system,
            cells=cells,
        )
        yield Job(
            name=wheel_job(cells[0]),
            kind="collect",
            needs=(cibuildwheel_job(platform),),
            groups=("collect",),
            cells=cells,
        )


def gpu_cells(config: Config, cells: Sequence[Cell]) -> list[Cell]:
    patterns, names = config.ci.gpu_cells, [cell.name for cell in cells]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UsageError(
                f"ci.gpu-cells: {pattern!r} matches no cell. {nearest(pattern, names)}"
            )
    return [cell for cell in cells if any(fnmatchcase(cell.name, p) for p in patterns)]


def _check_table(name: str, table: JobSettings, *, taken: bool) -> None:
    problem = None
    if reserved := set(table.groups) & set(_RESERVED):
        problem = f"{min(reserved)!r} has a meaning of its own, so it cannot name a group"
    elif name == PUBLISH and not table.command:
        if table.model_fields_set - {"runner", "timeout"}:
            problem = "this job takes only `runner` and `timeout`"
    elif not table.command:
        if extra := table.model_fields_set - _SHARED_KEYS:
            problem = f"`{min(extra)}` is only for a job that has a `command`"
    elif taken or name in _RESERVED:
        problem = "that name is wainwright's own. Choose another"
    elif not re.fullmatch(NAME, name):
        problem = "a job's name is a small letter, then up to 63 more, digits, dots or hyphens"
    elif table.os != "linux" and table.model_fields_set & {"image", "container"}:
        problem = f"containers run only on Linux, not on {table.os}"
    if problem:
        raise UsageError(f"jobs.{name}: {problem}.")


def _adjusted(job: Job, table: JobSettings) -> Job:
    return replace(
        job,
        groups=tuple(dict.fromkeys([*job.groups, *table.groups])),
        timeout=table.timeout or job.timeout,
        runner=table.runner or job.runner,
        required=job.required if table.required is None else table.required,
        may_skip=job.may_skip and not (table.runner or table.required),
    )


def _with_needs(tables: Mapping[str, JobSettings], jobs: Jobs) -> Iterator[Job]:
    """A group or a pattern among a job's needs never stands for that job itself."""
    needs = {job.name: list(job.needs) for job in jobs}
    for word, table in tables.items():
        found = _select(jobs, table.needs, f"jobs.{word}.needs")
        for name in [word] if table.command else jobs.match(word):
            needs[name] += [need for need in found if need != name or name in table.needs]
    return (replace(job, needs=tuple(dict.fromkeys(needs[job.name]))) for job in jobs)


def _select(jobs: Jobs, words: Sequence[str], key: str) -> list[str]:
    try:
        return jobs.select(words)
    except UnknownJobError as error:
        tip = None if key.endswith(".needs") else "To make a new job, give it a `command`."
        raise UsageError(f"{key}: {error}", tip=tip) from None
