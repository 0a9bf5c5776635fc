"""Adam, and AdamW with its decoupled weight decay."""

from __future__ import annotations

import math

from ferrule._backends.updates import AdamOptions
from ferrule._core.fused import Outputs, fused
from ferrule._core.tensor import Tensor
from ferrule.optim._batched import Batch, BatchedOptimizer
from ferrule.optim._optimizer import Group, Params


@fused(writes=(0, 2, 3))
def adam_(
    parameters: list[Tensor],
    grads: list[Tensor],
    exp_avgs: list[Tensor],
    exp_avg_sqs: list[Tensor],
    options: AdamOptions,
) -> Outputs:
    for parameter, grad, mean, square in zip(parameters, grads, exp_avgs, exp_avg_sqs, strict=True):
        _update_moments(parameter, grad, mean, square, options)
        _descend(parameter, mean, square, options)
    return ()


@fused(writes=(0, 2, 3, 4))
def amsgrad_(
    parameters: list[Tensor],
    grads: list[Tensor],
    exp_avgs: list[Tensor],
    exp_avg_sqs: list[Tensor],
    max_exp_avg_sqs: list[Tensor],
    options: AdamOptions,
) -> Outputs:
    for parameter, grad, mean, square, largest in zip(
        parameters, grads, exp_avgs, exp_avg_sqs, max_exp_avg_sqs, strict=True
    ):
        _update_moments(parameter, grad, mean, square, options)
        _descend(parameter, mean, largest.copy_(largest.maximum(square)), options)
    return ()


def _update_moments(
    parameter: Tensor, grad: Tensor, mean: Tensor, square: Tensor, options: AdamOptions
) -> None:
    if options.weight_decay and not options.decoupled:
        grad = grad + options.weight_decay * parameter
    mean.copy_(options.beta1 * mean + (1 - options.beta1) * grad)
    square.copy_(options.beta2 * square + (1 - options.beta2) * grad * grad)


def _descend(parameter: Tensor, mean: Tensor, square: Tensor, options: AdamOptions) -> None:
    if options.weight_decay and options.decoupled:
        parameter.mul_(1 - options.lr * options.weight_decay)
    spread = square.sqrt() / math.sqrt(1 - options.beta2**options.step) + options.eps
    parameter.sub_(options.lr / (1 - options.beta1**options.step) * mean / spread)


def check_betas(name: str, betas: object) -> None:
    if not (isinstance(betas, tuple | list) and [0 <= b < 1 for b in betas] == [True, True]):
        raise ValueError(f"{name}: betas must be two numbers in [0, 1), got {betas}")


class Adam(BatchedOptimizer):
    """Divides a running mean of the gradient by the root of a running mean of its square."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        """Each option may differ among parameter groups.

        Args:
            params: Tensors, or dicts that each hold `"params"` and options for just those.
            lr: The learning rate.
            betas: The shares that are kept of the running mean and mean square.
            eps: Keeps the divisor from zero.
            weight_decay: Adds this times the parameter to its gradient.
            amsgrad: Divides by the largest mean square so far.
            maximize: Climbs in place of descending.
            foreach: Changes nothing.
            fused: Changes nothing.
            decoupled_weight_decay: Decays as `AdamW` does.
        """
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        self._require(group, "lr", "eps", "weight_decay")
        check_betas(self._name, group["betas"])

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0} | ({"max_exp_avg_sq": 0} if group["amsgrad"] else {})

    def _update(self, group: Group, batch: Batch) -> None:
        options = AdamOptions(
            float(group["lr"]),
            float(group["betas"][0]),
            float(group["betas"][1]),
            float(group["eps"]),
            float(group["weight_decay"]),
            bool(group["decoupled_weight_decay"]),
            batch.step,
        )
        moments = batch.buffers["exp_avg"], batch.buffers["exp_avg_sq"]
        if group["amsgrad"]:
            largest = batch.buffers["max_exp_avg_sq"]
            amsgrad_(batch.parameters, batch.grads, *moments, largest, options)
        else:
            adam_(batch.parameters, batch.grads, *moments, options)


class AdamW(Adam):
    """Adam, but weight decay shrinks the parameter itself and stays out of the running means."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        """Each option may differ among parameter groups.

        Args:
            params: Tensors, or dicts that each hold `"params"` and options for just those.
            lr: The learning rate.
            betas: The shares that are kept of the running mean and mean square.
            eps: Keeps the divisor from zero.
            weight_decay: Each step shrinks the parameter by `lr` times this.
            amsgrad: Divides by the largest mean square so far.
            maximize: Climbs in place of descending.
            foreach: Changes nothing.
            fused: Changes nothing.
        """
        options = lr, betas, eps, weight_decay, amsgrad
        super().__init__(params, *options, maximize=maximize, decoupled_weight_decay=True)
