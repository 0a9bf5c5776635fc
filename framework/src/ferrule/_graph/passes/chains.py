"""Joins a depthwise convolution to those on either side, as in MobileNet's blocks."""

from __future__ import annotations

import math

from ferrule._graph.analysis import Analysis
from ferrule._graph.graph import Graph, Step, Value
from ferrule._graph.passes.fusion import first_element, is_fused, is_uniform

_CACHED = 1 << 18  # the elements of an image that the second-level caches hold


def chain_convolutions(graph: Graph) -> Graph:
    """The chain runs where its last step did. What it leaves unused is for `dead_code` to drop."""
    analysis = Analysis(graph)
    changes: dict[Step, list[Step]] = {}
    taken: set[Step] = set()

    def feeds(first: Step, second: Step) -> bool:
        return (
            all(_is_packed(step) and step not in taken for step in (first, second))
            and analysis.only_reader(first.outputs[0]) is second
            and second.args[0] is first.outputs[0]
            and first.args[5] is None
        )

    def ends(middle: Step, tail: Step) -> bool:
        """One that widens a large image starts the next chain, which need not store that."""
        if not feeds(middle, tail) or _is_depthwise(tail):
            return False
        after = analysis.only_reader(tail.outputs[0])
        before, size = (math.prod(step.outputs[0].shape[1:]) for step in (middle, tail))
        return size <= max(before, _CACHED) or not (
            after and _is_depthwise(after) and feeds(tail, after)
        )

    for middle in graph.steps:
        if not (_is_depthwise(middle) and is_fused("conv2d_chain", middle.args[0])):
            continue
        head, tail = analysis.producer.get(middle.args[0]), analysis.only_reader(middle.outputs[0])
        chain = [head, middle] if head and feeds(head, middle) else [middle]
        count, gate = _gate(middle.outputs[0], analysis) or (None, [])
        chain += [tail] if tail and ends(middle, tail) else gate
        start, end = analysis.position[chain[0]], analysis.position[chain[-1]]
        inputs = (x for step in chain for x in step.inputs)
        if len(chain) < 2 or any(analysis.may_change(x, start, end) for x in inputs):
            continue
        place, steps = chain[0].place, []
        if count:
            steps.append(first_element(count, place))
            count = steps[0].outputs[0]
        args = (chain[0].args[0], count, *(arg for step in chain for arg in step.args[1:]))
        changes[chain[-1]] = [*steps, Step("conv2d_chain", args, chain[-1].outputs, place)]
        taken.update(chain)
    return graph.rewritten(changes)


def _gate(x: Value, analysis: Analysis) -> tuple[Value, list[Step]] | None:
    """Finds conv(x * conv(conv(x.sum((2, 3)) / count))), and gives the count and those three."""
    if len(analysis.readers[x]) != 2 or not analysis.is_sealed(x):
        return None
    total, product = analysis.readers[x]
    if total.kernel == "sum_pool2d":
        is_total = (total.args[1].kernel, total.args[1].padding) == (x.shape[2:], (0, 0))
    else:
        is_total = total.kernel == "sum" and sorted(total.args[1]) == [2, 3]
    if not is_total or product.op != "mul":
        return None
    path = [total]
    while path[-1] is not product:
        result = path[-1].outputs[0]
        reader = analysis.only_reader(result)
        if not (reader and reader.outputs and analysis.is_sealed(result)):
            return None
        # The views only add dimensions, and the last one spreads the scales over them.
        if reader.is_view and (
            reader.kernel not in ("view", "expand")
            or reader.outputs[0].shape[:2] != result.shape[:2]
        ):
            return None
        path.append(reader)
    tail = analysis.only_reader(product.outputs[0])
    match [step for step in path[1:-1] if not step.is_view]:
        case [mean, first, second] if tail and mean.op == "div" and is_uniform(mean.args[2]):
            layers, count = [first, second, tail], mean.args[2]
            if (
                all(map(_is_packed, layers))
                and tail.args[0] is product.outputs[0]
                and first.args[5] is second.args[5] is None
                and first.args[0].shape == second.outputs[0].shape == (*x.shape[:2], 1, 1)
                and second.args[0] is first.outputs[0]
                and analysis.buffer(mean.args[1]) is total.outputs[0]
                and analysis.buffer(first.args[0]) is mean.outputs[0]
                and not analysis.may_change(count, analysis.position[mean], analysis.position[tail])
            ):
                return count, layers
    return None


def _is_packed(step: Step) -> bool:
    return step.kernel == "conv2d_fused" and step.args[-1] is not None


def _is_depthwise(step: Step) -> bool:
    return _is_packed(step) and step.args[4] > 1 and step.args[1].shape[:2] == (step.args[4], 1)
