"""Trees of parameters."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

from ferrule import _checks
from ferrule._autograd import no_grad
from ferrule._device import DeviceLike
from ferrule._dtypes import DType
from ferrule._tensor import Tensor


class Parameter(Tensor):
    """A tensor that a Module trains and saves. It shares the memory of `data`."""

    __slots__ = ()

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Self:
        _checks.tensors("Parameter", data=data)
        return cls._wrap(data._array, data._storage)

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        self.requires_grad_(requires_grad)


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """Subclass this and write `forward`. Attributes that are parameters or modules belong to it."""

    def __init__(self) -> None:
        self.training = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward() method")

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(
                f"{name} is a parameter, and would no longer be trained; assign an nn.Parameter"
            )
        super().__setattr__(name, value)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return ((name, value) for name, value in vars(self).items() if isinstance(value, Module))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def _parameter_paths(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        """Every name of every parameter, so a shared one comes more than once."""
        for name, value in vars(self).items():
            if isinstance(value, Parameter):
                yield prefix + name, value
        for name, child in self.named_children():
            yield from child._parameter_paths(f"{prefix}{name}.")

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, with its first dotted name."""
        seen = set()
        for name, parameter in self._parameter_paths():
            if parameter not in seen:
                seen.add(parameter)
                yield name, parameter

    def parameters(self) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters())

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters by name, detached but not copied."""
        return {name: parameter.detach() for name, parameter in self._parameter_paths()}

    def load_state_dict(
        self, state_dict: Mapping[str, Tensor], strict: bool = True
    ) -> IncompatibleKeys:
        """Copies values in. If anything does not fit, lists every problem and changes nothing."""
        own = self.state_dict()
        keys = IncompatibleKeys(
            [name for name in own if name not in state_dict],
            [name for name in state_dict if name not in own],
        )
        given = {name: state_dict[name] for name in own if name in state_dict}
        _checks.tensors("load_state_dict", **given)
        problems = [
            f"{name} has shape {value.shape}, but the module's has {own[name].shape}"
            for name, value in given.items()
            if value.shape != own[name].shape
        ]
        if strict:
            problems += [f"{name} is missing" for name in keys.missing_keys]
            problems += [f"{name} is not in the module" for name in keys.unexpected_keys]
        if problems:
            raise RuntimeError("\n  ".join(["load_state_dict: the state does not fit:", *problems]))
        with no_grad():
            for name, value in given.items():
                own[name].copy_(value)
        return keys

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def to(self, device: DeviceLike | DType | None = None, dtype: DType | None = None) -> Self:
        """Moves or converts the parameters and their gradients, which stay the same objects."""
        with no_grad():
            for parameter in self.parameters():
                moved = parameter.to(device, dtype)
                if parameter.dtype.kind == "f":
                    _checks.floats("Module.to", parameter=moved)
                parameter._array, parameter._storage = moved._array, moved._storage
                if parameter.grad is not None:
                    parameter.grad = parameter.grad.to(device, dtype)
        return self

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        children = "".join(f"({name}): {child!r}\n" for name, child in self.named_children())
        nested = children and "\n" + textwrap.indent(children, "  ")
        return f"{type(self).__name__}({self.extra_repr()}{nested})"


class Sequential(Module):
    """Applies modules one after another. They are named "0", "1" and so on."""

    def __init__(self, *modules: Module) -> None:
        super().__init__()
        for position, module in enumerate(modules):
            if not isinstance(module, Module):
                raise TypeError(f"Sequential: argument {position} is not a Module: {module!r}")
            setattr(self, str(position), module)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input

    def __iter__(self) -> Iterator[Module]:
        return self.children()

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, position: int) -> Module:
        return list(self)[_checks.integer("Sequential", "an index", position)]
