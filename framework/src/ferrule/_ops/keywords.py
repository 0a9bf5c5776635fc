"""Keywords that PyTorch takes nearly everywhere, handled once here and not by each op."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from ferrule import _dtypes
from ferrule._autograd.tape import needs_grad
from ferrule._core import checks
from ferrule._core.tensor import Tensor
from ferrule._ops.copies import clone, preserve_format
from ferrule._ops.inplace import write
from ferrule._ops.reshaping import resize_

_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}
_SEQUENCES = ("size", "shape", "dims")  # given by name, where an op takes them one by one
_HINTS = ("memory_format", "pin_memory")  # for makers
_KEYWORDS = frozenset([*_SYNONYMS, *_SEQUENCES, *_HINTS, "out"])


def with_keywords(op: Callable[..., Any], name: str) -> Callable[..., Any]:
    """`name` is where pickle finds the result, within `ferrule`."""

    @functools.wraps(op)
    def function(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return op(*args)
        if _KEYWORDS.isdisjoint(kwargs):
            return op(*args, **kwargs)
        return _call(op, args, kwargs)

    function.__module__, function.__qualname__ = "ferrule", name
    return function


def extend_functions(names: dict[str, Any]) -> None:
    for name, op in names.items():
        if isinstance(op, types.FunctionType) and op.__module__.startswith("ferrule._ops"):
            names[name] = with_keywords(op, name)


def extend_methods() -> None:
    """Only those that take dimensions or sizes, since a method has no `out`."""
    for name, op in list(vars(Tensor).items()):
        if isinstance(op, types.FunctionType) and name[0] != "_":
            code = op.__code__
            count = code.co_argcount + code.co_kwonlyargcount + 1
            if not {"dim", *_SEQUENCES}.isdisjoint(code.co_varnames[:count]):
                setattr(Tensor, name, with_keywords(op, f"Tensor.{name}"))


@functools.cache
def _parameters(op: Callable[..., Any]) -> dict[str, Any]:
    return {name: x.kind for name, x in inspect.signature(op).parameters.items()}


def _call(op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    known = _parameters(op)
    for synonym, name in _SYNONYMS.items():
        if synonym in kwargs and name in known and name not in kwargs:
            kwargs[name] = kwargs.pop(synonym)
    for name in _SEQUENCES:
        if name in kwargs and known.get(name) is inspect.Parameter.VAR_POSITIONAL:
            args = (*args, kwargs.pop(name))
    if "requires_grad" in known or "options" in known:
        kwargs.pop("pin_memory", None)
        if (wanted := kwargs.pop("memory_format", None)) not in (None, preserve_format):
            made = _call(op, args, kwargs)
            return clone(made.detach(), memory_format=wanted).requires_grad_(made.requires_grad)
    if (out := kwargs.pop("out", None)) is None:
        return op(*args, **kwargs)
    if isinstance(out, Tensor) and "dtype" in known and kwargs.get("dtype") is None:
        kwargs["dtype"] = out.dtype
    result = op(*args, **kwargs)
    if not isinstance(result, tuple):
        return _stored(op.__name__, result, out)
    if not isinstance(out, tuple | list) or len(out) != len(result):
        raise TypeError(f"{op.__name__}: out must be a tuple of {len(result)} tensors")
    stored = [_stored(op.__name__, *pair) for pair in zip(result, out, strict=True)]
    return getattr(result, "_make", tuple)(stored)


def _stored(op: str, result: Tensor, out: Tensor) -> Tensor:
    checks.tensors(op, out=out, **{"the result for out": result})
    if needs_grad(result) or needs_grad(out):
        raise RuntimeError(f"{op}: out records no gradient; use no_grad(), or assign the result")
    if _dtypes.category(result.dtype) > _dtypes.category(out.dtype):
        raise RuntimeError(f"{op}: a {result.dtype} result cannot be stored as {out.dtype}")
    if out.shape != result.shape:
        if out.numel():
            raise RuntimeError(f"{op}: out must be empty or {result.shape}, got shape {out.shape}")
        resize_(out, result.shape)
    return write(op, out, result)
