"""Brings the pages in line with the manifest, whoever changed it and wherever they stopped.

`rendered.json` holds the revision up to which that is done. Every later change is still owed its
pages, so each publisher also finishes the work of one that was killed.
"""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from wainwright.formats import layout
from wainwright.formats.comparison import Comparison
from wainwright.formats.manifest import File, Manifest, parse_manifest
from wainwright.index import benchmarks, install_files, pages, simple
from wainwright.index.catalog import Catalog, release_page
from wainwright.index.conda import repodata
from wainwright.index.storage import Conflict, Storage, read, retrying
from wainwright.util import files


def render_pages(storage: Storage, manifest: Manifest) -> None:
    """`manifest` is the one that this storage last read or wrote."""
    done = read(storage, layout.RENDERED)

    def reread() -> None:
        # `done` stays as first read: a page that we wrote from an older manifest is ours to
        # put right, even if someone else has since moved the mark past it.
        _render(storage, parse_manifest(read(storage, layout.MANIFEST) or b""), done)

    try:
        storage.confirm(layout.MANIFEST)  # Saves rendering one that is already out of date.
        _render(storage, manifest, done)
    except Conflict:
        retrying(reread)


def page_keys(manifest: Manifest) -> list[str]:
    """All that rendering a new site writes, whatever is there."""
    catalog = Catalog(manifest)
    releases = {(file.project, file.release) for file in manifest.files}
    return [*_pages(catalog, releases, lambda project: [], set()), layout.RENDERED]


def _pages(
    catalog: Catalog,
    releases: set[tuple[str, str]],
    history_of: Callable[[str], list[Comparison]],
    measured: set[str],
) -> dict[str, str]:
    """In an order in which a page comes after those that it links to."""
    return {
        **dict(simple.pages(catalog, {project for project, _ in releases})),
        **dict(install_files.pages(catalog, releases)),
        **dict(repodata.pages(catalog.manifest)),
        **dict(pages.pages(catalog, releases, history_of, measured)),
    }


def _render(storage: Storage, manifest: Manifest, done: bytes | None) -> None:
    catalog = Catalog(manifest)
    # What every page depends on. When it changes, all are rendered again.
    shared = (catalog.name, catalog.variants, catalog.is_tested, manifest.url, bool(manifest.docs))
    look = files.fingerprint(pages.design(), shared)
    since, known = _mark(done, look, manifest.revision)
    if since == manifest.revision:
        return
    changed = [file for file in manifest.files if file.revision > since]
    projects = {file.project for file in changed} - known
    measured = known | {each for each in projects if storage.fetch(benchmarks.history_key(each))}
    if measured and not known:  # Every page gains a link to the benchmarks.
        changed = list(manifest.files)
    releases = {(file.project, file.release) for file in changed}
    rendered = _pages(catalog, releases, partial(benchmarks.load, storage), measured)
    if since < 0 and pages.is_ours(read(storage, layout.NOT_FOUND)):
        rendered[layout.NOT_FOUND] = pages.not_found(catalog)
    stale = {release_page(*release) for release in releases}
    stale.update(key for file in changed for key in install_files.keys_of(file))

    # If the manifest is still current once the pages are watched, then none of them came from a
    # newer one, and a newer page that arrives later makes our write of it fail.
    storage.watch([*rendered, layout.RENDERED])
    storage.confirm(layout.MANIFEST)
    for key, text in rendered.items():
        storage.write(key, text.encode())
    for key in [*sorted(stale - rendered.keys()), *_unlisted(changed)]:
        storage.delete(key)
    storage.confirm(layout.MANIFEST)
    mark = json.dumps({"revision": manifest.revision, "look": look, "measured": sorted(measured)})
    storage.write(layout.RENDERED, f"{mark}\n".encode())


def _unlisted(entries: Iterable[File]) -> Iterator[str]:
    for file in entries:
        if not file.listed_in:
            yield from (file.key, f"{file.key}.metadata")
        if file.pruned:
            yield from (file.conda_key(package, "dev") for package in file.conda)


def _mark(done: bytes | None, look: str, newest: int) -> tuple[int, set[str]]:
    """The revision that is done, and the projects that had benchmarks then.

    The mark only saves work, so one that makes no sense means that nothing is done.
    """
    with contextlib.suppress(ValueError, TypeError, KeyError):
        mark = json.loads(done or b"")
        if mark["look"] == look and mark["revision"] <= newest:
            return int(mark["revision"]), set(map(str, mark["measured"]))
    return -1, set()
