"""Tolerance checks that forgive rare small misses, report each, and keep real faults red."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["assert_close", "check_gradient"]

if TYPE_CHECKING:
    from ._close import assert_close
    from ._gradient import check_gradient
else:
    # pytest imports this package in every run. Importing NumPy that early would come before a
    # conftest.py could set OMP_NUM_THREADS, and would slow suites that never use it.
    _HOMES = {"assert_close": "._close", "check_gradient": "._gradient"}

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
