"""Keeps files as release assets, so that the site holds only links to them.

A release's tag comes from the site and from the files that were published together. So a repeat
finds its own draft again, and a release never needs a file added, which GitHub may forbid.
"""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from wainwright.formats.manifest import File, parse_version
from wainwright.index.storage import is_folder
from wainwright.index.uploads import Upload, refuse_too_large
from wainwright.util import files
from wainwright.util.text import without_credentials

_FILES_PER_RELEASE = 400
"""GitHub takes 1,000 assets, and a wheel is two."""
_DOWNLOAD = "/releases/download/"


def addresses(repository: str, site: str, entries: Iterable[File]) -> dict[str, str]:
    """Where each of these files would go, by name."""
    groups = defaultdict(list)
    for file in sorted(entries, key=lambda file: file.name):
        groups[f"{file.project}-{file.release}"].append(file)
    found: dict[str, str] = {}
    for title, group in groups.items():
        for start in range(0, len(group), _FILES_PER_RELEASE):
            part = {file.name: file.sha256 for file in group[start : start + _FILES_PER_RELEASE]}
            unique = _mark(site) + files.fingerprint(part)[:10]
            tag = f"wheels-{re.sub('[^a-z0-9.-]', '-', title)}-{unique}"
            found |= {name: f"{repository}{_DOWNLOAD}{tag}/{quote(name)}" for name in part}
    return found


def check(repository: str, sizes: Mapping[str, int]) -> None:
    from wainwright.index.forge_releases import open_releases

    with open_releases(repository) as releases:
        refuse_too_large(sizes, releases.max_file_bytes, repository, "Keep the files on S3.")


def store(uploads: Sequence[Upload]) -> None:
    """Puts each where its entry says."""
    from wainwright.index.forge_releases import Asset, open_releases

    by_name = {upload.entry.name: upload for upload in uploads}
    for repository, tags in _by_release(upload.entry for upload in uploads).items():
        with open_releases(repository) as releases, tempfile.TemporaryDirectory() as scratch:
            sizes = {file.name: file.size for group in tags.values() for file in group}
            refuse_too_large(sizes, releases.max_file_bytes, repository, "Keep the files on S3.")
            for tag, group in tags.items():
                assets = [Asset(f.name, by_name[f.name].path, f.sha256) for f in group]
                for file in group:
                    if metadata := by_name[file.name].metadata:
                        path = Path(scratch, f"{file.name}.metadata")
                        path.write_bytes(metadata)
                        assets.append(Asset(path.name, path, files.sha256(path)))
                releases.store(tag, f"Files of {group[0].project} {group[0].release}", assets)


def remove_unlisted(entries: Sequence[File]) -> Iterator[File]:
    """Deletes the assets that no page links to, and yields their entries."""
    from wainwright.index.forge_releases import open_releases

    in_use = _by_release(file for file in entries if file.listed_in)
    for repository, tags in _by_release(file for file in entries if not file.listed_in).items():
        with open_releases(repository) as releases:
            for tag, group in tags.items():
                names = {file.name + suffix for file in group for suffix in ("", ".metadata")}
                if releases.remove(tag, names if tag in in_use[repository] else None):
                    yield from group


def remove_abandoned(site: str, pruned: Sequence[File], entries: Sequence[File]) -> None:
    """Deletes what killed publishers left, of dev versions older than one that was just pruned."""
    from wainwright.index.forge_releases import open_releases

    in_use = _by_release(entries)
    for repository, tags in _by_release(pruned).items():
        gone = [file for group in tags.values() for file in group]
        with open_releases(repository) as releases:
            for tag, title in releases.titles().items():
                about = re.fullmatch(r"Files of (\S+) (\d[\w.!]*\.dev\d+)", title)
                is_ours = re.fullmatch(rf"wheels-.*-{_mark(site)}\w{{10}}", tag)
                if about and is_ours and tag not in in_use[repository]:
                    newer = (file.release for file in gone if file.project == about[1])
                    if any(parse_version(about[2]) <= parse_version(each) for each in newer):
                        releases.remove(tag, None)


def _mark(site: str) -> str:
    """Several sites may keep their files in one repository."""
    is_path = is_folder(site)
    return files.fingerprint(Path(site).resolve() if is_path else without_credentials(site))[:6]


def _by_release(entries: Iterable[File]) -> dict[str, dict[str, list[File]]]:
    """By repository and tag."""
    found: dict[str, dict[str, list[File]]] = defaultdict(lambda: defaultdict(list))
    for file in entries:
        if file.url:
            repository, _, rest = file.url.rpartition(_DOWNLOAD)
            found[repository][rest.partition("/")[0]].append(file)
    return found
