"""Opening HDF5 files, in which Caffe keeps both data and snapshots."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ferrule._extras import require


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """h5py has many errors for a file that is laid out otherwise. Here they become one."""
    h5py = require("h5py", "caffe", "Reading HDF5")
    with path.open("rb") as stream:
        try:
            with h5py.File(stream) as file:
                yield file
        except (AttributeError, LookupError, OSError, TypeError, ValueError) as error:
            raise ValueError(f"cannot read {path} as Caffe's HDF5 ({error})") from None
