"""Finding the files that other files name."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from pathlib import Path

log = logging.getLogger("ferrule.caffe")


def places(name: str, named_in: Path) -> Iterator[Path]:
    """Caffe's paths start at the folder that it is run from. That is often one above the file."""
    yield (path := Path(name).expanduser())
    yield from (folder / path for folder in named_in.absolute().parents)


def locate(name: str, named_in: Path) -> Path | None:
    candidates = [*places(name, named_in), named_in.parent / Path(name).name] if name else []
    return next((candidate for candidate in candidates if candidate.exists()), None)


def find(name: str, named_in: Path, hint: str = "") -> Path:
    if (path := locate(name, named_in)) is None:
        raise FileNotFoundError(f"{named_in} names {name!r}, which does not exist{hint}")
    if not any(place.exists() for place in places(name, named_in)):
        log.warning("There is no %s, so %s stands in for it", name, path)
    return path
