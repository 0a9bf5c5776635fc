"""An imported graph as modules."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule._core.tensor import Tensor
from ferrule._modes import modes
from ferrule._ops.creation import tensor
from ferrule._ops.int8 import Quantizer
from ferrule.nn import Module, Parameter, _int8
from ferrule.onnx._fusion import fused
from ferrule.onnx._int8 import with_int8
from ferrule.onnx._steps import Body, Step, outside_reads
from ferrule.onnx._types import Array, Value, ValueInfo


def _free_name(owner: Module, wanted: str, tried: Counter[str]) -> str:
    """`tried` keeps the search short where thousands want the same name."""
    name = stem = wanted.replace(".", "_") or "_"
    while hasattr(owner, name):
        tried[stem] += 1
        name = f"{stem}_{tried[stem]}"
    return name


class Part(Module):
    """A model has hundreds. They count their changes together, so `compile` checks one number."""

    _counts_changes = True

    def __init__(self, changes: list[int]) -> None:
        vars(self)["_changes"] = changes
        super().__init__()

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)["_changes"][0] += vars(self).get(name, self) is not value
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        vars(self)["_changes"][0] += 1
        super().__delattr__(name)


def _holder(owner: Module, wanted: str, changes: list[int]) -> Module:
    """The plain part of that name, or of the first like it that nothing else has taken."""
    name = wanted or "_"
    while hasattr(owner, name) and type(getattr(owner, name)) is not Part:
        name += "_"
    if not hasattr(owner, name):
        owner.add_module(name, Part(changes))
    child: Module = getattr(owner, name)
    return child


class Node(Part):
    """One operator. It is called with its inputs, and then what its branches or loop read."""

    def __init__(self, step: Step, constants: Mapping[str, Array], changes: list[int]) -> None:
        super().__init__(changes)
        self._step = step
        for name, body in step.bodies.items():
            self.add_module(name, Nodes(body, constants, changes))

    def forward(self, *values: Value | None, instead: Step | None = None) -> Any:
        step = instead or self._step
        count = len(step.inputs)
        more: dict[str, Any] = {"training": self.training} if step.has_mode else {}
        for name in step.bodies:
            around = dict(zip(step.captured, values[count:], strict=True))
            more[name] = functools.partial(getattr(self, name).run, around)
        try:
            results = step.run(values[:count], **more)
        except Exception as error:
            error.add_note(f"in the ONNX node {step.name!r} ({step.op})")
            raise
        return results[0] if len(step.outputs) == 1 else tuple(results)

    def extra_repr(self) -> str:
        step = self._step
        return f"{', '.join(step.outputs)} = {step.op}({', '.join(step.inputs)})"


def _is_as_made(node: Module) -> bool:
    return type(node) is Node and "forward" not in vars(node) and not any(node._call_hooks or ())


class _Schedule:
    """Each step with its node's name, and the values that are not needed after it."""

    def __init__(self, body: Body, names: Mapping[Step, str]) -> None:
        self.new = set(body.steps) - names.keys()
        by_outputs = {step.outputs: name for step, name in names.items()}
        last_use = {name: step for step in body.steps for name in (*step.outputs, *step.reads)}
        kept = {"", *body.outputs}
        self.entries = [
            (
                by_outputs[s.outputs],
                s,
                {x for x in (*s.outputs, *s.reads) if last_use[x] is s} - kept,
            )
            for s in body.steps
        ]


class Nodes(Part):
    """The nodes of a graph, in order. `constants` are those of one element."""

    def __init__(self, body: Body, constants: Mapping[str, Array], changes: list[int]) -> None:
        super().__init__(changes)
        self._body = body
        names, tried = {}, Counter[str]()
        for step in body.steps:
            names[step] = _free_name(self, step.name, tried)
            self.add_module(names[step], Node(step, constants, changes))
        shorter = fused(body, constants)
        self._plain, self._fused = _Schedule(body, names), _Schedule(shorter, names)
        self._absorbed = tuple(names[step] for step in names.keys() - set(shorter.steps))
        self._assumed = tuple(set(outside_reads(body)) - set(outside_reads(shorter)))

    def run(self, around: dict[str, Any], *inputs: Value) -> list[Value]:
        values, nodes = around | dict(zip(self._body.inputs, inputs, strict=True)), vars(self)
        is_trained = (getattr(values[name], "requires_grad", False) for name in self._assumed)
        may_fuse = all(_is_as_made(nodes[name]) for name in self._absorbed) and not any(is_trained)
        for name, step, spent in (self._fused if may_fuse else self._plain).entries:
            node, given = nodes[name], [values[x] if x else None for x in step.reads]
            out = node(*given, instead=step) if step in self._fused.new else node(*given)
            values.update(zip(step.outputs, out if type(out) is tuple else (out,), strict=False))
            for x in spent:
                values.pop(x, None)
        return [values[name] for name in self._body.outputs]


