"""Printing the log of `ferrule.caffe`."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class _Console(logging.StreamHandler):  # type: ignore[type-arg]
    def handleError(self, record: logging.LogRecord) -> None:
        """Ctrl-C ends the `tee` that reads the log too, and there is still a snapshot to take."""
        if isinstance(sys.exception(), BrokenPipeError):
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self.stream.fileno())
        else:
            super().handleError(record)


@contextmanager
def reporting() -> Iterator[None]:
    """Prints the log, and makes messages of the other errors that a user can cause."""
    progress, warnings = _Console(sys.stdout), _Console(sys.stderr)
    progress.addFilter(lambda record: record.levelno < logging.WARNING)
    warnings.setLevel(logging.WARNING)
    log = logging.getLogger("ferrule.caffe")
    before, log.handlers = (log.handlers, log.level), [progress, warnings]
    log.setLevel(logging.INFO)
    try:
        yield
    except (IndexError, MemoryError, ModuleNotFoundError) as error:
        raise RuntimeError(str(error) or "out of memory") from error
    finally:
        log.handlers = before[0]
        log.setLevel(before[1])
