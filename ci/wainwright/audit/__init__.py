"""Lists every problem in a wheel. It needs no toolchain, and runs none of the wheel's code."""

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from wainwright.audit import libtorch, loading, nvidia
from wainwright.audit.abi3 import abi3_problems
from wainwright.audit.binaries import Binary, read_binaries
from wainwright.audit.expectations import Expectations
from wainwright.audit.platforms import is_promised, tag_problems
from wainwright.config.names import architecture_number
from wainwright.formats.wheel import Wheel, is_specifier, open_wheel
from wainwright.util.errors import BadWheelError

_FROM_NVIDIA = re.compile(r"nvidia[-_]|cuda[-_]toolkit", re.IGNORECASE)
_OPENS = re.compile(rb"CDLL|LoadLibrary|load_library|dlopen")
_MAX_SCRIPT = 16 * 1024 * 1024


def audit(path: Path, expected: Expectations) -> list[str]:
    problems: list[str] = []
    try:
        with open_wheel(path) as wheel:
            if expected.max_size is not None and (size := path.stat().st_size) > expected.max_size:
                problems.append(f"it is {size:,} bytes, over the budget of {expected.max_size:,}")
            for check in (wheel.install_problems(), wheel.record_problems()):
                _collect(check, problems)
            if not is_specifier(text := wheel.metadata.get("Requires-Python", "")):
                problems.append(f"Requires-Python {text!r} is not a version specifier")
            is_foreign = expected.is_foreign
            found = load_problems(wheel) if is_foreign else _binary_problems(wheel, expected)
            _collect(found, problems)
    except BadWheelError as error:
        problems.append(str(error))
    return list(dict.fromkeys(problems))


def _collect(check: Iterator[str], problems: list[str]) -> None:
    """A file that one check cannot read does not hide what the others find."""
    try:
        problems.extend(check)
    except BadWheelError as error:
        problems.append(str(error))


def _binary_problems(wheel: Wheel, expected: Expectations) -> Iterator[str]:
    binaries = read_binaries(wheel)
    for binary in binaries:
        for folder in binary.rpath:
            if folder.startswith("/"):
                yield f"{binary.path} has the absolute RPATH {folder}"
        if _is_driver(binary):
            yield f"{binary.path} is the GPU driver's library, which must come from the machine"
        if binary.has_private_unwinder and not (expected.private_unwinder or binary.is_bundled):
            yield f"{binary.path} has a private unwinder, which aborts on others' exceptions"
    yield from _missing_architectures(binaries, expected.architectures)
    external = [*nvidia.DRIVER_LIBRARIES, *expected.external_libraries]
    external += libtorch.supplied(wheel, binaries)
    if any(map(_FROM_NVIDIA.match, wheel.metadata.get_all("Requires-Dist", []))):
        external += nvidia.TOOLKIT_LIBRARIES
    for platform in sorted({tag.platform for tag in wheel.tags}):
        yield from tag_problems(platform, binaries, external)
    yield from _out_of_reach(
        wheel, binaries, loading.load_each(binaries), expected.external_libraries
    )
    yield from loading.import_problems(binaries, wheel.tags)
    yield from abi3_problems(wheel, binaries)
    if not expected.any_torch:
        yield from libtorch.series_problems(wheel, binaries)


def load_problems(wheel: Wheel) -> Iterator[str]:
    """Why a module of the wheel cannot be imported, whatever other packages supply."""
    binaries = read_binaries(wheel)
    loads = list(loading.load_each(binaries, loading.modules_of(binaries)))
    used = [binary for load in loads for binary in load.loaded]
    for platform in sorted({tag.platform for tag in wheel.tags} - {"any"}):
        yield from tag_problems(platform, used, external=None)
    yield from _out_of_reach(wheel, binaries, loads, ())
    yield from loading.import_problems(binaries, wheel.tags)
    yield from abi3_problems(wheel, binaries)


def _out_of_reach(
    wheel: Wheel, binaries: Sequence[Binary], loads: Iterable[loading.Load], external: Sequence[str]
) -> Iterator[str]:
    carried = {name: b for b in binaries for name in (b.soname, b.name)}
    for binary, name in (each for load in loads for each in load.missing):
        is_supplied = is_promised(name) or any(fnmatchcase(name, each) for each in external)
        if name in carried and not is_supplied and not _is_named_in_python(wheel, name):
            there = carried[name].path
            yield f"{binary.path} needs {name}, and no RPATH leads the loader to {there}"


def _is_named_in_python(wheel: Wheel, library: str) -> bool:
    """Then the package may open it first, with ctypes."""
    stem = library.partition(".so")[0].encode()
    scripts = (m for m in wheel.members if m.filename.endswith(".py") and m.file_size < _MAX_SCRIPT)
    return any(stem in (text := wheel.archive.read(m)) and _OPENS.search(text) for m in scripts)


def _is_driver(binary: Binary) -> bool:
    # auditwheel puts a hash into the name of each library that it bundles.
    names = (binary.soname or "", binary.name)
    plain = (re.sub(r"-[0-9a-f]{8}(?=\.so)", "", name) for name in names)
    return any(fnmatchcase(name, pattern) for name in plain for pattern in nvidia.DRIVER_LIBRARIES)


def _missing_architectures(binaries: Sequence[Binary], wanted: Sequence[str]) -> Iterator[str]:
    # A bundled cuBLAS has code for every GPU, which says nothing of the project's own kernels.
    own = (b for b in binaries if not b.is_bundled)
    found = {architecture for binary in own for architecture in binary.gpu_architectures}
    if missing := [each for each in wanted if architecture_number(each) not in found]:
        has = ", ".join(f"sm_{each}" for each in sorted(found)) or "none"
        yield f"it has no GPU code for {', '.join(f'sm_{each}' for each in missing)} (it has {has})"
