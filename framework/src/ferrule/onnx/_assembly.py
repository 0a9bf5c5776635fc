"""Makes a module of a graph, and gives each constant its place: parameter, buffer or host."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ferrule._core.tensor import Tensor
from ferrule._ops.creation import tensor
from ferrule.nn import Parameter
from ferrule.onnx._model import Model
from ferrule.onnx._reader import Reader
from ferrule.onnx._registry import Role
from ferrule.onnx._rewrites import stabilised, with_own_statistics
from ferrule.onnx._steps import Body, Step, every_step, outside_reads
from ferrule.onnx._trainable import looks_learnt
from ferrule.onnx._types import ValueInfo, describe

_SMALL = 64  # A constant of up to so many elements stays on the host.


def assemble(reader: Reader, body: Body, fixed: Collection[str]) -> Model:
    """It takes the constants out of `reader`. Those in `fixed` start frozen."""
    body, copies = with_own_statistics(stabilised(body), reader.constants, reader.types)
    reader.constants |= {new: reader.constants[old] for new, old in copies.items()}
    inputs, outputs = (
        tuple(describe(name, reader.types.get(name)) for name in names)
        for names in (body.inputs, body.outputs)
    )
    steps = list(every_step(body))
    known = _free_of_data(steps, reader.constants)
    scalars = {name: values for name, values in reader.constants.items() if values.size == 1}
    model = Model(body, inputs, outputs, _pins(reader, steps, known, inputs), scalars)
    used, settings = set(outside_reads(body)), _settings(steps, known)
    statistics = {name for step in steps for name in step.statistics}
    for name in [name for name in reader.constants if name in used]:
        is_weight, values = reader.is_weight(name), reader.constants.pop(name)
        if name in settings or not (is_weight or name in statistics or values.size > _SMALL):
            model._tables.constants[name] = values
            continue
        held: Tensor = tensor(values)
        if is_weight and name not in statistics:
            held = Parameter(held, requires_grad=name not in fixed and looks_learnt(values))
        model._hold(name, held, saved=name in reader.initialisers or name in statistics)
    return model


def _sources(step: Step) -> list[str]:
    """The inputs whose elements it reads."""
    return [x for x, role in zip(step.inputs, step.roles, strict=True) if x and role != Role.LAYOUT]


def _free_of_data(steps: Sequence[Step], constants: Collection[str]) -> set[str]:
    """The values that follow from constants and shapes."""
    known = set(constants)
    for step in steps:
        if step.is_fixed and known.issuperset(_sources(step)):
            known.update(filter(None, step.outputs))
    return known


def _settings(steps: Sequence[Step], known: set[str]) -> set[str]:
    """Those of the known values that shapes, axes and conditions are computed from."""
    settings: set[str] = set()
    for step in reversed(steps):
        if not settings.isdisjoint(step.outputs):
            settings.update(_sources(step))
        pairs = zip(step.inputs, step.roles, strict=True)
        settings |= {name for name, role in pairs if role in (Role.NUMBER, Role.NUMBERS)} & known
    return settings


def _pins(
    reader: Reader, steps: Sequence[Step], known: set[str], inputs: Sequence[ValueInfo]
) -> dict[str, str]:
    """For each input whose first size is built into a Reshape, that node.

    A Reshape to [1, -1] takes a larger batch without complaint, and joins its samples into one.
    """
    nodes: dict[object, str] = {}
    for step in steps:
        if step.op == "Reshape" and step.inputs[0] not in known:
            target = reader.constants.get(step.inputs[-1])
            if target is not None and target.ndim == 1 and -1 in target[1:]:
                nodes.setdefault(int(target[0]), step.name)
    return {x.name: nodes[x.shape[0]] for x in inputs if x.shape and x.shape[0] in nodes}
