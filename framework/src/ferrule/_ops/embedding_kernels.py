"""Reading rows of a table by number, and the reverse."""

from __future__ import annotations

from ferrule._core.dispatch import dispatch
from ferrule._core.fused import Outputs, fused
from ferrule._core.tensor import Tensor
from ferrule._ops.value_checks import require_within


@fused(widens=False)
def take_rows(table: Tensor, index: Tensor, op: str) -> Outputs:
    """Rows of a matrix, for a vector of int64. A negative one is out of range."""
    message = f"{op}: index {{value}} is out of range for {len(table)} rows"
    require_within(index, 0, len(table) - 1, IndexError, message)
    return dispatch("gather", op, table, 0, index[:, None].expand(-1, table.shape[1]))


@fused()
def add_rows(grad: Tensor, index: Tensor, rows: int) -> Outputs:
    """A table with each row of `grad` added at its index, which is in range."""
    (table,) = dispatch("full", (rows, grad.shape[1]), grad.dtype, 0, device=grad._array.device)
    dispatch("scatter_", table, 0, index[:, None].expand(grad.shape), grad, True, "add_rows")
    return (table,)
