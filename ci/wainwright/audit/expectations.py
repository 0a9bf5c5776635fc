"""What a project's configuration demands of its wheels, beyond what any wheel must be."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from wainwright.config.cells import Cell
from wainwright.config.project import Project, find_project
from wainwright.formats.layout import variant_of
from wainwright.formats.record import sound_record


@dataclass(frozen=True, kw_only=True)
class Expectations:
    max_size: int | None = None
    architectures: Sequence[str] = ()
    external_libraries: Sequence[str] = ()
    private_unwinder: bool = True
    """Whether one is allowed, as in the many wheels that are built elsewhere with one."""
    any_torch: bool = False
    """Whether the project answers itself for the torch that its wheel is installed with."""
    is_foreign: bool = False
    """If cibuildwheel built it, its binaries must only load, as for `publish`."""


def for_cell(project: Project, cell: Cell) -> Expectations:
    """What the repair command excludes is supplied by something else, such as PyTorch."""
    from wainwright.config.recipes import Recipes  # `publish` need not load cibuildwheel.

    excluded = re.findall(r"--exclude[= ]\s*(\S+)", Recipes(project).build(cell).repair)
    return Expectations(
        max_size=cell.variant.max_size,
        architectures=cell.variant.architectures,
        external_libraries=[word for text in excluded for word in shlex.split(text)],
        private_unwinder=project.config.build.allow_private_unwinder,
        any_torch=not cell.torch and any("torch" in text for text in excluded),
    )


def for_wheel(wheel: Path, folder: Path, external_libraries: Sequence[str]) -> Expectations:
    """From the project in `folder` if the wheel is its own, and otherwise from its record."""
    from wainwright.config.matrix import select_cells

    record = sound_record(wheel)
    expected = Expectations(architectures=record.gpu_architectures if record else ())
    try:
        name, version, _, _ = parse_wheel_filename(wheel.name)
    except InvalidWheelFilename:
        return expected
    project = find_project(folder)
    if project and project.name == name:
        for cell in select_cells(project):
            if cell.variant.name == variant_of(str(version)):
                expected = for_cell(project, cell)
                break
    return replace(expected, external_libraries=[*expected.external_libraries, *external_libraries])
