"""Reads what a site holds, from its storage or, for those with no key to that, its address."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from wainwright.formats import layout
from wainwright.formats.comparison import Comparison
from wainwright.formats.manifest import FORMAT, File, Manifest, parse_manifest
from wainwright.index import benchmarks
from wainwright.index.storage import open_storage
from wainwright.util import files
from wainwright.util.errors import WainwrightError
from wainwright.util.text import without_credentials


def read_published(site: str, key: str) -> bytes | None:
    with _fetched(site, key) as path:
        return path.read_bytes() if path else None


def published_manifest(site: str) -> Manifest:
    """An empty one, where there is no site yet."""
    data = read_published(site, layout.MANIFEST)
    return Manifest(format=FORMAT) if data is None else parse_manifest(data)


def published_files(site: str, project: str) -> tuple[File, ...]:
    """Every file that either channel has held, pruned ones included."""
    name = canonicalize_name(project)
    return tuple(file for file in published_manifest(site).files if file.project == name)


def published_comparisons(site: str, project: str) -> list[Comparison]:
    key = benchmarks.history_key(canonicalize_name(project))
    return benchmarks.parse_history(read_published(site, key), key)


def download(site: str, file: File, folder: Path) -> Path:
    with _downloaded(file.url) if file.url else _fetched(site, file.key) as path:
        if path is None or files.sha256(path) != file.sha256:
            raise WainwrightError(
                f"{file.url or f'the file {file.key}'} is missing or does not have its listed hash",
                tip="Restore it, or yank that version.",
            )
        return Path(shutil.copyfile(path, folder / file.name))


@contextlib.contextmanager
def _fetched(site: str, key: str) -> Iterator[Path | None]:
    if site.startswith(("http://", "https://")):
        with _downloaded(f"{site.rstrip('/')}/{layout.href(key)}") as path:
            yield path
    else:
        with open_storage(site) as storage:
            yield storage.fetch(key)


@contextlib.contextmanager
def _downloaded(url: str) -> Iterator[Path | None]:
    with tempfile.TemporaryDirectory(prefix="wainwright-") as scratch:
        yield _get(url, Path(scratch, "file"))


def _get(url: str, target: Path) -> Path | None:
    import httpx

    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=60) as response:
            if response.status_code == httpx.codes.NOT_FOUND:
                return None
            if response.is_success:
                with target.open("wb") as file:
                    file.writelines(response.iter_bytes())
                return target
            problem = f"it answers {response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        problem = str(error)
    raise WainwrightError(without_credentials(f"cannot read {url}: {problem}"))
