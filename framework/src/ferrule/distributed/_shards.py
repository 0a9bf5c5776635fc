"""A table that is dealt out among the ranks: row r is row r // ranks of rank r % ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar

from ferrule._core.tensor import Tensor
from ferrule.distributed._startup import world
from ferrule.nn import Parameter

_BLOCK_ELEMENTS = 1 << 22


class Shard(Parameter):
    """This rank's rows. Unlike other parameters, it is neither copied nor averaged."""

    is_shard: ClassVar[bool] = True
    # How many samples stand behind this rank's gradients. Its optimiser sets this.
    samples: Callable[[], float] | None = None


def replicated(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if not isinstance(tensor, Shard)]


def owned_below(row: int, rank: int) -> int:
    """How many of the rows before this one a rank has."""
    return len(range(rank, row, world().size))


def block_rows(width: int) -> int:
    """How many whole rows any one rank has room for."""
    return max(_BLOCK_ELEMENTS // max(width, 1), 1)


def blocks(rows: int, step: int) -> Iterator[range]:
    return (range(start, min(start + step, rows)) for start in range(0, rows, step))


def in_block(block: range, rank: int) -> slice:
    """Where a rank's rows lie within a block."""
    return slice((rank - block.start) % world().size, None, world().size)


def in_shard(block: range) -> slice:
    """Where a block's rows lie within this rank's shard."""
    return slice(owned_below(block.start, world().rank), owned_below(block.stop, world().rank))