@dataclass
class _Tables:
    """They change only with a model's members, so `compile` need not look inside."""

    scalars: dict[str, Array]
    pins: dict[str, str]  # from an input to the node that fixes its first size
    constants: dict[str, Array]  # those that stay on the host
    homes: list[tuple[str, Module, str]]  # of the others: a name, a module and its attribute


class Model(Module):
    """What `load` gives. Call it with its `inputs`, in order or by name.

    It returns a tensor, or a tuple if it has several `outputs`.
    """

    def __init__(
        self,
        body: Body,
        inputs: tuple[ValueInfo, ...],
        outputs: tuple[ValueInfo, ...],
        pins: dict[str, str],
        scalars: dict[str, Array],
    ) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs
        self._changes = [0]
        self.nodes = Nodes(body, scalars, self._changes)
        self._tables = _Tables(scalars, pins, {}, [])

    def _hold(self, name: str, value: Tensor, saved: bool) -> None:
        """Nests modules along the dots, so that a state dict has the initialisers' own names."""
        owner: Module = self
        *path, leaf = (name if saved else f"constants.{name.replace('.', '_')}").split(".")
        for part in path:
            owner = _holder(owner, part, self._changes)
        leaf = _free_name(owner, leaf, Counter())
        if isinstance(value, Parameter):
            owner.register_parameter(leaf, value)
        else:
            owner.register_buffer(leaf, value, persistent=saved)
        self._tables.homes.append((name, owner, leaf))

    def _quantize(self, path: str, quantizer: Quantizer) -> None:
        held = {name: getattr(owner, leaf) for name, owner, leaf in self._tables.homes}
        matrices = {
            name
            for name, x in held.items()
            if x.ndim == 2 and x.is_floating_point() and min(x.shape) > 0 and x.isfinite().all()
        }

        @functools.cache
        def convert(name: str, flipped: bool) -> tuple[str, str]:
            stem = f"{name}_T" * flipped or name
            names = f"{stem}_int8", f"{stem}_absmax"
            parts = quantizer(path + name, held[name].T if flipped else held[name])
            for new, part in zip(names, parts, strict=True):
                self._hold(new, part, saved=True)
            return names

        body = with_int8(self.nodes._body, matrices, convert)
        self.nodes = Nodes(body, self._tables.scalars, self._changes)
        replaced = matrices - set(outside_reads(body))
        for name, owner, leaf in self._tables.homes:
            if name in replaced:
                delattr(owner, leaf)
        self._tables.homes = [home for home in self._tables.homes if home[0] not in replaced]

    def forward(self, /, *args: Tensor | Array, **kwargs: Tensor | Array) -> Any:
        held = {name: getattr(owner, leaf) for name, owner, leaf in self._tables.homes}
        given = self._bound(args, kwargs)
        tensors = (x for x in itertools.chain(given, held.values()) if isinstance(x, Tensor))
        device = next((x.device for x in tensors), None)

        def as_tensor(x: Value) -> Tensor:
            return x if isinstance(x, Tensor) else tensor(x, device=device)

        results = self.nodes.run(self._tables.constants | held, *map(as_tensor, given))
        return as_tensor(results[0]) if len(results) == 1 else tuple(map(as_tensor, results))

    def _bound(self, args: Sequence[Value], kwargs: dict[str, Value]) -> list[Value]:
        names = [info.name for info in self.inputs]
        if len(args) > len(names) or set(kwargs) != set(names[len(args) :]):
            got = f"{len(args)} by position" + (f" and {list(kwargs)}" if kwargs else "")
            raise TypeError(f"this model takes the inputs {names}, but got {got}")
        given = [*args, *(kwargs[name] for name in names[len(args) :])]
        for info, value in zip(self.inputs, given, strict=True):
            _check_input(info, value, self._tables.pins.get(info.name))
        return given


_int8.convert.register(Model, Model._quantize)


def _check_input(info: ValueInfo, value: object, pin: str | None) -> None:
    """Floats may differ, as after `half()`, and so may a first size, which is often fixed at 1."""
    name, dtype, shape = info
    if not isinstance(value, Tensor | np.ndarray | np.generic) or (
        modes.exporting and not isinstance(value, Tensor)
    ):
        raise TypeError(f"input {name!r} must be a tensor, not {type(value).__name__}")
    if dtype is not None and value.dtype != dtype and {value.dtype.kind, dtype.kind} != {"f"}:
        raise TypeError(f"input {name!r} must be {dtype}, got {value.dtype}")
    if shape is None:
        return
    sizes = zip(shape[1:], value.shape[1:], strict=False)
    if len(shape) != len(value.shape) or any(isinstance(a, int) and a != b for a, b in sizes):
        raise RuntimeError(f"input {name!r} must have the shape {shape}, got {value.shape}")
    if pin and shape[:1] != value.shape[:1]:
        raise RuntimeError(
            f"input {name!r} must have the shape {shape}, got {value.shape}: the node {pin!r} "
            "fixes its first size; export the model again with that size free"
        )
