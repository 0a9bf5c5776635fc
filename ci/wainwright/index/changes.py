"""Publishing, yanking and pruning.

Each goes in an order that is safe to stop at any point: new files, then the manifest, then the
pages, and last the removal of what no page links to any more.
"""

import contextlib
import itertools
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from wainwright.config.settings import ON_SITE, parse_files
from wainwright.formats import layout
from wainwright.formats.manifest import (
    FORMAT,
    File,
    Manifest,
    parse_manifest,
    parse_version,
    record_key,
)
from wainwright.index import assets, benchmarks, manual, results
from wainwright.index.admission import admit, refuse_to_overwrite
from wainwright.index.catalog import Catalog, Offer
from wainwright.index.install_commands import install_command, tools_for
from wainwright.index.rendering import render_pages
from wainwright.index.storage import Storage, is_folder, open_storage, read, retrying
from wainwright.index.uploads import Upload, inspect_all, refusal, refuse_too_large
from wainwright.util.errors import UsageError, WainwrightError
from wainwright.util.text import MAX_TEXT, one_line

_T = TypeVar("_T")
_Files = tuple[File, ...]


@dataclass(frozen=True, kw_only=True)
class Published:
    added: tuple[str, ...]
    """The names of the files that are new to their channel, conda's among them."""
    unchanged: tuple[str, ...]
    offers: tuple[Offer, ...]
    """The newest of them in each channel and variant."""
    gpu_notes: dict[str, str]
    """By file name."""
    commands: dict[str, str]
    """By what each installs. None, unless the site is a folder or was ever given its address."""


def check_room(to: str, files_at: str | None, paths: Iterable[Path] = ()) -> None:
    """Raises where it is plain already that the site would not take these files. Writes nothing."""
    sizes = {path.name: path.stat().st_size for path in paths}
    with open_storage(to) as storage:
        if repository := _repository(files_at, _load(storage, create=True)):
            assets.check(repository, sizes)
        else:
            _refuse_too_large(sizes, storage)


def publish(
    files: Sequence[Path],
    to: str,
    *,
    channel: layout.Channel | None,
    docs: Path | None = None,
    url: str | None = None,
    files_at: str | None = None,
    conda_names: Mapping[str, str] | None = None,
) -> Published:
    """With no channel, a `.dev` version goes to dev and any other to stable.

    With `conda_names`, even empty, the wheels become conda packages too.
    """
    if not (files or docs or url):
        raise UsageError("there is nothing to publish", tip="Give files, --docs or --url.")
    address = _public_address(url) if url is not None else None
    uploads = inspect_all(files, channel)
    documents = manual.list_files(docs) if docs else None

    def change(storage: Storage, manifest: Manifest) -> tuple[Manifest, Published]:
        before = {file.name: file for file in manifest.files}
        entries = admit(uploads, before)
        refuse_to_overwrite(storage, manifest, entries, documents or {})
        if repository := _repository(files_at, manifest):
            if repository != manifest.files_at:
                assets.check(repository, {})  # It is remembered, even if no file goes there now.
            for name, link in assets.addresses(repository, to, entries.values()).items():
                if name not in before:
                    entries[name] = entries[name].model_copy(update={"url": link})
        _store_all(storage, uploads, entries, before)
        measured = ((each.entry.project, each.comparison) for each in uploads if each.comparison)
        news = benchmarks.extend(storage, measured)
        for name in [name for name, entry in entries.items() if entry.sha256 in news]:
            # A wheel that was there already is owed its pages again.
            entries[name] = entries[name].model_copy(update={"revision": manifest.revision + 1})
        if documents is not None:
            manual.replace(storage, documents, manifest.docs)
            manifest = manifest.model_copy(update={"docs": tuple(sorted(documents))})
        settings = {"url": address or manifest.url, "files_at": repository}
        manifest = _with_entries(manifest.model_copy(update=settings), entries.values())
        manifest = _with_entries(manifest, results.trimmed(manifest.files))
        return manifest, _published(to, manifest, entries, before)

    releases = sorted({f"{upload.entry.project} {upload.entry.release}" for upload in uploads})
    with contextlib.ExitStack() as stack:
        if conda_names is not None:
            from wainwright.index.conda.packages import with_packages

            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="wainwright-conda-"))
            uploads = with_packages(uploads, conda_names, Path(scratch))
        return _transact(to, f"Publish {', '.join(releases[:5]) or 'the pages'}", change)


def _store_all(
    storage: Storage, uploads: Sequence[Upload], entries: dict[str, File], before: dict[str, File]
) -> None:
    by_name = {upload.entry.name: upload for upload in uploads}
    sizes = {file.name: file.size for file in entries.values() if not file.url}
    for file in entries.values():
        sizes |= {file.conda_key(each, file.listed_in[0]): each.size for each in file.conda}
    _refuse_too_large(sizes, storage)
    for upload in by_name.values():
        if upload.path.stat().st_mtime_ns != upload.modified:
            raise refusal([f"{upload.path} changed after it was checked"], tip="Publish it again.")
    assets.store([replace(upload, entry=entries[name]) for name, upload in by_name.items()])
    for name, upload in by_name.items():
        _store(storage, upload, entries[name], before.get(name))


