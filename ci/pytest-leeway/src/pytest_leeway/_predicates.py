"""What rewritten asserts call, to measure `allclose`, `isclose` and `== approx(...)`.

The original gives the result. A false one is left for the assert to fail on, with pytest's message.
NumPy is imported late, because a conftest file that imports this may yet set OMP_NUM_THREADS.
"""

import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from . import _checks
from ._internals import Approx

if TYPE_CHECKING:
    from ._close import Comparison

__tracebackhide__ = True


def measuring(function: Any) -> Any:
    """`function`, measured if it is a known one. The assert has only its name to go by."""
    if _checks.active is None:
        return function
    from . import _foreign

    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    for library in ("numpy", "math", "cmath", "torch", "ferrule"):
        if (module := sys.modules.get(library)) is None:
            continue
        if vars(module).get(name) is function:
            scalar = library.endswith("math")
            return partial(_call, function, _foreign.math_isclose if scalar else _foreign.allclose)
        if type(owner) is vars(module).get("Tensor"):
            return partial(_call, function, partial(_foreign.allclose, owner))
    return function


def _call(function: Any, measurer: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    import numpy as np

    from . import _foreign

    result = function(*args, **kwargs)
    operands = [kwargs.pop(name) for name in ("input", "other") if name in kwargs]  # PyTorch's.
    failed = type(result) in (bool, np.bool_, np.ndarray) and not np.all(result)
    if found := _foreign.measured(measurer, (*args, *operands), kwargs, failed=failed).comparison:
        if result if isinstance(result, bool) else result.all():
            _checks.passed(found.checks)
        elif _foreign.explains_failure(found) and _is_deferred(found):
            return True if isinstance(result, bool) else result | ~result
    return result


def equal(left: Any, right: Any) -> Any:
    result = left == right
    if _checks.active is None or not (_holds_approx(left) or _holds_approx(right)):
        return result
    import numpy as np

    from . import _approx, _foreign

    if not isinstance(result, bool | np.bool_):
        return result
    arguments = left, right, result
    if found := _foreign.measured(_approx.equality, arguments, {}, failed=not result).comparison:
        if result:
            _checks.passed(found.checks)
        elif _is_deferred(found):
            return True
    return result


def _holds_approx(value: Any, depth: int = 4) -> bool:
    """The depth ends the search in a container that holds itself."""
    if type(value) not in (list, tuple, dict):
        return issubclass(type(value), Approx)
    items = value.values() if type(value) is dict else value
    return depth > 0 and any(_holds_approx(item, depth - 1) for item in items)


def _is_deferred(found: "Comparison") -> bool:
    """Note a miss, and say whether the assert is to pass over it."""
    from ._close import describe

    if (miss := _checks.missed(found.checks, describe(found))) and (recorder := _checks.active):
        recorder.pending.setdefault(threading.get_ident(), []).append(miss)
    return miss is None


def failed() -> None:
    """Mark the error that is leaving an assert with the misses that caused it."""
    if recorder := _checks.active:
        misses = recorder.pending.pop(threading.get_ident(), None)
        if misses and isinstance(error := sys.exception(), AssertionError):
            _checks.merge(misses).mark(error)
