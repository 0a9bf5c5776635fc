"""Notes the calls that a kernel makes of the C++ library, for a graph to repeat."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import numpy as np

from ferrule._backends.base import HostArray, Launch
from ferrule._backends.cpu.arrays import CpuArrays
from ferrule._native import Kernels

# These read no value in Python, and write to arguments and to arrays from `empty` only through
# `kernels` and `launch`. Work that NumPy does into memory of its own is noticed.
REPEATABLE = frozenset(
    {
        *("chain", "reduce", "argmax", "cumsum", "argsort", "first_sorted", "gather", "scatter_"),
        *("sum_squared_gaps", "running_product", "search_rows", "triangle", "reversed_along"),
        *("compare", "gather_within", "scatter_within_"),
        *("copy", "copy_", "full", "concatenate", "unary", "binary", "where", "activate"),
        *("activate_backward", "sum", "softmax", "softmax_backward", "layer_norm", "rms_norm"),
        *("layer_norm_backward", "group_norm", "batch_norm", "batch_norm_backward"),
        *("matmul", "matmul_fused", "matmul_int8", "matmul_int8_fused", "bmm", "lstm", "gru"),
        *("attention_forward", "attention_backward", "conv2d_chain", "take_rows_int8"),
        *("conv2d", "conv2d_fused", "conv2d_input_grad", "conv2d_weight_grad", "blend_rows"),
        *("max_pool2d", "max_pool2d_backward", "sum_pool2d", "sum_pool2d_backward"),
        "max_pool2d_values",
    }
)


class _Notes:
    """Stands in for `Kernels`."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self.launches: list[Launch] = []

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._kernels, name)
        return functools.partial(self.launch, found) if callable(found) else found

    def launch(self, function: Callable[..., Any], *args: Any) -> Any:
        self.launches.append((function, args))
        return function(*args)


def _arrays(items: Iterable[Any]) -> Iterator[HostArray]:
    for item in items:
        if isinstance(item, np.ndarray):
            yield item
        elif isinstance(item, list | tuple):
            yield from _arrays(item)


class CpuCapture(CpuArrays):
    captures = True

    def lies_in(self, array: HostArray, block: Any) -> bool:
        return block is not None and np.may_share_memory(array, np.frombuffer(block, np.uint8))

    def capture(
        self, kernel: str, args: tuple[Any, ...], block: Any
    ) -> tuple[Any, list[Launch] | None]:
        if kernel not in REPEATABLE:
            return super().capture(kernel, args, block)
        twin, notes = copy.copy(self), _Notes(self.kernels)
        twin.kernels, twin.launch = cast(Kernels, notes), notes.launch
        # The arena knows only this back end.
        twin.empty = self.empty  # type: ignore[method-assign]
        result = getattr(twin, kernel)(*args)
        given = list(_arrays(args))
        is_whole = all(self.lies_in(x, block) for x in _arrays([result])) and all(
            not x.size or self.lies_in(x, block) or any(np.may_share_memory(x, y) for y in given)
            for x in _arrays(notes.launches)
        )
        return result, notes.launches if is_whole else None
