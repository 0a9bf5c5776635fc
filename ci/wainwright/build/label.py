"""Gives a built wheel its final version and requirements, and a form that depends on nothing else.

This works on the finished archive, so it needs nothing from the build backend.
"""

import csv
import gzip
import hashlib
import io
import re
import stat
import tarfile
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from packaging.version import Version

from wainwright.build.sbom import NAMES_THE_WHEEL, SBOM, renamed
from wainwright.build.source import FIXED_TIME
from wainwright.formats.wheel import Wheel, is_executable, open_wheel, record_hash


def with_label(version: Version, label: str) -> Version:
    """`1.2.0+cuda12.9`. A local part that the backend wrote stays, after the label."""
    if not label or f"{version.local}.".startswith(f"{label}."):
        return version
    return Version(f"{version.public}+{'.'.join(filter(None, [label, version.local]))}")


def without_label(version: Version, label: str) -> Version:
    rest = (version.local or "").removeprefix(label).lstrip(".")
    return Version("+".join(filter(None, [version.public, rest])))


def relabel(
    path: Path,
    folder: Path,
    version: Version,
    requirements: Sequence[str],
    commit: str | None = None,
    sbom: bytes | None = None,
) -> Path:
    """Writes the new wheel into `folder`: sorted, with fixed times and modes, and a true RECORD."""
    name, _, tags = path.name.split("-", 2)
    stem = f"{name}-{version}"
    result = folder / f"{stem}-{tags}"
    with open_wheel(path) as wheel, zipfile.ZipFile(result, "w") as archive:
        info = f"{stem}.dist-info/"
        record = f"{info}RECORD"
        members = {_renamed(wheel, member.filename, stem): member for member in wheel.members}
        sboms = {each: wheel.read(each) for each in NAMES_THE_WHEEL if info + each in members}
        sboms |= {SBOM: sbom} if sbom else {}
        written = {info + each: renamed(text, result.name) for each, text in sboms.items()}
        written[f"{info}METADATA"] = _edited_metadata(wheel.read("METADATA"), version, requirements)
        if commit:
            written[f"{info}source_commit.txt"] = f"{commit}\n".encode()
        rows = []
        for new in sorted({*members, *written}, key=lambda new: (new.startswith(info), new)):
            if text := written.get(new):
                rows.append(_add(archive, new, io.BytesIO(text), len(text)))
            elif not new.startswith(record):
                with wheel.archive.open(member := members[new]) as file:
                    rows.append(_add(archive, new, file, member.file_size, is_executable(member)))
        listing = io.StringIO()
        csv.writer(listing, lineterminator="\n").writerows([*rows, (record, "", "")])
        text = listing.getvalue().encode()
        _add(archive, record, io.BytesIO(text), len(text))
    return result


def normalise_sdist(path: Path, result: Path) -> None:
    """Backends stamp an sdist with the clock and the user, which would make each one new."""
    with (
        tarfile.open(path) as source,
        result.open("wb") as file,
        gzip.GzipFile("", "wb", fileobj=file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as target,
    ):
        for member in sorted(source, key=lambda member: member.name):
            plain = tarfile.TarInfo(member.name)
            plain.type, plain.linkname, plain.size = member.type, member.linkname, member.size
            plain.mode = 0o755 if member.mode & stat.S_IXUSR else 0o644
            plain.mtime = FIXED_TIME
            target.addfile(plain, source.extractfile(member) if member.isfile() else None)


def _renamed(wheel: Wheel, name: str, stem: str) -> str:
    top, slash, rest = name.partition("/")
    old = wheel.dist_info.removesuffix(".dist-info")
    for suffix in (".dist-info", ".data"):
        if top == old + suffix:
            return f"{stem}{suffix}{slash}{rest}"
    return name


def _edited_metadata(text: bytes, version: Version, requirements: Sequence[str]) -> bytes:
    lines = [f"Version: {version}", *(f"Requires-Dist: {each}" for each in requirements)]
    new = "\n".join(lines).encode()
    return re.sub(rb"(?im)^Version:[^\r\n]*", lambda _: new, text, count=1)


def _add(
    archive: zipfile.ZipFile, name: str, file: IO[bytes], size: int, executable: bool = False
) -> tuple[str, str, int]:
    member = zipfile.ZipInfo(name, time.gmtime(FIXED_TIME)[:6])
    member.external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16
    member.compress_type = zipfile.ZIP_DEFLATED
    member.file_size = size  # Tells zipfile whether the member needs 64-bit fields.
    digest = hashlib.sha256()
    with archive.open(member, "w") as target:
        while chunk := file.read(1024 * 1024):
            digest.update(chunk)
            target.write(chunk)
    return name, record_hash("sha256", digest.digest()), size
