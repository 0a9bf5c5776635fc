"""Averages of a model's weights: stochastic weight averaging, and exponential moving averages."""

# This is `ferrule.optim.swa_utils`. It needs `nn`, which is above `optim`.

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from ferrule._autograd.grad_mode import no_grad
from ferrule._core.devices import DeviceLike
from ferrule._core.tensor import Tensor
from ferrule._ops.creation import tensor
from ferrule.nn._module import Module
from ferrule.nn._norm import _BatchNorm
from ferrule.optim import Optimizer
from ferrule.optim.lr_scheduler import LRScheduler

__all__ = ["SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "update_bn"]

_Average: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]
_MultiAverage: TypeAlias = Callable[[list[Tensor], list[Tensor], Tensor], object]


def _mean(average: Tensor, new: Tensor, count: Tensor) -> Tensor:
    return average + (new - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """An `avg_fn` that keeps the share `decay` of the average at each update."""
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be from 0 to 1, got {decay}")
    return lambda average, new, _: decay * average + (1 - decay) * new


def get_ema_multi_avg_fn(decay: float = 0.999) -> _MultiAverage:
    """A `multi_avg_fn` that keeps the share `decay` of the average at each update."""
    one = get_ema_avg_fn(decay)

    @no_grad()
    def update(averages: list[Tensor], news: list[Tensor], count: Tensor) -> None:
        for average, new in zip(averages, news, strict=True):
            average.copy_(one(average, new, count))

    return update


class AveragedModel(Module):
    """Holds a copy of a model as `module`, with the average of its weights, and calls it."""

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: DeviceLike | None = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        """By default all updates count alike.

        Args:
            model: What to copy.
            device: Where the copy goes.
            avg_fn: Gives the next average from the last, the new value and the updates so far.
            multi_avg_fn: Does that in place, for lists of tensors.
            use_buffers: Averages the buffers too. Otherwise they are copied.
        """
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Takes the present weights of `model` into the average."""
        averaged: list[tuple[Tensor, Tensor]]
        averaged = list(zip(self.module.parameters(), model.parameters(), strict=True))
        copied = list(zip(self.module.buffers(), model.buffers(), strict=True))
        if self.use_buffers:
            averaged, copied = averaged + copied, []
        if not self.n_averaged:
            averaged, copied = [], averaged + copied
        averages = [average.detach() for average, _ in averaged]
        news = [new.detach().to(average.device) for average, new in averaged]
        if self.multi_avg_fn is None:
            for average, new in zip(averages, news, strict=True):
                count = self.n_averaged.to(average.device)
                average.copy_((self.avg_fn or _mean)(average, new, count))
        elif averages:
            self.multi_avg_fn(averages, news, self.n_averaged.to(averages[0].device))
        for own, new in copied:
            own.copy_(new)
        self.n_averaged += 1


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike | None = None) -> None:
    """Sets the batch norms of `model` to the mean statistics of `loader`'s batches, on `device`.

    Of a batch that is a list or a tuple, the model gets the first item.
    """
    momenta = {norm: norm.momentum for norm in model.modules() if isinstance(norm, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        model.train()
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        for batch in loader:
            x = batch[0] if isinstance(batch, list | tuple) else batch
            model(x if device is None else x.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Moves the rate from where it is to `swa_lr` in `anneal_epochs` steps, and keeps it there.

    `anneal_strategy` is "cos" or "linear". `swa_lr` may have a rate for each group.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self._require(anneal_strategy in ("cos", "linear"), "anneal_strategy is 'cos' or 'linear'")
        self._require(anneal_epochs >= 0, f"anneal_epochs cannot be {anneal_epochs}")
        rates = self._per_group("swa_lr", swa_lr)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["swa_lr"] = rate
        self.anneal_epochs, self.anneal_strategy = anneal_epochs, anneal_strategy
        self._first_epoch = last_epoch + 1
        super().__init__(optimizer, last_epoch)

    def _left(self, step: int) -> float:
        """The share of the way to `swa_lr` that remains after `step` steps."""
        done = min(max(step, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * done)) / 2 if self.anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[float]:
        step = self.last_epoch - self._first_epoch
        kept = self._left(step) and self._left(step) / self._left(step - 1)
        return [g["swa_lr"] + kept * (g["lr"] - g["swa_lr"]) for g in self.optimizer.param_groups]
