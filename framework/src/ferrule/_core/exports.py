"""Keeps count of memory that NumPy can reach, since writes made there move no write counter."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule._core.tensor import Storage


class _Export:
    """The base of an exported array and of all its views, so it dies with the last of them."""

    def __init__(self, array: NDArray[Any], storage: Storage) -> None:
        self.__array_interface__ = array.__array_interface__
        self.array, self.storage = array, storage
        storage.note_export()

    def __del__(self) -> None:
        self.storage.released += 1
        self.storage.note_change()


def export(array: NDArray[Any], storage: Storage) -> NDArray[Any]:
    """The same memory, for code outside ferrule."""
    # The interface has no name for bfloat16, which would come back as raw bytes.
    shared = np.asarray(_Export(array, storage)).view(array.dtype)
    if storage.is_linked():
        shared.flags.writeable = False
    return shared


def stamp(storage: Storage) -> int | None:
    """A number that grows when the values may have changed, or None if they can at any time."""
    return storage.version + storage.exported if storage.exported == storage.released else None
