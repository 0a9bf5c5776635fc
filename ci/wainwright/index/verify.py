"""Checks a live site from the outside, as an installer sees it."""

import contextlib
import hashlib
import itertools
import json
import platform
import re
import sys
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urldefrag, urljoin

import httpx
from packaging.specifiers import SpecifierSet
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from wainwright.config.cells import Cell
from wainwright.formats import layout
from wainwright.formats.layout import Channel
from wainwright.formats.manifest import File, parse_manifest
from wainwright.formats.wheel import open_wheel
from wainwright.index import install_files, simple
from wainwright.index.catalog import Catalog, Release, newest_in, serves
from wainwright.index.conda import repodata
from wainwright.index.install import check_install
from wainwright.index.links import links_in
from wainwright.util import files
from wainwright.util.errors import WainwrightError
from wainwright.util.text import counted, without_credentials

_T = TypeVar("_T")


@dataclass(frozen=True)
class Check:
    name: str
    about: str
    """What was looked at, or why nothing was."""
    problems: Sequence[str] = ()
    skipped: bool = False


def verify(
    url: str,
    *,
    logs: Path,
    channels: Collection[Channel] = layout.CHANNELS,
    matrix: tuple[str, Sequence[Cell]] | None = None,
    old_files: bool = True,
    install: bool = True,
) -> Iterator[Check]:
    """Yields each check as it finishes. `matrix` is a project's name and the cells it must have."""
    try:
        client = httpx.Client(base_url=url, follow_redirects=True, timeout=60)
    except httpx.InvalidURL as error:
        raise WainwrightError(f"{without_credentials(url)} is not a URL: {error}") from None
    with client:
        try:
            catalog = Catalog(parse_manifest(_get(client, layout.MANIFEST).content))
        except _Problem as error:
            raise WainwrightError(
                f"found no site at {without_credentials(url)}: {error}",
                tip="Give the address of the front page.",
            ) from None
        newest = [
            (channel, release)
            for releases in catalog.releases.values()
            for channel in channels
            if (release := newest_in(releases, channel))
        ]
        listed = [file for file in catalog.manifest.files if set(file.listed_in) & set(channels)]
        recent = {file.name: file for _, release in newest for file in release.files}
        indexes = [index for index in catalog.listings if index[0] in channels]

        is_current = _has_install_files(client)
        yield _indexes(client, catalog, indexes, is_current=is_current)
        yield _links(client)
        yield _files(client, listed if old_files else list(recent.values()))
        yield _unknown_names(client, indexes)
    if matrix:
        yield _matrix(*matrix, newest)
    if install and not is_current:
        yield Check("install", "the pages are from 0.1.0, until the next publish", skipped=True)
    elif install:
        yield from _installs(url, catalog, channels, logs)


class _Problem(WainwrightError):
    """The site did not answer as it should. The message names the path."""


@contextlib.contextmanager
def _ask(
    client: httpx.Client, path: str, *, method: str = "GET", status: int = 200
) -> Iterator[httpx.Response]:
    # As pip does, ask for files as they are stored, since their hashes are of those bytes.
    headers = {"Accept-Encoding": "identity"} if layout.is_package(path) or "://" in path else {}
    try:
        with client.stream(method, path, headers=headers) as response:
            if response.status_code != status:
                raise _Problem(f"{path} answers {response.status_code}, not {status}")
            yield response
    except httpx.HTTPError as error:
        raise _Problem(f"{path}: {error}") from None


def _get(client: httpx.Client, path: str, *, method: str = "GET") -> httpx.Response:
    with _ask(client, path, method=method) as response:
        response.read()
    return response


def _each(items: Iterable[_T], check: Callable[[_T], object]) -> list[str]:
    """Runs the check on several items at once, and gathers what it raises."""

    def problem(item: _T) -> str | None:
        try:
            check(item)
        except WainwrightError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(8) as pool:
        return [found for found in pool.map(problem, items) if found]


def _has_install_files(client: httpx.Client) -> bool:
    with contextlib.suppress(_Problem):
        return "pip install --no-index -f" not in _get(client, layout.FRONT_PAGE).text
    return True


def _indexes(
    client: httpx.Client, catalog: Catalog, indexes: list[tuple[Channel, str]], *, is_current: bool
) -> Check:
    """Each page for installers says what the manifest says. A host may reformat it."""
    expected = {
        key.removesuffix("index.html"): text
        for key, text in simple.pages(catalog, catalog.files)
        if tuple(key.split("/")[1:3]) in indexes
    }
    for key, (channel, cuda) in layout.FLAT_PAGES.items():
        if (channel, layout.CPU) in indexes:
            expected[key] = simple.links(catalog.flat_listing(channel, cuda=cuda), "")

    offered = {(offer.project, offer.version.partition("+")[0]) for offer in catalog.offers}
    more = (*install_files.pages(catalog, offered), *repodata.pages(catalog.manifest))
    if is_current:
        expected |= {key: text for key, text in more if (key.split("/")[1], layout.CPU) in indexes}

    def meaning(path: str, text: str) -> object:
        if path.endswith(".txt"):  # `serve` fills the address in.
            return re.sub(r" @ \S*/files/", "", text).split()
        if path.endswith(".json"):
            with contextlib.suppress(ValueError):
                return json.loads(text)
        return [a for a in links_in(text) if "#sha256=" in a["href"] or a["href"].endswith("/")]

    def check(path: str) -> None:
        response = _get(client, path)
        kind = response.headers.get("Content-Type", "no type")
        if not path.endswith((".json", ".txt")) and "html" not in kind:
            raise _Problem(f"{path} is served as {kind}, which installers do not read")
        if meaning(path, response.text) != meaning(path, expected[path]):
            raise _Problem(f"{path} does not list what the manifest does")

    return Check("indexes", counted(len(expected), "page"), _each(expected, check))


