"""Every kernel in kernels/cuda, and its parameters. Launches go through this list alone."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from struct import Struct, calcsize
from typing import Any, NamedTuple

from ferrule._backends.cuda.arguments import PARAMETERS, Parameter

_ATTENTION_SETTINGS = " float Index* Index float"  # the scale, and then dropout's
_ATTENTION_GRAD = "Attention" + " Floats" * 6 + " float*" * 3 + _ATTENTION_SETTINGS + " int"

# By source file. `[T]` is `Buffer<T>`, and an enum is an int. A name that ends in _N stands for
# one kernel each with T as float, double and Index, and one that ends in _F for the first two.
# One that ends in _W stands for the widths 1 and 4, and one in _A for each dtype and tile.
_DECLARED = {
    "copy": {
        "copy": "Walk<2> Untyped Untyped",
        "copy_dense": "Walk<2> Floats Floats",
        "fill": "Index Untyped Index",
        "where": "Walk<4> Untyped bool* Untyped Untyped",
    },
    "pointwise": {
        "unary_N": "Walk<2> int [T] [T]",
        "binary_N": "Walk<3> int [T] [T] [T]",
        "compare_N": "Walk<3> int bool* [T] [T]",
        "unary_dense": "Walk<2> int Floats Floats",
        "binary_dense": "Walk<3> int Floats Floats Floats",
        "epilogue_dense": "Walk<3> Floats Floats Floats int",
        "dropout_F": "Walk<3> [T] [T] Index* Index T",
        "epilogue_F": "Walk<3> [T] [T] [T] int",
    },
    "reduce": {
        "reduce_N": "Split int int [T] [T]",
        "reduce_dense": "Split int int Floats Floats",
        "sum_columns": "Columns float* Floats Floats",
        "find_peak_N": "Split int [Index] [T] [T]",
        "cumsum_N": "Scan [T] [T] Untyped",
    },
    "sort": {
        "sort_runs": "Index Index Index Untyped int Index* Index*",
        "merge_runs": "Index Index Index Index* Index* Index* Index*",
    },
    "indexing": {
        "gather": "Walk<3> Untyped Untyped Index* Index Index Index RangeCheck",
        "resolve": "Walk<2> Index* Index* Index RangeCheck",
        "sum_chunks_N": "Scatter [T] [T] Index* Index*",
        "scatter_N": "Scatter [T] [T] [T] Index* Index* int",
        "nonzero": "Index Index* Index*",
        "check_within_N": "Walk<1> [T] T T RangeCheck",
    },
    "windows": {
        "max_pool_F": "Window [T] [T] int*",
        "sum_taps_F": "Window int [T] [T] int* [T]",
        "depthwise_grad_W": "Columns float* Window Floats Floats Floats",
        "patches": "Window int Divisor Index Index int Untyped Untyped",
    },
    "softmax": {
        "softmax_W": "Index Index int Floats Floats int",
        "softmax_backward_W": "Index Index int Floats Floats Floats int",
        "cross_entropy_F": "Index Index int [T] [T] [T] Index* Index RangeCheck",
        "cross_entropy_backward_F": "Index Index [T] [T] [T] Index* Index",
        "ctc_sweep": "Index Index Index float* float* Floats Index* Index* bool*",
    },
    "norm": {
        "moments_W": "Columns float* float* float* Floats Floats Floats float float float",
        "update_moments": "Walk<4> Floats Floats Floats Floats float float float",
        "batch_norm_W": "Sweep" + " Floats" * 7 + " float Floats int",
        "affine_grads_W": "Columns float* float* float*" + " Floats" * 7 + " float",
        "batch_norm_backward_W": "Sweep" + " Floats" * 6 + " float Floats Floats",
        "layer_norm_W": "Index Index int Floats float* float* Floats Floats Floats float",
        "layer_norm_backward_W": "Index Index int Floats Floats Floats Floats Floats Floats",
    },
    "attention": {
        "attention_A": "Attention Floats float* float*" + " Floats" * 4 + _ATTENTION_SETTINGS,
        "attention_decode": "Columns float* Attention Floats float* float*"
        + " Floats" * 4
        + " float",
        "attention_deltas": "Walk<2> Index int float* Floats Floats",
        "attention_query_grad_A": _ATTENTION_GRAD,
        "attention_key_grad_A": _ATTENTION_GRAD,
    },
    "recurrent": {
        "lstm_step": "Step float* float* Floats float* Floats Floats Floats",
        "lstm_step_backward": "Step float* float* Floats Floats Floats Floats Floats",
        "gru_step": "Step float* Floats float* Floats Floats Floats",
        "gru_step_backward": "Step float* Floats Floats Floats Floats Floats",
    },
    "optimisers": {
        "sgd": "TensorList float float float float int",
        "adam": "TensorList float float float float float float float float float",
        "rmsprop": "TensorList float float float float float float",
        "scale": "TensorList Floats",
        "sum_squares": "TensorList float*",
    },
}
_FAMILIES = {
    "N": ("float", "double", "Index"),
    "F": ("float", "double"),
    "W": ("1", "4"),
    "A": ("float32x64", "float16x64", "float16x128", "bfloat16x64", "bfloat16x128"),
}


class Kernel(NamedTuple):
    module: str
    parameters: tuple[Parameter, ...]
    layout: Struct
    offsets: tuple[int, ...]  # of the parameters within that

    def pack(self, values: Sequence[Any]) -> bytes:
        fields: list[Any] = []
        for parameter, value in zip(self.parameters, values, strict=True):
            fields += parameter.fields(value)
        return self.layout.pack(*fields)


def _members(name: str, declaration: str) -> Iterator[tuple[str, str]]:
    stem, _, family = name.rpartition("_")
    if family not in _FAMILIES:
        yield name, declaration
    for computed_as in _FAMILIES.get(family, ()):
        yield f"{stem}_{computed_as}", re.sub(r"\bT\b", computed_as, declaration)


def _kernel(module: str, declaration: str) -> Kernel:
    names = declaration.replace("[", "Buffer<").replace("]", ">").split()
    parameters, formats, offsets = tuple(PARAMETERS[name] for name in names), "", []
    for parameter in parameters:
        formats += parameter.format
        offsets.append(calcsize(formats) - parameter.size)
    return Kernel(module, parameters, Struct(formats), tuple(offsets))


KERNELS = {
    name: _kernel(module, declaration)
    for module, declared in _DECLARED.items()
    for entry in declared.items()
    for name, declaration in _members(*entry)
}
