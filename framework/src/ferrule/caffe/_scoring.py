"""Running a net over its data, and putting its outputs into words."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

import ferrule
from ferrule.caffe._fillers import Values
from ferrule.caffe._net import Net

_MOST_SHOWN = 1000  # enough for an accuracy for each class of ImageNet


class Scorer:
    """Gives the mean of each output over some batches, and keeps the mean `loss`."""

    def __init__(self, net: Net) -> None:
        self.net, self._run = net, ferrule.compile(net)
        self.loss = 0.0

    def __call__(self, iterations: int) -> dict[str, Values]:
        totals: dict[str, Values] = {}
        self.loss = 0.0
        with ferrule.no_grad():
            for _ in range(iterations):
                outputs, loss = self._run(*self.net.next_batch())
                self.loss += 0 if loss is None else loss.item() / iterations
                for name, top in outputs.items():
                    totals[name] = totals.get(name, 0) + top.cpu().numpy().astype(np.float64)
        return {name: total / iterations for name, total in totals.items()}


def described(net: Net, outputs: Mapping[str, Values]) -> Iterator[str]:
    """As in Caffe's log, which people's scripts parse."""
    for name, values in outputs.items():
        weight = net.loss_weights.get(name)
        for value in values.flat[:_MOST_SHOWN]:
            yield f"{name} = {value:g}" + (
                f" (* {weight:g} = {weight * value:g} loss)" if weight else ""
            )
        if values.size > _MOST_SHOWN:
            yield f"{name} has {values.size - _MOST_SHOWN} more values"
