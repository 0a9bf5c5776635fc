"""Bringing the ranks' copies of a model together."""

from __future__ import annotations

from collections.abc import Iterable

from ferrule._autograd.grad_mode import no_grad
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS
from ferrule._ops.choices import where
from ferrule.distributed._buckets import Bucket, FlatBuffer, into_buckets
from ferrule.distributed._collectives import all_reduce, broadcast
from ferrule.distributed._shards import replicated
from ferrule.distributed._startup import world


def copy_from_rank_0(tensors: Iterable[Tensor]) -> None:
    for tensor in dict.fromkeys(replicated(tensors)):
        broadcast(theirs := tensor.detach().clone())
        _update(tensor, theirs)


def average(bucket: Bucket) -> None:
    def sum_(vector: Tensor) -> None:
        world().meet(f"averaging the model's {bucket.name}")
        world().sum_(vector)

    buffer = FlatBuffer(bucket)
    world().run(sum_, buffer.fill(bucket.members).div_(world().size))
    for member, mean in buffer.views.items():
        member.detach().copy_(mean)


@no_grad()
def even_out(tensors: list[Tensor], bucket_size: int) -> None:
    """Averages floats, and takes the rest from rank 0.

    It averages the differences from rank 0, so that rounding leaves constants as they are.
    """
    copy_from_rank_0(tensor for tensor in tensors if tensor.dtype.char not in FLOATS)
    for bucket in into_buckets((x for x in tensors if x.dtype.char in FLOATS), bucket_size):
        buffer = FlatBuffer(bucket)
        own = buffer.fill(bucket.members).clone()
        broadcast(first := buffer.vector)
        all_reduce(gap := where(own == first, 0, own - first) / world().size)
        first.add_(gap)
        for member, mean in buffer.views.items():
            _update(member, mean)


def _update(tensor: Tensor, values: Tensor) -> None:
    """A constant may be read-only, as after `expand`."""
    if (tensor != values).any():
        tensor.detach().copy_(values)
