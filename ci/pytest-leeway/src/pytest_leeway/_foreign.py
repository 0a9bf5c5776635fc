"""Measures the arguments of other libraries' checks, each by its own signature and rule."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from . import _checks
from ._arrays import is_cupy, is_tensor
from ._close import Comparison, compare, validate_tolerances
from ._pairs import Pair, hidden, is_masked, pairs, without


class Found(NamedTuple):
    comparison: Comparison | None
    surely_passes: bool = False


Measurer = Callable[..., Found]
_PLAIN = (np.ndarray, np.float64, np.float32, float)
# The original computes the tolerance in the second dtype, so that must be at least as fine.
_SAFE_DTYPES = {("d", "d"), ("f", "f"), ("f", "d")}
_EAGER = {"builtins", "cupy", "jaxlib", "pandas"}
"""The packages whose arrays can be read once more with no effect."""


def _converts_itself(values: Collection[Any], depth: int = 8) -> bool:
    """Whether making arrays of `values` would run code of their own, which may count or compute."""
    nests = set()
    for kind in set(map(type, values)):
        if issubclass(kind, list | tuple | dict):
            nests.add(kind)
        elif (hasattr(kind, "__array__") or hasattr(kind, "__getitem__")) and not (
            issubclass(kind, np.ndarray | np.generic)
            or is_tensor(kind)
            or kind.__module__.partition(".")[0] in _EAGER
        ):
            return True
    return bool(nests and depth) and any(
        _converts_itself(each.values() if isinstance(each, dict) else each, depth - 1)
        for each in values
        if type(each) in nests
    )


def measured(
    measurer: Measurer, args: tuple[Any, ...], kwargs: dict[str, Any], *, failed: bool
) -> Found:
    # The originals accept more than can be measured: dates, objects, arrays of tolerances. Such a
    # call goes unrecorded and its failure stands.
    if _checks.active is not None:
        try:
            if failed or not _converts_itself((*args, *kwargs.values())):
                return measurer(*args, **kwargs)
        except Exception:
            pass
    return Found(None)


def explains_failure(comparison: Comparison) -> bool:
    """Whether the ratio is a miss, give or take the original's rounding in a narrow dtype."""
    return comparison.measure.ratio > 0.99


def broadcast(actual: object, expected: object) -> Pair:
    for value in (actual, expected):
        # Converting an array with its own rules, such as one with units, may warn or compute.
        rules = getattr(type(value), "__array_function__", np.ndarray.__array_function__)
        if rules is not np.ndarray.__array_function__ and not is_cupy(value):
            raise TypeError(f"{type(value).__name__} has its own rules")
    pair = Pair.of(actual, expected)
    if pair.actual.shape != pair.expected.shape:
        a, b = np.broadcast_arrays(pair.actual, pair.expected)
        pair = pair._replace(actual=a, expected=b)
    if is_masked(actual) or is_masked(expected):
        pair = without(pair, hidden(actual) | hidden(expected))
    return pair


def assert_allclose(
    actual: Any,
    desired: Any,
    rtol: float = 1e-7,
    atol: float = 0,
    equal_nan: bool = True,
    err_msg: object = "",
    verbose: object = True,
    **others: object,
) -> Found:
    validate_tolerances(rtol, atol)
    pair = broadcast(actual, desired)
    plain = (
        type(actual) in _PLAIN
        and type(desired) in _PLAIN
        and getattr(actual, "shape", ()) == getattr(desired, "shape", ())
        and (pair.actual.dtype.char, pair.expected.dtype.char) in _SAFE_DTYPES
        and {type(rtol), type(atol)} <= {float, int}
        and rtol <= 1
        and not others
    )
    worst = compare((pair,), rtol, atol, equal_nan=equal_nan)
    return Found(worst, plain and worst is not None and worst.measure.ratio <= 0.5)


def assert_array_almost_equal(
    actual: Any, desired: Any, decimal: int = 6, err_msg: object = "", verbose: object = True
) -> Found:
    pair = broadcast(actual, desired)
    if len({np.shape(actual), np.shape(desired)} - {()}) > 1:  # It broadcasts only scalars.
        return Found(None)
    return Found(compare((pair,), 0, 1.5 * 10.0**-decimal, equal_nan=True))


def assert_almost_equal(
    actual: Any, desired: Any, decimal: int = 7, err_msg: object = "", verbose: object = True
) -> Found:
    both = actual, desired
    if all(map(np.isscalar, both)) and any(map(np.iscomplexobj, both)):
        actual, desired = ([np.real(number), np.imag(number)] for number in both)
    return assert_array_almost_equal(actual, desired, decimal)


def torch_assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    **_: object,
) -> Found:
    if getattr(actual, "is_sparse", False) or getattr(actual, "is_sparse_csr", False):
        return Found(None)  # The dense form may not fit in memory.
    return Found(compare(pairs(actual, expected), rtol, atol, equal_nan=equal_nan))


def unittest_almost_equal(
    self: object,
    first: Any,
    second: Any,
    places: int | None = None,
    msg: object = None,
    delta: float | None = None,
) -> Found:
    atol = 0.5 * 10.0 ** -(7 if places is None else places) if delta is None else delta
    validate_tolerances(0, atol)
    return Found(compare((broadcast(first, second),), 0, atol, equal_nan=False))


def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Found:
    """Also `isclose`, and both as PyTorch and ferrule have them."""
    validate_tolerances(rtol, atol)
    return Found(compare((broadcast(a, b),), rtol, atol, equal_nan=equal_nan))


def math_isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Found:
    validate_tolerances(rel_tol, abs_tol)
    pair = broadcast(a, b)
    return Found(compare((pair,), rel_tol, abs_tol, equal_nan=False, formula="symmetric"))
