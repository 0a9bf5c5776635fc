"""Copies that share memory among themselves as their originals do, and have their strides."""

from __future__ import annotations

import bisect
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ferrule import _backends
from ferrule._backends.base import Array
from ferrule._core.dispatch import cannot_replay
from ferrule._core.pending import Pending, flush_for
from ferrule._core.strides import likely_strides
from ferrule._core.tensor import Storage, Tensor
from ferrule._layout import Shape, is_dense
from ferrule._ops.relayout import make_row_major, merge_twins


class Place(NamedTuple):
    """Where a tensor lies, counted in elements."""

    block: int
    offset: int
    strides: Shape


def _address(array: Any) -> int:
    return int(array.ctypes.data if array.device == "cpu" else array.address)


def _reach(shape: Shape, strides: Sequence[int]) -> int:
    """From the first element to the last."""
    return sum((size - 1) * step for size, step in zip(shape, strides, strict=True))


def _spans(arrays: Iterable[Array]) -> list[tuple[int, int]]:
    """The ranges of addresses that arrays cover, in order, joined where they overlap."""
    spans: list[tuple[int, int]] = []
    sizes = ((_address(x), _reach(x.shape, x.strides) + x.dtype.itemsize) for x in arrays)
    for start, size in sorted(sizes):
        if spans and start < spans[-1][1]:
            spans[-1] = spans[-1][0], max(spans[-1][1], start + size)
        else:
            spans.append((start, start + size))
    return spans


def _span_of(array: Array, spans: list[tuple[int, int]]) -> tuple[int, int]:
    return spans[bisect.bisect(spans, _address(array), key=operator.itemgetter(0)) - 1]


def lone_place(input: Tensor) -> Place | None:
    """That of a tensor in a block of its own, unless in PyTorch it is dense and row-major."""
    strides, unit = likely_strides(input), input.dtype.itemsize
    if is_dense(input.shape, strides, range(input.ndim), unit) or not input.numel():
        return None
    return Place(0, 0, tuple(step // unit for step in strides))


def places_of(tensors: Sequence[Tensor]) -> list[Place | None]:
    """None for each that is row-major and overlaps no other."""
    flush_for(tensors)
    for x in tensors:
        merge_twins(x)
    groups: dict[Storage, list[int]] = defaultdict(list)
    for number, x in enumerate(tensors):
        if x.numel():
            groups[x._storage].append(number)
    blocks: dict[tuple[Storage, int], list[int]] = defaultdict(list)
    for storage, numbers in groups.items():
        if len(numbers) > 1 and not tensors[numbers[0]].is_cuda:
            make_row_major(tensors[numbers[0]])
        spans = _spans(tensors[number]._array for number in numbers)
        for number in numbers:
            blocks[storage, _span_of(tensors[number]._array, spans)[0]].append(number)
    places: list[Place | None] = [None] * len(tensors)
    for block, ((_, start), numbers) in enumerate(blocks.items()):
        for number in numbers:
            array, unit = tensors[number]._array, tensors[number].dtype.itemsize
            if len(numbers) > 1:
                steps = tuple(step // unit for step in array.strides)
                places[number] = Place(block, (_address(array) - start) // unit, steps)
            elif place := lone_place(tensors[number]):
                places[number] = place._replace(block=block)
    return places


def put_in_places(placed: Iterable[tuple[Tensor, Place | None]]) -> None:
    """Moves new tensors to blocks that are made for them. Raises ValueError for a bad place."""
    blocks: dict[int, list[tuple[Tensor, Place]]] = defaultdict(list)
    for x, place in placed:
        if place is not None:
            if not x.numel() or min(map(operator.index, (place.offset, *place.strides))) < 0:
                raise ValueError(f"a tensor of shape {x.shape} cannot lie at {place}")
            blocks[place.block].append((x, place))
    for members in blocks.values():
        tensors = [x for x, _ in members]
        if len({(x.dtype, x.device) for x in tensors}) > 1:
            raise ValueError("one block of memory has two types")
        flush_for(tensors)
        count = 1 + max(place.offset + _reach(x.shape, place.strides) for x, place in members)
        backend, unit = _backends.get(tensors[0]._array.device), tensors[0].dtype.itemsize
        block, storage = backend.allocate(count * unit), Storage()
        storage.layout = (count,), (unit,)
        for x, (_, offset, steps) in members:
            strides = tuple(step * unit for step in steps)
            array = backend.array_in(block, offset * unit, x._array.shape, x.dtype, strides)
            backend.copy_(array, x._array)
            x._rebind(Tensor._wrap(array, storage))


class Copier:
    """Copies tensors one by one. A block has room for all that overlap, in case they follow."""

    def __init__(self) -> None:
        self._spans: dict[Storage, list[tuple[int, int]]] = {}
        self._blocks: dict[tuple[Storage, int], tuple[Any, Storage]] = {}
        self._linked: dict[int, Storage] = {}

    def __call__(self, input: Tensor) -> Tensor:
        cannot_replay("it copies a tensor's memory")
        merge_twins(input)
        storage, backend = input._storage, _backends.get(input._array.device)
        flush_for(storage.tensors() if storage not in self._spans else [input])
        owner = storage.owner.array if type(storage.owner) is Pending else storage.owner
        if storage not in self._spans:
            arrays = [x._array for x in storage.tensors() if x.numel()]
            self._spans[storage] = _spans(arrays if owner is None else [*arrays, owner])
        start, end = _span_of(input._array, self._spans[storage])
        if (storage, start) not in self._blocks:
            self._blocks[storage, start] = backend.allocate(end - start), self._like(storage)
        block, new = self._blocks[storage, start]

        def counterpart(x: Array) -> Any:
            return backend.array_in(block, _address(x) - start, x.shape, x.dtype, x.strides)

        if owner is not None and start <= _address(owner) < end:
            new.owner = counterpart(owner)
        backend.copy_(array := counterpart(input._array), input._array)
        return type(input)._wrap(array, new)

    def _like(self, storage: Storage) -> Storage:
        new = Storage()
        new.layout, new.is_row_major_in_pytorch = storage.layout, storage.is_row_major_in_pytorch
        if (
            storage.is_linked()
            and (first := self._linked.setdefault(id(storage.linked), new)) is not new
        ):
            first.link(new)
        return new
