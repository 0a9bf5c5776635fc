"""New tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ferrule import _checks, _dtypes, _tensor
from ferrule._device import DeviceLike, device_type
from ferrule._dispatch import dispatch
from ferrule._dtypes import DType, Scalar
from ferrule._layout import Shape

if TYPE_CHECKING:
    from ferrule._tensor import Tensor


class _Random:
    # Made on first use, since NumPy imports its random module lazily.
    generator: np.random.Generator | None = None


def manual_seed(seed: int) -> None:
    """Seeds `rand`, `randn` and the initial weights of layers, which are alike on every device."""
    _Random.generator = np.random.default_rng(_checks.integer("manual_seed", "seed", seed) % 2**64)


def generator() -> np.random.Generator:
    if _Random.generator is None:
        _Random.generator = np.random.default_rng()
    return _Random.generator


def tensor(
    data: Any,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A copy of `data`. Arrays and tensors keep their dtype; Python floats become float32."""
    if isinstance(data, _tensor.Tensor):
        data, device = data._read(), device or data.device
    values = np.asarray(data)
    if dtype is None:
        from_python = values.dtype.kind == "f" and not isinstance(data, np.ndarray | np.generic)
        dtype = _dtypes.float32 if from_python else values.dtype.newbyteorder("=")
    values = values.astype(_dtypes.checked("tensor", dtype), copy=False)
    (out,) = dispatch("upload", values, device=device_type(device))
    return out.requires_grad_() if requires_grad else out


def from_numpy(ndarray: NDArray[Any]) -> Tensor:
    """A tensor that shares the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, got {type(ndarray).__name__}")
    size = _dtypes.checked("from_numpy", ndarray.dtype).itemsize
    if not ndarray.flags.aligned or any(step < 0 or step % size for step in ndarray.strides):
        raise ValueError(
            f"from_numpy: cannot share an array that is reversed or misaligned (its strides are "
            f"{ndarray.strides}); copy it with ferrule.tensor()"
        )
    return _tensor.Tensor._wrap(ndarray.view(np.ndarray))


def scalar(op: str, value: object) -> Scalar:
    """`value` as a Python number."""
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, int | float):
        raise TypeError(f"{op}: expected a number, got {type(value).__name__}")
    return value


def _shape(op: str, size: Sequence[int | Sequence[int]]) -> Shape:
    shape = _checks.integers(op, "sizes", size)
    if min(shape, default=0) < 0:
        raise ValueError(f"{op}: sizes cannot be negative, got {shape}")
    return shape


def full(
    size: Sequence[int],
    fill_value: Scalar,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    value = scalar("full", fill_value)
    dtype = _dtypes.of_scalar(value) if dtype is None else _dtypes.checked("full", dtype)
    (out,) = dispatch("full", _shape("full", (size,)), dtype, value, device=device_type(device))
    return out.requires_grad_() if requires_grad else out


def zeros(
    *size: int | Sequence[int],
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    return full(_shape("zeros", size), 0.0, dtype=dtype, device=device, requires_grad=requires_grad)


def ones(
    *size: int | Sequence[int],
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    return full(_shape("ones", size), 1.0, dtype=dtype, device=device, requires_grad=requires_grad)


def _random_dtype(op: str, dtype: DType | None) -> DType:
    dtype = _dtypes.float32 if dtype is None else _dtypes.checked(op, dtype)
    if dtype.kind != "f":
        raise TypeError(f"{op}: dtype must be float32 or float64, got {dtype}")
    return dtype


def rand(
    *size: int | Sequence[int],
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform on [0, 1)."""
    values = generator().random(_shape("rand", size), _random_dtype("rand", dtype))
    return tensor(values, device=device, requires_grad=requires_grad)


def randn(
    *size: int | Sequence[int],
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal, with mean 0 and variance 1."""
    values = generator().standard_normal(_shape("randn", size), _random_dtype("randn", dtype))
    return tensor(values, device=device, requires_grad=requires_grad)
