"""What is known of a kernel call before it runs: its outputs' layouts, and whether it can wait."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule._backends import CPU_KERNELS
from ferrule._backends.base import VIEW_KERNELS, WRITTEN_ARGUMENTS
from ferrule._core.dispatch import written_by
from ferrule._core.pending import Layout, Pending
from ferrule._core.tensor import Tensor
from ferrule._dtypes import dtype, int64
from ferrule._layout import Window

# These hand values to Python, take them from it, or give a shape that depends on them.
NEVER_WAIT = frozenset({"download", "upload", "nonzero"})

# A CPU kernel may refuse the values of an integer argument, and the error must come where eager
# mode raises it. These never do, and nor do the kernels of the backward pass.
_NEVER_REFUSE = frozenset(
    {
        *VIEW_KERNELS,
        *("copy", "copy_", "concatenate", "compare", "where", "sum", "reduce", "cumsum"),
        *("unary", "add", "sub", "mul", "and", "or", "xor", "maximum", "minimum"),
        *("dropout", "add_rows", "blend_rows", "lstm", "gru", "matmul_int8", "attention_forward"),
        *("triangle", "reversed_along"),
    }
)
# For these it is quick to find out. Each gives the indices, their limit and one to ignore.
INDICES = {
    "gather": lambda op, x, dim, index: (index, x.shape[dim], None),
    "scatter_": lambda target, dim, index, *_: (index, target.shape[dim], None),
    **dict.fromkeys(
        ("gather_within", "scatter_within_"),
        lambda x, _, dim, given, *rest: (given, x.shape[dim], None),
    ),
    **dict.fromkeys(
        ("take_rows", "take_rows_int8", "sgd_rows_", "adagrad_rows_", "adam_rows_"),
        lambda table, index, *_: (index, table.shape[0], None),
    ),
    "cross_entropy": lambda logits, targets, ignored: (targets, logits.shape[1], ignored),
}

_FIXED = frozenset({type(None), bool, int, str, Window})
_CONSTANTS = tuple, np.dtype, dtype
_NUMBER = object()


class Role(enum.Enum):
    """What an argument is to a trace, which holds all others as they are."""

    TENSOR = enum.auto()
    NUMBER = enum.auto()  # It may vary from call to call, and decides no layout.


def layout_of(array: Any) -> Layout:
    return array.shape, array.strides, array.dtype, array.device


def describe(
    kernel: str, args: tuple[Any, ...], parts: list[Any], wires: list[int | None], given: list[Any]
) -> bool | None:
    """Adds to `parts` what decides the layouts of a call's outputs. None if that is not known.

    The operands are the tensors and the numbers among the arguments. Each adds to `wires` the slot
    of the waiting output that it is, or else None, and then itself to `given`. The result is
    whether all the tensors are plain.
    """
    if kernel == "full":
        parts += args[0], args[1], _NUMBER
        wires.append(None)
        given.append(args[2])
        return True if type(args[2]) is float or _is_storable(args[2]) else None
    is_plain = True
    for arg in args:
        if isinstance(arg, Tensor):
            array = arg._array
            if type(array) is Pending:
                parts.append(array.layout)
                wires.append(array.slot)
            else:
                parts.append((array.shape, array.strides, array.dtype, array.device))
                wires.append(None)
                given.append(arg)
            if not arg._storage.is_plain:
                is_plain = False
        elif (kind := type(arg)) in _FIXED:
            parts.append(arg)
        elif kind is list:
            layouts: list[Any] = []
            is_plain = bool(describe(kernel, arg, layouts, wires, given)) and is_plain
            parts.append(tuple(layouts))
        elif (varying := _NUMBER if kind is float else _form(kernel, arg)) is not None:
            parts.append(varying)
            wires.append(None)
            given.append(arg)
        elif isinstance(arg, _CONSTANTS):
            parts.append(arg)
        else:
            return None
    return is_plain


def _form(kernel: str, arg: Any) -> Hashable:
    """What stays the same of a tuple whose numbers may vary. None for any other argument."""
    if kernel == "index":  # all but where the view starts
        return tuple([(x.stop - x.start, x.step) if type(x) is slice else x is None for x in arg])
    if isinstance(arg, tuple) and float in map(type, arg):  # an optimiser's options, or a curve's
        return type(arg).__name__, len(arg)
    return None


def _is_storable(value: Any) -> bool:
    return type(value) in (bool, int) and abs(value) < 2**63


@dataclass(frozen=True, slots=True, eq=False)
class Call:
    """Stands for all the calls that `describe` does not tell apart."""

    kernel: str
    # A list stands for a list of tensors.
    template: tuple[Any, ...]
    inputs: tuple[Layout | None, ...]  # of each operand, with None for a number
    outputs: tuple[Layout, ...]
    is_backward: bool
    is_view: bool
    gives_floats: bool
    may_refuse: bool
    always_waits: bool  # unless NumPy can reach an operand

    @classmethod
    def of(
        cls, kernel: str, args: tuple[Any, ...], outputs: Sequence[Tensor], is_backward: bool
    ) -> Call:
        """From a call that has just run."""
        parts: list[Any] = []
        operands: list[Any] = []
        describe(kernel, args, parts, [], operands)
        template: list[Any] = []
        for arg, part in zip(args, parts, strict=True):
            if type(arg) is list:
                template.append([Role.TENSOR] * len(arg))
            elif part is arg:
                template.append(arg)
            else:
                template.append(Role.TENSOR if isinstance(arg, Tensor) else Role.NUMBER)
        inputs = [layout_of(x._array) if isinstance(x, Tensor) else None for x in operands]
        writes, changed = kernel in WRITTEN_ARGUMENTS, [*outputs, *written_by(kernel, args)]
        gives_floats = any(x._array.dtype.kind not in "biu" for x in changed)
        name = args[0] if kernel == "binary" else kernel
        takes_integers = any(x[2].kind in "iu" and x[3] == "cpu" for x in inputs if x)
        may_refuse = takes_integers and not (name in _NEVER_REFUSE or "_backward" in name)
        is_view = kernel in VIEW_KERNELS
        return cls(
            kernel,
            tuple(template),
            tuple(inputs),
            tuple(layout_of(x._array) for x in outputs),
            is_backward,
            is_view,
            gives_floats,
            may_refuse,
            always_waits=gives_floats and not (may_refuse or writes or is_view),
        )


def indices_of(kernel: str, args: tuple[Any, ...]) -> tuple[Tensor, int, int | None] | None:
    find: Any = INDICES.get(kernel)
    return find(*args) if find else None


def are_in_range(indices: Tensor, limit: int, ignored: int | None) -> bool:
    values: Any = indices._array
    if not values.size:
        return True
    if values.dtype == int64 and CPU_KERNELS.are_within(values, limit - 1):
        return True
    if values.min() >= 0 and values.max() < limit:
        return True
    return ignored is not None and bool(
        (((values >= 0) & (values < limit)) | (values == ignored)).all()
    )
