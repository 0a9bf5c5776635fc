"""Adam for sparse gradients."""

from __future__ import annotations

import math

from ferrule._backends.updates import AdamOptions
from ferrule._core.fused import Outputs, fused
from ferrule._core.sparse import is_sparse
from ferrule._core.tensor import Tensor
from ferrule.optim._adam import adam_, check_betas
from ferrule.optim._batched import Batch, BatchedOptimizer
from ferrule.optim._optimizer import Group, Params
from ferrule.optim._rows import by_rows, update_rows


@fused(writes=(0, 3, 4), widens=False)
def adam_rows_(
    table: Tensor, rows: Tensor, grads: Tensor, means: Tensor, squares: Tensor, options: AdamOptions
) -> Outputs:
    """`options` has no weight decay."""
    return update_rows(adam_, [table, means, squares], rows, grads, options)


class SparseAdam(BatchedOptimizer):
    """Adam on the rows that a sparse gradient names. The other rows and their means stay put."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        """Each option may differ among parameter groups.

        Args:
            params: Tensors, or dicts that each hold `"params"` and options for just those.
            lr: The learning rate.
            betas: The shares that are kept of the running mean and mean square.
            eps: Keeps the divisor from zero. Unlike in `Adam`, it is added before bias correction.
            maximize: Climbs in place of descending.
        """
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize})

    def _check_options(self, group: Group) -> None:
        self._require(group, "lr", "eps")
        check_betas(self._name, group["betas"])

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    def _accepted(self, group: Group, grad: Tensor) -> Tensor:
        if not is_sparse(grad):
            raise RuntimeError("SparseAdam: a gradient is dense; give its parameter to Adam")
        return grad

    def _update(self, group: Group, batch: Batch) -> None:
        beta1, beta2 = map(float, group["betas"])
        eps = group["eps"] / math.sqrt(1 - beta2**batch.step)
        options = AdamOptions(float(group["lr"]), beta1, beta2, eps, 0.0, False, batch.step)
        for table, rows, grads, means, squares in by_rows(batch):
            adam_rows_(table, rows, grads, means, squares, options)
