"""Layers, and the Module class that holds their parameters."""

from ferrule.nn import functional
from ferrule.nn._layers import Conv2d, CrossEntropyLoss, Flatten, Linear, MaxPool2d, ReLU
from ferrule.nn._module import Module, Parameter, Sequential

__all__ = [
    "Conv2d",
    "CrossEntropyLoss",
    "Flatten",
    "Linear",
    "MaxPool2d",
    "Module",
    "Parameter",
    "ReLU",
    "Sequential",
    "functional",
]
