"""Changes to a graph that keep its values, and make it train as it should."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from ferrule.onnx._steps import Body, Step, needed


def stabilised(body: Body) -> Body:
    """Log(ReduceSum(Exp(x))) becomes ReduceLogSumExp(x), which cannot overflow or round to 0."""
    makers = {name: step for step in body.steps for name in step.outputs}

    def source(step: Step | None, op: str) -> Step | None:
        return makers.get(step.inputs[0]) if step and step.op == op else None

    def rewritten(step: Step) -> Step:
        total = source(step, "Log")
        power = source(total, "ReduceSum")
        if not (total and power and power.op == "Exp"):
            return step
        inputs = (*power.inputs, *total.inputs[1:])
        return replace(
            total, name=step.name, op="ReduceLogSumExp", inputs=inputs, outputs=step.outputs
        )

    return body._replace(steps=needed(list(map(rewritten, body.steps)), body.outputs))


def with_own_statistics(
    body: Body, constants: Collection[str], taken: Collection[str]
) -> tuple[Body, dict[str, str]]:
    """Renames a batch norm's mean or variance if it also serves as something else.

    Exporters store equal tensors once, as a new layer's scale and variance are, and training must
    not write to both. It also gives the constant that each new name is to be a copy of.
    """
    # A layer that is applied twice has the same weights and statistics each time, so counts once.
    layers = {step.inputs[1:] for step in body.steps if step.statistics}
    reads = Counter(name for layer in layers for name in layer)
    reads.update(x for step in body.steps for x in step.reads[: 1 if step.statistics else None])
    numbers = {layer: number for number, layer in enumerate(sorted(layers))}
    copies: dict[str, str] = {}

    def own(name: str, suffix: str) -> str:
        if reads[name] == 1 or name not in constants or name + suffix in taken:
            return name
        copies[name + suffix] = name
        return name + suffix

    def rewritten(step: Step) -> Step:
        if not step.statistics:
            return step
        suffixes = (f"_{role}_{numbers[step.inputs[1:]]}" for role in ("mean", "var"))
        return replace(step, inputs=(*step.inputs[:3], *map(own, step.statistics, suffixes)))

    return body._replace(steps=tuple(map(rewritten, body.steps))), copies
