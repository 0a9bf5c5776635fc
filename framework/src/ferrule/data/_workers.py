"""A loader's worker processes.

They are forked, so a data set need not be picklable. Each message is a pickle in a file in memory,
whose descriptor crosses a socket, so no sender waits for its reader.
"""

from __future__ import annotations

import contextlib
import fcntl
import multiprocessing
import os
import pickle
import random
import select
import signal
import socket
import stat
import tempfile
import time
import traceback
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ferrule import _backends
from ferrule._backends.cpu import set_num_threads
from ferrule._core.generators import get_rng_state, manual_seed
from ferrule._core.pending import flush_all
from ferrule._modes import modes

_POLL_SECONDS = 0.5  # Other processes may hold a socket open, so a death need not close it.
_GRACE_SECONDS = 5  # for the batch in hand, which may hold a lock or be writing a cache


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


class TransferError(RuntimeError):
    """A worker's batch, or its error, cannot be pickled."""


_this_worker: WorkerInfo | None = None
_is_reseeded = False


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `seed` and `dataset`. Elsewhere None.

    An `IterableDataset` uses it to give each worker its own part.
    """
    return _this_worker


def is_reseeded() -> bool:
    """Whether this is a worker whose `worker_init_fn` changed the global generator."""
    return _is_reseeded


class Workers:
    """Each calls `set_up` with its number, and then `load` with each job that it is given."""

    def __init__(
        self,
        infos: Sequence[WorkerInfo],
        set_up: Callable[[int], object] | None,
        load: Callable[[Any], Any],
        timeout: float,
    ) -> None:
        self._timeout, self._unanswered = timeout, [0] * len(infos)
        self._sockets: list[socket.socket] = []
        self._processes: list[BaseProcess] = []
        self.close = weakref.finalize(self, _stop, os.getpid(), self._sockets, self._processes)
        flush_all()
        for info in infos:
            ours, theirs = socket.socketpair()
            self._sockets.append(ours)
            with theirs:
                process = multiprocessing.get_context("fork").Process(
                    target=_serve,
                    args=(theirs, os.getpid(), info, set_up, load),
                    name=f"ferrule-loader-{info.id}",
                    daemon=True,
                )
                process.start()
            self._processes.append(process)

    def __len__(self) -> int:
        return len(self._processes)

    def submit(self, number: int, job: Any) -> None:
        self._unanswered[number] += 1
        with contextlib.suppress(ConnectionError):  # `result` reports a death, in its turn.
            _send(self._sockets[number], job)

    def result(self, number: int) -> Any:
        """That of the worker's oldest job."""
        with self._answer(number) as file:
            try:
                result, error, trace = pickle.load(file)
            except Exception as cause:
                raise TransferError(f"DataLoader: cannot unpickle a worker's {cause!r}") from cause
        if error is None:
            return result
        error.add_note(f"In the DataLoader's worker {number}:\n{trace}")
        try:
            raise error
        finally:
            del error  # A cycle through this frame would keep the workers alive.

    def discard_results(self) -> None:
        for number, count in enumerate(self._unanswered):
            for _ in range(count):
                self._answer(number).close()

    def _answer(self, number: int) -> IO[bytes]:
        process, start = self._processes[number], time.monotonic()

        def is_worth_waiting() -> bool:
            if 0 < self._timeout < time.monotonic() - start:
                process.kill()
                raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds")
            return process.is_alive()

        if (file := _receive(self._sockets[number], is_worth_waiting)) is None:
            process.join(_GRACE_SECONDS)
            code = process.exitcode or 0
            how = f"by a signal ({signal.strsignal(-code)})" if code < 0 else f"with status {code}"
            raise RuntimeError(
                f"DataLoader worker (pid {process.pid}) exited unexpectedly {how}; check the "
                "machine's memory, or pass num_workers=0 to debug the data set"
            )
        self._unanswered[number] -= 1
        return file


def _send(channel: socket.socket, message: Any) -> None:
    with _scratch_file() as file:
        pickle.dump(message, file, pickle.HIGHEST_PROTOCOL)
        file.flush()
        os.lseek(file.fileno(), 0, os.SEEK_SET)
        socket.send_fds(channel, [b"."], [file.fileno()])


def _scratch_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("ferrule-loader"), "wb")
    return tempfile.TemporaryFile("wb")


def _receive(channel: socket.socket, is_sender_alive: Callable[[], bool]) -> IO[bytes] | None:
    """None if the other end has gone."""
    poll = select.poll()
    poll.register(channel, select.POLLIN)
    while not poll.poll(_POLL_SECONDS * 1000):
        if not is_sender_alive() and not poll.poll(0):
            return None
    try:
        mark, descriptors, *_ = socket.recv_fds(channel, 1, 1)
    except ConnectionError:
        return None
    if mark and not descriptors:
        raise OSError("DataLoader: too many files are open to take a batch; raise `ulimit -n`")
    return os.fdopen(descriptors[0], "rb") if mark else None


def _stop(owner: int, sockets: list[socket.socket], processes: list[BaseProcess]) -> None:
    if os.getpid() != owner:
        return
    for channel in sockets:
        with channel, contextlib.suppress(OSError):
            channel.shutdown(socket.SHUT_RDWR)
    deadline = time.monotonic() + _GRACE_SECONDS
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()


def _serve(
    channel: socket.socket,
    parent: int,
    info: WorkerInfo,
    set_up: Callable[[int], object] | None,
    load: Callable[[Any], Any],
) -> None:
    _become(info)
    while file := _receive(channel, lambda: os.getppid() == parent):
        answer: tuple[Any, Exception | None, str]
        try:
            with file:
                job = pickle.load(file)
            if set_up is not None:
                _set_up(set_up, info.id)
                set_up = None
            answer = load(job), None, ""
        except Exception as error:
            answer = None, error, traceback.format_exc()
        try:
            try:
                _send(channel, answer)
            except Exception as error:
                failure = TransferError(f"DataLoader: a worker cannot send its batch: {error}")
                _send(channel, (None, failure, answer[2]))
        except ConnectionError:
            return


def _set_up(function: Callable[[int], object], number: int) -> None:
    global _is_reseeded  # noqa: PLW0603
    before = get_rng_state().tolist()
    function(number)
    _is_reseeded = get_rng_state().tolist() != before


def _become(info: WorkerInfo) -> None:
    global _this_worker  # noqa: PLW0603
    _this_worker = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The caller gets Ctrl-C too, and stops us.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for name in vars(modes).keys() - {"grad_enabled", "autocast", "after_backward"}:
        delattr(modes, name)
    _backends.disown_gpu()
    set_num_threads(1)
    random.seed(info.seed)
    np.random.seed(np.random.SeedSequence(info.seed).generate_state(4))
    manual_seed(info.seed)
    _reopen_files()


def _reopen_files() -> None:
    """A fork shares each open file's position, so one worker's `seek` would move another's."""
    for path in list(Path("/proc/self/fd").glob("*")):
        with contextlib.suppress(OSError):
            descriptor = int(path.name)
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
            if flags & os.O_ACCMODE == os.O_RDONLY and stat.S_ISREG(os.fstat(descriptor).st_mode):
                with path.open("rb", buffering=0) as own:
                    own.seek(os.lseek(descriptor, 0, os.SEEK_CUR))
                    os.dup2(own.fileno(), descriptor, os.get_inheritable(descriptor))
