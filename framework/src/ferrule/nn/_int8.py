"""What layers become in `ferrule.quantize`."""

from __future__ import annotations

import functools
from typing import Any

from ferrule._core.tensor import Tensor
from ferrule._ops.attention import split_heads
from ferrule._ops.int8 import Quantizer, dequantized, embedding_int8, linear_int8
from ferrule.nn._attention import MultiheadAttention
from ferrule.nn._lazy import LazyLinear
from ferrule.nn._linear import Embedding, Linear
from ferrule.nn._module import Module


@functools.singledispatch
def convert(layer: Module, path: str, quantizer: Quantizer) -> None:
    """In place, so that its hooks stay. A subclass may compute anything, and is left alone."""
    if type(layer) not in _BECOMES or getattr(layer, "max_norm", None) is not None:
        return
    names = _PROJECTIONS if type(layer) is MultiheadAttention else ("weight",)
    weights = {name: x for name in names if (x := getattr(layer, name)) is not None}
    # Any other weight is one that a hook sets at each call, as with `weight_norm`.
    stored = dict(layer._own_state())
    if not all(name in stored and x.numel() for name, x in weights.items()):
        return
    for name, weight in weights.items():
        values, absmax = quantizer(path + name, weight)
        layer.register_buffer(f"{name}_int8", values)
        layer.register_buffer(f"{name}_absmax", absmax)
    for name in names:
        delattr(layer, name)
    layer.__class__ = _BECOMES[type(layer)]


def _matrix(layer: Module, name: str) -> tuple[Tensor, Tensor] | None:
    values = getattr(layer, f"{name}_int8", None)
    return None if values is None else (values, getattr(layer, f"{name}_absmax"))


def _in_floats(name: str) -> Any:
    """The attribute that a weight was, for a model that reads it."""

    def read(layer: Module) -> Tensor | None:
        if (matrix := _matrix(layer, name)) is None:
            return None
        copy = dequantized(*matrix)
        copy._storage.read_only = "it is a copy of int8 weights; change them before `quantize`"
        return copy

    return property(read)


class _Int8Weight(Module):
    weight_int8: Tensor
    weight_absmax: Tensor
    weight = _in_floats("weight")


class Int8Linear(_Int8Weight, Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear_int8(input, self.weight_int8, self.weight_absmax, self.bias)


class Int8Embedding(_Int8Weight, Embedding):
    def forward(self, input: Tensor) -> Tensor:
        return embedding_int8(input, self.weight_int8, self.weight_absmax)


_PROJECTIONS = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")


class Int8MultiheadAttention(MultiheadAttention):
    in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight = map(_in_floats, _PROJECTIONS)

    def _heads(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        def project(x: Tensor, matrix: Any, bias: Tensor | None, parts: int = 1) -> list[Tensor]:
            x = x if x.ndim == 3 else x.unsqueeze(0 if self.batch_first else 1)
            x = linear_int8(x, matrix[0], matrix[1], bias)
            return split_heads(x, parts, self.num_heads, self.batch_first)

        packed, *apart = (_matrix(self, name) for name in _PROJECTIONS)
        if packed is not None:
            if query is key is value:
                return project(query, packed, self.in_proj_bias, 3)
            apart = list(zip(packed[0].chunk(3), packed[1].chunk(3), strict=True))
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return [project(*each)[0] for each in zip((query, key, value), apart, biases, strict=True)]


_BECOMES: dict[type[Module], type[Module]] = {
    Linear: Int8Linear,
    LazyLinear: Int8Linear,
    Embedding: Int8Embedding,
    MultiheadAttention: Int8MultiheadAttention,
}
