"""Checks the files given to `publish`, before the site is touched."""

import email.parser
import gzip
import hashlib
import itertools
import re
import tarfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.message import Message
from pathlib import Path

from packaging.utils import (
    InvalidSdistFilename,
    NormalizedName,
    canonicalize_name,
    canonicalize_version,
    parse_sdist_filename,
)
from packaging.version import Version

from wainwright.audit import load_problems
from wainwright.formats import layout
from wainwright.formats.comparison import Comparison, comparison_path, read_comparison
from wainwright.formats.layout import Channel
from wainwright.formats.manifest import SAFE_NAME, CondaPackage, File
from wainwright.formats.record import WheelRecord, read_record, record_path
from wainwright.formats.wheel import MAX_METADATA_BYTES, open_wheel, python_requirement
from wainwright.index import results
from wainwright.util import files
from wainwright.util.errors import WainwrightError
from wainwright.util.text import MAX_TEXT, one_line

MAX_WHEEL_RECORD_BYTES = 32 * 1024 * 1024
_MAX_NAME = 240  # Leaves room for ".metadata" in a file system's 255.


@dataclass(frozen=True)
class Upload:
    path: Path
    entry: File
    metadata: bytes | None
    record: bytes | None
    modified: int
    """The file's time, in nanoseconds, from before it was read."""
    comparison: Comparison | None = None
    conda: Mapping[CondaPackage, Path] = field(default_factory=dict)


def inspect_all(paths: Sequence[Path], channel: Channel | None) -> list[Upload]:
    """Raises one error that names every bad file."""
    uploads, errors = [], []
    for path in dict.fromkeys(paths):
        try:
            uploads.append(_inspect(path, channel))
        except WainwrightError as error:
            errors.append(error)
    if errors:
        raise refusal([str(error) for error in errors], tip=errors[0].tip)
    return uploads


def refusal(problems: Sequence[str], tip: str | None) -> WainwrightError:
    return WainwrightError("\n  ".join(["nothing was published:", *problems]), tip=tip)


def refuse_too_large(sizes: Mapping[str, int], limit: int | None, host: str, tip: str) -> None:
    if large := [name for name, size in sizes.items() if limit and size > limit]:
        said = [f"{name} is {sizes[name]:,} bytes, and {host} takes {limit:,}" for name in large]
        raise refusal(said, tip=tip)


def _inspect(path: Path, channel: Channel | None) -> Upload:
    if not path.is_file():
        raise WainwrightError(f"{path} is not a file")
    if not re.fullmatch(SAFE_NAME, path.name) or len(path.name) > _MAX_NAME:
        raise WainwrightError(
            f"{path.name!r}: a name is at most {_MAX_NAME} letters, digits and ._+!-"
        )
    metadata, modified = None, path.stat().st_mtime_ns
    sha256 = files.sha256(path)
    record = _record_of(path, sha256)
    if path.name.endswith(".whl"):
        with open_wheel(path) as wheel:
            project, version, headers = wheel.name, wheel.version, wheel.metadata
            metadata = wheel.read("METADATA")
            _refuse_any(path, itertools.chain(wheel.install_problems(), wheel.record_problems()))
            if not record:  # A wheel with a record has passed the audit.
                _refuse_any(path, load_problems(wheel))
    elif path.name.endswith(".tar.gz"):
        project, version, headers = _read_sdist(path)
    else:
        raise WainwrightError(f"{path.name} is neither a wheel (.whl) nor an sdist (.tar.gz)")

    stored_record = record.model_dump_json().encode() if record and record.tests else None
    entry = File(
        name=path.name,
        project=project,
        version=str(version),
        sha256=sha256,
        size=path.stat().st_size,
        uploaded=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        channels=(channel or ("dev" if version.is_devrelease else "stable"),),
        metadata_sha256=hashlib.sha256(metadata).hexdigest() if metadata else None,
        requires_python=_requires_python(path, headers),
        torch=record.torch if record else None,
        extra=_own_extra(layout.variant_of(str(version)), headers),
        summary=one_line(headers.get("Summary", "")),
        commit=one_line(record.commit) if record and record.commit and not record.dirty else None,
        runs=results.runs_of(record) if record else (),
    )
    return Upload(path, entry, metadata, stored_record, modified, _comparison_of(path, sha256))


def _own_extra(variant: str, headers: Message) -> str | None:
    """Such as `cuda`, for a wheel for CUDA 12.9 that has an extra of that name."""
    name = "cuda" if variant.startswith("cu") else variant.rstrip("0123456789.")
    provided = {canonicalize_name(each) for each in headers.get_all("Provides-Extra", [])}
    return name if name != layout.CPU and name in provided else None


def _refuse_any(path: Path, problems: Iterable[str]) -> None:
    if first := list(itertools.islice(problems, 3)):
        raise WainwrightError(f"{path.name}: {one_line('; '.join(first))}")


def _read_sdist(path: Path) -> tuple[NormalizedName, Version, Message]:
    try:
        project, version = parse_sdist_filename(path.name)
    except InvalidSdistFilename as error:
        raise WainwrightError(f"{path.name} is not named like an sdist: {error}") from None
    if layout.variant_of(str(version)) != layout.CPU:
        raise WainwrightError(f"{path.name}: an sdist cannot have a variant's label")
    try:
        headers = email.parser.HeaderParser().parsestr(_pkg_info(path).decode())
    except (OSError, tarfile.TarError, zlib.error, EOFError, UnicodeDecodeError) as error:
        raise WainwrightError(f"{path.name} is truncated or damaged: {error}") from None
    name, declared = headers.get("Name", ""), headers.get("Version", "")
    if (canonicalize_name(name), canonicalize_version(declared)) != (
        project,
        canonicalize_version(version),
    ):
        _refuse_any(path, [f"PKG-INFO says that it is {name!r}, version {declared!r}"])
    return project, version, headers


def _pkg_info(path: Path) -> bytes:
    with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            if member.isfile() and member.name.partition("/")[2] == "PKG-INFO":
                _limit(f"{path.name}: PKG-INFO", member.size, MAX_METADATA_BYTES)
                found = archive.extractfile(member)
                assert found is not None
                data = found.read()
                # Only the end of the stream has the checksum that shows the file to be whole.
                while stream.read(1 << 20):
                    pass
                return data
    raise WainwrightError(f"{path.name} has no PKG-INFO")


def _requires_python(path: Path, headers: Message) -> str | None:
    text = headers.get("Requires-Python", "")
    _limit(f"{path.name}: Requires-Python", len(text), MAX_TEXT)
    if (mended := python_requirement(text)) is None:
        _refuse_any(path, [f"Requires-Python {text!r} is not a version specifier"])
    return one_line(mended or "") or None


def _record_of(path: Path, sha256: str) -> WheelRecord | None:
    beside = record_path(path)
    if beside.exists():
        _limit(beside.name, beside.stat().st_size, MAX_WHEEL_RECORD_BYTES)
    record = read_record(path)
    if record and record.sha256 != sha256:
        raise WainwrightError(
            f"{beside.name} is the record of other bytes than {path.name} holds now",
            tip="Build the wheel again, or delete the record to publish without test results.",
        )
    return record


def _comparison_of(path: Path, sha256: str) -> Comparison | None:
    """One that an earlier build of the same name left says nothing about this wheel."""
    beside = comparison_path(path)
    comparison = read_comparison(beside) if beside.is_file() else None
    return comparison if comparison and comparison.head.sha256 == sha256 else None


def _limit(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise WainwrightError(f"{what} is {size:,} bytes; the limit is {limit:,}")
