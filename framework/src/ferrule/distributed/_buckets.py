"""Groups of tensors that travel as one vector."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable, Iterator

from ferrule._autograd.grad_mode import no_grad
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType, wide
from ferrule._layout import order_of
from ferrule._ops.creation import empty


class Bucket:
    """Its members have one device and dtype. Each is packed in the order of its own memory."""

    def __init__(self, members: list[Tensor]) -> None:
        self.members = members
        self.device, self.dtype = members[0].device, wide(members[0].dtype)
        self._orders = [order_of(member._array.strides) for member in members]
        layout = json.dumps([[member.shape for member in members], self._orders])
        self.size = sum(member.numel() for member in members)
        # Ranks compare this, and so notice if their models differ.
        self.name = (
            f"{self.size} {self.dtype} values on {self.device} "
            f"(layout {zlib.crc32(layout.encode()):08x})"
        )

    def unpack(self, vector: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each member, with the view of the vector that stands for it."""
        start = 0
        for member, order in zip(self.members, self._orders, strict=True):
            piece = vector[start : (start := start + member.numel())]
            back = sorted(range(member.ndim), key=order.__getitem__)
            yield member, piece.view([member.shape[dim] for dim in order]).permute(back)


class FlatBuffer:
    """A vector for a bucket. It can be used again, which saves making its views at each step."""

    def __init__(self, bucket: Bucket) -> None:
        self.vector = empty(bucket.size, dtype=bucket.dtype, device=bucket.device)
        self.views = dict(bucket.unpack(self.vector))

    @no_grad()
    def fill(self, tensors: Iterable[Tensor | None]) -> Tensor:
        """Takes a tensor of each member's shape, or None for zeros. Returns the vector."""
        for view, tensor in zip(self.views.values(), tensors, strict=True):
            if tensor is None:
                view.zero_()
            else:
                view.copy_(tensor)
        return self.vector


def into_buckets(tensors: Iterable[Tensor], limit: int) -> list[Bucket]:
    """Buckets of up to `limit` elements, or of one larger tensor, in the order they fill."""
    full: list[list[Tensor]] = []
    filling: dict[tuple[str, DType], tuple[list[Tensor], int]] = {}
    for tensor in tensors:
        kind = (tensor._array.device, tensor.dtype)
        members, size = filling.pop(kind, ([], 0))
        if members and size + tensor.numel() > limit:
            full.append(members)
            members, size = [], 0
        members.append(tensor)
        filling[kind] = (members, size + tensor.numel())
    return [Bucket(members) for members in (*full, *(members for members, _ in filling.values()))]
