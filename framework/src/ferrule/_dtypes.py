"""Element types, which are NumPy's and ml_dtypes' bfloat16, and PyTorch's rules for mixing them."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
Scalar: TypeAlias = bool | int | float
NUMBERS = (int, float, np.generic)

bool_: DType = np.dtype(np.bool_)
uint8: DType = np.dtype(np.uint8)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
float16: DType = np.dtype(np.float16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)

# All but bfloat16.
ALL = (bool_, uint8, int8, int16, int32, int64, float16, float32, float64)
# Sets of `dtype.char`. Test that and not `dtype.kind`, which is "V" for bfloat16.
BFLOAT16, HALVES, FLOATS = "E", "eE", "eEfd"
_SUPPORTED = dict(zip(ALL, ALL, strict=True))
_RANGES = {t: (np.iinfo(t).min, np.iinfo(t).max) for t in ALL if t.kind in "iu"}


@functools.cache
def bfloat16() -> DType:
    """Waits to be asked for, since importing ml_dtypes can take longer than importing ferrule."""
    import ml_dtypes

    found: DType = np.dtype(ml_dtypes.bfloat16)
    return found


class dtype:
    """A tensor's element type. It equals NumPy's of the same name, and serves wherever that does.

    Attributes:
        is_floating_point: Whether it is float16, bfloat16, float32 or float64.
        is_signed: Whether it holds negative numbers.
        is_complex: Always false.
        itemsize: Bytes in an element.
    """

    __module__ = "ferrule"
    __slots__ = (
        "char",
        "dtype",
        "is_complex",
        "is_floating_point",
        "is_signed",
        "itemsize",
        "kind",
    )

    dtype: DType  # NumPy converts any object that has this.
    char: str
    kind: str
    itemsize: int
    is_floating_point: bool
    is_signed: bool
    is_complex: bool

    def __new__(cls, like: Any) -> Any:
        return public[np.dtype(bfloat16() if like == "bfloat16" else like)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.dtype, name)

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) not in _UNEQUAL and self.dtype == other)

    def __ne__(self, other: object) -> bool:
        return self is not other and (type(other) in _UNEQUAL or self.dtype != other)

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __str__(self) -> str:
        return self.dtype.name

    def __repr__(self) -> str:
        return f"ferrule.{self}"

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (str(self),)


_PUBLIC = dtype  # for functions with a parameter of that name
_UNEQUAL = frozenset({dtype, type(None)})  # To NumPy, None is a name for float64.


class _Public(dict[DType, Any]):
    def __missing__(self, key: DType) -> Any:
        made = object.__new__(dtype)
        made.dtype = plain = np.dtype(key)
        made.char, made.kind, made.itemsize = plain.char, plain.kind, plain.itemsize
        made.is_floating_point, made.is_complex = plain.char in FLOATS, False
        made.is_signed = plain.kind not in "bu"
        return self.setdefault(plain, made)


# The one `dtype` for each of NumPy's, whose class takes no new attributes. Back ends get NumPy's.
public = _Public()


class FloatInfo(NamedTuple):
    """These are Python's floats, so that arithmetic on them does not round to the dtype."""

    bits: int
    eps: float
    max: float
    min: float
    tiny: float
    smallest_normal: float
    resolution: float


@functools.cache
def finfo(dtype: Any = float32) -> FloatInfo:
    """The limits of a floating point dtype: `eps`, `max`, `min`, `tiny` and `bits`."""
    limits: Any = np.finfo
    if np.dtype(dtype).char == BFLOAT16:
        from ml_dtypes import finfo as limits
    found = limits(dtype)
    return FloatInfo(found.bits, *(float(getattr(found, name)) for name in FloatInfo._fields[1:]))


def wide(dtype: DType) -> DType:
    """The type for sums and statistics, which 16 bits would overflow or round away."""
    return float32 if dtype.char in HALVES else dtype


def is_supported(dtype: DType) -> bool:
    return dtype in _SUPPORTED or (dtype.char == BFLOAT16 and dtype == bfloat16())


def checked(op: str, dtype: Any) -> DType:
    """`dtype` as one that tensors can have."""
    found: DType = dtype.dtype if type(dtype) is _PUBLIC else np.dtype(dtype)
    if (usual := _SUPPORTED.get(found)) is not None:
        return usual  # An equal one may be another object, which is slower to compare.
    if not is_supported(found):
        names = ", ".join([*map(str, ALL), "bfloat16"])
        raise TypeError(f"{op}: dtype {found} is not supported; convert to one of {names}")
    return found


def category(dtype: DType) -> int:
    """Ranks bool below the integers, and those below floating point."""
    return 2 if dtype.char in FLOATS else int(dtype != bool_)


def holds(dtype: DType, value: Any) -> bool:
    """Whether a number is within an integer type's range. Other types take any."""
    return dtype.kind not in "iu" or bool(_RANGES[dtype][0] - 1 < value < _RANGES[dtype][1] + 1)


def of_scalar(value: Scalar) -> DType:
    return bool_ if isinstance(value, bool) else int64 if isinstance(value, int) else float32


@functools.lru_cache(maxsize=1024)
def promote(*operands: tuple[DType, int]) -> DType:
    """The type to compute in, given each operand's type and weight.

    The highest category wins. Within it, a tensor with dimensions (weight 2) decides before one
    without (1), and that before a Python number (0).
    """
    ranks = [(category(dtype), weight, dtype.itemsize) for dtype, weight in operands]
    best = {dtype for (dtype, _), rank in zip(operands, ranks, strict=True) if rank == max(ranks)}
    # Neither of two types of one size holds the other.
    return best.pop() if len(best) == 1 else int16 if int8 in best else float32
