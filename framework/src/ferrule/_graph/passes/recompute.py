"""Normalises again in the backward pass, in place of keeping the output until then."""

from __future__ import annotations

import math
from dataclasses import replace

from ferrule import _backends
from ferrule._graph.analysis import Analysis
from ferrule._graph.graph import Graph, Step, Value

# Each repeat is one more sweep through memory, which a small saving does not repay.
MIN_SAVED_BYTES = 128 << 20


def recompute_batch_norm(graph: Graph) -> Graph:
    analysis = Analysis(graph)
    norms = (step for step in graph.steps if step.kernel == "batch_norm")
    late = {x: _late_readers(x, analysis) for x in norms if _backends.get(x.device).recomputes}
    late = {norm: readers for norm, readers in late.items() if readers}
    outputs = (norm.outputs[0] for norm in late)
    if sum(math.prod(y.shape) * y.dtype.itemsize for y in outputs) < MIN_SAVED_BYTES:
        return graph
    changes: dict[Step, list[Step]] = {}
    for norm, readers in late.items():
        # The weight and the bias may have been updated by then, so they are copied now.
        copies = {x: Value.of(x) for x in norm.inputs[1:] if not analysis.is_sealed(x)}
        changes[norm] = [
            *(Step("copy", (x, x.dtype, (0,)), (copy,), norm.place) for x, copy in copies.items()),
            norm,
        ]
        again = Value.of(norm.outputs[0])
        for reader in readers:
            *before, step = changes.get(reader, [reader])
            if reader is readers[0]:
                place = norm.place._replace(phase="backward")
                before.append(replace(norm.reading(copies), outputs=(again,), place=place))
            changes[reader] = [*before, step.reading({norm.outputs[0]: again})]
    return graph.rewritten(changes)


def _late_readers(norm: Step, analysis: Analysis) -> list[Step]:
    """The backward steps that read its output, if its input is kept until then in any case."""
    x, residual, (y,) = norm.args[0], norm.args[7], norm.outputs
    readers = [
        step for step in dict.fromkeys(analysis.readers[y]) if step.place.phase == "backward"
    ]
    if (
        readers
        and norm.place.phase != "backward"
        and residual is None
        and analysis.is_sealed(x)
        and analysis.is_sealed(y)
        and analysis.last_use(x) >= analysis.position[readers[0]]
        and analysis.last_use(y) == analysis.position[readers[-1]]
    ):
        return readers
    return []
