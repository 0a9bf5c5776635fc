"""Options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import typer

from wainwright.cli.terminal import note

if TYPE_CHECKING:
    from wainwright.config.cells import Cell
    from wainwright.config.project import Project
    from wainwright.jobs.context import Context
    from wainwright.jobs.graph import Jobs


def option(usage: str, help: str, default: object = None, **more: Any) -> Any:
    """`usage` has its names, and then what its value is called: `--out DIR`."""
    names = [word for word in usage.split() if word.startswith("-")]
    metavar = None if usage.endswith(names[-1]) else usage.split()[-1]
    return typer.Option(default, *names, metavar=metavar, help=help, **more)


def flag(usage: str, help: str, **more: Any) -> Any:
    return option(usage, help, False, **more)


Builder = Literal["docker", "host"] | None
Channel = Literal["stable", "dev"] | None
PYTHON = option("--python VERSION", "Only this Python. Can be repeated.")
VARIANT = option("--variant NAME", "Only this variant. Can be repeated.")
TORCH = option("--torch SERIES", "Only this torch. Can be repeated.")
BUILDER = option(
    "--builder",
    "Where commands run. By default Docker, or the host if no engine answers.",
    envvar="WAINWRIGHT_BUILDER",
)
OUT = option("--out DIR", "The wheels' folder. By default build/wheels.")
SITES = "A folder, s3://BUCKET/PREFIX or git+URL@BRANCH."
DESTINATIONS = f"{SITES} Or pypi, or pypi+URL."
FILES = option(
    "--files PLACE",
    "Keep new files at releases+https://HOST/OWNER/REPO, or on the site. It is remembered.",
    envvar="WAINWRIGHT_FILES",
)
CONDA = flag("--conda", "Also make conda packages of the wheels, in a channel on the site.")
NEEDS_FROM = option("--needs-from DIR", "Take the results of the jobs that are needed from here.")
WORKERS = option("--jobs -j", "Jobs at once. By default, what the machine fits.", min=1)
JSON = flag("--json", "A list of objects.")


def current_project() -> "Project":
    from wainwright.config.project import load_project

    return load_project(Path.cwd())


def on_this_machine(jobs: "Jobs", cells: Sequence["Cell"]) -> list["Cell"]:
    """Without the platforms for which cibuildwheel cannot run here."""
    from wainwright.jobs.planning import obstacle

    kept = list(cells)
    for job in jobs:
        if job.kind == "cibuildwheel" and set(job.cells) & set(cells) and (why := obstacle(job)):
            note(f"{job.platform} is left out of this dev release, because {why}.")
            kept = [cell for cell in kept if cell not in job.cells]
    return kept


def buildable(context: "Context", cells: Sequence["Cell"]) -> Sequence["Cell"]:
    """Without the CUDA cells that need an nvcc which this machine lacks, if that leaves any."""
    lacking = [cell for cell in cells if not cell.target and context.environment(cell).lacks_nvcc]
    for cell in lacking:
        note(f"This machine has no nvcc {cell.variant.cuda}, so {cell.variant.name} is left out.")
    return [cell for cell in cells if cell not in lacking] or cells
