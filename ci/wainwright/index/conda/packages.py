"""Repacks wheels as conda packages. The same wheel gives the same bytes, and none is compiled."""

import configparser
import contextlib
import hashlib
import io
import json
import re
import sys
import tarfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

from packaging.specifiers import SpecifierSet
from packaging.tags import Tag

from wainwright.formats import layout
from wainwright.formats.manifest import CondaPackage, File
from wainwright.formats.wheel import Wheel, is_executable, open_wheel
from wainwright.index.conda.depends import applying, conda_names, spec
from wainwright.index.conda.repodata import index_record
from wainwright.index.uploads import Upload
from wainwright.util import files

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_FOLDERS = {
    "purelib": "site-packages/",
    "platlib": "site-packages/",
    "scripts": "python-scripts/",
    "headers": "include/",
    "data": "",
}
_PLATFORMS = {
    r"(many)?linux.*_x86_64": "linux-64",
    r"(many)?linux.*_aarch64": "linux-aarch64",
    r"(many)?linux.*_ppc64le": "linux-ppc64le",
    r"macosx.*_(x86_64|universal2)": "osx-64",
    r"macosx.*_(arm64|universal2)": "osx-arm64",
    "win_amd64": "win-64",
    "win_arm64": "win-arm64",
    "any": "noarch",
}
_GLIBC = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}
_MINORS = range(9, 30)
_MODIFIED = 315_532_800
"""1980, before which a zip has no dates."""


def with_packages(
    uploads: Sequence[Upload], names: Mapping[str, str], folder: Path
) -> list[Upload]:
    """conda has nothing for musl or PyPy, and cannot choose among accelerators other than CUDA."""
    own, done = {upload.entry.project for upload in uploads}, []
    names = dict(names)
    for upload in uploads:
        file, made = upload.entry, {}
        if file.is_wheel and (file.variant == layout.CPU or layout.cuda_of(file.variant)):
            with open_wheel(upload.path) as wheel:
                for subdir, tag in _subdirs(wheel).items():
                    texts = wheel.metadata.get_all("Requires-Dist", [])
                    needs = applying(texts, subdir, _minors(file, tag), file.extra)
                    names = conda_names(needs.keys(), subdir, names, own)
                    specs = [spec(names[n], needs[n]) for n in needs if names[n]]
                    path = folder / f"{file.sha256}-{subdir}"
                    made[_pack(wheel, file, _describe(file, tag, subdir, specs), path)] = path
        entry = file.model_copy(update={"conda": tuple(made)})
        done.append(replace(upload, entry=entry, conda=made))
    return done


def _subdirs(wheel: Wheel) -> dict[str, Tag]:
    """Each with the tag that asks the least."""
    tags = sorted(wheel.tags, key=lambda tag: layout.natural_order(str(tag)), reverse=True)
    return {
        subdir: tag
        for pattern, subdir in _PLATFORMS.items()
        for tag in tags
        if re.fullmatch(pattern, tag.platform) and re.fullmatch(r"(cp|py)3\d*", tag.interpreter)
    }


def _minors(file: File, tag: Tag) -> list[int]:
    least, allowed = int(tag.interpreter[3:] or 0), SpecifierSet(file.requires_python or "")
    if tag.abi.startswith("cp"):
        return [least]
    return [minor for minor in _MINORS if minor >= least and f"3.{minor}.99" in allowed]


def _describe(file: File, tag: Tag, subdir: str, specs: list[str]) -> CondaPackage:
    """Of the builds that it can install, conda takes the one with the highest number."""
    minor, constrains = tag.interpreter[3:], []
    depends = [spec("python", [SpecifierSet(file.requires_python or "")])]
    if tag.abi.startswith("cp"):
        depends = [f"python 3.{minor}.*", f"python_abi 3.{minor}.* *_{tag.abi}"]
    elif minor:
        depends += [f"python >=3.{minor}", *["python-gil"] * (tag.abi == "abi3")]
    if found := re.match(r"(manylinux|macosx)_(\d+)_(\d+)", tag.platform):
        depends.append(f"{'__osx' if found[1] == 'macosx' else '__glibc'} >={found[2]}.{found[3]}")
    elif glibc := _GLIBC.get(tag.platform.partition("_")[0]):
        depends.append(f"__glibc >={glibc}")
    major, point = layout.cuda_of(file.variant) or (0, 0)
    if major:
        depends.append(f"__cuda >={major}")
        constrains.append(f"cuda-version {major}.*")
        depends += ["pytorch * cuda*"] * bool(file.served_torch)
    depends += sorted(specs)
    python = tag.abi if tag.abi.startswith("cp") else "abi3" if tag.abi == "abi3" else "py3"
    unique = files.fingerprint(file.sha256, depends)[:8]
    return CondaPackage(
        subdir=subdir,
        build=f"{python}_{file.variant.replace('.', '')}_h{unique}",
        build_number=100 * major + point,
        depends=tuple(depends),
        constrains=tuple(constrains),
        sha256="0",
        size=0,
    )


