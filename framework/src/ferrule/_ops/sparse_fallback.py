"""Runs a kernel that cannot take a sparse tensor on a dense copy, and says so."""

from __future__ import annotations

import inspect
import warnings
from typing import Any

from ferrule._autograd.tape import record
from ferrule._backends.base import VIEW_KERNELS
from ferrule._core.dispatch import dispatch, op_name
from ferrule._core.sparse import is_sparse, require_small
from ferrule._core.tensor import Tensor
from ferrule._modes import modes
from ferrule._ops.sparse_entries import dense

_HOMES_OF_OPS = ("ferrule._ops.", "ferrule.linalg", "ferrule._core.tensor")

_reported: set[str] = set()


class DenseFallbackWarning(UserWarning):
    """An op that has no sparse kernel has used a dense copy. Each op warns once in a process."""


def _called(default: str) -> tuple[str, int]:
    """The op that the user's code called, and how many frames up that code is.

    The stack is the only record of it, since ops on dense tensors must not pay for keeping one.
    """
    name, depth, frame = default, 0, inspect.currentframe()
    while frame and (module := frame.f_globals.get("__name__", "")).startswith("ferrule."):
        code = frame.f_code
        is_public = code.co_name[0] != "_" and "<" not in code.co_qualname
        if is_public and module.startswith(_HOMES_OF_OPS) and "sparse" not in module:
            name = code.co_name
        frame, depth = frame.f_back, depth + 1
    return name, depth


def allow(input: Tensor, default: str) -> None:
    """Warns that an op is about to treat this sparse tensor as dense, or refuses to let it."""
    op, depth = _called(default)
    if modes.node is not None:
        op = f"the gradient of {modes.node.name}"
    problem = f"{op} has no sparse kernel"
    require_small(input, problem, "if there is room, call to_dense() yourself")
    # In a backward pass, the op has warned already or its tensor was dense all along.
    if modes.node is None and op not in _reported:
        warnings.warn(f"{problem}, so it uses a dense copy", DenseFallbackWarning, depth)
        _reported.add(op)


def densified(input: Tensor) -> Tensor:
    """For an op that needs dense memory of its own accord. A dense tensor is returned as it is."""
    if not is_sparse(input):
        return input
    allow(input, "this op")
    return record("to_dense", dense(input), (input,), lambda grad, _: (grad,))


def run(kernel: str, args: tuple[Any, ...]) -> tuple[Tensor, ...]:
    def replaced(arg: Any) -> Any:
        if type(arg) is list:
            return list(map(replaced, arg))
        if not is_sparse(arg):
            return arg
        allow(arg, op_name(kernel, args))
        return dense(arg)

    outputs = dispatch(kernel, *map(replaced, args))
    if kernel in VIEW_KERNELS and modes.node is None:
        outputs[0]._storage.read_only = "it is a dense copy, which a sparse tensor would not follow"
    return outputs
