"""Lets one call of a function run its Python, and puts its kernels off until a value is needed."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from ferrule import _backends
from ferrule._backends.base import VIEW_KERNELS, WRITTEN_ARGUMENTS
from ferrule._core.dispatch import execute, note_layouts, note_write
from ferrule._core.pending import Lost, Pending, flush_for, queues
from ferrule._core.tensor import Tensor
from ferrule._graph import calls
from ferrule._graph.cache import Cache
from ferrule._graph.calls import Call
from ferrule._graph.constants import version_of
from ferrule._graph.program import Program
from ferrule._graph.runner import Runner, Wrapper
from ferrule._graph.trace import Trace
from ferrule._graph.trees import key_of
from ferrule._layout import is_dense, order_of
from ferrule._modes import modes

# A function that loops over a whole data set must not pile all of it up.
MAX_STEPS = 5000
MAX_ORPHANED_BYTES = 256 << 20
# NumPy may change shared memory unseen, so a kernel that waits gets a copy, if that is cheap.
MAX_COPIED_BYTES = 256 << 10


class Tracer:
    """Only a kernel call like an earlier one can wait, since its outputs' layouts must be known.

    From the first that is new, the rest of the function's call runs eagerly and is learnt from.
    """

    def __init__(self, cache: Cache, arguments: list[Tensor]) -> None:
        self.is_eager = False
        self.is_optimised = True  # so far
        self.trains = False  # It has recorded a gradient.
        self._may_train = modes.grad_enabled and cache.trains is not False  # later in this call
        self._parts: set[Program] = set()
        self._cache, self._known = cache, cache.calls()
        self._trace, self._checked_bytes = Trace(), 0
        # The memory that belongs to this call, and so is no use as a constant.
        self._transient = {weakref.ref(tensor._storage) for tensor in arguments}
        self._lock = threading.RLock()

    def finish(self) -> None:
        if modes.grad_enabled:
            self._cache.trains = self._cache.trains or self.trains
        self._may_train = False
        self.flush()

    def stop_deferring(self) -> None:
        self.is_eager, self.is_optimised = True, False
        self.flush()

    def dispatch(
        self, kernel: str, args: tuple[Any, ...], device: str | None
    ) -> tuple[Tensor, ...]:
        if kernel in VIEW_KERNELS and type(args[0]._array) is not Pending and not self.is_eager:
            return execute(kernel, args, device)
        operands: list[Any] = []
        parts = None if kernel in calls.NEVER_WAIT else calls.describe(kernel, args, operands)
        if parts is None:
            return self._now(kernel, args, device)
        is_backward = modes.node is not None
        key = kernel, device, is_backward, *parts
        try:
            call = self._known.get(key)
        except TypeError:  # An argument is a tuple of things that can change.
            return self._now(kernel, args, device)
        if call is None:
            self.stop_deferring()
            outputs = self._now(kernel, args, device)
            if outputs or kernel in WRITTEN_ARGUMENTS:  # Any other is a check.
                self._known[key] = Call.of(kernel, args, operands, outputs, is_backward)
            return outputs
        if not self.is_eager and (deferred := self._defer(call, args, operands)) is not None:
            return deferred
        return self._now(kernel, args, device)

    def _now(self, kernel: str, args: tuple[Any, ...], device: str | None) -> tuple[Tensor, ...]:
        outputs = execute(kernel, args, device)
        if not self.is_eager:
            self._transient.update([weakref.ref(tensor._storage) for tensor in outputs])
        return outputs

    def _defer(
        self, call: Call, args: tuple[Any, ...], operands: list[Any]
    ) -> tuple[Tensor, ...] | None:
        written = [operands[position] for position in call.written] if call.written else []
        if len(queues) > (self in queues):
            flush_for(_tensors(operands), written, but=self)
        with self._lock:
            if not self._can_wait(call, args, operands, written):
                return None
            for tensor in written:
                note_write(tensor._array, tensor._storage)
            trace = self._trace
            queues[self] = None
            outputs = trace.add(call, operands, self)
            if outputs and not call.is_view:
                note_layouts(call.kernel, args, outputs)
            trace.places.append(modes.locate() if modes.locate else None)
            if len(trace.calls) >= MAX_STEPS or (
                trace.input_bytes >= MAX_ORPHANED_BYTES and self._holds_too_much()
            ):
                self.flush()
            return outputs

    def _can_wait(
        self, call: Call, args: tuple[Any, ...], operands: list[Any], written: list[Tensor]
    ) -> bool:
        """Puts a copy in the place of an operand that needs one."""
        if call.is_view:
            return type(operands[0]._array) is Pending
        # Indices, masks and counts are best had at once, so that they can be checked.
        if not call.gives_floats and not self.blocks(_tensors(operands), written):
            return False
        if call.may_refuse:
            found = calls.indices_of(call.kernel, args)
            if not found or self.blocks(found[:1], ()) or not calls.are_in_range(*found):
                return False
        for tensor in written:
            if type(tensor._array) is Pending and not tensor._array.writeable:
                return False
        for position, layout in enumerate(call.inputs):
            if layout and (storage := operands[position]._storage).exported != storage.released:
                if position in call.written or (copy := _copied(operands[position])) is None:
                    return False
                operands[position] = copy
        return True

    def _holds_too_much(self) -> bool:
        if self._trace.input_bytes - self._checked_bytes < MAX_ORPHANED_BYTES:
            return False
        self._checked_bytes = self._trace.input_bytes
        return self._trace.orphaned_bytes() >= MAX_ORPHANED_BYTES

    def blocks(self, read: Iterable[Tensor], written: Iterable[Tensor]) -> bool:
        trace = self._trace
        for tensors, used in ((read, trace.written), (written, trace.read)):
            for tensor in tensors:
                array = tensor._array
                if type(array) is Pending:
                    if array.queue is self:
                        return True
                elif used and weakref.ref(tensor._storage) in used:
                    return True
        return False

    def flush(self) -> None:
        with self._lock:
            trace = self._trace
            if not trace.calls:
                return
            results = trace.survivors()
            try:
                for pending, array in zip(results, self._run(trace, results), strict=True):
                    self._transient.update(pending.resolve(array))
            except BaseException as error:
                for pending in results:
                    pending.resolve(Lost(pending, error))
                raise
            finally:
                self._trace, self._checked_bytes = Trace(), 0
                del queues[self]

    def _run(self, trace: Trace, results: list[Pending]) -> list[Any]:
        def version(position: int) -> Hashable:
            item, memory = trace.inputs[position], trace.storages[position]
            if memory is None:
                return key_of(item)
            if memory in self._transient or memory in trace.written:
                return None
            storage = memory()
            return storage and version_of(item, storage)

        key = trace.key(results), _backends.settings()
        is_exact = self.trains or self._may_train
        program = self._cache.program(
            key, lambda: trace.graph(results), version, self._parts, self.is_eager, is_exact
        )
        if program is None:
            self.is_optimised = False
            graph = trace.graph(results)
            return Runner(graph.inputs, graph.steps, graph.results).run(trace.inputs, _timer(trace))
        return self._cache.run(program, trace.inputs, version, _timer(trace))


def _tensors(operands: list[Any]) -> list[Tensor]:
    return [operand for operand in operands if isinstance(operand, Tensor)]


def _copied(tensor: Tensor) -> Tensor | None:
    array: Any = tensor._array
    order = order_of(array.strides)
    size = array.dtype.itemsize
    if tensor.numel() * size > MAX_COPIED_BYTES or not is_dense(
        array.shape, array.strides, order, size
    ):
        return None
    return Tensor._wrap(_backends.get(array.device).copy(array, array.dtype, order))


def _timer(trace: Trace) -> Wrapper | None:
    """A graph is made without the layers' names, so the profiler gets those of this call."""
    if (timer := modes.replay_hook) is None:
        return None

    def wrapper(step: Any, kernel: Any) -> Any:
        place = trace.places[step.place.position]
        if place is None:
            return kernel
        if step.place.phase == "backward":  # It may repeat a step of the forward pass.
            place = place._replace(phase="backward")
        return timer(replace(step, place=place), kernel)

    return wrapper
