"""AdaGrad."""

from __future__ import annotations

from ferrule._backends.updates import AdagradOptions
from ferrule._core.fused import Outputs, fused
from ferrule._core.sparse import is_sparse
from ferrule._core.tensor import Tensor
from ferrule.optim._batched import Batch, BatchedOptimizer
from ferrule.optim._optimizer import Group, Params
from ferrule.optim._rows import by_rows, update_rows


@fused(writes=(0, 2))
def adagrad_(
    parameters: list[Tensor], grads: list[Tensor], sums: list[Tensor], options: AdagradOptions
) -> Outputs:
    for parameter, grad, total in zip(parameters, grads, sums, strict=True):
        if options.weight_decay:
            grad = grad + options.weight_decay * parameter
        total.add_(grad * grad)
        parameter.sub_(options.lr * grad / (total.sqrt() + options.eps))
    return ()


@fused(writes=(0, 3), widens=False)
def adagrad_rows_(
    table: Tensor, rows: Tensor, grads: Tensor, sums: Tensor, options: AdagradOptions
) -> Outputs:
    """`options` has no weight decay."""
    return update_rows(adagrad_, [table, sums], rows, grads, options)


class Adagrad(BatchedOptimizer):
    """Divides the gradient by the root of the sum of all its squares so far."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        """Each option may differ among parameter groups.

        Args:
            params: Tensors, or dicts that each hold `"params"` and options for just those.
            lr: The learning rate.
            lr_decay: The rate is divided by 1 + this times the steps so far.
            weight_decay: Adds this times the parameter to its gradient.
            initial_accumulator_value: Where the sum of squares starts.
            eps: Keeps the divisor from zero.
            maximize: Climbs in place of descending.
            foreach: Changes nothing.
            fused: Changes nothing.
        """
        defaults = {
            **AdagradOptions(lr, eps, weight_decay)._asdict(),
            "lr_decay": lr_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        self._require(group, *AdagradOptions._fields, "lr_decay", "initial_accumulator_value")

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"sum": group["initial_accumulator_value"]}

    def _accepted(self, group: Group, grad: Tensor) -> Tensor:
        if is_sparse(grad):
            self._refuse_decay(group)
        return grad

    def _update(self, group: Group, batch: Batch) -> None:
        rate = group["lr"] / (1 + (batch.step - 1) * group["lr_decay"])
        options = AdagradOptions(float(rate), float(group["eps"]), float(group["weight_decay"]))
        if is_sparse(batch.grads[0]):
            for table, rows, grads, sums in by_rows(batch):
                adagrad_rows_(table, rows, grads, sums, options)
        else:
            adagrad_(batch.parameters, batch.grads, batch.buffers["sum"], options)