def _published(
    to: str, manifest: Manifest, entries: dict[str, File], before: dict[str, File]
) -> Published:
    def places(file: File) -> dict[str, object]:
        keys = (file.conda_key(each, channel) for each in file.conda for channel in file.listed_in)
        return {file.name: file.channels, **dict.fromkeys(keys, True)}

    old = {k: v for name in entries.keys() & before.keys() for k, v in places(before[name]).items()}
    new = {k: v for file in entries.values() for k, v in places(file).items()}
    projects = {file.project for file in entries.values()}
    own = tuple(file for file in manifest.files if file.project in projects)
    catalog = Catalog(manifest.model_copy(update={"files": own}))
    offers = Catalog(Manifest(format=FORMAT, files=tuple(entries.values()))).offers
    url = manifest.url or (Path(to).resolve().as_uri() if is_folder(to) else None)
    return Published(
        added=tuple(name for name in new if new[name] != old.get(name)),
        unchanged=tuple(name for name in new if new[name] == old.get(name)),
        offers=tuple(offers),
        gpu_notes={name: note for name, file in entries.items() if (note := file.gpu_note)},
        commands={
            str(offer): install_command(url, catalog, offer, pinned=offer not in catalog.offers)
            for offer in offers
            if url
        }
        | {
            f"{offer.project} from {offer.channel} with conda": install_command(
                url, catalog, offer, "conda"
            )
            for offer in offers
            if url and "conda" in tools_for(catalog, offer)
        },
    )


def require_site(to: str) -> None:
    with open_storage(to) as storage:
        if storage.fetch(layout.MANIFEST) is None:
            raise _no_site()


def _no_site() -> WainwrightError:
    return WainwrightError(f"there is no site there: {layout.MANIFEST} is missing")


def yank(
    to: str, project: str, version: str, *, reason: str | None, variant: str | None = None
) -> tuple[str, ...]:
    """Yanks a version's files, or with no reason restores them. Returns their names."""
    if reason is not None and not 0 < len(reason.strip()) <= MAX_TEXT:
        raise UsageError(f"a reason has 1 to {MAX_TEXT:,} characters")
    try:
        wanted = Version(version)
    except InvalidVersion:
        raise UsageError(f"{version!r} is not a version") from None

    def change(storage: Storage, manifest: Manifest) -> tuple[Manifest, tuple[str, ...]]:
        files = [file for file in _files_of(manifest, project) if file.listed_in]
        chosen = [
            file.model_copy(update={"yanked": reason and one_line(reason)})
            for file in files
            if parse_version(file.version if wanted.local else file.release) == wanted
            and variant in (None, file.variant)
        ]
        if not chosen:
            newest = sorted({file.version for file in files}, key=Version)[-6:]
            raise WainwrightError(
                f"the site has no {project} {version}" + (f" for {variant}" if variant else ""),
                tip=f"Its newest versions are {', '.join(newest)}.",
            )
        return _with_entries(manifest, chosen), tuple(file.name for file in chosen)

    verb = "Yank" if reason else "Restore"
    return _transact(to, f"{verb} {canonicalize_name(project)} {wanted}", change, create=False)


def prune(
    to: str,
    *,
    keep: int,
    project: str | None = None,
    only_assets: bool = False,
    dry_run: bool = False,
) -> tuple[File, ...]:
    """Takes all but each project's newest `keep` versions off dev. Returns the files taken."""
    if keep < 1:
        raise UsageError("prune must keep at least one version")

    def surplus(manifest: Manifest) -> tuple[File, ...]:
        files = _files_of(manifest, project) if project else manifest.files
        by_project: dict[str, list[File]] = {}
        for file in files:
            if "dev" in file.listed_in:
                by_project.setdefault(file.project, []).append(file)
        older = (file for files in by_project.values() for file in _older(files, keep))
        return tuple(file for file in older if file.url or not only_assets)

    def change(storage: Storage, manifest: Manifest) -> tuple[Manifest, tuple[_Files, _Files]]:
        pruned = tuple(file.model_copy(update={"pruned": True}) for file in surplus(manifest))
        manifest = _with_entries(manifest, pruned)
        return manifest, (pruned, manifest.files)

    def forget(storage: Storage, manifest: Manifest) -> tuple[Manifest, None]:
        deleted = (f.model_copy(update={"url": None}) for f in manifest.files if f.name in gone)
        return _with_entries(manifest, deleted), None

    if dry_run:
        with open_storage(to) as storage:
            return surplus(_load(storage, create=False))
    pruned, entries = _transact(to, f"Prune dev to {keep} versions", change, create=False)
    # Only now does no page link to them. While an entry has its address, any prune tries again.
    if gone := {file.name for file in assets.remove_unlisted(entries)}:
        _transact(to, "Forget the deleted assets", forget, create=False)
    assets.remove_abandoned(to, pruned, entries)
    return pruned


