"""Kernels over all of a model's gradients at once, for clipping and for loss scaling."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable

from ferrule._core.fused import Outputs, fused
from ferrule._core.sparse import is_sparse
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType, wide
from ferrule._ops.sparse_entries import coalesced, entries


@fused(wide=(0,))
def sum_of_squares(tensors: list[Tensor]) -> Outputs:
    return (functools.reduce(operator.add, ((x * x).sum() for x in tensors)),)


@fused(writes=(0,))
def scale_(tensors: list[Tensor], factor: Tensor) -> Outputs:
    """`factor` has no dimensions, and is float32 for tensors of 16 bits."""
    for tensor in tensors:
        tensor.mul_(factor)
    return ()


def grads_by_kind(parameters: Iterable[Tensor]) -> list[list[Tensor]]:
    """The gradients that exist, in lists of one device and dtype. Of a sparse one, its values."""
    kinds: defaultdict[tuple[str, DType], list[Tensor]] = defaultdict(list)
    for parameter in parameters:
        if (grad := parameter._grad) is not None:
            if is_sparse(grad):
                # Entries at one place count as their sum, in a norm and in a limit.
                grad._rebind(coalesced(grad))
                grad = entries(grad)[1]
            kinds[grad._array.device, grad._array.dtype].append(grad)
    return list(kinds.values())


def scale_all_(kinds: list[list[Tensor]], factor: Tensor) -> None:
    for grads in kinds:
        scale_(grads, factor.to(grads[0].device, wide(grads[0].dtype)))
