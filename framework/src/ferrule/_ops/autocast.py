"""Which ops run in 16 bits under mixed precision."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ferrule._core.tensor import Tensor
from ferrule._dtypes import HALVES, DType, float32
from ferrule._modes import modes
from ferrule._ops.copies import cast

_CONVERTED = HALVES + "f"


def lowered(*operands: Tensor | None) -> Any:
    """The operands of a product or a convolution: under autocast, they take its dtype."""
    return _converted(operands, dict(modes.autocast)) if modes.autocast else operands


def raised(*operands: Tensor | None, only_on: str | None = None) -> Any:
    """The operands of an op that needs range, such as a loss: under autocast, float32.

    PyTorch has a list of such ops for each device. Some are `only_on` one.
    """
    if not modes.autocast:
        return operands
    devices = (device for device, _ in modes.autocast if only_on in (None, device))
    return _converted(operands, dict.fromkeys(devices, float32))


def ranged(operand: Any) -> Any:
    """The operand of an op that soon overflows float16, such as `exp`: under autocast, float32."""
    if isinstance(operand, Tensor) and operand._array.dtype.char == "e" and modes.autocast:
        return raised(operand)[0]
    return operand


@contextmanager
def suspended() -> Iterator[None]:
    """For the products within an op that is `raised`."""
    before, modes.autocast = modes.autocast, frozenset()
    try:
        yield
    finally:
        modes.autocast = before


def _converted(operands: tuple[Tensor | None, ...], dtypes: dict[str, DType]) -> tuple[Any, ...]:
    return tuple(
        [
            cast(x, dtypes.get(x._array.device, x._array.dtype))
            if isinstance(x, Tensor) and x._array.dtype.char in _CONVERTED
            else x
            for x in operands
        ]
    )
