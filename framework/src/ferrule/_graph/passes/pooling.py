"""Passes on max pooling."""

from __future__ import annotations

from dataclasses import replace

from ferrule._graph.analysis import Analysis
from ferrule._graph.graph import Graph, Step, Value
from ferrule._graph.passes.fusion import can_finish, is_fused
from ferrule._layout import Window


def drop_unused_taps(graph: Graph) -> Graph:
    """Without a gradient, nothing asks where each maximum was."""
    analysis, kernel = Analysis(graph), "max_pool2d_values"
    pools = (x for x in graph.steps if x.kernel == "max_pool2d" and is_fused(kernel, x.args[0]))
    return graph.rewritten(
        {
            pool: [replace(pool, kernel=kernel, outputs=pool.outputs[:1])]
            for pool in pools
            if not (analysis.readers[pool.outputs[1]] or analysis.escapes(pool.outputs[1]))
        }
    )


def pool_before_relu(graph: Graph) -> Graph:
    """Moves a ReLU after the max pool that follows it, where it has fewer elements to work on.

    The maximum of rectified values is the rectified maximum. Where that is positive it is in the
    same place, and elsewhere the gradient is zero in both orders. So no result changes.
    """
    analysis = Analysis(graph)
    changes: dict[Step, list[Step]] = {}
    for pool in graph.steps:
        relu = analysis.producer.get(pool.args[0]) if pool.kernel == "max_pool2d" else None
        if relu and relu.op == "relu" and _can_swap(relu, pool, analysis):
            swapped = _swapped(relu, pool, analysis)
            if changes.keys().isdisjoint(swapped):
                changes |= swapped
    return graph.rewritten(changes)


def _can_swap(relu: Step, pool: Step, analysis: Analysis) -> bool:
    x, rectified = relu.args[1], relu.outputs[0]
    return (
        x.is_laid_out_as(rectified)
        and _has_no_empty_window(pool.args[1])
        and analysis.is_sealed(rectified)
        and analysis.is_sealed(pool.outputs[1])
        and not analysis.may_change(x, analysis.position[relu], analysis.position[pool])
    )


def _has_no_empty_window(window: Window) -> bool:
    """One that lay wholly in the padding would give -inf in one order and 0 in the other."""
    return all(
        padding + extra == 0 or (dilation == 1 and padding + extra < kernel)
        for kernel, _, padding, dilation, extra in zip(*window, strict=True)
    )


def _swapped(relu: Step, pool: Step, analysis: Analysis) -> dict[Step, list[Step]]:
    """Nothing, unless the rectified values and the taps serve only these two and their gradient."""
    x, rectified, (pooled, taps) = relu.args[1], relu.outputs[0], pool.outputs
    changes: dict[Step, list[Step]] = {}
    for unpool in analysis.readers[taps]:
        mask = analysis.only_reader(unpool.outputs[0]) if unpool.outputs else None
        if (
            unpool.kernel != "max_pool2d_backward"
            or mask is None
            or mask.op != "relu_backward"
            or mask.args[2] is not rectified
            or not mask.outputs[0].is_laid_out_as(unpool.outputs[0])
            or analysis.may_change(pooled, analysis.position[pool], analysis.position[unpool])
        ):
            return {}
        masked = Value.of(pooled)
        changes[unpool] = [
            replace(mask, args=("relu_backward", unpool.args[0], pooled), outputs=(masked,)),
            replace(unpool, args=(masked, *unpool.args[1:]), outputs=mask.outputs),
        ]
        changes[mask] = []
    if any(step is not pool and step not in changes for step in analysis.readers[rectified]):
        return {}
    if not changes and x in analysis.producer and can_finish(analysis.producer[x]):
        return {}  # With no gradient to save on, it is cheaper still within the product.
    maxima = Value.of(pooled)
    changes[relu] = []
    changes[pool] = [
        replace(pool, args=(x, pool.args[1]), outputs=(maxima, taps)),
        replace(relu, args=("relu", maxima), outputs=(pooled,)),
    ]
    return changes
