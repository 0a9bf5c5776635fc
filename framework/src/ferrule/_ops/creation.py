"""New tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule import _backends, _dtypes
from ferrule._core import checks
from ferrule._core.devices import DeviceLike, device_type
from ferrule._core.dispatch import dispatch
from ferrule._core.generators import Generator, random_tensor, standard_normal
from ferrule._core.strides import follow_layout, note_order
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS, DType, Scalar
from ferrule._layout import Shape, elementwise_order, is_descending
from ferrule._modes import modes
from ferrule._ops.aliasing import laid_out_like
from ferrule._ops.copies import cast, copy, keep_layout, to

__all__ = [
    "arange",
    "empty",
    "eye",
    "from_numpy",
    "full",
    "full_like",
    "linspace",
    "ones",
    "ones_like",
    "rand",
    "randn",
    "tensor",
    "zeros",
    "zeros_like",
]


_PYTHON_NUMBERS = {bool: _dtypes.bool_, int: _dtypes.int64, float: _dtypes.float32}


def _numbers(data: Any, found: set[DType]) -> Any:
    """`data` for NumPy, in which a tensor is one number. Adds its values' dtypes to `found`."""
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        if (kinds := set(map(type, data))) <= _PYTHON_NUMBERS.keys():
            found.update(_PYTHON_NUMBERS[kind] for kind in kinds)
            return data
        return [_numbers(item, found) for item in data]
    if isinstance(data, Tensor):
        if data.numel() != 1:
            raise ValueError(
                f"tensor: a tensor in a list stands for one number, but got shape {data.shape}; "
                "join tensors with stack()"
            )
        found.add(data.dtype)
        return data.item()
    if isinstance(data, int | float) and not isinstance(data, np.generic):
        found.add(_dtypes.of_scalar(data))
        return data
    values = np.asarray(data)
    if values.dtype.kind in "OSU" and not isinstance(data, np.ndarray):
        raise TypeError(f"tensor: expected numbers, got {type(data).__name__}")
    found.add(values.dtype.newbyteorder("="))
    return values


def _common_dtype(found: set[DType]) -> DType:
    if len(found) > 1:
        return _dtypes.promote(*((_dtypes.checked("tensor", one), 2) for one in found))
    return found.pop() if found else _dtypes.float32