def _older(files: list[File], keep: int) -> list[File]:
    """A yanked version does not count as one kept, or pruning could leave none to install."""
    usable = sorted({parse_version(file.release) for file in files if not file.yanked})
    if len(usable) < keep:
        return []
    by_age = sorted(files, key=lambda file: parse_version(file.version))
    newest = {_line_of(file): file.name for file in by_age if file.is_wheel and not file.yanked}
    kept = set(newest.values())
    return [f for f in files if parse_version(f.release) < usable[-keep] and f.name not in kept]


def _line_of(wheel: File) -> object:
    """Its series and its cell. Only a newer wheel with the same of both can take its place."""
    version = parse_version(wheel.version)
    tags = {
        (tag.interpreter, tag.abi, re.sub(r"(linux|macosx)(_\d+_\d+|\d+)", "", tag.platform))
        for tag in parse_wheel_filename(wheel.name)[3]
    }
    return version.major, version.minor, wheel.variant, wheel.served_torch, frozenset(tags)


def _transact(
    to: str,
    description: str,
    change: Callable[[Storage, Manifest], tuple[Manifest, _T]],
    *,
    create: bool = True,
) -> _T:
    def attempt() -> _T:
        with open_storage(to, change=description) as storage:
            before = _load(storage, create=create)
            after, result = change(storage, before)
            if after != before:
                after = after.model_copy(update={"revision": before.revision + 1})
                storage.write(layout.MANIFEST, after.to_bytes())
            render_pages(storage, after)
        return result

    if not create and is_folder(to):
        require_site(to)  # Taking the lock would create the folder.
    return retrying(attempt)


def _load(storage: Storage, *, create: bool) -> Manifest:
    if (data := read(storage, layout.MANIFEST)) is not None:
        return parse_manifest(data)
    if not create:
        raise _no_site()
    return Manifest(format=FORMAT)


def _with_entries(manifest: Manifest, entries: Iterable[File]) -> Manifest:
    """Adds or replaces entries, and marks those that differ as changed in the next revision."""
    files = {file.name: file for file in manifest.files}
    for entry in entries:
        if entry != files.get(entry.name):
            files[entry.name] = entry.model_copy(update={"revision": manifest.revision + 1})
    return manifest.model_copy(update={"files": tuple(files[name] for name in sorted(files))})


def _files_of(manifest: Manifest, project: str) -> list[File]:
    name = canonicalize_name(project)
    if files := [file for file in manifest.files if file.project == name]:
        return files
    raise WainwrightError(f"the site has no project {project!r}")


def _store(storage: Storage, upload: Upload, entry: File, before: File | None) -> None:
    if not entry.url:
        _upload(storage, entry.key, upload.path, entry.sha256)
        if upload.metadata:
            storage.write(f"{entry.key}.metadata", upload.metadata)
    if upload.record and any(run in entry.runs for run in upload.entry.runs):
        storage.write(record_key(entry.project, upload.entry.runs[0].record), upload.record)
    # A channel's index cannot link out of its folder, so each has a copy.
    for package, channel in itertools.product(entry.conda, entry.listed_in):
        path = upload.conda.get(package)
        if not path and before and channel not in before.listed_in:
            path = storage.fetch(entry.conda_key(package, before.listed_in[0]))
        if path:
            _upload(storage, entry.conda_key(package, channel), path, package.sha256)


def _upload(storage: Storage, key: str, path: Path, sha256: str) -> None:
    if not storage.upload(key, path, sha256):
        raise refusal(
            [f"{key} already holds other bytes"],
            tip="If an interrupted publish left that file, delete it and publish again.",
        )


def _repository(files_at: str | None, manifest: Manifest) -> str | None:
    """The one whose releases take new files."""
    try:
        place = manifest.files_at if files_at is None else parse_files(files_at)
    except ValueError as error:
        raise UsageError(str(error)) from None
    return None if place == ON_SITE else place


def _refuse_too_large(sizes: Mapping[str, int], storage: Storage) -> None:
    tip = "Keep wheels as release assets, with `--files releases+URL`, or the whole site on S3."
    refuse_too_large(sizes, storage.max_file_bytes, "this host", tip)


def _public_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        plain = parts.hostname and not (parts.username or parts.query or parts.fragment)
    except ValueError:
        plain = False
    if not plain or not url.startswith(("http://", "https://")) or url != one_line(url):
        raise UsageError(
            "the site's address must be an http or https URL with no user, query or fragment"
        )
    return url.rstrip("/")
