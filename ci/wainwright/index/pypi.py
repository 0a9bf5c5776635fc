"""Uploads to PyPI, or to a server like it. Neither takes labels, so one variant goes unlabelled."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from wainwright.build.label import relabel, without_label
from wainwright.config.settings import Publish
from wainwright.formats import layout
from wainwright.formats.manifest import File
from wainwright.index.uploads import Upload, inspect_all, refusal
from wainwright.toolchain.requirements import uv_binary
from wainwright.util import process
from wainwright.util.errors import UsageError
from wainwright.util.text import without_credentials

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Files that have passed every check that can be made before the upload."""

    url: str | None
    """None for PyPI itself."""
    paths: list[Path]
    left_out: list[str]

    @property
    def place(self) -> str:
        return without_credentials(self.url or "PyPI")

    def upload(self) -> None:
        """It can be repeated: a file that is there with the same bytes is passed over."""
        env = {
            k: v for k, v in os.environ.items() if not re.fullmatch("UV_PUBLISH_.*(URL|INDEX)", k)
        }
        if self.url:  # PyPI needs no such check.
            index = f"{self.url.rstrip('/').removesuffix('/legacy')}/simple/"
            env |= {"UV_PUBLISH_URL": self.url, "UV_PUBLISH_CHECK_URL": index}
        log.info("uploading to %s", self.place)
        process.capture(
            [uv_binary(), "publish", "--no-config", "--no-cache", *self.paths],
            env=env,
            failure=f"{self.place} did not take every file",
            tip="It needs UV_PUBLISH_TOKEN, or UV_PUBLISH_USERNAME and UV_PUBLISH_PASSWORD, or"
            " trusted publishing. Run the command again: what is there already is passed over.",
        )


def address_of(to: str) -> str | None:
    _, plus, url = to.partition("+")
    if plus and not re.match(r"https?://[^/]", url):
        raise UsageError("pypi+ must be followed by the http or https address that takes uploads")
    if url.rstrip("/").endswith("/simple"):
        raise UsageError("that is the server's index. Uploads go to its address without /simple")
    return url or None


def prepare(files: Sequence[Path], to: str, settings: Publish, scratch: Path) -> Batch:
    url, uploads = address_of(to), inspect_all(files, None)
    chosen = _choose(uploads, settings.pypi_variant)
    problems = [
        f"{each.entry.name} {said}" for each in chosen if (said := _problem(each.entry, url))
    ]
    if not any(each.entry.is_wheel for each in chosen) and len(chosen) < len(uploads):
        problems.append(f"none of the wheels is for {settings.pypi_variant}")
    if problems:
        raise refusal(problems, tip="`pypi-variant` under [publish] says which variant goes there.")
    paths = [_unlabelled(each, scratch) for each in chosen]
    limit = int(settings.pypi_max_size)
    if not url and (large := [path.name for path in paths if path.stat().st_size > limit]):
        raise refusal(
            [f"{name} is over PyPI's limit of {limit:,} bytes" for name in large],
            tip="If PyPI has granted the project more, set `pypi-max-size` under [publish].",
        )
    return Batch(url=url, paths=paths, left_out=[u.entry.name for u in uploads if u not in chosen])


def _choose(uploads: Sequence[Upload], variant: str) -> list[Upload]:
    """The sdists and pure wheels, and the variant's wheels for the newest torch."""
    own = [each for each in uploads if each.entry.variant == variant]
    tied = (layout.torch_of(each.entry.version) for each in own)
    newest = max(filter(None, tied), key=Version, default=None)
    return [
        each
        for each in uploads
        if not each.entry.is_wheel
        or each.entry.is_pure
        or (each in own and layout.torch_of(each.entry.version) in (None, newest))
    ]


def _plain_version(file: File) -> Version:
    label = layout.label_of(file.variant, layout.torch_of(file.version))
    return without_label(Version(file.version), label or layout.CPU)


def _problem(file: File, url: str | None) -> str | None:
    if failed := [run.cell for run in file.runs if run.result == "failed"]:
        return f"failed its tests in {', '.join(failed)}"
    if local := _plain_version(file).local:
        return f"has the local version +{local}, which PyPI refuses"
    if not url and re.search(r"\blinux_", file.name.rpartition("-")[2]):
        return "has a plain linux tag, which PyPI refuses. Repair it with auditwheel"
    return None


def _unlabelled(upload: Upload, scratch: Path) -> Path:
    """Only the version changes, and the same wheel always gives the same bytes."""
    if "+" not in upload.entry.version:
        return upload.path.absolute()
    return relabel(upload.path, scratch, _plain_version(upload.entry), ())
