"""Einstein summation, as a series of batched matrix products from left to right."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ferrule._core import checks
from ferrule._core.tensor import Tensor
from ferrule._ops.aliasing import as_owner
from ferrule._ops.copies import cast
from ferrule._ops.diagonals import diagonal
from ferrule._ops.operands import common_dtype
from ferrule._ops.views import permuted, reshaped

__all__ = ["einsum"]

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    """A tensor with a label for each dimension. Those under ... are numbered from the right."""

    tensor: Tensor
    labels: list[str]

    def arranged(self, *groups: list[str]) -> Tensor:
        order = tuple(self.labels.index(label) for group in groups for label in group)
        return permuted(self.tensor, order)


def _labels(subscripts: str, hidden: int) -> list[str]:
    """`hidden` is how many dimensions ... stands for."""
    match = _SUBSCRIPTS.fullmatch(subscripts)
    if match is None:
        raise ValueError(f"einsum: subscripts are letters and at most one ..., got {subscripts!r}")
    before, dots, after = match.groups()
    return [*before, *(map(str, range(hidden, 0, -1)) if dots else ()), *after]


def _term(subscripts: str, tensor: Tensor) -> _Term:
    labels = _labels(subscripts, tensor.ndim - len(_labels(subscripts, 0)))
    if len(labels) != tensor.ndim:
        raise RuntimeError(f"einsum: subscripts {subscripts!r} do not fit shape {tensor.shape}")
    return _Term(tensor, labels)


def _sizes(terms: list[_Term]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for tensor, labels in terms:
        for label, size in zip(labels, tensor.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = label if label.isalpha() else "..."
                raise RuntimeError(f"einsum: {name} has both size {sizes[label]} and size {size}")
    return sizes


def _output(subscripts: str | None, terms: list[_Term]) -> list[str]:
    used = [label for term in terms for label in term.labels]
    hidden = len({label for label in used if label.isdigit()})
    if subscripts is None:
        subscripts = "..." + "".join(sorted(x for x in used if x.isalpha() and used.count(x) == 1))
    labels = _labels(subscripts, hidden)
    if len(set(labels)) < len(labels) or not set(labels) <= set(used):
        raise ValueError(
            f"einsum: the output {subscripts!r} must use the inputs' letters once each"
        )
    return labels


def _simplified(term: _Term, sizes: dict[str, int]) -> _Term:
    """Without the dimensions that it is broadcast along, and with each label once."""
    tensor = term.tensor
    dims = [dim for dim, label in enumerate(term.labels) if tensor.shape[dim] != sizes[label]]
    labels = [label for dim, label in enumerate(term.labels) if dim not in dims]
    tensor = tensor.squeeze(dims) if dims else tensor
    for label in term.labels:
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            tensor = diagonal(tensor, 0, first, second)
            labels = [x for dim, x in enumerate(labels) if dim not in (first, second)] + [label]
    return _Term(tensor, labels)


def _summed(term: _Term, keep: Collection[str]) -> _Term:
    dims = [dim for dim, label in enumerate(term.labels) if label not in keep]
    if not dims:
        return term
    total = term.tensor.sum(dims, dtype=term.tensor.dtype)
    return _Term(total, [label for label in term.labels if label in keep])


def _contracted(a: _Term, b: _Term, keep: set[str], sizes: dict[str, int]) -> _Term:
    a, b = _summed(a, keep.union(b.labels)), _summed(b, keep.union(a.labels))
    batch = [x for x in a.labels if x in b.labels and x in keep]
    depth = [x for x in a.labels if x in b.labels and x not in keep]
    rows = [x for x in a.labels if x not in b.labels]
    columns = [x for x in b.labels if x not in a.labels]

    def matrices(term: _Term, *groups: list[str]) -> Tensor:
        merged = [math.prod(sizes[x] for x in group) for group in groups]
        return reshaped(term.arranged(batch, *groups), (*(sizes[x] for x in batch), *merged))

    left, right = matrices(a, rows, depth), matrices(b, depth, columns)
    labels = batch + rows + columns
    product = left @ right if depth else left * right
    return _Term(reshaped(product, tuple(sizes[x] for x in labels)), labels)


def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Sums products as an equation such as "bij,bjk->bik" says, taking operands left to right."""
    tensors = [x for item in operands for x in (item if isinstance(item, Sequence) else (item,))]
    for tensor in tensors:
        checks.tensors("einsum", **{"each operand": tensor})
    inputs, arrow, wanted = "".join(equation.split()).partition("->")
    if len(parts := inputs.split(",")) != len(tensors):
        raise ValueError(f"einsum: {equation!r} takes {len(parts)} operands, got {len(tensors)}")
    dtype = common_dtype("einsum", *tensors)
    terms = [_term(part, cast(x, dtype)) for part, x in zip(parts, tensors, strict=True)]
    sizes, output = _sizes(terms), _output(wanted if arrow else None, terms)
    result, *rest = (_simplified(term, sizes) for term in terms)
    while rest:
        other, *rest = rest
        result = _contracted(result, other, set(output).union(*(x.labels for x in rest)), sizes)
    out = _summed(result, output).arranged(output)
    return out if out._storage is tensors[0]._storage else as_owner(out)
