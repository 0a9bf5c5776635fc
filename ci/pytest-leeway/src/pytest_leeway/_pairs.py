"""Walks two nested values side by side, down to the pairs of arrays in them."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._arrays import Array, Tolerance, default_tolerance, to_numpy


class Pair(NamedTuple):
    path: str
    actual: Array
    expected: Array
    default: Tolerance
    """The default tolerance of the coarser dtype."""

    @classmethod
    def of(cls, actual: object, expected: object, path: str = "") -> "Pair":
        a, b = to_numpy(actual), to_numpy(expected)
        return cls(path, a, b, max(default_tolerance(actual, a), default_tolerance(expected, b)))

    def locate(self, flat: int) -> str:
        """The subscripts that lead to an element, such as ``['w'][0, 2]``."""
        index = [int(i) for i in np.unravel_index(flat, self.actual.shape)]
        return f"{self.path}{index or ''}"


class StructureError(Exception):
    """The two values differ in a way that no tolerance could cover."""

    def __init__(self, what: str, path: str, actual: object, expected: object) -> None:
        where = f" at {path}" if path else ""
        super().__init__(f"{what} differ{where}: actual {actual}, expected {expected}")


def pairs(actual: Any, expected: Any, path: str = "") -> Iterator[Pair]:
    """Yield each pair of arrays, or raise `StructureError`."""
    if hasattr(actual, "shape") and hasattr(expected, "shape"):
        yield _leaf(actual, expected, path)
        return
    actual, expected = _unwrap(actual), _unwrap(expected)
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if actual.keys() != expected.keys():
            extra = [key for key in actual if key not in expected]
            missing = [key for key in expected if key not in actual]
            raise StructureError("Keys", path, f"alone has {extra}", f"alone has {missing}")
        for key in expected:
            yield from pairs(actual[key], expected[key], f"{path}[{key!r}]")
    elif _is_plain(actual) or _is_plain(expected):
        if not (_is_plain(actual) and _is_plain(expected) and actual == expected):
            raise StructureError("Values", path, repr(actual), repr(expected))
    elif not (_is_container(actual) or _is_container(expected)):
        yield _leaf(actual, expected, path)
    elif _has_rows(actual) and _has_rows(expected):
        if len(actual) != len(expected):
            raise StructureError("Lengths", path, len(actual), len(expected))
        for index, (a, b) in enumerate(zip(actual, expected, strict=True)):
            yield from pairs(a, b, f"{path}[{index}]")
    else:
        raise StructureError("Types", path, type(actual).__name__, type(expected).__name__)


def _leaf(actual: Any, expected: Any, path: str) -> Pair:
    pair = Pair.of(actual, expected, path)
    if pair.actual.shape != pair.expected.shape:
        raise StructureError("Shapes", path, pair.actual.shape, pair.expected.shape)
    if is_masked(actual) or is_masked(expected):
        a, b = hidden(actual), hidden(expected)
        if np.any(a != b):
            raise StructureError("Masks", path, f"hides {a.sum()}", f"hides {b.sum()}")
        return without(pair, a)
    return pair


def is_masked(value: object) -> bool:
    return type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray)


def hidden(value: Any) -> Array:
    """The mask of a masked array; for any other value, one that hides nothing."""
    return np.asarray(value.mask if is_masked(value) else False)


def without(pair: Pair, mask: Array) -> Pair:
    """The pair with zeros on both sides wherever `mask` is set."""
    return pair._replace(
        actual=np.where(mask, 0, pair.actual), expected=np.where(mask, 0, pair.expected)
    )


def _unwrap(value: Any) -> Any:
    """A dataclass as a mapping, and a regular nest of numbers as one array."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple) and _holds_only_numbers(value):
        try:
            return np.asarray(value)
        except ValueError:  # Ragged: compared row by row.
            pass
    return value


def _holds_only_numbers(values: Sequence[object]) -> bool:
    return all(
        isinstance(value, int | float | complex | np.number)
        or (isinstance(value, list | tuple) and _holds_only_numbers(value))
        for value in values
    )


def _is_plain(value: object) -> bool:
    return value is None or isinstance(value, str | bytes)


def _is_container(value: object) -> bool:
    return isinstance(value, Mapping | Sequence)


def _has_rows(value: object) -> bool:
    return isinstance(value, Sequence) or len(getattr(value, "shape", ())) > 0
