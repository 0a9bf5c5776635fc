"""The pages that installers read: the simple repository API in HTML (PEP 503) and JSON (PEP 691).

These are built with plain strings, since one page may list tens of thousands of files.
"""

import html
import json
from collections.abc import Collection, Iterable, Iterator
from functools import cache

from wainwright.formats import layout
from wainwright.formats.manifest import File
from wainwright.index.catalog import Catalog

API_VERSION = "1.1"
_UP = "../../../../"
_escape = cache(html.escape)


def pages(catalog: Catalog, projects: Collection[str]) -> Iterator[tuple[str, str]]:
    """These projects' pages in every index, and each index's root after its projects."""
    for (channel, variant), listing in catalog.listings.items():
        as_html = layout.index_folder(channel, variant)
        as_json = layout.index_folder(channel, variant, "json")
        for project, files in listing.items():
            if project in projects:
                yield f"{as_html}{project}/index.html", _html(project, links(files, _UP))
                yield f"{as_json}{project}/index.json", _project_json(project, files)
        anchors = "".join(f'<a href="{project}/">{project}</a><br>\n' for project in listing)
        yield f"{as_html}index.html", _html(f"{channel} {variant}", anchors)
        yield f"{as_json}index.json", _json(projects=[{"name": project} for project in listing])


def links(files: Iterable[File], up: str) -> str:
    return "".join(_link(file, up) for file in files)


def _link(file: File, up: str) -> str:
    attributes = f'href="{file.link(up)}#sha256={file.sha256}"'
    if file.requires_python:
        attributes += f' data-requires-python="{_escape(file.requires_python)}"'
    if file.metadata_sha256:
        attributes += f' data-core-metadata="sha256={file.metadata_sha256}"'
    if file.yanked:
        attributes += f' data-yanked="{_escape(file.yanked)}"'
    return f'<a {attributes} data-upload-time="{file.uploaded}">{file.name}</a><br>\n'


def _html(title: str, body: str) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta name="pypi:repository-version" content="{API_VERSION}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta name="color-scheme" content="light dark">\n'
        f"<title>{title}</title>\n</head>\n<body>\n<h1>{title}</h1>\n{body}</body>\n</html>\n"
    )


def _project_json(project: str, files: list[File]) -> str:
    return _json(
        name=project,
        versions=list(dict.fromkeys(file.version for file in files)),
        files=[_file_json(file) for file in files],
    )


def _file_json(file: File) -> dict[str, object]:
    entry: dict[str, object] = {
        "filename": file.name,
        "url": file.link(_UP),
        "hashes": {"sha256": file.sha256},
        "size": file.size,
        "upload-time": file.uploaded,
    }
    if file.requires_python:
        entry["requires-python"] = file.requires_python
    if file.metadata_sha256:
        # Never also under its older name, dist-info-metadata, which crashes some pips (PEP 714).
        entry["core-metadata"] = {"sha256": file.metadata_sha256}
    if file.yanked:
        entry["yanked"] = file.yanked
    return entry


def _json(**fields: object) -> str:
    return json.dumps({"meta": {"api-version": API_VERSION}, **fields}) + "\n"
