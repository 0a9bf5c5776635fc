"""The layers as functions."""

from ferrule._ops.activations import relu
from ferrule._ops.conv import conv2d
from ferrule._ops.linalg import linear
from ferrule._ops.loss import cross_entropy
from ferrule._ops.pool import max_pool2d

__all__ = ["conv2d", "cross_entropy", "linear", "max_pool2d", "relu"]
