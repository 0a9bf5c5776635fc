"""Optimisers."""

from ferrule.optim._optimizer import Optimizer
from ferrule.optim._sgd import SGD

__all__ = ["SGD", "Optimizer"]
