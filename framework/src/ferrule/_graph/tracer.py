"""Lets one call of a function run its Python, and puts its kernels off until a value is needed."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from ferrule import _backends
from ferrule._backends.base import VIEW_KERNELS, WRITTEN_ARGUMENTS
from ferrule._core.dispatch import execute, note_layouts, note_write, tensors_in, written_by
from ferrule._core.pending import Lost, Pending, flush_for, queues
from ferrule._core.tensor import Tensor, wrap
from ferrule._graph import calls
from ferrule._graph.cache import Cache
from ferrule._graph.calls import NEVER_WAIT, Call, describe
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
        if len(queues) > (self in queues):
            flush_for(tensors_in(args), written_by(kernel, args), but=self)
        is_backward = modes.node is not None
        parts: list[Any] = [kernel, device, is_backward]
        wires: list[int | None] = []
        given: list[Any] = []
        with self._lock:  # Another thread's flush would change the slots.
            is_plain = None if kernel in NEVER_WAIT else describe(kernel, args, parts, wires, given)
            try:
                call = None if is_plain is None else self._known.get(tuple(parts))
            except TypeError:  # An argument is a tuple of things that can change.
                call = is_plain = None
            if (
                call is not None
                and not self.is_eager
                and (call.always_waits or self._can_wait(call, args))
                and (not given or _are_unseen(call, args, given))
            ):
                return self._defer(call, args, wires, given, bool(is_plain))
        if call is not None or is_plain is None:
            return self._now(kernel, args, device)
        self.stop_deferring()
        outputs = self._now(kernel, args, device)
        if outputs or kernel in WRITTEN_ARGUMENTS:  # Any other is a check.
            self._known[tuple(parts)] = Call.of(kernel, args, outputs, is_backward)
        return outputs

    def _now(self, kernel: str, args: tuple[Any, ...], device: str | None) -> tuple[Tensor, ...]:
        outputs = execute(kernel, args, device)
        if not self.is_eager:
            for tensor in outputs:
                self._transient.add(weakref.ref(tensor._storage))
        return outputs

    def _defer(
        self,
        call: Call,
        args: tuple[Any, ...],
        wires: list[int | None],
        given: list[Any],
        is_plain: bool,
    ) -> tuple[Tensor, ...]:
        trace, kernel = self._trace, call.kernel
        if kernel in WRITTEN_ARGUMENTS:
            written = written_by(kernel, args)
            for tensor in written:
                note_write(tensor._array, tensor._storage)
            for tensor in written:
                if type(tensor._array) is not Pending:
                    trace.written.add(weakref.ref(tensor._storage))
        queues[self] = None
        if (locate := modes.locate) is not None:
            trace.places[len(trace.calls)] = locate()
        trace.add(call, wires, given)
        shared, writeable = None, True
        if call.is_view:
            shared, writeable = args[0]._storage, args[0]._array.writeable and kernel != "expand"
        outputs: tuple[Tensor, ...] = ()
        made = trace.outputs
        for layout in call.outputs:
            made.append(weakref.ref(pending := Pending(layout, self, len(made), writeable)))
            outputs += (wrap(pending, shared, is_plain),)
        if not is_plain and outputs and shared is None:
            note_layouts(kernel, args, outputs)
        if len(trace.calls) >= MAX_STEPS or (
            trace.input_bytes >= MAX_ORPHANED_BYTES and self._holds_too_much()
        ):
            self.flush()
        return outputs

    def _can_wait(self, call: Call, args: tuple[Any, ...]) -> bool:
        if call.is_view:
            return type(args[0]._array) is Pending
        written = written_by(call.kernel, args)
        # Indices, masks and counts are best had at once, so that they can be checked.
        if not call.gives_floats and not self.blocks(tensors_in(args), written):
            return False
        if call.may_refuse:
            found = calls.indices_of(call.kernel, args)
            if not found or self.blocks(found[:1], ()) or not calls.are_in_range(*found):
                return False
        for tensor in written:
            if type(tensor._array) is Pending and not tensor._array.writeable:
                return False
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


def _are_unseen(call: Call, args: tuple[Any, ...], given: list[Any]) -> bool:
    """Whether NumPy cannot change these operands, once copies have taken the places of some."""
    for x in given:
        if (
            isinstance(x, Tensor)
            and x._storage.exported
            and x._storage.exported != x._storage.released
        ):
            if any(x is y for y in written_by(call.kernel, args)) or (copy := _copied(x)) is None:
                return False
            given[:] = [copy if y is x else y for y in given]
    return True


def _copied(tensor: Tensor) -> Tensor | None:
    array: Any = tensor._array
    order = order_of(array.strides)
    size = array.dtype.itemsize
    if tensor.numel() * size > MAX_COPIED_BYTES or not is_dense(
        array.shape, array.strides, order, size
    ):
        return None
    return wrap(_backends.get(array.device).copy(array, array.dtype, order))


def _timer(trace: Trace) -> Wrapper | None:
    """A graph is made without the layers' names, so the profiler gets those of this call."""
    if (timer := modes.replay_hook) is None:
        return None

    def wrapper(step: Any, kernel: Any) -> Any:
        place = trace.places.get(step.place.position)
        if place is None:
            return kernel
        if step.place.phase == "backward":  # It may repeat a step of the forward pass.
            place = place._replace(phase="backward")
        return timer(replace(step, place=place), kernel)

    return wrapper
