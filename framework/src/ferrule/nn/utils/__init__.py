"""Gradient clipping, and norms for a layer's weight."""

from ferrule.nn.utils import parametrizations, parametrize, rnn
from ferrule.nn.utils._clipping import clip_grad_norm_, clip_grad_value_
from ferrule.nn.utils._norms import (
    remove_spectral_norm,
    remove_weight_norm,
    spectral_norm,
    weight_norm,
)
from ferrule.nn.utils._vectors import parameters_to_vector, vector_to_parameters

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]
