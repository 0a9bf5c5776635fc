"""Optimizers, and schedules for their learning rates."""

import typing as _typing

from ferrule.optim import lr_scheduler
from ferrule.optim._adadelta import Adadelta
from ferrule.optim._adagrad import Adagrad
from ferrule.optim._adam import Adam, AdamW
from ferrule.optim._nadam import NAdam
from ferrule.optim._optimizer import Optimizer
from ferrule.optim._rmsprop import RMSprop
from ferrule.optim._sgd import SGD
from ferrule.optim._sparse_adam import SparseAdam

if _typing.TYPE_CHECKING:
    from ferrule.optim import swa_utils as swa_utils

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "NAdam",
    "Optimizer",
    "RMSprop",
    "SparseAdam",
    "lr_scheduler",
]
