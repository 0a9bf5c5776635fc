"""Measures calls of `numpy.testing.assert_allclose` and `torch.testing.assert_close`.

The original function decides whether a call passes, and its error is left as it is. It is skipped
only for plain float arrays that are within half their tolerance, which it could not fail.
Swapping the function's code, and not the module's attribute, reaches every name already bound
to it.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from . import _checks, _imports
from ._close import Comparison, compare, describe, validate_tolerances
from ._pairs import Pair, hidden, is_masked, pairs, without


class _Found(NamedTuple):
    comparison: Comparison | None
    surely_passes: bool = False


Measurer = Callable[..., _Found]
_PLAIN = (np.ndarray, np.float64, np.float32, float)
# The original computes the tolerance in the second dtype, so that must be at least as fine.
_SAFE_DTYPES = {("d", "d"), ("f", "f"), ("f", "d")}


def _measure_numpy(
    actual: Any,
    desired: Any,
    rtol: float = 1e-7,
    atol: float = 0,
    equal_nan: bool = True,
    err_msg: object = "",
    verbose: object = True,
    **others: object,
) -> _Found:
    validate_tolerances(rtol, atol)
    pair = Pair.of(actual, desired)
    plain = (
        type(actual) in _PLAIN
        and type(desired) in _PLAIN
        and (pair.actual.dtype.char, pair.expected.dtype.char) in _SAFE_DTYPES
        and {type(rtol), type(atol)} <= {float, int}
        and rtol <= 1
        and not others
    )
    if pair.actual.shape != pair.expected.shape:
        a, b = np.broadcast_arrays(pair.actual, pair.expected)
        pair, plain = pair._replace(actual=a, expected=b), False
    if not plain and (is_masked(actual) or is_masked(desired)):
        pair = without(pair, hidden(actual) | hidden(desired))
    worst = compare((pair,), rtol, atol, equal_nan=equal_nan)
    return _Found(worst, plain and worst is not None and worst.measure.ratio <= 0.5)


def _measure_torch(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    **_: object,
) -> _Found:
    if getattr(actual, "is_sparse", False) or getattr(actual, "is_sparse_csr", False):
        return _Found(None)  # The dense form may not fit in memory.
    return _Found(compare(pairs(actual, expected), rtol, atol, equal_nan=equal_nan))


_TARGETS: dict[str, tuple[str, Measurer]] = {
    "numpy.testing": ("assert_allclose", _measure_numpy),
    "torch.testing": ("assert_close", _measure_torch),
}


def install() -> ExitStack:
    """Intercept both functions, now or when they are imported, until the stack is closed."""
    stack = ExitStack()

    def patch(module: ModuleType) -> None:
        name, measurer = _TARGETS[module.__name__]
        function = inspect.unwrap(getattr(module, name), stop=_is_patched)
        # A run nested in another, as pytester makes, finds the work done.
        if isinstance(function, FunctionType) and not (
            function.__closure__ or _is_patched(function)
        ):
            stack.enter_context(_patched(function, measurer))

    stack.enter_context(_imports.watching(_TARGETS, patch))
    return stack


def _trampoline(*args: object, _leeway: Callable[..., None], **kwargs: object) -> None:
    # Runs with the globals of the patched function, so it can use only its own arguments.
    __tracebackhide__ = True
    _leeway(args, kwargs)


def _is_patched(function: object) -> bool:
    return getattr(function, "__code__", None) is _trampoline.__code__


@contextmanager
def _patched(function: FunctionType, measurer: Measurer) -> Iterator[None]:
    original = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    original.__annotations__ = function.__annotations__

    def check(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        __tracebackhide__ = True
        found, surely_passes = _measured(measurer, args, kwargs)
        try:
            if not surely_passes:
                original(*args, **kwargs)
        except AssertionError as error:
            if found and _only_tolerance_failed(original, found, args, kwargs):
                _checks.missed(error, found.checks, describe(found))
            raise
        if found:
            _checks.passed(found.checks)

    function.__code__, function.__kwdefaults__ = _trampoline.__code__, {"_leeway": check}
    vars(function)["__wrapped__"] = original  # Keeps inspect.signature truthful.
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__
        del vars(function)["__wrapped__"]


def _measured(measurer: Measurer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Found:
    # The originals accept more than can be measured: dates, objects, arrays of tolerances. Such a
    # call goes unrecorded and its failure stands.
    if _checks.active is not None:
        try:
            return measurer(*args, **kwargs)
        except Exception:
            pass
    return _Found(None)


def _only_tolerance_failed(
    original: FunctionType, found: Comparison, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bool:
    """Whether a wider tolerance passes, which rules out a wrong shape, dtype, device or stride."""
    if found.measure.ratio == np.inf:
        return True  # Never retried, whatever else is wrong.
    call = inspect.signature(original).bind(*args, **kwargs)
    factor = 2 * max(found.measure.ratio, 1)
    call.arguments["rtol"] = factor * max(check["rtol"] for check in found.checks)
    call.arguments["atol"] = factor * max(check["atol"] for check in found.checks)
    with suppress(Exception), np.errstate(all="ignore"):
        original(*call.args, **call.kwargs)
        return True
    return False
