"""Turns values into kernel arguments, laid out as the types in kernels/cuda declare them."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ferrule import _dtypes
from ferrule._backends.cuda.array import DeviceArray, Signature
from ferrule._dtypes import DType, bfloat16, bool_, float16, float32, float64, int32, int64
from ferrule._layout import Order, Shape, Window, merge_dims

MAX_DIMS = 8
# As in optimisers.cu.
MAX_TENSORS, ROLES, CHUNK = 48, 5, 4096
# As in packs.cuh: the floats that a thread moves at once, and the limit of its indices.
PACK, DENSE_LIMIT = 4, 2**31

# The members of a struct, all of which are 64-bit integers.
Fields: TypeAlias = tuple[int, ...]
Signatures: TypeAlias = tuple[tuple[Signature, ...], ...]

DTYPES = (*_dtypes.ALL, bfloat16())
FLOATS = (float16, bfloat16(), float32)  # those that are computed in float32
# The type that kernels compute in, for each dtype.
COMPUTED_AS = dict.fromkeys(DTYPES, "Index") | dict.fromkeys(FLOATS, "float") | {float64: "double"}

_TENSOR_LIST_FIELDS = 1 + ROLES + MAX_TENSORS * (2 + ROLES)
_remembered = functools.lru_cache(maxsize=1024)
_TYPE_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}


class Parameter(NamedTuple):
    format: str  # for `struct`. An array's address comes first.
    kind: str  # as NumPy names them, with "u" for a pointer
    fields: Callable[[Any], Sequence[Any]]

    @property
    def size(self) -> int:
        return struct.calcsize(self.format)

    @property
    def alignment(self) -> int:
        return struct.calcsize(self.format[-1])


def _scalar(code: str) -> Parameter:
    dtype = np.dtype(code)
    return Parameter(code, dtype.kind, lambda value: (dtype.type(value).item(),))


def _struct(count: int) -> Parameter:
    return Parameter(f"{count}q", "V", tuple)


def _require(dtype: DType, dtypes: Collection[DType]) -> None:
    """Another type would be misread, and perhaps read past its end."""
    if dtype not in dtypes:
        raise TypeError(f"expected {' or '.join(map(str, dtypes))} on CUDA, got {dtype}")


def _address(x: DeviceArray, dtypes: Collection[DType]) -> int:
    _require(x.dtype, dtypes)
    return x.address


def _pointer(*dtypes: DType) -> Parameter:
    return Parameter("q", "u", lambda x: (_address(x, dtypes) if x else 0,))


def _buffer(*dtypes: DType) -> Parameter:
    def fields(x: DeviceArray | None) -> Fields:
        if x is None:
            return 0, 0
        is_value = getattr(x.memory, "is_value", False)
        return _address(x, dtypes), _TYPE_CODES[x.dtype] | is_value << 32

    return Parameter("2q", "V", fields)


def divisor(size: int) -> Fields:
    """A `Divisor`."""
    reciprocal = (2**64 - 1) // max(size, 1)
    return size, reciprocal - (reciprocal >> 63 << 64)


def dropout(probability: float) -> tuple[int, float]:
    """The least random word that keeps an element, and what it is then multiplied by."""
    return int(probability * 2**32), 1 / (1 - probability)


def _walk_fields(arrays: int) -> int:
    return 2 + MAX_DIMS * (2 + arrays)


PARAMETERS = {
    "int": _scalar("i"),
    "Index": _scalar("q"),
    "float": _scalar("f"),
    "double": _scalar("d"),
    "bool*": _pointer(bool_),
    "int*": _pointer(int32),
    "Index*": _pointer(int64),
    "float*": _pointer(float32),
    "Floats": _buffer(*FLOATS),
    "Untyped": _buffer(*DTYPES),
    **{
        f"Buffer<{name}>": _buffer(*(dtype for dtype in COMPUTED_AS if COMPUTED_AS[dtype] == name))
        for name in ("float", "double", "Index")
    },
    **{f"Walk<{arrays}>": _struct(_walk_fields(arrays)) for arrays in (1, 2, 3, 4)},
    "Split": _struct(2 * _walk_fields(1) + 1),
    "Scatter": _struct(_walk_fields(4) + 5),
    "Attention": _struct(27),
    "Scan": _struct(4),
    "Divisor": _struct(2),
    "Window": _struct(23),
    "RangeCheck": _struct(2),
    "Columns": _struct(6),
    "Sweep": _struct(4),
    "Step": _struct(4),
    "TensorList": _struct(_TENSOR_LIST_FIELDS),
}


def _merged(shape: Shape, order: Order | None, steps: Sequence[Shape]) -> list[tuple[int, Shape]]:
    if order:
        shape, *steps = (tuple(sizes[dim] for dim in order) for sizes in (shape, *steps))
    dims = merge_dims(shape, *steps) if 0 not in shape else []
    if len(dims) > MAX_DIMS:
        raise RuntimeError(
            f"CUDA kernels take at most {MAX_DIMS} dimensions that are apart in memory, "
            f"but shape {shape} with these strides has {len(dims)}"
        )
    return dims or [(1, (0,) * len(steps))]


def _walk(count: int, dims: list[tuple[int, Shape]]) -> Fields:
    padded = dims + [(1, (0,) * len(dims[0][1]))] * (MAX_DIMS - len(dims))
    sizes = (field for size, _ in padded for field in divisor(size))
    by_array = zip(*(steps for _, steps in padded), strict=True)
    return count, len(dims), *sizes, *(step for steps in by_array for step in steps)


@_remembered
def walk(shape: Shape, order: Order | None, *steps: Shape) -> Fields:
    """A `Walk` that visits the dimensions in this order, row-major by default."""
    return _walk(math.prod(shape), _merged(shape, order, steps))


def is_packable(x: DeviceArray) -> bool:
    """Whether the dense path can start where it does, and reach its end."""
    reach = sum((size - 1) * step for size, step in zip(x.shape, x.steps, strict=True))
    is_aligned = not any(x.strides) or x.address % (PACK * x.dtype.itemsize) == 0
    return x.dtype in FLOATS and is_aligned and max(reach, x.size) < DENSE_LIMIT


def dense_walk(order: Order, *arrays: DeviceArray) -> Fields | None:
    """A `Walk` in packs, if the first array is in such runs, and the others too or broadcast."""
    (size, inner), *outer = _merged(arrays[0].shape, order, [x.steps for x in arrays])
    if size % PACK or inner[0] != 1 or max(inner) > 1 or not all(map(is_packable, arrays)):
        return None
    if any(
        step * unit % PACK for _, steps in outer for step, unit in zip(steps, inner, strict=True)
    ):
        return None
    return _walk(arrays[0].size // PACK, [(size // PACK, tuple(PACK * n for n in inner)), *outer])


@_remembered
def window(sliding: Window, batch: int, channels: int, size: Shape) -> Fields:
    """A `Window` over images of this height and width."""
    fields = sliding.kernel, sliding.stride, sliding.padding, sliding.dilation
    y, x = (
        (*(field for n in slide[:4] for field in divisor(n)), *slide[4:])
        for slide in zip(size, sliding.output_size(size), *fields, strict=True)
    )
    return batch, *divisor(channels), *y, *x


def signatures(roles: Sequence[Sequence[DeviceArray]]) -> Signatures:
    return tuple([tuple([x.signature or x.signed() for x in role]) for role in roles])


@functools.lru_cache(maxsize=256)
def _blank_tensor_list(roles: Signatures) -> Fields:
    """With no addresses."""
    fields, chunks = [0] * _TENSOR_LIST_FIELDS, 0
    for at, role in enumerate([*roles, *[()] * (ROLES - len(roles))]):
        dtype = role[0].dtype if role and role[0].dtype in FLOATS else float32
        fields[1 + at] = _TYPE_CODES[dtype]
        for x in role:
            _require(x.dtype, [dtype])
    for at, x in zip(range(1 + ROLES, len(fields), 2 + ROLES), roles[0], strict=False):
        chunks += -(-math.prod(x.shape) // CHUNK)
        fields[at : at + 2] = math.prod(x.shape), chunks
    return chunks, *fields[1:]


def tensor_list(roles: Sequence[Sequence[DeviceArray]]) -> Fields:
    """A `TensorList`, which starts with its number of chunks. A role that is not used is empty."""
    fields, entry = list(_blank_tensor_list(signatures(roles))), 2 + ROLES
    for at, role in enumerate(roles, 3 + ROLES):
        if role:
            fields[at : at + len(roles[0]) * entry : entry] = [
                x.memory.ptr + x.offset for x in role
            ]
    return tuple(fields)


def step(batch: int, units: int, time: int, lengths: DeviceArray | None) -> Fields:
    """A `Step` of a recurrent layer."""
    return batch, units, time, _address(lengths, [int64]) if lengths else 0
