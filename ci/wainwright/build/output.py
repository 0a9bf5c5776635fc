"""The output folder: finished wheels, each with its record and its symbols beside it."""

import re
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from wainwright.audit import audit, nvidia
from wainwright.audit.binaries import read_binaries
from wainwright.audit.expectations import Expectations
from wainwright.build.builder import Built
from wainwright.build.inputs import own_digest
from wainwright.build.label import relabel, with_label
from wainwright.build.source import Source
from wainwright.config import torch
from wainwright.config.cells import Cell, Variant
from wainwright.config.names import project_of
from wainwright.formats.comparison import comparison_path
from wainwright.formats.layout import label_of
from wainwright.formats.record import (
    WheelRecord,
    record_path,
    require_record,
    sound_record,
    write_record,
)
from wainwright.formats.wheel import open_wheel
from wainwright.util import files
from wainwright.util.cache import Cache
from wainwright.util.errors import WainwrightError


def finish(
    built: Built, source: Source, version: Version, expected: Expectations, cache: Cache, into: Path
) -> Path:
    """Labels and audits the wheel, and writes it with its record. One that fails is not written."""
    variant, served = built.cell.variant, built.served_torch

    def fill(entry: Path) -> None:
        requirements, final = (
            added_requirements(built),
            with_label(version, label_of(variant.name, served)),
        )
        labelled = relabel(built.wheel, entry, final, requirements, built.stamp, built.sbom)
        if problems := audit(labelled, expected):
            raise WainwrightError(
                "\n  ".join([f"{labelled.name} failed its audit:", *problems]),
                tip=_audit_tip(variant, problems) or f"The wheel as built is {built.wheel}",
            )

    key = files.fingerprint(built.content, version, variant, served, expected, own_digest("audit"))
    labelled = next(cache.entry("labelled", key, fill).glob("*.whl"))
    record = WheelRecord(
        wheel=labelled.name,
        sha256=files.sha256(labelled),
        commit=source.commit.sha if source.commit else None,
        dirty=not source.commit or source.commit.dirty,
        source=source.digest,
        platform=built.cell.platform,
        variant=variant.name,
        torch=served,
        cells=(built.cell.name,),
        builder=built.builder,
        toolchain=built.toolchain,
        build_requirements=built.requirements,
        gpu_architectures=variant.architectures,
    )
    return _write(labelled, record, built.symbols, into)


def copy_wheel(wheel: Path, into: Path, cell: Cell | None = None) -> Path:
    """With its symbols and its record, in which `cell` takes the place of those that it served."""
    record = require_record(wheel)
    if cell:
        record = record.model_copy(update={"cells": (cell.name,)})
    return _write(wheel, record, _symbols_path(wheel), into)


def copy_as_version(wheel: Path, version: Version, cache: Cache, into: Path) -> Path:
    record = require_record(wheel)
    final = with_label(version, record.label)
    if str(final) == str(parse_wheel_filename(wheel.name)[1]):
        return copy_wheel(wheel, into)
    key = files.fingerprint(record.sha256, final, own_digest())
    entry = cache.entry("labelled", key, lambda folder: relabel(wheel, folder, final, ()))
    labelled = next(entry.glob("*.whl"))
    record = record.model_copy(update={"wheel": labelled.name, "sha256": files.sha256(labelled)})
    return _write(labelled, record, _symbols_path(wheel), into)


def _write(wheel: Path, record: WheelRecord, symbols: Path, into: Path) -> Path:
    """What the folder knows of these very bytes, their cells and their tests, still holds."""
    target = into / wheel.name
    if (earlier := sound_record(target)) and earlier.sha256 == record.sha256:
        cells = tuple(dict.fromkeys([*earlier.cells, *record.cells]))
        record = record.model_copy(update={"cells": cells, "tests": earlier.tests | record.tests})
    write_record(target, record)
    if symbols.exists():
        files.copy(symbols, _symbols_path(target))
    return files.copy(wheel, target)


def find_wheels(folder: Path, cells: Sequence[Cell], name: str | None = None) -> dict[Cell, Path]:
    """The newest wheel, of the project with this name, for each cell that has one."""
    found: dict[Cell, Path] = {}
    for wheel in _oldest_first(folder):
        if (record := sound_record(wheel)) and name in (None, project_of(wheel.name)):
            found |= {cell: wheel for cell in cells if cell.name in record.cells}
    for wheel in set(found.values()):
        if files.sha256(wheel) != require_record(wheel).sha256:
            raise WainwrightError(f"{wheel} has changed since it was built", tip="Build it again.")
    return {cell: found[cell] for cell in cells if cell in found}


def remove_superseded(folder: Path, newest: Path) -> None:
    """Removes the project's wheels whose every cell has a newer one."""
    served: set[str] = set()
    for wheel in dict.fromkeys([newest, *reversed(_oldest_first(folder))]):
        if project_of(wheel.name) == project_of(newest.name) and (record := sound_record(wheel)):
            if served.issuperset(record.cells):
                for path in (
                    wheel,
                    _symbols_path(wheel),
                    comparison_path(wheel),
                    record_path(wheel),
                ):
                    path.unlink(missing_ok=True)
            served.update(record.cells)


def _oldest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.whl"), key=lambda path: path.stat().st_mtime_ns)


def _symbols_path(wheel: Path) -> Path:
    return wheel.with_name(f"{wheel.name}.symbols.zip")


def added_requirements(built: Built) -> list[str]:
    variant = built.cell.variant
    if built.served_torch:  # It brings NVIDIA's wheels.
        return [*variant.dependencies, torch.requirement(built.served_torch)]
    if not variant.cuda or variant.libraries != "wheels":
        return list(variant.dependencies)
    with open_wheel(built.wheel) as wheel:
        needed = [library for binary in read_binaries(wheel) for library in binary.needed]
    return [*variant.dependencies, *nvidia.wheel_requirements(needed, variant.cuda)]


def _audit_tip(variant: Variant, problems: Sequence[str]) -> str | None:
    said = "\n".join(problems)
    if variant.libraries == "static" and re.search(r"needs lib(cu|nv|nccl)", said):
        return 'Link it statically, or set libraries = "bundle" or "wheels" under [cuda].'
    if "private unwinder" in said:
        return (
            "Link without -static-libgcc and -static-libstdc++, which the locked toolchain does"
            " not need. For a binary made elsewhere, set `allow-private-unwinder` under [build]."
        )
    if "series of torch" in said:
        return 'Set `torch` to the series to build for, as in torch = ["2.14"].'
    if "stable ABI" in said:
        return (
            "Define Py_LIMITED_API as the oldest Python that the tag names, or drop the abi3 tag."
        )
    if "no GPU code" in said:
        return "The build must compile for $CUDAARCHS, or `architectures` under [cuda] must change."
    if "over the budget" in said:
        return "Make the wheel smaller, or raise `max-size`."
    return None
