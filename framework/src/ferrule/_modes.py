"""All that differs from thread to thread. Every layer reads it, so it imports none."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any


class Modes(threading.local):
    """Whoever sets a mode restores it."""

    # What users switch
    grad_enabled = True
    autocast: frozenset[tuple[str, Any]] = frozenset()  # devices in mixed precision, with dtypes
    detects_anomalies = False
    generator: Any = None  # a Generator that replaces the global one

    # Who watches or redirects the work
    # This is given each kernel's name, its arguments and a function that runs it.
    interceptor: Callable[[str, tuple[Any, ...], Callable[[], Any]], Any] | None = None
    # This is given each module that is called, and a function that runs it.
    module_hook: Callable[[Any, Callable[[], Any]], Any] | None = None
    # A graph does not dispatch. This wraps each step's kernel instead.
    replay_hook: Callable[[Any, Callable[..., Any]], Callable[..., Any]] | None = None
    locate: Callable[[], Any] | None = None  # gives the pass and the layer, for that hook
    tracer: Any = None  # set within a compiled function, whose kernels it puts off
    recorder: Any = None  # set while a function's kernels are recorded to stand in for it
    exporting = False  # That recording is for ONNX.
    # Takes a back end and a size, and gives a block and an offset: a graph's planned buffers.
    allocator: Callable[[Any, int], tuple[Any, int]] | None = None
    decomposed: frozenset[str] = frozenset()  # fused ops that must run as their definitions
    unfused = False  # All fused ops run as their definitions, and those record gradients.
    # Takes a tensor that an op saves for its gradient, and gives a function that gets it back.
    saver: Callable[[Any], Any] | None = None

    # What is under way
    node: Any = None  # in a backward pass, the Node that is running or has just run
    training_models: tuple[object, ...] = ()  # each nn.Model that is within train_one_batch

    def __init__(self) -> None:
        # To call when the backward pass ends: a set that keeps its order.
        self.after_backward: dict[Callable[[], object], None] = {}


modes = Modes()

# The tracers and interceptors of all threads, and whatever else `dispatch` must look out for. While
# there are none, it reads no mode, each of which takes as long as a call.
watchers: set[object] = set()
