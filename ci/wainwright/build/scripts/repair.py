"""Strips a wheel's binaries and clears their absolute RPATHs, then runs the repair command.

Runs inside the sandbox, on any supported Python, with only the standard library.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

_EXECUTABLE, _SHARED_OBJECT = 2, 3


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def _is_native_binary(path: Path) -> bool:
    """False for a cubin, which is an ELF file for another machine."""
    with path.open("rb") as file, Path(sys.executable).open("rb") as python:
        header, own = file.read(20), python.read(20)
    return (
        header[:4] == b"\x7fELF"
        and header[18:20] == own[18:20]
        and int.from_bytes(header[16:18], sys.byteorder) in (_EXECUTABLE, _SHARED_OBJECT)
    )


def _strip(binary: Path, symbols: Path) -> None:
    # strip can corrupt a file that patchelf has edited, so this comes first.
    if ".symtab" in _output("readelf", "--section-headers", "--wide", binary):
        symbols.parent.mkdir(parents=True, exist_ok=True)
        _output("objcopy", "--only-keep-debug", binary, symbols)
        _output("objcopy", "--strip-unneeded", f"--add-gnu-debuglink={symbols}", binary)


def _fix_rpath(binary: Path, installed: Path, nvidia_folders: dict[str, str]) -> list[str]:
    """Returns the absolute folders that it removed, where auditwheel must still look."""
    dynamic = _output("readelf", "--dynamic", "--wide", binary)
    old = [
        folder
        for entry in re.findall(r"\((?:RPATH|RUNPATH)\).*?\[(.*)\]", dynamic)
        for folder in entry.split(":")
    ]
    new = [folder for folder in old if folder.startswith(("$ORIGIN", "${ORIGIN}"))]
    for library in re.findall(r"\(NEEDED\).*?\[(.*?)\.so", dynamic):
        if library in nvidia_folders:
            new.append(f"$ORIGIN/{os.path.relpath(nvidia_folders[library], installed.parent)}")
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
        for member in source.infolist():
            if member.is_dir():
                continue
            path = Path(source.extract(member, work / "unpacked"))
            if _is_native_binary(path):
                installed = Path(re.sub(r"^[^/]+\.data/(plat|pure)lib/", "", member.filename))
                _strip(path, work / "symbols" / f"{installed}.debug")
                removed += _fix_rpath(path, installed, settings["nvidia_folders"])
            path.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)
            target.write(path, member.filename)
    return removed


def main(work: Path, wheel: Path, destination: Path) -> int:
    settings = json.loads((work / "settings.json").read_text(encoding="utf-8"))
    destination.mkdir(exist_ok=True)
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
    return subprocess.call(["/bin/sh", "-c", command], env=env)


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
