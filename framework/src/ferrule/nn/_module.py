"""Trees of parameters and buffers."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self, TypeVar

from ferrule import _dtypes
from ferrule._autograd.grad_mode import no_grad
from ferrule._autograd.methods import clear_grad
from ferrule._core import checks
from ferrule._core.devices import DeviceLike, gpu
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS, DType
from ferrule._graph.scopes import Layer
from ferrule._layout import MemoryFormat, Shape
from ferrule._modes import modes
from ferrule._ops.copies import preserve_format, restrided
from ferrule._ops.creation import tensor, zeros
from ferrule.nn import _state
from ferrule.nn._hooks import Hooks, RemovableHandle, run_hooked
from ferrule.nn._members import Members
from ferrule.nn._parameter import Parameter, replace_data

_Member = TypeVar("_Member")


class Module(Layer):
    """Subclass this and write `forward`. Attributes that are parameters or modules belong to it."""

    training = True
    _shown: ClassVar[tuple[str, ...]] = ()  # the attributes in `repr`
    _persistent: Mapping[str, bool] = {}  # for each buffer, whether it is saved
    _call_hooks: tuple[Hooks, Hooks] | None = None  # before and after `forward`
    _backward_hooks: tuple[Hooks, Hooks] | None = None  # before and after its backward pass

    def __init__(self) -> None:
        self.training = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (watcher := modes.module_hook) is not None:
            return watcher(self, lambda: run_hooked(self, args, kwargs))
        if self._call_hooks is not None:
            return run_hooked(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward() method")

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Calls `hook(module, args)` before `forward`. It may return other arguments."""
        self._call_hooks = self._call_hooks or ({}, {})
        return RemovableHandle(self._call_hooks[0], hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Calls `hook(module, args, output)` after `forward`. It may return another output."""
        self._call_hooks = self._call_hooks or ({}, {})
        return RemovableHandle(self._call_hooks[1], hook)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Calls `hook(module, grad_output)`, with a tuple. It may return other gradients."""
        return self._add_backward_hook(0, hook)

    def register_full_backward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Calls `hook(module, grad_input, grad_output)`. It may return another `grad_input`.

        Both are tuples, with an item for each positional argument and each output.
        """
        return self._add_backward_hook(1, hook)

    def _add_backward_hook(self, side: int, hook: Callable[..., Any]) -> RemovableHandle:
        self._call_hooks = self._call_hooks or ({}, {})
        self._backward_hooks = self._backward_hooks or ({}, {})
        return RemovableHandle(self._backward_hooks[side], hook)

    # Members

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("_modules", "_parameters", "_buffers"):
            if not isinstance(value, Mapping):
                raise TypeError(f"{name} is the dict of a module's members; use another name")
            getattr(self, name).replace(value)
            return
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(
                f"{name} is a parameter, and would no longer be trained; assign an nn.Parameter"
            )
        if name in self._persistent and not isinstance(value, Tensor | None):
            raise TypeError(f"{name} is a buffer; assign a Tensor, not {type(value).__name__}")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if name in self._persistent:
            self._persistent = {key: on for key, on in self._persistent.items() if key != name}

    def _register(self, op: str, name: str, value: object, kind: type) -> None:
        if not isinstance(value, kind | None):
            raise TypeError(f"{op}: {name} must be a {kind.__name__}, not {type(value).__name__}")
        if not isinstance(name, str) or not name or "." in name:
            raise KeyError(f"{op}: a name must be a string with no dots, got {name!r}")
        if hasattr(type(self), name) or not isinstance(vars(self).get(name), kind | None):
            raise KeyError(f"{op}: {type(self).__name__} already has an attribute {name!r}")
        setattr(self, name, value)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds state that is not trained. It moves with the module, and is saved if persistent."""
        self._register("register_buffer", name, tensor, Tensor)
        self._persistent = {**self._persistent, name: persistent}

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("register_parameter", name, param, Parameter)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("add_module", name, module, Module)

    @property
    def _modules(self) -> Members:
        return Members(self, lambda: self._own(Module), self.add_module)

    @property
    def _parameters(self) -> Members:
        return Members(self, lambda: self._own(Parameter), self.register_parameter)

    @property
    def _buffers(self) -> Members:
        def register(name: str, buffer: Tensor | None) -> None:
            self.register_buffer(name, buffer, self._persistent.get(name, True))

        return Members(self, self._own_buffers, register)

    def _own(self, kind: type[_Member]) -> list[tuple[str, _Member]]:
        return [(name, value) for name, value in vars(self).items() if isinstance(value, kind)]

    def _own_buffers(self) -> list[tuple[str, Tensor]]:
        named = ((name, vars(self)[name]) for name in self._persistent)
        return [(name, buffer) for name, buffer in named if buffer is not None]

    def _own_state(self) -> list[tuple[str, Tensor]]:
        saved = (item for item in self._own_buffers() if self._persistent[item[0]])
        return [*self._own(Parameter), *saved]

    def _paths(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """Each module below, with the prefix of its members. A shared one comes more than once."""
        yield prefix, self
        for name, child in self._own(Module):
            yield from child._paths(f"{prefix}{name}.")

    def _members(
        self, own: Callable[[Module], Iterable[tuple[str, _Member]]], prefix: str, recurse: bool
    ) -> Iterator[tuple[str, _Member]]:
        start = prefix and prefix + "."
        modules = self._paths(start) if recurse else [(start, self)]
        return _once((path + name, x) for path, module in modules for name, x in own(module))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _once(self._own(Module))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(self, *, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module and each one below it, once, with its first dotted name."""
        return _once((path[:-1], module) for path, module in self._paths(prefix and prefix + "."))

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def get_submodule(self, target: str) -> Module:
        """The module with this dotted name."""
        module = self
        for name in target.split(".") if target else ():
            if (child := dict(module._own(Module)).get(name)) is None:
                raise AttributeError(f"get_submodule: no module {name!r} on the way to {target!r}")
            module = child
        return module

    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, with its first dotted name."""
        return self._members(lambda module: module._own(Parameter), prefix, recurse)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return self._members(Module._own_buffers, prefix, recurse)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on each module below this one, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # State

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and persistent buffers by name, detached but not copied."""
        return {
            path + name: value.detach()
            for path, module in self._paths()
            for name, value in module._own_state()
        }

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> _state.IncompatibleKeys:
        """Copies in tensors, PyTorch's included, or NumPy arrays.

        If anything does not fit, this lists every problem and changes nothing.
        """
        before = self.state_dict()
        given = {key: _state.values_of(key, state_dict[key]) for key in before if key in state_dict}
        shapes: dict[str, Shape] = {key: value.shape for key, value in before.items()}
        for path, module in self._paths():
            shapes |= module._shapes_to_grow_to(path, given)
        keys = _state.compare(
            shapes, given, [key for key in state_dict if key not in before], strict
        )
        for path, module in self._paths():
            module._prepare_to_load(path, given)
        own = self.state_dict()
        for path, module in self._paths():  # A write to a detached COO tensor would stay there.
            own |= {path + name: x for name, x in module._own_state() if x.is_sparse}
        with no_grad():
            for name, value in given.items():
                if 0 not in value.shape:
                    own[name].copy_(value if isinstance(value, Tensor) else tensor(value))
        return keys

    def _shapes_to_grow_to(self, path: str, given: Mapping[str, _state.Values]) -> dict[str, Shape]:
        """For a lazy layer: the shapes that `given` implies for its empty tensors."""
        return {}

    def _prepare_to_load(self, path: str, given: Mapping[str, _state.Values]) -> None:
        """For a lazy layer: takes those shapes."""

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            else:
                clear_grad(parameter)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freezes or thaws every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    # Conversions

    def to(
        self,
        device: DeviceLike | DType | Tensor | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
        *,
        memory_format: MemoryFormat | None = None,
    ) -> Self:
        """Moves parameters, gradients and buffers, and converts those that are floating point.

        Parameters stay the same objects. `memory_format` applies to images and filters, and
        `non_blocking` changes nothing.
        """
        if isinstance(device, Tensor):
            return self.to(device.device, device.dtype, memory_format=memory_format)
        if not isinstance(device, DeviceLike | None):
            device, dtype = None, device
        if dtype is not None:
            checks.floats("Module.to", parameter=zeros(0, dtype=dtype))

        def moved(x: Tensor) -> Tensor:
            x = x.to(device, dtype if x.dtype.char in FLOATS else None)
            if memory_format in (None, preserve_format) or x.ndim not in (4, 5) or x.is_sparse:
                return x
            return restrided(x, memory_format)

        with no_grad():
            for parameter in self.parameters():
                replace_data(parameter, moved(parameter))
                if parameter.grad is not None:
                    parameter.grad = moved(parameter.grad)
            buffers = {buffer: moved(buffer) for _, buffer in self.named_buffers()}
            for _, module in self.named_modules():
                for name, buffer in module._own_buffers():
                    setattr(module, name, buffers[buffer])
        return self

    def share_memory(self) -> Self:
        """Moves parameters and buffers to memory that processes forked later share."""
        for member in (*self.parameters(), *self.buffers()):
            member.share_memory_()
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: DeviceLike | int | None = None) -> Self:
        return self.to(gpu(device))

    def half(self) -> Self:
        return self.to(_dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(_dtypes.bfloat16())

    def float(self) -> Self:
        return self.to(_dtypes.float32)

    def double(self) -> Self:
        return self.to(_dtypes.float64)

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)

    def __repr__(self) -> str:
        children = "".join(f"({name}): {child!r}\n" for name, child in self._own(Module))
        nested = children and "\n" + textwrap.indent(children, "  ")
        return f"{type(self).__name__}({self.extra_repr()}{nested})"


def _once(named: Iterable[tuple[str, _Member]]) -> Iterator[tuple[str, _Member]]:
    seen = set()
    for name, member in named:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
