"""Decides which cells there are. A cell is one Python, variant and platform."""

import platform
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from packaging import tags
from packaging.version import Version

from wainwright.config import FILE_NAME, Config, CudaLibraries, VariantSettings
from wainwright.errors import UsageError
from wainwright.names import DEFAULT_PYTHONS, Python, architecture_number, nearest, parse_variant
from wainwright.project import Project, find_project


@dataclass(frozen=True, kw_only=True)
class Variant:
    name: str
    dependencies: tuple[str, ...] = ()
    environment: tuple[tuple[str, str], ...] = ()
    conda_packages: tuple[str, ...] = ()
    max_size: int | None = None
    architectures: tuple[str, ...] = ()
    libraries: CudaLibraries = "static"

    @property
    def cuda(self) -> str | None:
        """The CUDA version, such as `12.9`."""
        return None if self.name == "cpu" else self.name.removeprefix("cuda")


@dataclass(frozen=True, kw_only=True)
class Cell:
    python: Python
    variant: Variant
    machine: str

    @property
    def name(self) -> str:
        suffix = "" if self.machine == "x86_64" else f"-{self.machine}"
        return f"{self.python.tag}-{self.variant.name}{suffix}"

    @property
    def platform(self) -> str:
        return f"linux-{self.machine}"

    @property
    def identifier(self) -> str:
        """cibuildwheel's name for this Python and platform."""
        return f"{self.python.tag}-manylinux_{self.machine}"

    def supported_tags(self, platforms: Sequence[str]) -> list[tags.Tag]:
        """What this cell's Python installs on these platforms, the best first."""
        version = (3, self.python.minor)
        return [
            *tags.cpython_tags(version, [self.python.tag], platforms),
            *tags.compatible_tags(version, f"cp3{self.python.minor}", platforms),
        ]

    def accepts(self, wheel_tags: Iterable[tags.Tag]) -> bool:
        offered = set(wheel_tags)
        platforms = [tag.platform for tag in offered if tag.platform.endswith(f"_{self.machine}")]
        return not offered.isdisjoint(self.supported_tags([*platforms, "any"]))


def resolve_variant(config: Config, name: str) -> Variant:
    """Layers `[build]`, then `[cuda]`, then `[variant.NAME]`."""
    own = config.variant.get(name, VariantSettings())
    shared = VariantSettings() if name == "cpu" else config.cuda
    architectures = set(own.architectures or shared.architectures or _default_architectures(name))
    return Variant(
        name=name,
        dependencies=shared.dependencies + own.dependencies,
        environment=tuple(
            (config.build.environment | shared.environment | own.environment).items()
        ),
        conda_packages=config.build.conda_packages + shared.conda_packages + own.conda_packages,
        max_size=own.max_size or shared.max_size or config.build.max_size,
        architectures=tuple(sorted(architectures, key=lambda a: (architecture_number(a), a))),
        libraries=own.libraries or shared.libraries or "static",
    )


def _default_architectures(variant: str) -> tuple[str, ...]:
    if variant == "cpu":
        return ()
    has_blackwell = Version(variant.removeprefix("cuda")) >= Version("12.8")
    return ("75", "80", "90", "100", "120") if has_blackwell else ("75", "80", "90")


def running_python() -> Python:
    return Python(sys.version_info.minor, bool(sysconfig.get_config_var("Py_GIL_DISABLED")))


def select_cells(
    project: Project, pythons: Sequence[str] = (), variants: Sequence[str] = ()
) -> tuple[Cell, ...]:
    """The configured matrix, narrowed by the command line. The oldest Python comes first."""
    from wainwright.build.recipe import Recipes

    config, recipes = project.config, Recipes(project)
    try:
        asked_pythons = {Python.parse(text) for text in pythons}
        asked_variants = {parse_variant(text) for text in variants}
    except ValueError as error:
        raise UsageError(str(error)) from None
    for name in sorted(asked_variants - set(config.variants)):
        raise UsageError(
            f"{name} is not one of this project's variants. {nearest(name, config.variants)}",
            tip=f"To add it, list it under `variants` in {FILE_NAME}.",
        )
    whole = [
        Cell(python=python, variant=resolve_variant(config, name), machine=platform.machine())
        for python in sorted(set(config.python or DEFAULT_PYTHONS))
        for name in dict.fromkeys(config.variants)
    ]
    cells = [
        cell
        for cell in whole
        if recipes.selects(cell) and not any(fnmatchcase(cell.name, p) for p in config.exclude)
    ]
    for pattern in config.exclude:
        if not any(fnmatchcase(cell.name, pattern) for cell in whole):
            advice = nearest(pattern, [cell.name for cell in whole])
            raise UsageError(f"`exclude` lists {pattern!r}, which matches no cell. {advice}")
    why = (
        f"The matrix is `python` in {FILE_NAME}, narrowed by `exclude`, the package's"
        " requires-python and cibuildwheel's `build` and `skip`."
    )
    available = sorted({cell.python for cell in cells})
    for python in sorted(asked_pythons - set(available)):
        listed = ", ".join(map(str, available))
        raise UsageError(f"Python {python} is not in this project's matrix ({listed})", tip=why)
    chosen = tuple(
        cell
        for cell in cells
        if (not asked_pythons or cell.python in asked_pythons)
        and (not asked_variants or cell.variant.name in asked_variants)
    )
    if not chosen:
        raise UsageError("no cell is left to build", tip=why)
    return chosen


def for_running_python(cells: Sequence[Cell]) -> tuple[Cell, ...]:
    """The cells of the running Python, or of the nearest one if it has none."""
    running, pythons = running_python(), sorted({cell.python for cell in cells})
    chosen = min(pythons, key=lambda p: (abs(p.minor - running.minor), p != running))
    return tuple(cell for cell in cells if cell.python == chosen)


def find_cell(project: Project, name: str) -> Cell:
    cells = {cell.name: cell for cell in select_cells(project)}
    if name not in cells:
        raise UsageError(f"there is no cell named {name!r}. {nearest(name, cells)}")
    return cells[name]


def expected_cells(folder: Path) -> tuple[str, tuple[Cell, ...]] | None:
    """The name and whole matrix of the project in this folder, if there is one."""
    project = find_project(folder)
    return (project.name, select_cells(project)) if project else None
