"""A site in a folder. Writers take turns under a lock, so none meets a conflict."""

import contextlib
import io
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from wainwright.formats import layout
from wainwright.index.storage.base import Storage
from wainwright.util import files
from wainwright.util.errors import WainwrightError


@contextlib.contextmanager
def open_folder(root: Path, *, writing: bool) -> Iterator["Folder"]:
    if not writing:
        yield Folder(root.resolve())
        return
    try:
        with FileLock(root / ".lock"):
            yield Folder(root.resolve())
    except OSError as error:
        raise WainwrightError(f"cannot write the site in {root}: {error}") from None


class Folder(Storage):
    def __init__(self, root: Path) -> None:
        self._root = root

    def fetch(self, key: str) -> Path | None:
        path = Path(os.path.realpath(self._root / key))
        # Unlike Path.is_file, this also answers for a name that is too long to exist.
        found = path.is_relative_to(self._root) and os.path.isfile(path)  # noqa: PTH113
        return path if found else None

    def write(self, key: str, data: bytes) -> None:
        path = self._root / key
        if not (path.exists() and path.stat().st_size == len(data) and path.read_bytes() == data):
            self._place(key, io.BytesIO(data))

    def upload(self, key: str, source: Path, sha256: str) -> bool:
        path = self._root / key
        if path.exists():
            return files.sha256(path) == sha256
        with source.open("rb") as content:
            self._place(key, content)
        return True

    def delete(self, key: str) -> None:
        path = self._root / key
        path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            os.removedirs(path.parent)  # Stops at the first folder that is not empty.

    def _place(self, key: str, content: BinaryIO) -> None:
        # One name serves every write, so the next writer clears what a killed one left.
        path, scratch = self._root / key, self._root / ".part"
        try:
            with scratch.open("wb") as file:
                shutil.copyfileobj(content, file)
                # After a power cut, pages can be rendered again. These cannot.
                if key == layout.MANIFEST or layout.is_package(key):
                    file.flush()
                    os.fsync(file.fileno())
            path.parent.mkdir(parents=True, exist_ok=True)
            scratch.replace(path)
        except BaseException:
            scratch.unlink(missing_ok=True)
            raise