def tensor(
    data: Any,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A copy of `data`. Arrays and tensors keep their dtype; Python floats become float32."""
    if isinstance(data, Tensor):
        dtype = data.dtype if dtype is None else _dtypes.checked("tensor", dtype)
        out = to(follow_layout(copy(data.detach(), dtype, tuple(range(data.ndim))), data), device)
        return out.requires_grad_() if requires_grad else out
    found: set[DType] = set()
    data = _numbers(data, found)
    if dtype is None:
        dtype = _common_dtype(found)
    values = np.asarray(data, _dtypes.checked("tensor", dtype))
    (out,) = dispatch("upload", values, device=device_type(device))
    if isinstance(data, np.ndarray) and not data.flags.c_contiguous:
        note_order(
            out, elementwise_order(data.shape, ((data.shape, tuple(map(abs, data.strides))),))
        )
    return out.requires_grad_() if requires_grad else out


def is_shareable(array: NDArray[Any]) -> bool:
    steps_fit = all(step >= 0 and not step % array.itemsize for step in array.strides)
    return array.flags.aligned and steps_fit


def from_numpy(ndarray: NDArray[Any]) -> Tensor:
    """A tensor that shares the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, got {type(ndarray).__name__}")
    _dtypes.checked("from_numpy", ndarray.dtype)
    if not is_shareable(ndarray):
        raise ValueError(
            f"from_numpy: cannot share an array that is reversed or misaligned (its strides are "
            f"{ndarray.strides}); copy it with ferrule.tensor()"
        )
    out = Tensor._wrap(ndarray.view(np.ndarray))
    out._storage.note_export()  # for good
    keep_layout(out)
    out._storage.is_plain = is_descending(ndarray.strides)
    return out


def _number(op: str, value: Scalar | Tensor) -> Scalar:
    return checks.scalar(op, value.item() if isinstance(value, Tensor) else value)


def full(
    size: Sequence[int],
    fill_value: Scalar | Tensor,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """One value everywhere, which also gives the default dtype."""
    value = _number("full", fill_value)
    dtype = _dtypes.of_scalar(value) if dtype is None else _dtypes.checked("full", dtype)
    checks.fitting("full", value, dtype)
    return _full(checks.shape("full", (size,)), value, dtype, device, requires_grad)


def _full(
    shape: Shape, value: Scalar, dtype: DType | None, device: DeviceLike | None, requires_grad: bool
) -> Tensor:
    dtype = _dtypes.float32 if dtype is None else _dtypes.checked("full", dtype)
    (out,) = dispatch("full", shape, dtype, value, device=device_type(device))
    return out.requires_grad_() if requires_grad else out


def zeros(
    *size: int | Sequence[int],
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Zeros, by default of float32."""
    return _full(checks.shape("zeros", size), 0.0, dtype, device, requires_grad)


def ones(
    *size: int | Sequence[int],
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Ones, by default of float32."""
    return _full(checks.shape("ones", size), 1.0, dtype, device, requires_grad)


def _float_dtype(op: str, dtype: DType | None) -> DType:
    dtype = _dtypes.float32 if dtype is None else _dtypes.checked(op, dtype)
    if dtype.char not in FLOATS:
        raise TypeError(f"{op}: dtype must be float16, bfloat16, float32 or float64, got {dtype}")
    return dtype


def _uniform(rng: np.random.Generator, shape: Shape, dtype: DType) -> Any:
    if dtype.char in _dtypes.HALVES:  # Rounding a wider number could reach 1.
        steps = 2048 if dtype == _dtypes.float16 else 256
        return rng.integers(steps, size=shape) / steps
    return rng.random(shape, dtype)


def rand(
    *size: int | Sequence[int],
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform on [0, 1)."""
    shape, kind = checks.shape("rand", size), _float_dtype("rand", dtype)
    out = random_tensor(lambda rng: _uniform(rng, shape, kind), kind, device, generator)
    return out.requires_grad_() if requires_grad else out


def randn(
    *size: int | Sequence[int],
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal, with mean 0 and variance 1."""
    shape, kind = checks.shape("randn", size), _float_dtype("randn", dtype)
    wide = _dtypes.wide(kind)
    out = random_tensor(lambda rng: standard_normal(rng, shape, wide), kind, device, generator)
    return out.requires_grad_() if requires_grad else out


def empty(*size: int | Sequence[int], **options: Any) -> Tensor:
    """For code that fills the tensor itself. It holds zeros, which costs little more."""
    return zeros(checks.shape("empty", size), **options)


def full_like(input: Tensor, fill_value: Scalar, **options: Any) -> Tensor:
    """`full` with the shape of `input`, and by default its dtype and device."""
    options = checks.like("full_like", input, options)
    return laid_out_like(full(input.shape, fill_value, **options), input)


def zeros_like(input: Tensor, **options: Any) -> Tensor:
    """`zeros` with the shape of `input`, and by default its dtype and device."""
    return full_like(input, 0, **checks.like("zeros_like", input, options))


def ones_like(input: Tensor, **options: Any) -> Tensor:
    """`ones` with the shape of `input`, and by default its dtype and device."""
    return full_like(input, 1, **checks.like("ones_like", input, options))


def new_full(input: Tensor, size: Sequence[int], fill_value: Scalar, **options: Any) -> Tensor:
    """`full`, by default with this tensor's dtype and device."""
    return full(size, fill_value, **checks.like("new_full", input, options))


def new_zeros(input: Tensor, *size: int | Sequence[int], **options: Any) -> Tensor:
    """`zeros`, by default with this tensor's dtype and device."""
    return new_full(input, checks.shape("new_zeros", size), 0, **options)


def new_ones(input: Tensor, *size: int | Sequence[int], **options: Any) -> Tensor:
    """`ones`, by default with this tensor's dtype and device."""
    return new_full(input, checks.shape("new_ones", size), 1, **options)


def new_tensor(input: Tensor, data: Any, **options: Any) -> Tensor:
    """`tensor`, by default with this tensor's dtype and device."""
    return tensor(data, **checks.like("new_tensor", input, options))


def arange(
    start: Scalar = 0,
    end: Scalar | None = None,
    step: Scalar = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """From `start` up to but not including `end`; also `arange(end)`. Integers give int64."""
    given = (0, start, step) if end is None else (start, end, step)
    start, end, step = [_number("arange", x) for x in given]
    if not step or not math.isfinite((end - start) / step):
        raise ValueError(f"arange: cannot go from {start} to {end} in steps of {step}")
    whole = isinstance(start, int) and isinstance(end, int) and isinstance(step, int)
    if dtype is not None and _dtypes.category(np.dtype(dtype)) < 2 and (start % 1 or step % 1):
        raise ValueError(f"arange: {dtype} values cannot start at {start} with steps of {step}")
    count = -((start - end) // step) if whole else math.ceil((end - start) / step)
    target = device_type(device)
    if (
        whole
        and max(abs(start), abs(end), abs(step)) < 2**62
        and not (modes.tracer or modes.recorder)  # To a graph, it is a constant.
        and _backends.get(target).fuses("arange", _dtypes.int64)
    ):
        (out,) = dispatch("arange", int(start), int(step), max(count, 0), device=target)
        out = out if dtype is None else cast(out, _dtypes.checked("arange", dtype))
        return out.requires_grad_() if requires_grad else out
    values: NDArray[Any] = np.arange(count, dtype=np.int64 if whole else np.float64)
    if step != 1:
        values *= step
    if start:
        values += start
    if dtype is None:
        dtype = _dtypes.int64 if whole else _dtypes.float32
    return tensor(values, dtype=dtype, device=device, requires_grad=requires_grad)


def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`steps` evenly spaced values, with both ends among them."""
    (count,) = checks.shape("linspace", (checks.integer("linspace", "steps", steps),))
    values = np.linspace(checks.scalar("linspace", start), checks.scalar("linspace", end), count)
    dtype = _dtypes.float32 if dtype is None else dtype
    return tensor(values, dtype=dtype, device=device, requires_grad=requires_grad)


def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    rows, columns = checks.shape("eye", (n, n if m is None else m))
    values = np.eye(
        rows, columns, dtype=_dtypes.checked("eye", _dtypes.float32 if dtype is None else dtype)
    )
    return tensor(values, device=device, requires_grad=requires_grad)
