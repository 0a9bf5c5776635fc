"""What all optimisers share: groups of parameters with options, and state per parameter."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeAlias

from ferrule import _checks
from ferrule._tensor import Tensor

Params: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]]


class Optimizer(ABC):
    """`params` is tensors, or dicts that each hold `"params"` and options for just those."""

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{name}: params must be an iterable of tensors; pass [tensor]")
        items: list[Any] = list(params)
        if not items:
            raise ValueError(f"{name}: got no parameters to optimise")
        self.defaults = defaults
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        for group in items if isinstance(items[0], dict) else [{"params": items}]:
            tensors = group["params"]
            tensors = [tensors] if isinstance(tensors, Tensor) else list(tensors)
            self.param_groups.append({**defaults, **group, "params": tensors})

        parameters = [tensor for group in self.param_groups for tensor in group["params"]]
        for parameter in parameters:
            _checks.floats(name, parameter=parameter)
            if not parameter.is_leaf:
                raise ValueError(f"{name}: a parameter was computed from others, so gets no grad")
        if len(set(parameters)) < len(parameters):
            raise ValueError(f"{name}: a parameter is listed twice, and would be updated twice")

    def zero_grad(self) -> None:
        """Sets each parameter's `grad` to None."""
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    @abstractmethod
    def step(self) -> None:
        """Updates each parameter that has a `grad`."""
