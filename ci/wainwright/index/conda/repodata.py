"""The index that conda reads."""

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from wainwright.formats import layout
from wainwright.formats.manifest import CondaPackage, File, Manifest


def index_record(file: File, package: CondaPackage) -> dict[str, object]:
    """What a package says of itself. As `noarch`, it goes into any Python's own folder."""
    fields = package.model_dump(mode="json", exclude={"sha256", "size"})
    return {"name": file.project, "version": file.release, "noarch": "python", **fields}


def pages(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """conda has no yanking: a yanked package is left out, and only a lock file still finds it."""
    folders: dict[str, dict[str, object]] = defaultdict(dict)
    for file in manifest.files:
        for package in file.conda:
            for channel in file.channels:
                folder, _, name = file.conda_key(package, channel).rpartition("/")
                # conda knows a channel by this one.
                folders.setdefault(f"{layout.conda_folder(channel)}/noarch", {})
                listed = folders[folder]
                if channel in file.listed_in and not file.yanked:
                    listed[name] = index_record(file, package) | {
                        "sha256": package.sha256,
                        "size": package.size,
                        "timestamp": int(datetime.fromisoformat(file.uploaded).timestamp()) * 1000,
                    }
    for folder, listed in sorted(folders.items()):
        about = {"info": {"subdir": folder.rpartition("/")[2]}, "repodata_version": 1}
        text = json.dumps(about | {"packages": {}, "packages.conda": listed}, indent=0)
        yield f"{folder}/repodata.json", f"{text}\n"
