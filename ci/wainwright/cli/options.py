"""Options that several commands share, and the set-up that they all need."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from wainwright.build.cell import Builder
    from wainwright.matrix import Cell
    from wainwright.pipeline import Pipeline
    from wainwright.project import Project
    from wainwright.toolchain.pins import Relock

Pythons = Annotated[
    list[str] | None,
    typer.Option("--python", metavar="VERSION", help="Only this Python. Can be repeated."),
]
Variants = Annotated[
    list[str] | None,
    typer.Option("--variant", metavar="NAME", help="Only this variant. Can be repeated."),
]
BuilderChoice = Annotated[
    Literal["docker", "host"] | None,
    typer.Option(
        "--builder",
        envvar="WAINWRIGHT_BUILDER",
        help="Where commands run. By default Docker, or the host if no engine answers.",
    ),
]
Out = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="The wheels' folder. By default build/wheels."),
]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, help="Cells at once. By default, what the machine fits."),
]


def current_project() -> "Project":
    from wainwright.project import load_project

    return load_project(Path.cwd())


def wheel_folder(project: "Project", out: Path | None) -> Path:
    return out.resolve() if out else project.wheels


@contextlib.contextmanager
def open_pipeline(
    project: "Project",
    cells: Sequence["Cell"],
    builder: Literal["docker", "host"] | None,
    *,
    jobs: int | None = None,
    site: Path | None = None,
    skip_missing_cuda: bool = False,
    relock: "Relock | None" = None,
    live: bool = True,
) -> Iterator[tuple["Pipeline", "Builder"]]:
    from wainwright.build.cell import Builder
    from wainwright.build.source import read_source
    from wainwright.cache import Cache
    from wainwright.cli.board import Board
    from wainwright.pipeline import Pipeline
    from wainwright.session import Session

    board, cache = Board(), Cache()
    with cache.in_use(), cache.scratch() as scratch:
        session = Session(project, cache, board, builder, relock)
        if skip_missing_cuda:
            cells = [cell for cell in cells if session.can_build(cell)] or cells
        source = read_source(project, site)
        if source.warning:
            board.note(source.warning)
        with board.showing(cells) if live else contextlib.nullcontext():
            yield Pipeline(session, source, cells, jobs), Builder(session, source, scratch)
