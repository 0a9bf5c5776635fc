"""The backward pass: from the newest node to the oldest, without recursion."""

from __future__ import annotations

import heapq
import itertools
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ferrule import _backends
from ferrule._autograd.grad_mode import set_grad_enabled
from ferrule._autograd.tape import Edge, Gradients, Hooks, Needs, Node, edge_to, record
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.sparse import SparseArray, is_sparse, require_small
from ferrule._core.strides import follow_layout
from ferrule._core.tensor import Storage, Tensor
from ferrule._layout import is_dense, order_of
from ferrule._modes import modes

# Hooks that want their leaf's gradient as soon as it is whole, which takes a search to know.
_early_hooks: weakref.WeakSet[HookHandle] = weakref.WeakSet()
_NONES = itertools.repeat(None)


def after_backward(callback: Callable[[], object]) -> None:
    """For a leaf's post-accumulate hook: calls `callback` once, when the outermost pass ends."""
    modes.after_backward[callback] = None


def _run_callbacks() -> None:
    waiting, modes.after_backward = modes.after_backward, {}
    for callback in waiting:
        callback()


class HookHandle:
    """Takes a hook off again, by `remove()` or at the end of a `with` block."""

    def __init__(self, hooks: dict[object, Any], hook: Callable[..., Any]) -> None:
        if not callable(hook):
            raise TypeError(f"a hook must be a function, got {type(hook).__name__}")
        self._hooks = hooks
        hooks[self] = hook

    def remove(self) -> None:
        self._hooks.pop(self, None)
        _early_hooks.discard(self)

    def __enter__(self) -> HookHandle:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def _hooks_of(op: str, tensor: Tensor) -> Hooks:
    edge = edge_to(tensor)
    if edge is None:
        raise RuntimeError(f"{op}: this tensor does not require grad")
    if edge._hooks is None:
        edge._hooks = Hooks()
    return edge._hooks


