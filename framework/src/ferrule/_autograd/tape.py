"""The tape: ops record nodes as they run, for the backward pass to walk."""

from __future__ import annotations

import itertools
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ferrule._autograd.grad_mode import enable_grad
from ferrule._core.sparse import SparseArray
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS
from ferrule._layout import is_row_major
from ferrule._modes import modes, watchers

Gradients: TypeAlias = "Sequence[Tensor | None]"
Needs: TypeAlias = Sequence[bool]
# Called with the output's gradient, which inputs need theirs, and then the saved tensors. It is
# written in ordinary ops, which under create_graph record the gradient of the gradient. It must
# not hold tensors of its own: only saved ones are checked for writes and freed.
Backward: TypeAlias = Callable[..., Gradients]
ViewStep: TypeAlias = "Callable[[Tensor], Tensor]"
# The steps from a base to a view, as (those before, the last): a long chain shares its start.
ViewSteps: TypeAlias = "tuple[()] | tuple[ViewSteps, ViewStep]"
Edge: TypeAlias = "Node | Tensor | None"
# A tensor or what computes it again, its count of writes, and where its own gradient goes. For an
# output of the node that saves it, the last is a function of that node, which avoids a cycle.
_Saved: TypeAlias = "tuple[Tensor | Callable[[], Tensor], int, Edge | Callable[[Node], Node]]"

node_numbers = itertools.count()


class Hooks:
    """Users' code that sees the gradient of a leaf or a node, and so might keep or replace it."""

    __slots__ = ("after", "before", "retained_by")

    def __init__(self) -> None:
        self.before: dict[object, Callable[[Tensor], Tensor | None]] = {}  # take the gradient
        self.after: dict[object, Callable[[Tensor], object]] = {}  # take the leaf, once it has it
        self.retained_by: weakref.ref[Tensor] | None = None  # has called retain_grad()


class Node:
    """How one tensor was made. Each edge leads to an input's node, to a leaf, or nowhere."""

    __slots__ = ("__weakref__", "_hooks", "backward", "edges", "name", "number", "saved", "stack")

    def __init__(
        self,
        name: str,
        edges: Sequence[Edge],
        backward: Backward,
        saved: Sequence[Tensor | None],
        output: Tensor | None = None,
    ) -> None:
        self.name = name
        self.edges = edges
        self.backward = backward
        self._hooks: Hooks | None = None
        entries: list[_Saved | None] = []
        if saved:
            saver = modes.saver or Tensor.detach
            for x in saved:
                if x is None:
                    entries.append(None)
                else:
                    if x is output:
                        source: Any = _itself
                    else:
                        source = x._node if x._node and x._base is None else edge_to(x)
                    entries.append((saver(x), saved_version(x), source))
        self.saved: list[_Saved | None] | None = entries
        if watchers and modes.tracer is not None:
            modes.tracer.trains = True
        self.number = next(node_numbers)
        self.stack = traceback.format_stack()[:-2] if modes.detects_anomalies else None

    def __repr__(self) -> str:
        return f"<backward of {self.name}>"

    def run(self, grad: Tensor, retain: bool, needs: Needs) -> Gradients:
        if self.saved is None:
            raise RuntimeError(
                f"backward: the values that {self.name} saved were freed by an earlier backward(); "
                "pass retain_graph=True to that call"
            )
        if not self.saved:
            return self.backward(grad, needs)
        # A saved tensor's history matters under create_graph, and where users' code may look at it.
        is_seen = modes.grad_enabled or self._hooks is not None
        saved = []
        for entry in self.saved:
            saved.append(entry and self._unpacked(entry, is_seen))
        if not retain:
            self.saved = None
        return self.backward(grad, needs, *saved)

    def _unpacked(self, entry: Any, with_history: bool) -> Tensor:
        kept: Tensor | Callable[[], Tensor]
        kept, version, source = entry
        if not isinstance(kept, Tensor):
            kept = kept()
        elif kept._storage.checked_version() != version:
            raise RuntimeError(
                f"backward: a tensor of shape {kept.shape} that {self.name} saved for its "
                "gradient has since been changed in place; change a clone() of it instead"
            )
        if source is None or not with_history:
            return kept
        if isinstance(source, Tensor):
            return source
        kept = kept.detach()
        kept._node = source if isinstance(source, Node) else source(self)
        return kept


def saved_version(tensor: Tensor) -> int:
    """For a tensor that a gradient will need."""
    if tensor._data_alias is not None:
        tensor._data_alias.is_saved = True
    return tensor._storage.checked_version()


def _itself(node: Node) -> Node:
    return node


def base_of(tensor: Tensor) -> Tensor:
    """The tensor that owns the memory of a view, or else the tensor itself."""
    base = tensor._base
    if base is not None and base._storage is not tensor._storage:  # It has been given other memory.
        base, tensor._base, tensor._steps = None, None, ()
    elif base is not None and base._base is not None:  # It has changed its shape in place.
        base = tensor._base = base._base
    return tensor if base is None else base


def edge_to(tensor: Tensor) -> Edge:
    """Where a gradient for `tensor` goes."""
    base = tensor._base
    if base is not None:
        if base._base is not None or base._storage is not tensor._storage:
            base = base_of(tensor)
        if base is not tensor and base._node is not tensor._base_node:
            # A write to the shared memory gave the base a new history, so take the view again.
            with enable_grad():
                tensor._node = replay(tensor._steps, base)._node
            tensor._base_node = base._node
    return tensor._node or (tensor if tensor._wants_grad else None)


