"""Data-parallel training, on the ranks that `mpiexec` starts."""

from ferrule.distributed import _startup
from ferrule.distributed._checkpoint import Checkpoint
from ferrule.distributed._collectives import (
    all_reduce,
    barrier,
    broadcast,
    bytes_sent,
    concatenate,
    get_rank,
    get_world_size,
    mean,
)
from ferrule.distributed._embedding import ShardedEmbedding
from ferrule.distributed._loader import DataLoader
from ferrule.distributed._optimizer import DistributedOptimizer
from ferrule.distributed._startup import init

__all__ = [
    "Checkpoint",
    "DataLoader",
    "DistributedOptimizer",
    "ShardedEmbedding",
    "all_reduce",
    "barrier",
    "broadcast",
    "bytes_sent",
    "concatenate",
    "get_rank",
    "get_world_size",
    "init",
    "mean",
]

_startup.init_if_launched()
