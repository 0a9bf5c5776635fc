"""The CUDA back end's Driver, with the same .cu files compiled for the host. This is not a GPU."""

import ctypes
import os
import re
import shlex
import subprocess
import weakref
from pathlib import Path

import numpy as np

HEADER = Path(__file__).with_suffix(".h")
SOURCES = Path(__file__).parents[1] / "kernels" / "cuda"
COMPILER = shlex.split(os.environ.get("CXX", "c++"))

GUARD = 256
POISON = 0xFF  # NaN as a float, so reading a guard or unwritten memory spoils the result


def compile_for_host(source: Path, folder: Path) -> ctypes.CDLL:
    """A library with `launch_NAME` for each kernel in `source`."""
    compiler = [*COMPILER, "-std=c++20", f"-I{SOURCES}"]
    expanded = subprocess.check_output([*compiler, "-E", "-P", "-xc++", source], text=True)
    kernels = re.findall(r"__global__ void __launch_bounds__\([^)]*\) (\w+)", expanded)
    unit, library = folder / f"{source.stem}.cpp", folder / f"{source.stem}.so"
    unit.write_text(
        f'#include "{HEADER}"\n#include "{source}"\n'
        "static_assert(kBlock == host::kThreads);\n"
        + "".join(f"HOST_LAUNCHER({kernel})\n" for kernel in kernels)
    )
    # Fortified longjmp refuses to change stacks.
    flags = ["-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-U_FORTIFY_SOURCE"]
    subprocess.run([*compiler, *flags, unit, "-o", library], check=True)
    return ctypes.CDLL(str(library))


class _Argument(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_long), ("kind", ctypes.c_char))


class _Allocation:
    def __init__(self, size):
        self._block = np.full(size + 2 * GUARD, POISON, np.uint8)
        self.bytes = self._block[GUARD:-GUARD]
        self.ptr = self._block.ctypes.data + GUARD

    def guards_are_intact(self):
        return self._block[:GUARD].tobytes() == self._block[-GUARD:].tobytes() == b"\xff" * GUARD


class HostDriver:
    def __init__(self, libraries, reverse_threads=False):
        self._libraries = libraries
        self._reverse_threads = reverse_threads
        self._allocations = weakref.WeakSet()

    def allocate(self, size):
        allocation = _Allocation(size)
        self._allocations.add(allocation)
        return allocation

    def upload(self, target, values):
        assert values.flags.c_contiguous
        target.bytes[: values.nbytes] = values.reshape(-1).view(np.uint8)

    def download(self, source, offset, out):
        assert out.flags.c_contiguous
        out.reshape(-1).view(np.uint8)[:] = source.bytes[offset : offset + out.nbytes]

    def launch(self, module, kernel, grid, arguments):
        assert 0 < grid[0] < 2**31, grid
        assert 0 < grid[1] < 2**16, grid
        # CuPy would widen Python numbers to 64 bits, and takes only arrays of one element.
        assert all(isinstance(x, np.generic | np.ndarray) and x.size == 1 for x in arguments)
        values = [np.asarray(argument) for argument in arguments]
        packed = (_Argument * len(values))(
            *((x.ctypes.data, x.nbytes, x.dtype.kind.encode()) for x in values)
        )
        launcher = getattr(self._libraries[module], f"launch_{kernel}")
        launcher.restype = ctypes.c_char_p
        if error := launcher(*grid, int(self._reverse_threads), packed, len(values)):
            raise AssertionError(f"{kernel}: {error.decode()}")
        if not all(allocation.guards_are_intact() for allocation in self._allocations):
            raise AssertionError(f"{kernel}: wrote outside a buffer")

    def synchronize(self):
        """Launches have finished by the time they return."""
