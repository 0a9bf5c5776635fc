"""A small, fast deep learning framework with PyTorch's names and its own CPU and CUDA kernels."""

import typing as _typing

# Tensor's methods and the ops refer to each other, and the cycle must be entered from this side.
from ferrule._tensor import Tensor

# isort: split
from ferrule import cpu, cuda, data, nn, optim
from ferrule._autograd import is_grad_enabled, no_grad
from ferrule._backends.cpu import get_num_threads, set_num_threads
from ferrule._device import device
from ferrule._dtypes import bool_ as bool
from ferrule._dtypes import float32, float64, int32, int64, uint8
from ferrule._ops.creation import from_numpy, full, manual_seed, ones, rand, randn, tensor, zeros
from ferrule._ops.linalg import matmul
from ferrule._ops.pointwise import exp, log, relu
from ferrule._ops.views import flatten

__all__ = [
    "Tensor",
    "bool",
    "cpu",
    "cuda",
    "data",
    "device",
    "exp",
    "flatten",
    "float32",
    "float64",
    "from_numpy",
    "full",
    "get_num_threads",
    "int32",
    "int64",
    "is_grad_enabled",
    "log",
    "manual_seed",
    "matmul",
    "nn",
    "no_grad",
    "ones",
    "optim",
    "rand",
    "randn",
    "relu",
    "set_num_threads",
    "tensor",
    "uint8",
    "zeros",
]

__version__: str

if not _typing.TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> str:
        # The release pipeline labels the built wheel, so only the metadata knows the full version,
        # and reading that is too slow to do at every import.
        if name == "__version__":
            from importlib.metadata import version

            return version("ferrule")
        raise AttributeError(f"module 'ferrule' has no attribute {name!r}")
