"""Notices when a new process looks at a file that earlier attempts have left or deleted."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from threading import get_ident
from traceback import walk_stack
from typing import Any

import pytest

# A file's times come from a clock that advances in ticks of up to this many seconds.
_TICK = 0.01


class Leftovers:
    """Watches the rest of this process's life for files that changed from `start` to `end`."""

    def __init__(self, start: float, end: float, *, spared: Path) -> None:
        self.first: str | None = None
        self._start, self._end = start - _TICK, end
        self._spared = (str(spared), "/proc/", "/sys/")
        self._looking: set[int] = set()
        """The threads that are inside `_note`, whose own looks do not count."""
        # Python audits none of these, which find a cache, and are all that a marker file gets.
        for name in ("stat", "lstat", "access"):
            setattr(os, name, self._watched(getattr(os, name)))
        sys.addaudithook(self._audit)

    def _watched(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def watched(path: Any, *args: Any, **options: Any) -> Any:
            self._note(path)
            return original(path, *args, **options)

        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if original in able:
                able.add(watched)
        return watched

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            # Writing learns nothing of a file, unless it is refused because the file is there.
            if flags & os.O_EXCL or not flags & (os.O_WRONLY | os.O_TRUNC):
                self._note(path, if_there=bool(flags & os.O_CREAT))
        elif event in ("os.mkdir", "sqlite3.connect"):
            self._note(arguments[0], if_there=True)
        elif event == "os.remove":
            self._note(arguments[0])
        elif event == "ctypes.dlopen":  # A bare name is not looked for in the working folder.
            self._note(arguments[0], if_there=True)
        elif event in ("os.listdir", "os.scandir"):
            self._note(arguments[0] or ".", listed=True)
        elif event == "exec":  # A module is run, perhaps from its bytecode alone.
            self._note(getattr(arguments[0], "co_filename", None), loaded=True)
        elif event == "import":  # It names a file only for an extension module.
            self._note(arguments[1], loaded=True)

    def _note(
        self, path: Any, *, listed: bool = False, loaded: bool = False, if_there: bool = False
    ) -> None:
        """With `if_there`, as for what is being created, absence tells the test nothing."""
        if self.first or get_ident() in self._looking:
            return
        self._looking.add(get_ident())
        with suppress(OSError, TypeError, ValueError):  # It is absent, or no path.
            place = Path(os.fsdecode(path)).absolute()
            if os.path.lexists(place):
                left = next(filter(self._is_left, place.iterdir() if listed else [place]), None)
            else:
                left = place if not (loaded or if_there) and self._may_be_deleted(place) else None
            if left and (loaded or not _is_a_search()):
                self.first = str(left)
        self._looking.remove(get_ident())

    def _may_be_deleted(self, path: Path) -> bool:
        """All that a deletion leaves is a later time on the folder."""
        folder = next(each for each in path.parents if each.exists())
        is_spared = str(path).startswith(self._spared) or "__pycache__" in path.parts
        return not is_spared and self._start <= _changed(folder) <= self._end

    def _is_left(self, path: Path) -> bool:
        if str(path).startswith(self._spared) or "__pycache__" in path.parts:
            return False
        if not self._start <= _changed(path) <= self._end:
            return False
        # A folder's times move with each new entry, so only its entries tell whether it is new.
        if path.is_dir():
            return all(_changed(each) >= self._start for each in path.iterdir())
        return path.is_file()


def _changed(path: Path) -> float:
    return max((found := path.lstat()).st_mtime, found.st_ctime)


def _is_a_search() -> bool:
    """pytest and imports look at every file to find their own, and tempfile for a free name."""
    for frame, _ in walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        # These parts of pytest look at a file for their caller: `py.path` and `config.cache`.
        if module == "_pytest._py.path" or frame.f_code is pytest.Cache.get.__code__:
            continue
        package = module.partition(".")[0]
        if package in ("_pytest", "importlib", "tempfile"):
            return True
        if package not in sys.stdlib_module_names and package != __package__:
            break
    return False
