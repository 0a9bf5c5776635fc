"""Each pass takes a graph and returns one that gives the same results with less work."""

from __future__ import annotations

from collections.abc import Collection

from ferrule._graph.graph import Graph, Pass
from ferrule._graph.passes import (
    arguments,
    chains,
    cleanup,
    constants,
    elementwise,
    fusion,
    pooling,
    recompute,
    writes,
)

# In the order that they run.
PASSES: tuple[tuple[str, Pass], ...] = (
    ("dead_code", cleanup.drop_dead_steps),
    ("in_place", writes.forward_writes),
    ("copies", cleanup.drop_copies),
    ("duplicates", cleanup.merge_duplicates),
    ("dead_code", cleanup.drop_dead_steps),
    ("fold_batch_norm", constants.fold_batch_norm),
    ("pool_before_relu", pooling.pool_before_relu),
    ("pool_values", pooling.drop_unused_taps),
    ("self_gates", fusion.merge_self_gates),
    ("fuse", fusion.fuse_epilogues),
    ("fuse_backward", fusion.fuse_relu_backward),
    ("recompute", recompute.recompute_batch_norm),
    ("pack_weights", constants.pack_weights),
    ("chain", chains.chain_convolutions),
    ("dead_code", cleanup.drop_dead_steps),
    ("elementwise", elementwise.fuse_chains),
    ("capture", arguments.stage_arguments),
)
# `add_early` is a part of `fuse`. The last three act as a graph becomes a program.
OPTIMISATIONS = (*dict(PASSES), "add_early", "constants", "arena", "overwrite")
# These may change how a result rounds. A call that trains does without them, so that it gives the
# same bits whether or not it ran eagerly, as the first after a resume does.
ROUNDING = frozenset({"fold_batch_norm", "self_gates", "add_early", "pack_weights", "chain"})


def optimise(graph: Graph, disabled: Collection[str]) -> Graph:
    for name, improve in PASSES:
        needs_constants = name in ("fold_batch_norm", "pack_weights")
        if name in disabled or (needs_constants and "constants" in disabled):
            continue
        if name == "fuse":
            graph = fusion.fuse_epilogues(graph, may_add_early="add_early" not in disabled)
        else:
            graph = improve(graph)
    return graph