def _pack(wheel: Wheel, file: File, package: CondaPackage, target: Path) -> CondaPackage:
    stem = f"{file.project}-{file.release}-{package.build}"
    is_huge = sum(member.file_size for member in wheel.members) > zipfile.ZIP64_LIMIT // 2
    with zipfile.ZipFile(target, "w") as archive:
        archive.writestr(zipfile.ZipInfo("metadata.json"), '{"conda_pkg_format_version": 2}')
        paths = []
        with _tar(archive, f"pkg-{stem}.tar.zst", is_huge=is_huge) as tar:
            for name, content, size, mode in _contents(wheel):
                _add(tar, name, hashed := _Hashing(content), size, mode)
                about = {"sha256": hashed.digest.hexdigest(), "size_in_bytes": size}
                paths.append({"_path": name, "path_type": "hardlink", **about})
        noarch = {"type": "python", "entry_points": _entry_points(wheel)}
        with _tar(archive, f"info-{stem}.tar.zst") as tar:
            for name, fields in {
                "index": index_record(file, package),
                "paths": {"paths": paths, "paths_version": 1},
                "link": {"noarch": noarch, "package_metadata_version": 1},
                "about": {"summary": file.summary},
            }.items():
                data = json.dumps(fields, indent=1).encode()
                _add(tar, f"info/{name}.json", _Hashing(io.BytesIO(data)), len(data))
    made = {"sha256": files.sha256(target), "size": target.stat().st_size}
    return package.model_copy(update=made)


def _contents(wheel: Wheel) -> Iterator[tuple[str, IO[bytes], int, int]]:
    """Each file's place, content, size and mode."""
    for member in wheel.members:
        name, size = f"site-packages/{member.filename}", member.file_size
        if found := re.fullmatch(r"[^/]*\.data/(\w+)/(.*)", member.filename, re.DOTALL):
            name = _FOLDERS[found[1]] + f"{wheel.name}/" * (found[1] == "headers") + found[2]
        is_script = name.startswith(_FOLDERS["scripts"])
        with wheel.archive.open(member) as content:
            if is_script and content.read(8) == b"#!python":
                data = b"#!/usr/bin/env python" + content.read()
                yield name, io.BytesIO(data), len(data), 0o755
            else:
                content.seek(0)
                yield name, content, size, 0o755 if is_script or is_executable(member) else 0o644
    yield f"site-packages/{wheel.dist_info}/INSTALLER", io.BytesIO(b"conda\n"), 6, 0o644


def _entry_points(wheel: Wheel) -> list[str]:
    if f"{wheel.dist_info}/entry_points.txt" not in wheel.archive.namelist():
        return []
    parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    parser.read_string(
        "\n".join(map(str.strip, wheel.read("entry_points.txt").decode().split("\n")))
    )
    return [
        f"{name} = {target.partition('[')[0].replace(' ', '')}"
        for group in ("console_scripts", "gui_scripts")
        for name, target in (parser.items(group) if group in parser else ())
    ]


class _Hashing:
    def __init__(self, content: IO[bytes]) -> None:
        self._content, self.digest = content, hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        self.digest.update(data := self._content.read(size))
        return data


@contextlib.contextmanager
def _tar(
    archive: zipfile.ZipFile, name: str, *, is_huge: bool = False
) -> Iterator[tarfile.TarFile]:
    with (
        archive.open(zipfile.ZipInfo(name), "w", force_zip64=is_huge) as member,
        zstd.open(member, "w") as stream,
        tarfile.open(fileobj=stream, mode="w|", bufsize=1024**2) as tar,
    ):
        yield tar


def _add(tar: tarfile.TarFile, name: str, content: _Hashing, size: int, mode: int = 0o644) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.mtime = size, mode, _MODIFIED
    tar.addfile(member, content)