def register_hook(input: Tensor, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
    """Calls `hook` with this tensor's gradient in each backward pass. It may return another."""
    return HookHandle(_hooks_of("register_hook", input).before, hook)


def register_post_accumulate_grad_hook(
    input: Tensor, hook: Callable[[Tensor], object]
) -> HookHandle:
    """Calls `hook` with this leaf during `backward`, as soon as its `grad` is complete."""
    if not input.is_leaf:
        raise RuntimeError("register_post_accumulate_grad_hook: this tensor is not a leaf")
    handle = HookHandle(_hooks_of("register_post_accumulate_grad_hook", input).after, hook)
    _early_hooks.add(handle)
    return handle


def retain_grad(input: Tensor) -> None:
    """Has `backward` fill in the `grad` of a tensor that is not a leaf."""
    hooks = _hooks_of("retain_grad", input)
    if not input.is_leaf:
        hooks.retained_by = weakref.ref(input)


def seed_for(op: str, root: Tensor, gradient: Tensor | None) -> Tensor:
    if not root.requires_grad:
        raise RuntimeError(
            f"{op}: this tensor was not computed from one with requires_grad=True, "
            "or was computed under no_grad()"
        )
    if gradient is not None:
        checks.alike(op, root, gradient=gradient)
        return gradient
    if root.numel() != 1:
        raise RuntimeError(
            f"{op}: a tensor of shape {root.shape} needs a `gradient` argument; "
            "or reduce it to one element with sum() or mean()"
        )
    return dispatch("full", root.shape, root.dtype, 1, device=root._array.device)[0]


def _storage_of(grad: Tensor) -> Storage:
    return (grad._values() if type(grad._array) is SparseArray else grad)._storage


def _memory_of(grads: Iterable[Any]) -> Iterator[Storage]:
    """An op with several outputs gets its gradients in a dict."""
    for grad in grads:
        if grad is not None:
            yield from _memory_of(grad.values()) if isinstance(grad, dict) else (_storage_of(grad),)


class _Pass:
    """A node is numbered after its inputs, so the highest one waiting has its whole gradient."""

    def __init__(self, roots: Sequence[Edge], seeds: Sequence[Tensor], retain: bool) -> None:
        self.queue: list[tuple[int, Node]] = []
        self.pending: dict[Node | Tensor, Tensor] = {}
        self.retain = retain
        self.owned = {_storage_of(seed) for seed in seeds}  # memory that someone else may hold
        self.send(roots, seeds)

    def send(self, edges: Sequence[Edge], grads: Gradients) -> None:
        pending = self.pending
        for edge, grad in zip(edges, grads, strict=True):
            if edge is None or grad is None:
                continue
            if edge in pending:
                grad = pending[edge] + grad
            elif type(edge) is Node:
                heapq.heappush(self.queue, (-edge.number, edge))
            pending[edge] = grad

    def take(self, edge: Node | Tensor) -> Tensor:
        """The gradient that has reached `edge`, as its hooks leave it."""
        grad = self.pending.pop(edge)
        if edge._hooks is not None:
            for hook in list(edge._hooks.before.values()):
                self.owned.add(_storage_of(grad))
                if (changed := hook(grad)) is not None:
                    checks.alike("register_hook", grad, **{"the hook's result": changed})
                    grad = changed
                    self.owned.add(_storage_of(grad))
        return grad

    def run(self, node: Node, grad: Tensor, needs: Needs) -> None:
        modes.node = node
        grads = node.run(grad, self.retain, needs)
        if modes.detects_anomalies:
            _refuse_nan(node, grads)
        if node._hooks is not None:
            self.owned.update(_memory_of([grad, *grads]))
        self.send(node.edges, grads)

    def is_shared(self, grad: Tensor) -> bool:
        """Whether this memory has an owner already. From now on it has."""
        shared = (storage := _storage_of(grad)) in self.owned
        self.owned.add(storage)
        return shared

    def store(self, leaves: list[Tensor]) -> None:
        leaves = [leaf for leaf in leaves if leaf._wants_grad]  # It may have been frozen since.
        grads = [self.take(leaf) for leaf in leaves]
        self.owned.update(_memory_of(self.pending.values()))
        if leaves:
            _accumulate(leaves, grads, tuple(map(self.is_shared, grads)))


def _refuse_nan(node: Node, grads: Gradients) -> None:
    for place, (edge, grad) in enumerate(zip(node.edges, grads, strict=True)):
        if edge is not None and isinstance(grad, Tensor) and grad.isnan().any():
            error = RuntimeError(f"backward: {node.name} returned nan values for input {place}")
            if node.stack is not None:
                error.add_note(f"Its forward call was:\n{''.join(node.stack)}")
            raise error


def _accumulate(tensors: list[Tensor], grads: list[Tensor], shared: tuple[bool, ...]) -> None:
    for tensor, grad, has_owner in zip(tensors, grads, shared, strict=True):
        if tensor._grad is None:
            tensor._grad = _laid_out_as(tensor, grad, has_owner)
        elif modes.grad_enabled or (is_sparse(tensor._grad) and not is_sparse(grad)):
            tensor._grad = tensor._grad + grad
        elif is_sparse(tensor._grad):
            tensor._grad._rebind(tensor._grad + grad)
        else:
            _add_to(tensor._grad, grad)
        if tensor._hooks is not None:
            for hook in list(tensor._hooks.after.values()):
                with set_grad_enabled(False):
                    hook(tensor)


def _add_to(total: Tensor, grad: Tensor) -> None:
    array = total._array
    if (
        not (modes.tracer or is_sparse(grad) or total._storage.exported)
        and total._storage is not grad._storage
        and _backends.get(array.device).fuses("chain_", array.dtype)
    ):
        dispatch("chain_", (("add", 0, 1, ()),), (), total, grad)
    else:
        dispatch("copy_", total, *dispatch("binary", "add", total, grad))


def _laid_out_as(tensor: Tensor, grad: Tensor, shared: bool) -> Tensor:
    """A gradient that users get has memory of its own, laid out as its tensor is."""
    order, array = order_of(tensor._array.strides), grad._array
    dense = is_dense(array.shape, array.strides, order, array.dtype.itemsize)
    if type(array) is SparseArray:
        dense = (values := grad._values()).is_contiguous() and values.numel() > 0
    elif not dense and is_sparse(tensor):
        require_small(tensor, "backward: a sparse tensor's gradient is dense", "use ferrule.sparse")
    # Under create_graph a node may have saved it. An empty one may be a read-only expansion.
    if shared or not dense or 0 in array.shape or modes.grad_enabled:
        (out,) = dispatch("copy", grad, grad.dtype, order)
        grad = record("copy", out, (grad,), lambda grad, _: (grad,))
    return follow_layout(grad, tensor)


@contextmanager
def _backward_mode(create_graph: bool) -> Iterator[None]:
    outer, autocast = modes.node, modes.autocast
    modes.autocast = frozenset()  # Each gradient has the dtype of its op.
    try:
        with set_grad_enabled(create_graph):
            yield
        if outer is None and _early_hooks:
            with set_grad_enabled(False):
                _run_callbacks()
    finally:
        if outer is None:
            modes.after_backward.clear()  # They belong to a pass that failed.
        modes.node, modes.autocast = outer, autocast


def _nodes_behind(roots: Iterable[Edge]) -> list[Node]:
    """Oldest first."""
    found: set[Node] = set()
    waiting = list(roots)
    while waiting:
        if isinstance(edge := waiting.pop(), Node) and edge not in found:
            found.add(edge)
            waiting += edge.edges
    return sorted(found, key=lambda node: node.number)


def _first_uses(roots: Iterable[Edge]) -> list[tuple[Tensor, int]]:
    """Each leaf that has a hook for its whole gradient, and the oldest node that uses it."""
    first: dict[Tensor, int] = {}
    for node in _nodes_behind(roots):
        for edge in node.edges:
            if (
                edge is not None
                and not isinstance(edge, Node)
                and edge._hooks
                and edge._hooks.after
            ):
                first.setdefault(edge, node.number)
    return list(first.items())


def backward(
    tensors: Sequence[Tensor], seeds: Sequence[Tensor], retain: bool, create_graph: bool
) -> None:
    """Adds to each leaf's `grad`: unless a hook waits, at the end, so a failure changes none."""
    roots = [edge_to(tensor) for tensor in tensors]
    early = _first_uses(roots) if _early_hooks else []
    with _backward_mode(create_graph):
        sweep = _Pass(roots, seeds, retain)
        while sweep.queue:
            _, node = heapq.heappop(sweep.queue)
            while early and early[-1][1] > node.number:
                if (leaf := early.pop()[0]) in sweep.pending:
                    sweep.store([leaf])
            if (hooks := node._hooks) is None:
                grad = sweep.pending.pop(node)
            else:
                grad = sweep.take(node)
                if hooks.retained_by and (keeper := hooks.retained_by()) is not None:
                    _accumulate([keeper], [grad], (True,))
            sweep.run(node, grad, list(map(operator.is_not, node.edges, _NONES)))
        sweep.store([leaf for leaf in sweep.pending if not isinstance(leaf, Node)])


def gradients(
    tensors: Sequence[Tensor],
    seeds: Sequence[Tensor],
    inputs: Sequence[Tensor],
    retain: bool,
    create_graph: bool,
) -> list[Tensor | None]:
    """Runs only the nodes that lead to `inputs`, and changes no `grad`."""
    roots, targets = ([edge_to(tensor) for tensor in group] for group in (tensors, inputs))
    wanted = set(targets)
    useful = wanted.copy()
    found: dict[Edge, Tensor] = {}
    for node in _nodes_behind(roots):
        if not useful.isdisjoint(node.edges):
            useful.add(node)
    with _backward_mode(create_graph):
        sweep = _Pass(roots, seeds, retain)
        while sweep.queue:
            _, node = heapq.heappop(sweep.queue)
            grad, needs = sweep.take(node), [edge in useful for edge in node.edges]
            if node in wanted:
                found[node] = grad
            if any(needs):
                sweep.run(node, grad, needs)
        found |= {leaf: sweep.take(leaf) for leaf in list(sweep.pending) if leaf in wanted}
        grads = [found.get(edge) for edge in targets]
        return [
            None if one is None else _laid_out_as(x, one, sweep.is_shared(one))
            for x, one in zip(inputs, grads, strict=True)
        ]


def add_to_grads(tensors: Sequence[Tensor], grads: Gradients, create_graph: bool) -> None:
    """Stores what `gradients` gave."""
    with _backward_mode(create_graph):
        for tensor, grad in zip(tensors, grads, strict=True):
            if grad is not None:
                _accumulate([tensor], [grad], (False,))
