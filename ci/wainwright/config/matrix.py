"""Decides which cells there are."""

import platform
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from wainwright.config.cells import Cell, resolve_variant
from wainwright.config.names import DEFAULT_PYTHONS, Python, parse_variant, running_python
from wainwright.config.project import Project
from wainwright.config.recipes import Recipes
from wainwright.config.settings import FILE_NAME
from wainwright.config.targets import manylinux
from wainwright.config.torch import Torch, absence
from wainwright.util.errors import UsageError
from wainwright.util.text import nearest


def select_cells(
    project: Project,
    pythons: Sequence[str] = (),
    variants: Sequence[str] = (),
    torches: Sequence[str] = (),
    *,
    every_platform: bool = False,
) -> tuple[Cell, ...]:
    """The configured matrix, narrowed by the command line. What is oldest comes first.

    The cells of `platforms` follow only if they are asked for, since wainwright cannot build them.
    """
    config, recipes = project.config, Recipes(project)
    try:
        asked_pythons = {Python.parse(text) for text in pythons}
        asked_variants = {parse_variant(text) for text in variants}
        asked_torches = set(map(Torch.parse, torches))
    except ValueError as error:
        raise UsageError(str(error)) from None
    for name in sorted(asked_variants - set(config.variants)):
        raise UsageError(
            f"{name} is not one of this project's variants. {nearest(name, config.variants)}",
            tip=f"To add it, list it under `variants` in {FILE_NAME}.",
        )
    for torch in sorted(asked_torches - set(config.torch)):
        raise UsageError(
            f"torch {torch} is not in this project's matrix",
            tip=f"To add it, list it under `torch` in {FILE_NAME}.",
        )
    own, others, absent = _combinations(project), _platform_cells(project), absent_cells(project)
    whole = [*own, *others]
    cells = [cell for cell in own if recipes.selects(cell) and cell not in absent]
    cells += _selected_by_cibuildwheel(project, others) if every_platform else ()
    cells = [cell for cell in cells if not any(fnmatchcase(cell.name, p) for p in config.exclude)]
    for pattern in config.exclude:
        if not any(fnmatchcase(cell.name, pattern) for cell in whole):
            advice = nearest(pattern, [cell.name for cell in whole])
            raise UsageError(f"`exclude` lists {pattern!r}, which matches no cell. {advice}")
    why = (
        f"The matrix is `python` in {FILE_NAME}, narrowed by `exclude`, the package's"
        " requires-python and cibuildwheel's `build` and `skip`."
    ) + "".join(f"\n  {reason}" for reason in dict.fromkeys(absent.values()))
    available = sorted({cell.python for cell in cells})
    for python in sorted(asked_pythons - set(available)):
        listed = ", ".join(map(str, available))
        raise UsageError(f"Python {python} is not in this project's matrix ({listed})", tip=why)
    chosen = tuple(
        cell
        for cell in cells
        if (not asked_pythons or cell.python in asked_pythons)
        and (not asked_variants or cell.variant.name in asked_variants)
        and (not asked_torches or cell.torch in asked_torches)
    )
    if all(cell.target for cell in chosen):
        raise UsageError("no cell is left to build", tip=why)
    return chosen


def _combinations(project: Project) -> list[Cell]:
    config, machine = project.config, platform.machine()
    series: Sequence[Torch | None] = sorted(set(config.torch))
    return [
        Cell(python=python, variant=resolve_variant(config, name), machine=machine, torch=torch)
        for python in sorted(set(config.python or DEFAULT_PYTHONS))
        for name in dict.fromkeys(config.variants)
        for torch in series or [None]
    ]


def _platform_cells(project: Project) -> list[Cell]:
    """This machine's own platform has its cells already."""
    config = project.config
    return [
        Cell(python=python, variant=resolve_variant(config, "cpu"), machine=each.arch, target=each)
        for each in dict.fromkeys(config.platforms)
        if each != manylinux(platform.machine())
        for python in sorted(set(config.python or DEFAULT_PYTHONS))
    ]


def _selected_by_cibuildwheel(project: Project, cells: Sequence[Cell]) -> list[Cell]:
    selected = []
    for target in dict.fromkeys(cell.target for cell in cells if cell.target):
        recipes = Recipes(project, target.system)
        if not (own := [cell for cell in cells if cell.target == target and recipes.selects(cell)]):
            raise UsageError(
                f"`platforms` lists {target}, and cibuildwheel's `build` and `skip` leave it out",
                tip="Change those, or take it off the list.",
            )
        selected += own
    return selected


def absent_cells(project: Project) -> dict[Cell, str]:
    """The combinations for which there is no torch, each with the reason."""
    requires = project.own_requirements
    return {
        cell: reason
        for cell in _combinations(project)
        if cell.torch and (reason := absence(cell.torch, cell.python, cell.variant.cuda, requires))
    }


def nearest_cell(cells: Iterable[Cell], python: Python | None = None) -> Cell:
    """The cell for what runs once: the CPU, the newest torch, and this or the running Python."""
    wanted = python or running_python()

    def distance(cell: Cell) -> tuple[bool, int, bool]:
        return bool(cell.variant.cuda), abs(cell.python.minor - wanted.minor), cell.python != wanted

    own = (cell for cell in cells if not cell.target)
    return min(sorted(own, key=lambda c: c.torch or Torch(0, 0), reverse=True), key=distance)


def find_cell(project: Project, name: str) -> Cell:
    cells = {cell.name: cell for cell in select_cells(project, every_platform=True)}
    if name not in cells:
        raise UsageError(f"there is no cell named {name!r}. {nearest(name, cells)}")
    if cells[name].target:
        raise UsageError(f"cibuildwheel builds {name}, so wainwright has no workspace for it")
    return cells[name]
