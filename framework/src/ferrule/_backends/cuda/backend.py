"""The CUDA back end, put together from one class for each family of kernels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from ferrule._backends.cuda.attention import Attention
from ferrule._backends.cuda.fusion import Fusion
from ferrule._backends.cuda.indexing import Indexing
from ferrule._backends.cuda.optimizers import Optimizers
from ferrule._backends.cuda.recurrent import Recurrent
from ferrule._backends.cuda.softmax import Softmax
from ferrule._backends.cuda.windows import Windows


class CudaBackend(Fusion, Windows, Recurrent, Indexing, Optimizers, Softmax, Attention):
    recomputes = False  # Launches, not memory, bound most steps.
    may_overwrite: ClassVar[Mapping[str, tuple[int, ...]]] = {
        "unary": (1,),
        "binary": (1, 2),
        "where": (1, 2),
        "dropout": (0,),
    }
