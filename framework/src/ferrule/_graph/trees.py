"""Tensors within tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import dataclasses
import enum
import functools
import types
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ferrule._core.devices import device
from ferrule._core.tensor import Tensor
from ferrule._dtypes import dtype
from ferrule._layout import Size

# These are compared by value, and all else by identity.
_PLAIN = (type(None), int, str, bytes, range, np.dtype, dtype, device, enum.Enum)
_SEQUENCES = (tuple, list, Size)


class Constant:
    """Anything else in a tree. Unlike `==`, this tells 1 from True and 0.0 from -0.0."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = key_of(value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Constant and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def is_plain(value: Any) -> bool:
    """Whether it can never change."""
    return isinstance(value, (*_PLAIN, float, complex, np.generic, types.EllipsisType))


def key_of(value: Any) -> object:
    """Equal for values that can stand for each other, as long as both are alive."""
    if isinstance(value, _PLAIN):
        return type(value), value
    if isinstance(value, float | complex | np.generic):
        return type(value), repr(value)
    if isinstance(value, tuple):
        return type(value), *map(key_of, value)
    if isinstance(value, slice):
        return slice, key_of((value.start, value.stop, value.step))
    return id(value)


class Branch(NamedTuple):
    kind: type
    names: tuple[Any, ...] | None
    children: tuple[Tree, ...]


# None marks the place of a tensor.
Tree = Branch | Constant | None


def flatten(item: Any, tensors: list[Tensor]) -> Tree:
    """Adds the tensors in `item` to a list, and returns all the rest."""
    if isinstance(item, Tensor):
        tensors.append(item)
        return None
    kind, names = type(item), None
    if kind is dict or kind is OrderedDict:
        names, item = tuple(item), item.values()
    elif kind in _SEQUENCES or (isinstance(item, tuple) and hasattr(item, "_make")):
        pass
    elif dataclasses.is_dataclass(kind):
        names = tuple(field.name for field in dataclasses.fields(kind))
        item = [getattr(item, name) for name in names]
    else:
        return Constant(item)
    return Branch(kind, names, tuple([flatten(child, tensors) for child in item]))


def flatten_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Tree, list[Tensor]]:
    """The tree of `(args, kwargs)`, and its tensors. Quick if there is nothing else."""
    tensors = [*args, *kwargs.values()]
    if set(map(type, tensors)) == {Tensor}:
        return _call_of_tensors(len(args), *kwargs), tensors
    tensors = []
    return flatten((args, kwargs), tensors), tensors


@functools.lru_cache(maxsize=256)
def _call_of_tensors(count: int, *names: str) -> Tree:
    by_name = Branch(dict, names, (None,) * len(names))
    return Branch(tuple, None, (Branch(tuple, None, (None,) * count), by_name))


def rebuild(tree: Tree, tensors: Iterator[Tensor]) -> Any:
    if tree is None:
        return next(tensors)
    if isinstance(tree, Constant):
        return tree.value
    kind: Any = tree.kind
    children = [rebuild(child, tensors) for child in tree.children]
    if tree.names is None:
        return kind(children) if kind in _SEQUENCES else kind._make(children)
    if kind is dict or kind is OrderedDict:
        return kind(zip(tree.names, children, strict=True))
    instance = object.__new__(kind)
    for name, child in zip(tree.names, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance


def constants(tree: Tree) -> Iterator[Any]:
    if isinstance(tree, Constant):
        yield tree.value
    elif tree is not None:
        for child in tree.children:
            yield from constants(child)
