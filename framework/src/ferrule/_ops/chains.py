"""Element-wise ops of several steps, or in place, as one kernel, where no gradient is recorded.

A recipe takes an op's arguments after the first, and gives the same steps that the op would take.
Their operands are counted from the op's input, through the recipe's own, to the steps' results.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from numpy import ndarray

from ferrule import _backends
from ferrule._autograd.tape import edge_to
from ferrule._backends.base import Links
from ferrule._core.sparse import SparseArray
from ferrule._core.tensor import Tensor
from ferrule._dtypes import float32
from ferrule._layout import broadcast_shape
from ferrule._modes import modes, watchers

# The steps, and then their operands.
Recipe: TypeAlias = "tuple[Any, ...] | None"


def _steps(text: str) -> Links:
    words = (step.split() for step in text.split(","))
    return tuple((name, int(places[0]), int(places[-1]), ()) for name, *places in words)


def _single(name: str) -> Callable[[], Recipe]:
    recipe = (_steps(f"{name} 0"),)
    return lambda: recipe


def _pair(name: str) -> Callable[[Any], Recipe]:
    steps = _steps(f"{name} 0 1")
    return lambda other: (steps, other)


def _scaled(name: str) -> Callable[..., Recipe]:
    plain, scaled = _steps(f"{name} 0 1"), _steps(f"mul 1 2, {name} 0 3")

    def recipe(other: Any, *, alpha: Any = 1) -> Recipe:
        if alpha == 1:
            return plain, other
        return (scaled, other, alpha) if isinstance(other, Tensor) else None

    return recipe


def _accumulating(name: str) -> Callable[..., Recipe]:
    plain, scaled = _steps(f"{name} 1 2, add 0 3"), _steps(f"{name} 1 2, mul 4 3, add 0 5")

    def recipe(tensor1: Any, tensor2: Any, *, value: Any = 1) -> Recipe:
        if not isinstance(tensor1, Tensor):
            return None
        return (plain, tensor1, tensor2) if value == 1 else (scaled, tensor1, tensor2, value)

    return recipe


_ABOVE, _BELOW = _steps("maximum 0 1"), _steps("minimum 0 1")
_BETWEEN, _SQUARED = _steps("maximum 0 1, minimum 3 2"), (_steps("mul 0 0"),)


_POWERS: dict[float, Recipe] = {2: _SQUARED, 3: (_steps("mul 0 0, mul 1 0"),)}


def _lerp(end: Any, weight: Any) -> Recipe:
    is_number = type(weight) is float or (type(weight) is int and abs(weight) < 2**53)
    if not (is_number and isinstance(end, Tensor)):
        return None
    # It starts from the nearer end. Adding -0 rounds the product, as a separate step would.
    is_from_end = not abs(weight) < 0.5
    factor = -float(1 - weight) if is_from_end else float(weight)
    return (("lerp", 0, 1, (factor, -0.0, float(is_from_end))),), end


def _clamp(min: Any = None, max: Any = None) -> Recipe:
    if type(min) in (int, float) and type(max) in (int, float) and -(2**53) < min <= max < 2**53:
        return ((("hardtanh", 0, 0, (float(min), float(max))),),)
    return (_BELOW, max) if min is None else (_ABOVE, min) if max is None else (_BETWEEN, min, max)


_SINGLES = "abs ceil cos erf exp floor log log1p neg reciprocal relu round rsqrt sigmoid silu sin"

RECIPES: dict[str, Callable[..., Recipe]] = {
    **{name: _single(name) for name in (*_SINGLES.split(), "sign", "sqrt", "tanh", "trunc")},
    "add": _scaled("add"),
    "sub": _scaled("sub"),
    "mul": _pair("mul"),
    "div": _pair("div"),
    "addcmul": _accumulating("mul"),
    "addcdiv": _accumulating("div"),
    "lerp": _lerp,
    "clamp": _clamp,
    "clamp_min": lambda min: (_ABOVE, min),
    "clamp_max": lambda max: (_BELOW, max),
    "square": lambda: _SQUARED,
    "pow": lambda exponent: _POWERS.get(exponent) if type(exponent) in (int, float) else None,
}


@functools.cache
def _numbers_last(steps: Links, are_numbers: tuple[bool, ...]) -> Links:
    order = sorted(range(len(are_numbers)), key=are_numbers.__getitem__)
    new = {old: place for place, old in enumerate(order)}
    return tuple((op, new.get(a, a), new.get(b, b), rest) for op, a, b, rest in steps)


def arguments(input: Any, recipe: Recipe) -> tuple[Any, ...] | None:
    """Those of the kernels `chain` and `chain_`, or None if the op must take its steps one by one.

    A graph gets the steps, since its passes know those and fuse them anyway.
    """
    if recipe is None or not isinstance(input, Tensor):
        return None
    if watchers and (modes.tracer or modes.recorder):
        return None
    array, records = input._array, modes.grad_enabled
    kind, shape = type(array), array.shape
    if array.dtype != float32 or kind is SparseArray or (records and edge_to(input) is not None):
        return None
    backend = _backends.active["cpu"] if kind is ndarray else _backends.get(array.device)
    if "chain" not in backend.optional_kernels:
        return None
    steps = recipe[0]
    tensors: tuple[Tensor, ...] = (input,)
    numbers: tuple[float, ...] = ()
    is_in_order = True
    for operand in recipe[1:]:
        if type(operand) is float:
            numbers += (operand,)
        elif isinstance(operand, Tensor):
            own = operand._array
            if (
                own.dtype != float32
                or type(own) is SparseArray
                or (records and edge_to(operand) is not None)
                or (own.shape != shape and broadcast_shape(own.shape, shape) != shape)
            ):
                return None
            tensors += (operand,)
            if numbers:
                is_in_order = False
        elif type(operand) is int and abs(operand) < 2**53:
            numbers += (float(operand),)
        else:
            return None
    if not is_in_order:
        steps = _numbers_last(steps, (False, *[not isinstance(x, Tensor) for x in recipe[1:]]))
    return (steps, numbers, *tensors)
