"""Finds the Dockerfiles, templates and locks that ship with wainwright."""

from pathlib import Path

_PACKAGE = Path(__file__).parent


def resource(relative: str) -> Path:
    """The file or folder at this path in the repository, which a wheel carries under `_data`."""
    installed = _PACKAGE / "_data"
    return (installed if installed.is_dir() else _PACKAGE.parents[1]) / relative
