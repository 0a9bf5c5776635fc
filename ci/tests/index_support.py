"""Small real distributions, for the tests of the index."""

import hashlib
import io
import tarfile
import zipfile
from pathlib import Path

from packaging.tags import sys_tags

from wainwright.wheelfile import record_hash

NATIVE = str(next(iter(sys_tags())))
PURE = "py3-none-any"


def make_wheel(
    folder: Path,
    version: str = "1.0",
    *,
    name: str = "demo",
    tag: str = NATIVE,
    origin: str = "ours",
    headers: str = "",
    payload: bytes = b"",
) -> Path:
    """A wheel whose module holds `origin`, so that an install shows where it came from."""
    info = f"{name}-{version}.dist-info"
    members = {
        f"{name}.py": f"ORIGIN = {origin!r}\n".encode(),
        f"{name}.bin": payload,
        f"{info}/METADATA": _metadata(name, version, headers),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n".encode(),
    }
    rows = [
        f"{member},{record_hash('sha256', hashlib.sha256(data).digest())},{len(data)}\n"
        for member, data in members.items()
    ]
    members[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in members.items():
            archive.writestr(zipfile.ZipInfo(member), data)
    return path


def make_sdist(
    folder: Path, version: str = "1.0", *, name: str = "demo", headers: str = ""
) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}.tar.gz"
    data = _metadata(name, version, headers)
    member = tarfile.TarInfo(f"{name}-{version}/PKG-INFO")
    member.size = len(data)
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(member, io.BytesIO(data))
    return path


def _metadata(name: str, version: str, headers: str) -> bytes:
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{headers}\n".encode()
