"""The ranks of a job, and how they keep in step.

All communication happens on one thread, in the order it was asked for, because MPI makes no
progress unless something drives it. Each exchange starts with a small meeting at which every rank
says what it is about to do. Leaving is such a meeting too, so ranks that disagree stop with an
error where MPI alone would hang.
"""

from __future__ import annotations

import atexit
import math
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn, TypeVar

import numpy as np

from ferrule._backends.base import HostArray
from ferrule._core.tensor import Tensor
from ferrule._ops.creation import zeros
from ferrule.distributed import _transport

_Result = TypeVar("_Result")

_NOTICE = np.dtype([("doing", "S152"), ("numbers", np.float64, 3)])
_LONGEST_NAP = 1e-3


class World:
    def __init__(self, mpi: Any) -> None:
        self._mpi, self._comm = mpi, mpi.COMM_WORLD.Dup()
        self.rank: int = self._comm.rank
        self.size: int = self._comm.size
        self.bytes_sent = 0
        self._thread = ThreadPoolExecutor(1, "ferrule-distributed")
        self._failure: BaseException | None = None
        self._transports: dict[str, _transport.Transport] = {
            "cpu": _transport.MpiTransport(mpi, self._comm)
        }
        if self.size > 1:
            self._end_with_this_process()

    def start(self, job: Callable[..., _Result], *args: Any) -> Future[_Result]:
        """Queues a job for the communication thread. The methods below are only for jobs."""

        def run() -> _Result:
            if self._failure is not None:
                raise self._failure
            try:
                return job(*args)
            except BaseException as error:
                self._failure = error  # The other ranks are now out of step for good.
                raise

        return self._thread.submit(run)

    def run(self, job: Callable[..., _Result], *args: Any) -> _Result:
        return self.start(job, *args).result()

    def meet(self, doing: str, *numbers: float) -> HostArray:
        """Waits until every rank is `doing` this. Returns a row for each number, of up to three."""
        own, notices = np.zeros(1, _NOTICE), np.empty(self.size, _NOTICE)
        own["doing"], own["numbers"][0, : len(numbers)] = doing, numbers
        request = self._comm.Iallgather(own.view(np.uint8), notices.view(np.uint8))
        started = time.monotonic()
        # MPI's own wait spins, and would take the processor from the backward pass.
        while not request.Test():
            time.sleep(min((time.monotonic() - started) / 50, _LONGEST_NAP))
        if (notices["doing"] != own["doing"]).any():
            raise RuntimeError(_disagreement(notices["doing"]))
        return notices["numbers"].T[: len(numbers)]

    def sum_(self, vector: Tensor) -> Tensor:
        self._sending(vector).sum_(vector)
        return vector

    def gather(self, vector: Tensor) -> Tensor:
        rows = zeros(self.size, len(vector), dtype=vector.dtype, device=vector.device)
        self._sending(vector).gather_(rows, vector)
        return rows

    def broadcast_(self, vector: Tensor, source: int) -> Tensor:
        self._sending(vector, counts=source == self.rank).broadcast_(vector, source)
        return vector

    def exchange(self, rows: HostArray, counts: HostArray) -> tuple[HostArray, HostArray]:
        """Deals out host rows in order, `counts[r]` to rank r. Returns what came, likewise."""
        counts = counts.astype(np.int64)
        self._comm.Alltoall(counts, incoming := np.empty_like(counts))
        received = np.empty((incoming.sum(), *rows.shape[1:]), rows.dtype)
        size = rows.itemsize * math.prod(rows.shape[1:])
        ends = ((np.ascontiguousarray(rows), counts), (received, incoming))
        self._comm.Alltoallv(
            *([x.reshape(-1).view(np.uint8), (n * size).tolist()] for x, n in ends)
        )
        self.bytes_sent += rows.nbytes
        return received, incoming

    def _sending(self, vector: Tensor, counts: bool = True) -> _transport.Transport:
        device = vector._array.device
        if device not in self._transports:
            self._transports[device] = _transport.for_gpus(self._comm)
        self.bytes_sent += counts * len(vector) * vector.dtype.itemsize
        return self._transports[device]

    def _end_with_this_process(self) -> None:
        report, owner = sys.excepthook, os.getpid()

        def on_exception(*error: Any) -> None:
            report(*error)
            if os.getpid() == owner:
                self._abort("raised the exception above")

        def on_exit() -> None:
            if os.getpid() == owner:
                self._leave()

        sys.excepthook = on_exception
        atexit.register(on_exit)

    def _leave(self) -> None:
        """Python has joined the communication thread by now."""
        if self._failure is not None:
            self._abort(f"could not communicate: {self._failure}")
        try:
            if not self._mpi.Is_finalized():
                self.meet("exiting")
        except RuntimeError as error:
            self._abort(f"left early: {error}")

    def _abort(self, reason: str) -> NoReturn:
        try:
            print(f"ferrule: ending the job, as rank {self.rank} {reason}", file=sys.stderr)
            sys.stderr.flush()
            sys.stdout.flush()
            time.sleep(0.2)  # mpiexec drops the output that it has not yet passed on.
        finally:
            self._mpi.COMM_WORLD.Abort(1)
            os._exit(1)  # MPICH's Abort can return.


def _disagreement(doings: HostArray) -> str:
    ranks = defaultdict(list)
    for rank, doing in enumerate(doings):
        ranks[doing.decode()].append(str(rank))
    lines = [f"\n  rank {', '.join(names)}: {doing}" for doing, names in ranks.items()]
    return f"the ranks must make the same calls in the same order, but got to:{''.join(lines)}"
