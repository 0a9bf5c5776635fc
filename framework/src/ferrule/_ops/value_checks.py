"""Checks on the values in a tensor."""

from __future__ import annotations

from ferrule._backends.reference.indexing import refuse_outside
from ferrule._core.fused import Outputs, fused
from ferrule._core.tensor import Tensor
from ferrule._modes import modes


@fused()
def check_within(
    x: Tensor, low: float, high: float, error: type[Exception], message: str
) -> Outputs:
    """Raises error(message.format(value=v)) for an element that is NaN, or not from low to high.

    A GPU raises it later, so that nothing waits.
    """
    refuse_outside(x._read(), low, high, error, message)
    return ()


def require_within(
    x: Tensor, low: float, high: float, error: type[Exception], message: str
) -> None:
    if not modes.exporting:
        check_within(x, low, high, error, message)


def require_classes(op: str, numbers: Tensor, classes: int) -> None:
    message = f"{op}: target {{value}} is out of range for {classes} classes"
    require_within(numbers, 0, classes - 1, IndexError, message)
