"""NAdam."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ferrule._autograd.grad_mode import no_grad
from ferrule._core.tensor import Tensor
from ferrule._ops.operands import widened
from ferrule.optim._batched import Batch, BatchedOptimizer
from ferrule.optim._optimizer import Group, Params


class NAdam(BatchedOptimizer):
    """Adam with Nesterov's momentum, which rises over the steps."""

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        """Each option may differ among parameter groups.

        Args:
            params: Tensors, or dicts that each hold `"params"` and options for just those.
            lr: The learning rate.
            betas: The shares that are kept of the running mean and mean square of the gradient.
            eps: Is added to the root mean square.
            weight_decay: Adds this times the parameter to its gradient.
            momentum_decay: How fast the momentum rises, from half of `betas[0]` to all of it.
            decoupled_weight_decay: Shrinks the parameter itself instead, as `AdamW` does.
            foreach: Changes nothing.
            maximize: Climbs in place of descending.
        """
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        more = {"momentum_decay": momentum_decay, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, {**defaults, **more, "maximize": maximize})

    def _check_options(self, group: Group) -> None:
        self._require(group, "lr", "eps", "weight_decay", "momentum_decay")
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(f"NAdam: betas must be two from 0 to below 1, got {group['betas']}")

    def _buffers(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    def _restored(self, parameter: Tensor, saved: Mapping[str, Any]) -> dict[str, Any]:
        return super()._restored(parameter, {**saved, "mu_product": float(saved["mu_product"])})

    @no_grad()
    def _update(self, group: Group, batch: Batch) -> None:
        lr, eps, decay = (float(group[name]) for name in ("lr", "eps", "weight_decay"))
        first, second = map(float, group["betas"])
        now, then = (
            first * (1 - 0.96 ** (step * group["momentum_decay"]) / 2)
            for step in (batch.step, batch.step + 1)
        )
        for parameter, grad, mean, square in zip(
            batch.parameters, map(widened, batch.grads), *batch.buffers.values(), strict=True
        ):
            state, value = self.state[parameter], widened(parameter)
            # Rounded as PyTorch, which keeps it in a float32 tensor, does.
            product = state["mu_product"] = float(
                np.float32(state.get("mu_product", 1)) * np.float32(now)
            )
            if decay and group["decoupled_weight_decay"]:
                value = value * (1 - lr * decay)
            elif decay:
                grad = grad + decay * value
            mean.copy_(first * mean + (1 - first) * grad)
            square.copy_(second * square + (1 - second) * grad * grad)
            ahead = (1 - now) / (1 - product) * grad + then / (1 - product * then) * mean
            parameter.copy_(value - lr * ahead / ((square / (1 - second**batch.step)).sqrt() + eps))