def needs_grad(tensor: Tensor | None) -> bool:
    return modes.grad_enabled and tensor is not None and edge_to(tensor) is not None


def record(
    name: str,
    output: Tensor,
    inputs: Sequence[Tensor | None],
    backward: Backward,
    saved: Sequence[Tensor | None] = (),
) -> Tensor:
    """Makes `output` the result of an op on `inputs`, if any of them needs a gradient."""
    if not modes.grad_enabled:
        return output
    edges: list[Edge] = []
    is_needed = False
    for x in inputs:
        if x is None:
            edge = None
        elif x._base is None:
            edge = x._node or (x if x._wants_grad else None)
        else:
            edge = edge_to(x)
        edges.append(edge)
        if edge is not None:
            is_needed = True
    if is_needed and output._array.dtype.char in FLOATS:
        output._node = Node(name, edges, backward, saved, output)
    return output


def record_product(
    name: str, output: Tensor, inputs: Sequence[Tensor | None], backward: Backward
) -> Tensor:
    """`record`, where each of the first two inputs is saved only for the other's gradient."""
    if not modes.grad_enabled:
        return output
    a: Any = inputs[0]
    b: Any = inputs[1]
    saved = None if edge_to(b) is None else a, None if edge_to(a) is None else b
    return record(name, output, inputs, backward, saved)


def linear_op(
    name: str,
    input: Tensor,
    forward: Callable[..., Sequence[Tensor]],
    adjoint: Callable[..., Sequence[Tensor]],
    *saved: Tensor,
) -> Tensor:
    """Runs a kernel that is linear in `input`. It and its adjoint are each other's gradient.

    Both take a tensor and then `saved`, which get no gradient.
    """

    def backward(grad: Tensor, _: Needs, *saved: Tensor) -> Gradients:
        return (linear_op(name, grad, adjoint, forward, *saved),)

    return record(name, forward(input, *saved)[0], (input,), backward, saved)


def last_order(name: str, grads: Gradients, *sources: Tensor | None) -> Gradients:
    """For gradients that were computed from `sources` unrecorded, and so have none of their own."""

    def refuse(*_: object) -> Gradients:
        raise NotImplementedError(f"backward: the gradient of {name} has no gradient of its own")

    if not modes.grad_enabled:
        return grads
    edges = [edge_to(x) for x in sources if x is not None]
    marked = [None if grad is None else grad.detach() for grad in grads]
    for grad in marked:
        if grad is not None:
            grad._node = Node(name, edges, refuse, ())
    return marked


class _PerOutput(dict[int, "Tensor"]):
    """The gradients that have reached an op with several outputs, by position."""

    def __add__(self, other: _PerOutput) -> _PerOutput:
        # Each is used once, and a copy would make many outputs quadratic.
        for position, grad in other.items():
            self[position] = self[position] + grad if position in self else grad
        return self


def _output_node(node: Node, position: int) -> Node:
    def pass_on(grad: Tensor, _: Needs) -> Any:
        return (_PerOutput({position: grad}),)

    return Node(node.name, (node,), pass_on, ())


def _finder(output_node: Node, position: int) -> Callable[[Node], Node]:
    known = weakref.ref(output_node)
    return lambda node: known() or _output_node(node, position)


def record_many(
    name: str,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor | None],
    backward: Backward,
    saved: Sequence[Tensor | None] = (),
) -> Node | None:
    """Like `record`. `backward` gets a list of gradients, with None for an output that has none."""
    edges = [
        edge_to(tensor) if modes.grad_enabled and tensor is not None else None for tensor in inputs
    ]
    if all(edge is None for edge in edges):
        return None
    count = len(outputs)

    def gathered(grads: _PerOutput, *rest: Any) -> Gradients:
        return backward([grads.get(position) for position in range(count)], *rest)

    node = Node(name, edges, gathered, saved)
    for position, output in enumerate(outputs):
        if output.dtype.char in FLOATS:
            output._node = _output_node(node, position)
            for at, tensor in enumerate(saved):
                if tensor is output and node.saved and (entry := node.saved[at]):
                    node.saved[at] = (*entry[:2], _finder(output._node, position))
    return node


def note_owner(tensor: Tensor) -> None:
    """Views are to be understood as parts of this tensor, which covers its memory."""
    array, storage = tensor._array, tensor._storage
    storage.layout = shape, strides = array.shape, array.strides
    is_dense = is_row_major(shape, strides, array.dtype.itemsize) and type(array) is not SparseArray
    storage.owner = None if is_dense else array


def mark_view(view: Tensor, source: Tensor, step: ViewStep) -> None:
    """Remembers how to find `view` in its base. `step` takes it from `source` again."""
    if source._storage.layout is None:
        note_owner(source)
    view._data_alias = source._data_alias
    base = source if source._base is None else base_of(source)
    if modes.grad_enabled:
        view._base, view._base_node, view._steps = base, base._node, (source._steps, step)
    else:
        view._no_grad_base = base._no_grad_base or weakref.ref(base)


def record_view(
    name: str, view: Tensor, source: Tensor, step: ViewStep, backward: Backward
) -> Tensor:
    """`mark_view` and `record`."""
    mark_view(view, source, step)
    return view if view._base is None else record(name, view, (source,), backward)


def replay(steps: ViewSteps, tensor: Tensor) -> Tensor:
    backwards = []
    while steps:
        steps, step = steps
        backwards.append(step)
    for step in reversed(backwards):
        tensor = step(tensor)
    return tensor
