"""Whether a site can take these files, and the entries that they get there."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import parse_wheel_filename

from wainwright.formats import layout
from wainwright.formats.manifest import FORMAT, File, Manifest, parse_version
from wainwright.index import results
from wainwright.index.conda import repodata
from wainwright.index.rendering import page_keys
from wainwright.index.storage import Storage, read
from wainwright.index.uploads import Upload, refusal


def admit(uploads: Sequence[Upload], published: dict[str, File]) -> dict[str, File]:
    """The entries that these uploads will have, if none clashes with the site or another."""
    versions = {parse_version(upload.entry.version) for upload in uploads}
    taken = {_identity(f): f for f in published.values() if parse_version(f.version) in versions}
    entries, problems = {}, []
    for upload in uploads:
        new = upload.entry
        old = taken.setdefault(_identity(new), new)
        if old.name != new.name:
            problems.append(f"{new.name} is the same to an installer as {old.name}")
        elif old.sha256 != new.sha256:
            problems.append(
                f"{new.name} is taken by other bytes "
                f"(sha256 {old.sha256[:12]} there, {new.sha256[:12]} here)"
            )
        elif not old.listed_in or (old.pruned and "dev" in new.channels):
            problems.append(f"{new.name} was pruned, and a pruned name is never used again")
        entries[new.name] = old.model_copy(
            update={
                "channels": tuple(c for c in layout.CHANNELS if c in old.channels + new.channels),
                "commit": old.commit or new.commit,
                "runs": results.merged(old.runs, new.runs),
                "extra": new.extra,
                "conda": old.conda or new.conda,
            }
        )
    if problems:
        raise refusal(problems, tip="A published file never changes: use a new version.")
    # Where a wheel is listed already, its failure is news for the pages.
    if failures := [
        f"{name} failed its tests in {run.cell}"
        for name, entry in entries.items()
        if name not in published or entry.channels != published[name].channels
        for run in entry.runs
        if run.result == "failed"
    ]:
        raise refusal(failures, tip="Mend it and run `wainwright test`, which updates its record.")
    return entries


def _identity(file: File) -> object:
    """What an installer tells files apart by: `A-1.0-…` and `a-1.0.0-…` are one file to it."""
    if file.is_wheel:
        return parse_wheel_filename(file.name)
    return file.project, parse_version(file.version)


def refuse_to_overwrite(
    storage: Storage, manifest: Manifest, entries: dict[str, File], documents: dict[str, Path]
) -> None:
    """Pages come after the manifest, so a page of what that does not list is someone else's."""
    known = {file.project for file in manifest.files}
    new = tuple(file for file in entries.values() if file.project not in known)
    keys = page_keys(manifest.model_copy(update={"files": new})) if new or not known else []
    if manifest.revision:
        own = tuple(f"{top}/{file.project}/" for file in new for top in ("projects", "benchmarks"))
        keys = [key for key in keys if key.startswith(own)]
    if any(file.conda for file in entries.values()):
        ours = dict(repodata.pages(manifest))
        added = repodata.pages(Manifest(format=FORMAT, files=tuple(entries.values())))
        keys += [key for key, _ in added if key not in ours and key not in keys]
    taken = [key for key in keys if storage.fetch(key)]
    for name in sorted(documents.keys() - set(manifest.docs)):
        # An interrupted publish may have left the very same file.
        if read(storage, f"docs/{name}") not in (None, documents[name].read_bytes()):
            taken.append(f"docs/{name}")
    if taken:
        storage.confirm(layout.MANIFEST)
        raise refusal(
            [
                f"publishing would overwrite {key}, which is not in {layout.MANIFEST}"
                for key in taken[:5]
            ],
            tip="Publish to an empty folder, prefix or branch, or restore the manifest.",
        )
