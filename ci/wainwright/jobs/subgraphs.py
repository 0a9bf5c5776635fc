"""The part of the graph that a command runs, and the jobs that a release adds to it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from wainwright.config.cells import Cell
from wainwright.config.matrix import nearest_cell
from wainwright.config.settings import Config
from wainwright.formats.layout import Channel
from wainwright.jobs.graph import LABEL, PUBLISH, Job, Jobs, wheel_job
from wainwright.jobs.listing import publish_job
from wainwright.jobs.planning import obstacle
from wainwright.util.errors import WainwrightError


def narrowed(jobs: Jobs, cells: Collection[Cell]) -> Jobs:
    """The other cells' jobs are no longer required, and what runs only once moves to one of these.

    A command goes without the other cells' wheels, unless it would be left with none.
    """
    home = nearest_cell(cells)
    names = {job.name: f"bench-{home.name}" if job.kind == "bench" else job.name for job in jobs}
    left_out = {j.name for j in jobs if j.kind in ("build", "test", "gpu") and j.cell not in cells}
    left_out |= {job.name for job in jobs if job.cells and set(cells).isdisjoint(job.cells)}

    def narrow(job: Job) -> Job:
        builds = [name for name in job.needs if jobs[name].built_cells or jobs[name].cells]
        needs = [name for name in job.needs if name not in left_out]
        if job.kind == "bench":
            needs = [f"build-{home.name}", *(name for name in needs if name not in builds)]
        elif left_out.issuperset(builds):
            needs += builds
        return replace(
            job,
            name=names[job.name],
            needs=tuple(names[name] for name in needs),
            required=job.name not in left_out and job.required,
            cell=home if job.kind in ("bench", "sdist") else job.cell,
            cells=tuple(cell for cell in job.cells if cell in cells) or job.cells,
        )

    return Jobs(map(narrow, jobs))


def built_cells(jobs: Jobs, names: Collection[str]) -> list[Cell]:
    return [cell for job in jobs if job.name in names for cell in job.built_cells]


def for_wheels(whole: Jobs, cells: Collection[Cell]) -> tuple[Jobs, list[str]]:
    """The graph in which these cells are built already, and the jobs of it that test them."""
    built = {f"build-{cell.name}" for cell in cells}
    jobs = Jobs(replace(j, needs=()) if j.name in built else j for j in narrowed(whole, cells))
    needed = jobs.with_needs(f"test-{cell.name}" for cell in cells)
    return jobs, [name for name in needed if name not in built]


def for_release(
    config: Config, whole: Jobs, cells: Sequence[Cell], channel: Channel
) -> tuple[Jobs, list[str]]:
    """The graph of a release on this machine, and the jobs of it to run."""
    jobs = narrowed(whole, cells)
    required = jobs.required(channel)
    _check_runnable(jobs, required)
    builds = list(dict.fromkeys(map(wheel_job, cells)))
    tests = [name for name in required if jobs[name].kind == "test"]
    users = set(jobs.with_dependants(builds)).difference(jobs.with_needs(builds))

    def extend(job: Job) -> Job:
        needs = [*job.needs, *[LABEL] * (job.name in users)]
        if job.kind == "bench":  # It takes minutes, which a failed test would waste.
            needs += [name for name in tests if name not in jobs.with_dependants([job.name])]
        return replace(job, needs=tuple(needs))

    label = Job(name=LABEL, kind="label", needs=tuple(builds), required=False)
    others = [name for name in required if not jobs[name].built_cells]
    publishing = list(_publishing(config, [*builds, LABEL, *others], cells))
    extended = list(map(extend, jobs))
    place = sum(job.kind in ("build", "cibuildwheel", "collect") for job in jobs)
    graph = Jobs([*extended[:place], label, *extended[place:], *publishing])
    return graph, graph.with_needs(job.name for job in publishing)


def for_promotion(config: Config, jobs: Jobs) -> tuple[Jobs, list[str]]:
    """Only publishing and verifying run, on what the other jobs left."""
    required = jobs.required("stable")
    publishing = list(_publishing(config, required, built_cells(jobs, required)))
    return Jobs([*jobs, *publishing]), [job.name for job in publishing]


def _publishing(config: Config, needs: Sequence[str], cells: Sequence[Cell]) -> Iterator[Job]:
    """The wheels that are published are those of the builds among `needs`."""
    yield replace(publish_job(config, needs), required=False)
    for build in dict.fromkeys((cell.variant, cell.torch) for cell in cells if not cell.target):
        cell = nearest_cell(cell for cell in cells if (cell.variant, cell.torch) == build)
        name = f"verify-{cell.name}"
        yield Job(name=name, kind="verify", needs=(PUBLISH,), required=False, cell=cell)


def _check_runnable(jobs: Jobs, required: Sequence[str]) -> None:
    for job in (jobs[name] for name in required):
        for need in jobs.with_needs([job.name]) if not job.may_be_absent else ():
            if reason := obstacle(jobs[need]):
                through = "" if need == job.name else f" ({need})"
                cure = 'set its `required` to false or "stable"'
                if job.platform:
                    cure = f'go without it: set required = false under [jobs."*-{job.platform}"]'
                raise WainwrightError(
                    f"the release needs {job.name}, which cannot run here: {reason}{through}",
                    tip=f"Release from the workflow, or {cure}.",
                )
