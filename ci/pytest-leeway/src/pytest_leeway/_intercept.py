"""Measures calls of the assertion functions of NumPy, PyTorch and unittest.

The original function decides whether a call passes, and its error is left as it is. It is skipped
only for plain float arrays that are within half their tolerance, which it could not fail.
Swapping the function's code, and not the module's attribute, reaches every name already bound
to it.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from . import _checks, _foreign, _imports
from ._close import Comparison, describe
from ._foreign import Measurer

_TARGETS: dict[str, dict[str, Measurer]] = {
    "numpy.testing": {
        "assert_allclose": _foreign.assert_allclose,
        "assert_almost_equal": _foreign.assert_almost_equal,
        "assert_array_almost_equal": _foreign.assert_array_almost_equal,
    },
    "torch.testing": {"assert_close": _foreign.torch_assert_close},
    "unittest": {"TestCase.assertAlmostEqual": _foreign.unittest_almost_equal},
}


def install() -> ExitStack:
    """Intercept the functions, now or when they are imported, until the stack is closed."""
    stack = ExitStack()

    def patch(module: ModuleType) -> None:
        for name, measurer in _TARGETS[module.__name__].items():
            function = inspect.unwrap(attrgetter(name)(module), stop=_is_patched)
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
        # assert_almost_equal calls itself and its sibling, which makes no second check.
        if sys._getframe(2).f_globals is function.__globals__:
            original(*args, **kwargs)
            return
        found, surely_passes = _foreign.measured(measurer, args, kwargs, failed=False)
        try:
            if not surely_passes:
                original(*args, **kwargs)
        except AssertionError as error:
            found = found or _foreign.measured(measurer, args, kwargs, failed=True).comparison
            if not (found and _only_tolerance_failed(original, found, args, kwargs)):
                raise
            if miss := _checks.missed(found.checks, describe(found)):
                miss.mark(error)
                raise
        else:
            if found:
                _checks.passed(found.checks)

    function.__code__, function.__kwdefaults__ = _trampoline.__code__, {"_leeway": check}
    vars(function)["__wrapped__"] = original  # Keeps inspect.signature truthful.
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__
        del vars(function)["__wrapped__"]


def _only_tolerance_failed(
    original: FunctionType, found: Comparison, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bool:
    """Whether a wider tolerance passes, which rules out a wrong shape, dtype, device or stride."""
    if found.measure.ratio == np.inf:
        return True  # Never retried, whatever else is wrong.
    call = inspect.signature(original).bind(*args, **kwargs)
    if "rtol" not in call.signature.parameters:
        return _foreign.explains_failure(found)
    factor = 2 * max(found.measure.ratio, 1)
    call.arguments["rtol"] = factor * max(check["rtol"] for check in found.checks)
    call.arguments["atol"] = factor * max(check["atol"] for check in found.checks)
    with suppress(Exception), np.errstate(all="ignore"):
        original(*call.args, **call.kwargs)
        return True
    return False
