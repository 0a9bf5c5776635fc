"""Steps for sparse gradients, which touch only the rows that those name."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from ferrule._core.dispatch import dispatch
from ferrule._core.fused import Outputs
from ferrule._core.tensor import Tensor
from ferrule._ops.counting import unique
from ferrule._ops.embedding_kernels import add_rows, take_rows
from ferrule._ops.operands import widened
from ferrule._ops.sparse_entries import as_matrix, entries, keys
from ferrule.optim._batched import Batch


def by_rows(batch: Batch) -> Iterator[tuple[Tensor, ...]]:
    """Each parameter as a table, the rows that its gradient names, their values, and its state."""
    for parameter, grad, *state in zip(
        batch.parameters, batch.grads, *batch.buffers.values(), strict=True
    ):
        pattern, values = entries(grad)
        tables = [parameter, *state]
        if (pattern.sparse_dim, values.ndim) != (1, 2):
            values = as_matrix(values)
            shape = math.prod(pattern.shape[: pattern.sparse_dim]), values.shape[1]
            tables = [dispatch("view", table, shape)[0] for table in tables]
        yield tables[0], keys(pattern), values, *tables[1:]


def update_rows(
    update: Callable[..., Outputs], tables: list[Tensor], rows: Tensor, grads: Tensor, *rest: Any
) -> Outputs:
    """Runs an optimiser's dense kernel on copies of the rows of a parameter and of its state."""
    distinct, places = unique(rows, return_inverse=True)
    parameter, *state = copies = [widened(take_rows(x, distinct, "step")[0]) for x in tables]
    sums = list(add_rows(widened(grads), places, len(distinct)))
    update([parameter], sums, *([x] for x in state), *rest)
    index = distinct[:, None].expand(parameter.shape)
    for table, copy in zip(tables, copies, strict=True):
        dispatch("scatter_", table, 0, index, copy.to(table.dtype), False, "step")
    return ()
