"""How tensors travel between ranks: through MPI on the CPU, and through NCCL on GPUs."""

from __future__ import annotations

from typing import Any, Protocol, cast

import numpy as np

from ferrule import _backends
from ferrule._backends.base import HostArray
from ferrule._backends.cuda import settings
from ferrule._core.pending import flush_for
from ferrule._core.tensor import Tensor
from ferrule._dtypes import HALVES


class Transport(Protocol):
    """Every rank makes the same call, with dense vectors. It returns when the result is there."""

    def sum_(self, vector: Tensor) -> None:
        """Leaves the sum over all ranks in `vector`: floats, int32 or int64."""

    def gather_(self, rows: Tensor, vector: Tensor) -> None:
        """Fills row r of the dense matrix `rows` with rank r's vector."""

    def broadcast_(self, vector: Tensor, source: int) -> None: ...


class MpiTransport:
    def __init__(self, mpi: Any, comm: Any) -> None:
        self._mpi, self._comm = mpi, comm

    def sum_(self, vector: Tensor) -> None:
        if vector.dtype.char in HALVES:
            self._sum_halves(vector.numpy())
        else:
            self._comm.Allreduce(self._mpi.IN_PLACE, vector.numpy())

    def _sum_halves(self, values: HostArray) -> None:
        """MPI cannot add halves. Each rank adds one slice, in float32, and hands it round."""
        ranks = self._comm.size
        slices = np.pad(values, (0, -len(values) % ranks)).reshape(ranks, -1)
        received = np.empty_like(slices)
        self._comm.Alltoall(_bytes(slices), _bytes(received))
        with np.errstate(all="ignore"):
            total = received.sum(0, np.float32).astype(values.dtype)
        self._comm.Allgather(_bytes(total), _bytes(slices))
        values[:] = slices.reshape(-1)[: len(values)]

    def gather_(self, rows: Tensor, vector: Tensor) -> None:
        self._comm.Allgather(_bytes(vector.numpy()), _bytes(rows.numpy()))

    def broadcast_(self, vector: Tensor, source: int) -> None:
        self._comm.Bcast(_bytes(vector.numpy()), source)


def _bytes(values: HostArray) -> HostArray:
    return values.reshape(-1).view(np.uint8)


class NcclTransport:
    """Works on a stream of its own, so that the backward pass goes on meanwhile.

    `cuda` is `cupy.cuda`, `nccl` is `cupy.cuda.nccl`, and `comm` is the MPI communicator.
    """

    def __init__(self, cuda: Any, nccl: Any, comm: Any) -> None:
        self._cuda, self._nccl = cuda, nccl
        key = np.frombuffer(nccl.get_unique_id(), np.uint8).copy()
        comm.Bcast(key, 0)
        self._comm = nccl.NcclCommunicator(comm.size, key.tobytes(), comm.rank)
        self._stream = cuda.Stream(non_blocking=True)

    def sum_(self, vector: Tensor) -> None:
        dtype, at = getattr(self._nccl, f"NCCL_{vector.dtype.name.upper()}"), _address(vector)
        self._run(self._comm.allReduce, at, at, len(vector), dtype, self._nccl.NCCL_SUM)

    def gather_(self, rows: Tensor, vector: Tensor) -> None:
        self._run(self._comm.allGather, _address(vector), _address(rows), *self._as_bytes(vector))

    def broadcast_(self, vector: Tensor, source: int) -> None:
        at = _address(vector)
        self._run(self._comm.broadcast, at, at, *self._as_bytes(vector), source)

    def _as_bytes(self, vector: Tensor) -> tuple[int, int]:
        return len(vector) * vector.dtype.itemsize, self._nccl.NCCL_UINT8

    def _run(self, collective: Any, *args: int) -> None:
        self._stream.wait_event(self._cuda.get_current_stream().record())
        collective(*args, self._stream.ptr)
        self._stream.synchronize()


def _address(tensor: Tensor) -> int:
    flush_for(written=[tensor])
    _backends.get(tensor._array.device).submit()
    return int(cast(Any, tensor._array).address)


def for_gpus(comm: Any) -> Transport:
    from cupy import cuda
    from cupy.cuda import nccl

    if not nccl.available:
        raise RuntimeError(
            "ferrule.distributed needs NCCL for tensors on a GPU: pip install "
            f"nvidia-nccl-cu{cuda.runtime.runtimeGetVersion() // 1000}"
        )
    cuda.runtime.setDevice(settings.gpu)  # Each thread starts on GPU 0.
    return NcclTransport(cuda, nccl, comm)
