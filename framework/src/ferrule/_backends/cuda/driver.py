"""The whole of ferrule's contact with a GPU."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from ferrule._backends.base import HostArray

FATBINS = Path(__file__).parents[2] / "_fatbins"
BLOCK = 256  # threads in every block: kBlock in common.cuh

# Passed by value, byte for byte: a NumPy scalar, or a struct as an array of one element.
Argument: TypeAlias = np.generic | HostArray


class Allocation(Protocol):
    """Device memory that lasts as long as this object."""

    @property
    def ptr(self) -> int: ...


class Driver(Protocol):
    """Calls take effect in order. Host arrays are row-major, and none is empty."""

    def allocate(self, size: int) -> Allocation: ...
    def upload(self, target: Allocation, values: HostArray) -> None: ...
    def download(self, source: Allocation, offset: int, out: HostArray) -> None: ...
    def launch(
        self, module: str, kernel: str, grid: tuple[int, int], arguments: Sequence[Argument]
    ) -> None: ...
    def synchronize(self) -> None: ...


def _unavailable(reason: str) -> RuntimeError:
    return RuntimeError(f"CUDA is not available: {reason}")


class CupyDriver:
    """Uses CuPy's memory pool, module loader and default stream, none of which compiles code."""

    def __init__(self) -> None:
        if not any(FATBINS.glob("*.fatbin")):
            raise _unavailable(
                "this is a CPU build of ferrule. Install a CUDA wheel (its version ends in "
                "+cuda12.9 or the like), or build from source with FERRULE_CUDA=1."
            )
        try:
            self._cupy = importlib.import_module("cupy")
        except ImportError as error:
            raise _unavailable(
                "CuPy could not be imported. Install the one for this build's CUDA version: "
                "pip install cupy-cuda12x, or cupy-cuda13x."
            ) from error
        self._check_device(self._cupy.cuda.runtime)
        self._modules: dict[str, Any] = {}
        self._kernels: dict[tuple[str, str], Any] = {}

    @staticmethod
    def _check_device(runtime: Any) -> None:
        try:
            runtime.getDeviceCount()  # Having none is an error too.
        except runtime.CUDARuntimeError as error:
            if runtime.driverGetVersion() == 0:
                reason = "no NVIDIA driver was found. Install one, or in Docker pass --gpus all."
            else:
                reason = f"{error}. Check the driver and the GPU with nvidia-smi."
            raise _unavailable(reason) from None

    def allocate(self, size: int) -> Any:
        return self._cupy.cuda.alloc(size)

    def upload(self, target: Any, values: HostArray) -> None:
        target.copy_from_host(values.ctypes.data, values.nbytes)

    def download(self, source: Any, offset: int, out: HostArray) -> None:
        (source + offset).copy_to_host(out.ctypes.data, out.nbytes)

    def launch(
        self, module: str, kernel: str, grid: tuple[int, int], arguments: Sequence[Argument]
    ) -> None:
        if (module, kernel) not in self._kernels:
            if module not in self._modules:
                self._modules[module] = self._cupy.RawModule(path=str(FATBINS / f"{module}.fatbin"))
            self._kernels[module, kernel] = self._modules[module].get_function(kernel)
        self._kernels[module, kernel](grid, (BLOCK,), tuple(arguments))

    def synchronize(self) -> None:
        self._cupy.cuda.runtime.deviceSynchronize()