def _links(client: httpx.Client) -> Check:
    """Follows every link from the front page that stays on the site."""
    base = without_credentials(str(client.base_url)).rstrip("/") + "/"
    seen = {layout.FRONT_PAGE}
    found: dict[str, str] = {layout.FRONT_PAGE: "the site"}
    problems: list[str] = []

    def visit(link: tuple[str, str]) -> None:
        path, source = link
        is_page = path.endswith(("/", ".html"))
        try:
            response = _get(client, path, method="GET" if is_page else "HEAD")
        except _Problem as problem:
            raise _Problem(f"{problem} (linked from {source})") from None
        for anchor in links_in(response.text):
            target = urldefrag(urljoin(base + path, anchor["href"])).url
            if target.startswith(base):
                found.setdefault(target.removeprefix(base), path)

    pending = list(found.items())
    while pending:
        problems += _each(pending, visit)
        pending = sorted(link for link in found.items() if link[0] not in seen)
        seen.update(found)
    return Check("links", counted(len(seen), "link"), problems)


def _files(client: httpx.Client, listed: list[File]) -> Check:
    def download(link: str, sha256: str, path: Path) -> None:
        with _ask(client, link) as response, path.open("wb") as copy:
            copy.writelines(response.iter_raw())
        if files.sha256(path) != sha256:
            raise _Problem(f"{unquote(link)} does not have its listed hash")

    def check(file: File) -> None:
        with tempfile.TemporaryDirectory(prefix="wainwright-verify-") as scratch:
            path, link = Path(scratch, file.name), file.link("")
            download(link, file.sha256, path)
            if file.is_wheel:
                served = _get(client, f"{link}.metadata").content
                with open_wheel(path) as wheel:
                    same = served == wheel.read("METADATA")
                if not same or hashlib.sha256(served).hexdigest() != file.metadata_sha256:
                    raise _Problem(f"{unquote(link)}.metadata is not the wheel's METADATA")
            for package, channel in itertools.product(file.conda, file.listed_in):
                download(file.conda_key(package, channel), package.sha256, path)

    about = f"hashes and metadata of {counted(len(listed), 'file')}"
    return Check("files", about, _each(listed, check))


def _unknown_names(client: httpx.Client, indexes: list[tuple[Channel, str]]) -> Check:
    """On any other answer uv stops, and never looks for a dependency in the next index."""

    def check(index: tuple[Channel, str]) -> None:
        with _ask(client, f"{layout.index_folder(*index)}absent-{uuid.uuid4().hex}/", status=404):
            pass

    return Check("unknown names", f"404 from all {len(indexes)} indexes", _each(indexes, check))


def _matrix(project: str, cells: Sequence[Cell], newest: list[tuple[Channel, Release]]) -> Check:
    ours = [(channel, release) for channel, release in newest if release.project == project]
    problems = [] if ours else [f"the site has no release of {project}"]
    for channel, release in ours:
        wheels = [
            f for f in release.files if f.is_wheel and channel in f.listed_in and not f.yanked
        ]
        if missing := [
            cell.name
            for cell in cells
            if not any(
                (wheel.is_pure or serves(wheel.variant, wheel.served_torch, cell))
                and cell.accepts(parse_wheel_filename(wheel.name)[3])
                for wheel in wheels
            )
        ]:
            problems.append(f"{project} {release.version} on {channel} lacks {', '.join(missing)}")
    return Check("matrix", f"{counted(len(cells), 'cell')} of {project}", problems)


def _installs(
    url: str, catalog: Catalog, channels: Collection[Channel], logs: Path
) -> Iterator[Check]:
    supported = set(sys_tags())

    def runs_here(file: File) -> bool:
        return not supported.isdisjoint(
            parse_wheel_filename(file.name)[3]
        ) and platform.python_version() in SpecifierSet(file.requires_python or "")

    for offer in catalog.offers:
        if offer.channel not in channels:
            continue
        about = f"{offer.project} {offer.version} from {offer.channel}/{offer.variant}"
        about += f" ({offer.flavour})" * bool(offer.flavour)
        if not any(map(runs_here, catalog.wheels_of(offer))):
            yield Check("install", f"{about} has no wheel for this Python", skipped=True)
            continue
        log = logs / f"install-{offer.project}-{offer.channel}-{offer.variant}.log"
        log.unlink(missing_ok=True)
        try:
            check_install(url, catalog, offer, python=Path(sys.executable), log=log)
        except WainwrightError as error:
            yield Check("install", about, [str(error), f"log: {log}"])
        else:
            yield Check("install", about)
