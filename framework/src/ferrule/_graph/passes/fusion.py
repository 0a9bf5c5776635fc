"""Has a product or a batch norm do the element-wise steps next to it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from ferrule import _backends
from ferrule._graph.analysis import Analysis
from ferrule._graph.graph import Graph, Step, Value
from ferrule._graph.scopes import Place
from ferrule._layout import is_dense


class _Fused(NamedTuple):
    """A kernel that can finish its output, and where it takes each argument for that."""

    kernel: str
    bias: int | None
    residual: int
    activation: int  # and then its settings. Batch norm has only a flag, for ReLU.


FUSED = {
    "conv2d": _Fused("conv2d_fused", 2, 5, 6),
    "matmul": _Fused("matmul_fused", 2, 3, 4),
    "matmul_int8": _Fused("matmul_int8_fused", 2, 4, 5),
    "batch_norm": _Fused("batch_norm", None, 7, 8),
}


def is_fused(kernel: str, first: Value) -> bool:
    return _backends.get(first.device).fuses(kernel, first.dtype)


def can_finish(step: Step) -> bool:
    return step.kernel in FUSED and is_fused(FUSED[step.kernel].kernel, step.args[0])


def fused_arguments(step: Step) -> list[Any]:
    """Those with which the fused kernel does just what `step` does."""
    return [*step.args] if step.kernel == "batch_norm" else [*step.args, None, None, (), None]


_GATED = {"sigmoid": "silu", "hardsigmoid": "hardswish"}


def merge_self_gates(graph: Graph) -> Graph:
    """x * sigmoid(x) and x * hardsigmoid(x), which is how ONNX files spell SiLU and hardswish."""
    analysis = Analysis(graph)
    changes: dict[Step, list[Step]] = {}
    for at, gate in enumerate(graph.steps):
        if gate.kernel not in ("unary", "activate"):
            continue
        (x,), name = gate.inputs, gate.args[gate.kernel == "activate"]
        product = analysis.only_reader(gate.outputs[0]) if name in _GATED else None
        if (
            product
            and product.op == "mul"
            and x in product.inputs
            and product.outputs[0].is_laid_out_as(gate.outputs[0])
            and not analysis.may_change(x, at, analysis.position[product])
        ):
            args = tuple(_GATED[name] if arg is name else arg for arg in gate.args)
            changes |= {gate: [replace(gate, args=args, outputs=product.outputs)], product: []}
    return graph.rewritten(changes)


def fuse_epilogues(graph: Graph, may_add_early: bool = True) -> Graph:
    """Bias, residual and activation, in that order. The fused step runs where the product did."""
    analysis = Analysis(graph)
    changes: dict[Step, list[Step]] = {}
    for step in filter(can_finish, graph.steps):
        chain = _Chain(step, analysis, may_add_early)
        while (reader := analysis.only_reader(chain.result)) and reader not in changes:
            if not chain.take(reader):
                break
        changes |= chain.changes()
    return graph.rewritten(changes)


class _Chain:
    """A step, and the steps after it that it has taken over so far."""

    def __init__(self, head: Step, analysis: Analysis, may_add_early: bool) -> None:
        self._head, self._analysis, self._fused = head, analysis, FUSED[head.kernel]
        self._at = analysis.position[head]
        self._args = fused_arguments(head)
        self._may_add = may_add_early or head.kernel == "batch_norm"
        self._taken: list[Step] = []
        self._views: list[Step] = []  # of the operands, to run first
        self.result = head.outputs[0]

    def take(self, step: Step) -> bool:
        if self._args[self._fused.activation]:
            return False
        if step.kernel == "view":  # as after a linear layer on a batch of sequences
            taken = _is_row_major(self.result)
        elif not (step.outputs and step.outputs[0].is_laid_out_as(self.result)):
            taken = False
        elif step.kernel == "unary":
            taken = self._activate(step.op, ())
        elif step.op == "maximum":
            return self._clamp(step)
        elif step.kernel == "activate":
            taken = self._activate(*step.args[1:])
        else:
            others = (x for x in step.inputs if x is not self.result)
            taken = step.op == "add" and self._may_add and self._add(next(others), step)
        if taken:
            self._taken.append(step)
            self.result = step.outputs[0]
        return taken

    def _activate(self, name: str, settings: Any) -> bool:
        at = self._fused.activation
        if self._head.kernel == "batch_norm":
            self._args[at] = name == "relu"
        elif name in _backends.get(self._head.device).fused_activations:
            self._args[at : at + 2] = name, settings
        return bool(self._args[at])

    def _clamp(self, lower: Step) -> bool:
        """A maximum and then a minimum, each with one number, which a tensor may hold."""
        analysis, middle = self._analysis, lower.outputs[0]
        upper = analysis.only_reader(middle)
        if not (upper and upper.op == "minimum" and upper.outputs[0].is_laid_out_as(middle)):
            return False
        bounds = lower.args[2], upper.args[2]
        if (lower.args[1], upper.args[1]) != (self.result, middle) or not all(
            is_uniform(x) and self._can_hoist(x, upper) for x in bounds
        ):
            return False
        settings: list[Value] = []
        if not self._activate("hardtanh", settings):
            return False
        for bound in bounds:
            self._views.append(first_element(self._early(bound), self._head.place))
            settings += self._views[-1].outputs
        self._taken += lower, upper
        self.result = upper.outputs[0]
        return True

    def _can_hoist(self, operand: Value, step: Step) -> bool:
        """Whether the head could have what `step` reads."""
        analysis, buffer = self._analysis, self._analysis.buffer(operand)
        if analysis.born(buffer) < self._at:
            return not analysis.may_change(operand, self._at, analysis.position[step])
        return (
            not buffer.shape
            and analysis.producer[buffer].kernel == "full"
            and analysis.is_sealed(buffer)
        )

    def _add(self, operand: Value, step: Step) -> bool:
        fused, out = self._fused, self._head.outputs[0]
        if self._args[fused.residual] is not None or not self._can_hoist(operand, step):
            return False
        channel = 1 if self._head.kernel == "conv2d" else len(operand.shape) - 1
        if fused.bias and self._args[fused.bias] is None and _is_bias(operand, channel, out):
            key = tuple(
                slice(0, size, 1) if dim == channel else 0 for dim, size in enumerate(operand.shape)
            )
            vector = replace(operand, shape=(out.shape[1],), strides=(operand.strides[channel],))
            self._args[fused.bias] = self._view("index", self._early(operand), key, like=vector)
        elif operand.shape == out.shape:
            self._args[fused.residual] = self._early(operand)
        elif _is_row_major(operand):
            self._args[fused.residual] = self._view(
                "view", self._early(operand), out.shape, like=out
            )
        else:
            return False
        return True

    def _early(self, value: Value) -> Value:
        """The same view, taken before the head."""
        if self._analysis.born(value) < self._at:
            return value
        step = self._analysis.producer[value]
        if step.kernel == "full":
            self._views.append(replace(step, outputs=(Value.of(value),)))
            return self._views[-1].outputs[0]
        return self._view(step.kernel, self._early(step.args[0]), step.args[1], like=value)

    def _view(self, kernel: str, source: Value, how: Any, like: Value) -> Value:
        view = Value.of(like)
        self._views.append(Step(kernel, (source, how), (view,), self._head.place))
        return view

    def changes(self) -> dict[Step, list[Step]]:
        while self._taken and self._taken[-1].is_view:
            self._taken.pop()
        if not self._taken:
            return {}
        head, result = self._head, self._taken[-1].outputs[0]
        out = Value.of(head.outputs[0]) if any(x.is_view for x in self._taken) else result
        steps = [*self._views, Step(self._fused.kernel, tuple(self._args), (out,), head.place)]
        if out is not result:
            steps.append(Step("view", (out, result.shape), (result,), head.place))
        return {head: steps} | {step: [] for step in self._taken}


def is_uniform(value: Value) -> bool:
    """Whether it is one element, broadcast."""
    dims = zip(value.shape, value.strides, strict=True)
    return all(size == 1 or (size and not stride) for size, stride in dims)


def first_element(value: Value, place: Place) -> Step:
    key = (0,) * len(value.shape)
    return Step("index", (value, key), (replace(value, shape=(), strides=()),), place)


def _is_row_major(value: Value) -> bool:
    return is_dense(value.shape, value.strides, range(len(value.shape)), value.dtype.itemsize)


def _is_bias(operand: Value, channel: int, out: Value) -> bool:
    if 0 in operand.shape or operand.shape[channel : channel + 1] != out.shape[1:2]:
        return False
    if len(out.shape) == 4 and operand.shape != out.shape:
        return False
    dims = enumerate(zip(operand.shape, operand.strides, strict=True))
    return all(dim == channel or size == 1 or stride == 0 for dim, (size, stride) in dims)


_KEEPS_MASKED = "relu_batch_norm_backward"


def fuse_relu_backward(graph: Graph) -> Graph:
    """Has batch norm's backward step mask the gradient as it reads it."""
    analysis = Analysis(graph)
    changes: dict[Step, list[Step]] = {}
    for at, step in enumerate(graph.steps):
        if step.op != "relu_backward" or not analysis.readers[masked := step.outputs[0]]:
            continue
        reader = analysis.readers[masked][0]
        if not (
            reader.kernel == "batch_norm_backward"
            and reader.args[0] is masked
            and reader.inputs.count(masked) == 1
            and reader.args[-1] is None
            and not any(analysis.may_change(x, at, analysis.position[reader]) for x in step.inputs)
        ):
            continue
        _, grad, output = step.args
        joined = replace(reader, args=(grad, *reader.args[1:-1], output))
        if analysis.only_reader(masked):
            changes |= {step: [], reader: [joined]}
        elif is_fused(_KEEPS_MASKED, masked) and masked.is_laid_out_as(reader.outputs[0]):
            outputs = masked, *reader.outputs  # as where a residual branch takes it too
            changes |= {step: [], reader: [replace(joined, kernel=_KEEPS_MASKED, outputs=outputs)]}
    return graph.rewritten(changes)
