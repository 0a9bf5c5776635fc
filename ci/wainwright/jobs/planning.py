"""Decides what a run does, and in which order."""

import platform
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from wainwright.config.cells import Cell
from wainwright.config.targets import is_native
from wainwright.formats.attempt import Attempt
from wainwright.jobs.graph import Job, Jobs
from wainwright.util.machine import emulates, has_container_engine, has_gpu


def obstacle(job: Job) -> str | None:
    """Why this machine cannot run the job."""
    if job.os != "linux":
        return f"it needs {'Windows' if job.os == 'windows' else 'macOS'}"
    if job.kind == "cibuildwheel" and job.platform:
        if not is_native(arch := job.platform.arch, platform.machine()) and not emulates(arch):
            return f"it needs {arch}, or QEMU for that"
        if not has_container_engine():
            return "it needs Docker or Podman"
    container = job.settings and job.settings.container
    if (job.kind == "gpu" or (container and container.gpus)) and not has_gpu():
        return "this machine has no GPU"
    return None


def failed_jobs(jobs: Jobs, latest: Mapping[str, Attempt], among: Collection[str]) -> list[str]:
    """Those whose last attempt did not pass, and those of their dependants that were ever run."""
    failed = [name for name in among if name in latest and latest[name].unsuccessful]
    return [name for name in jobs.with_dependants(failed) if name in latest]


def plan(jobs: Jobs, chosen: Iterable[str], is_done: Callable[[Job], bool]) -> list[str]:
    """The chosen jobs, and each need that is not done or that stands on one which runs again."""
    chosen = set(chosen)
    wanted = jobs.with_needs(name for name in chosen if not obstacle(jobs[name]))
    undone = [name for name in wanted if name in chosen or not is_done(jobs[name])]
    again = chosen | set(wanted).intersection(jobs.with_dependants(undone))
    return [name for name in jobs.names if name in again]


def build_order(cells: Sequence[Cell], *, chain_pythons: bool) -> dict[Cell, list[Cell]]:
    """The cells that each one waits for, so that no two compile the same code at once.

    Code depends on the Python, on the variant, or on neither. So the first cell goes alone, and
    every other waits for the first of its variant and the first of its Python. With
    `chain_pythons` it waits for each older Python, whose abi3 wheel may serve it too.
    """
    order: dict[Cell, list[Cell]] = {}
    for place, cell in enumerate(cells):
        earlier = cells[:place]
        same_variant = [c for c in earlier if c.variant == cell.variant]
        same_python = [c for c in earlier if c.python == cell.python]
        if cell.torch and not chain_pythons:  # All its code includes torch's, and so Python's.
            order[cell] = []
            continue
        order[cell] = [
            *earlier[:1],
            *same_variant[: None if chain_pythons else 1],
            *same_python[:1],
        ]
    return order


def start_order(jobs: Jobs, names: Sequence[str], *, chain_pythons: bool) -> dict[str, set[str]]:
    """What must end before each job starts: its needs, and more where that helps.

    Builds take turns so as to fill the compile cache for each other, and a benchmark runs alone.
    """
    after = {name: set(jobs[name].needs).intersection(names) for name in names}

    def also(name: str, earlier: Iterable[str]) -> None:
        so_far = Jobs(replace(jobs[each], needs=tuple(after[each])) for each in names)
        after[name] |= set(earlier).difference(so_far.with_dependants([name]))

    builds = {job.cell: job.name for job in jobs if job.kind == "build" and job.name in after}
    cells = list(filter(None, builds))
    for cell, leaders in build_order(cells, chain_pythons=chain_pythons).items():
        also(builds[cell], (builds[leader] for leader in leaders))
    for name in names:
        if jobs[name].kind == "bench":
            also(name, names)
    return after
