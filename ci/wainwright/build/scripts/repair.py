"""Strips a wheel's binaries and clears their absolute RPATHs, then runs the repair command.

Runs inside the sandbox, on any supported Python, with only the standard library.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import struct
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path
from typing import Any

_EXECUTABLE, _SHARED_OBJECT = 2, 3
_LOAD = 1


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def _is_native_binary(path: Path) -> bool:
    """False for a cubin, which is an ELF file for another machine."""
    with path.open("rb") as file, Path(sys.executable).open("rb") as python:
        header, own = file.read(20), python.read(20)
    return (
        header[:5] == b"\x7fELF\x02"
        and header[18:20] == own[18:20]
        and int.from_bytes(header[16:18], sys.byteorder) in (_EXECUTABLE, _SHARED_OBJECT)
    )


def _loaded(binary: Path) -> list[tuple[int, int, bytes]]:
    """Each segment's address, size and bytes, but for the headers that tell where they lie."""
    data = bytearray(binary.read_bytes())
    (start,), (size, count) = struct.unpack_from("Q", data, 32), struct.unpack_from("HH", data, 54)
    segments = [struct.unpack_from("I4xQQ8xQQ", data, start + n * size) for n in range(count)]
    data[32:64], data[start : start + size * count] = bytes(32), bytes(size * count)
    return [
        (address, in_memory, bytes(data[offset : offset + in_file]))
        for kind, offset, address, in_file, in_memory in segments
        if kind == _LOAD
    ]


def _ends_with_its_sections(binary: Path) -> bool:
    """If not, a packer has put data after them, or patchelf has been at it."""
    with binary.open("rb") as file:
        start, size, count = struct.unpack("40xQ10xHH", file.read(62))
    return bool(start + size * count == binary.stat().st_size)


def _strip(binary: Path, symbols: Path) -> None:
    """Leaves alone a file of which objcopy would change more than the symbols."""
    sections = _output("readelf", "--section-headers", "--wide", binary)
    if ".symtab" not in sections or not _ends_with_its_sections(binary):
        return
    symbols.parent.mkdir(parents=True, exist_ok=True)
    stripped = symbols.with_name("stripped")
    link = ("--remove-section=.gnu_debuglink", f"--add-gnu-debuglink={symbols}")
    if (
        subprocess.call(["objcopy", "--only-keep-debug", binary, symbols]) == 0
        and subprocess.call(["objcopy", "--strip-unneeded", *link, binary, stripped]) == 0
        and _loaded(stripped) == _loaded(binary)
    ):
        stripped.replace(binary)
    else:
        symbols.unlink(missing_ok=True)


def _is_for_another_python(name: str, wheel: Path) -> bool:
    """A wheel with no ABI tag may carry a module for each Python."""
    is_tagged = re.search(r"\.(cpython-\d+|pypy\d+)[^./]*\.so$|\.cp\d+t?-win[^./]*\.pyd$", name)
    is_own = name.endswith(sysconfig.get_config_var("EXT_SUFFIX"))
    return bool(is_tagged) and not is_own and wheel.name.split("-")[-2] != "none"


def _fix_rpath(binary: Path, installed: Path, supplied: dict[str, str]) -> list[str]:
    """Returns the absolute folders that it removed, where auditwheel must still look."""
    dynamic = _output("readelf", "--dynamic", "--wide", binary)
    old = [
        folder
        for entry in re.findall(r"\((?:RPATH|RUNPATH)\).*?\[(.*)\]", dynamic)
        for folder in entry.split(":")
    ]
    new = [folder for folder in old if folder.startswith(("$ORIGIN", "${ORIGIN}"))]
    for library in re.findall(r"\(NEEDED\).*?\[(.*?)\.so", dynamic):
        if library in supplied:
            new.append(f"$ORIGIN/{os.path.relpath(supplied[library], installed.parent)}")
    if new != old:
        _output("patchelf", "--remove-rpath", binary)
        if new:
            _output(
                "patchelf", "--force-rpath", "--set-rpath", ":".join(dict.fromkeys(new)), binary
            )
    return [folder for folder in old if folder.startswith("/")]


def _tidy(wheel: Path, tidied: Path, work: Path, settings: dict[str, Any]) -> list[str]:
    removed = []
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(tidied, "w") as target:
        stale = {name for name in source.namelist() if _is_for_another_python(name, wheel)}
        for name in sorted(stale):
            print(f"Leaving out {name}, which another Python built.")
        for member in source.infolist():
            if member.is_dir() or member.filename in stale:
                continue
            path = Path(source.extract(member, work / "unpacked"))
            if member.filename.endswith(".dist-info/RECORD"):  # auditwheel opens all that it lists.
                rows = path.read_bytes().splitlines(keepends=True)
                gone = tuple(f"{name},".encode() for name in stale)
                path.write_bytes(b"".join(row for row in rows if not row.startswith(gone)))
            elif _is_native_binary(path):
                installed = Path(re.sub(r"^[^/]+\.data/(plat|pure)lib/", "", member.filename))
                # objcopy can corrupt a file that patchelf has edited, so this comes first.
                _strip(path, work / "symbols" / f"{installed}.debug")
                removed += _fix_rpath(path, installed, settings["supplied"])
            path.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)
            target.write(path, member.filename)
    return removed


def main(work: Path) -> int:
    settings = json.loads((work / "settings.json").read_text(encoding="utf-8"))
    (wheel,), destination = work.glob("built/*.whl"), work / "output"
    if wheel.name.endswith("-none-any.whl"):
        shutil.copy(wheel, destination)
        return 0
    tidied = (work if settings["repair"] else destination) / wheel.name
    folders = _tidy(wheel, tidied, work, settings) + settings["library_folders"]
    command = settings["repair"].replace("{wheel}", shlex.quote(str(tidied)))
    command = command.replace("{dest_dir}", shlex.quote(str(destination)))
    folders += os.environ.get("LD_LIBRARY_PATH", "").split(":")
    env = {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}
    print(f"    + {command}", flush=True)
    return subprocess.call(["bash", "-e", "-o", "pipefail", "-c", command], env=env)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
