from typing import Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float32]
_Pair: TypeAlias = tuple[int, int]
_Window: TypeAlias = tuple[_Pair, _Pair, _Pair, _Pair]

MAX_THREADS: Final[int]

class Memory:
    def __init__(self, size: int) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Kernels:
    @property
    def name(self) -> str: ...
    def matmul(self, a: _Floats, b: _Floats, bias: _Floats | None, out: _Floats) -> None: ...
    def conv2d(
        self, x: _Floats, weight: _Floats, bias: _Floats | None, window: _Window, out: _Floats
    ) -> None: ...
    def conv2d_input_grad(
        self, grad: _Floats, weight: _Floats, window: _Window, out: _Floats
    ) -> None: ...
    def conv2d_weight_grad(
        self, grad: _Floats, x: _Floats, window: _Window, out: _Floats
    ) -> None: ...
    def max_pool2d(
        self, x: _Floats, window: _Window, out: _Floats, taps: NDArray[np.int32]
    ) -> None: ...
    def max_pool2d_backward(
        self, grad: _Floats, taps: NDArray[np.int32], window: _Window, out: _Floats
    ) -> None: ...
    def relu(self, x: _Floats, out: _Floats) -> None: ...
    def relu_backward(self, grad: _Floats, y: _Floats, out: _Floats) -> None: ...
    def sgd(
        self,
        parameter: _Floats,
        grad: _Floats,
        velocity: _Floats | None,
        lr: float,
        momentum: float,
        dampening: float,
        weight_decay: float,
        nesterov: bool,
    ) -> None: ...
    def sum_rows(self, x: _Floats, out: _Floats) -> None: ...
    def cross_entropy(
        self,
        logits: _Floats,
        targets: NDArray[np.int64],
        ignored: int,
        losses: _Floats,
        log_probs: _Floats,
    ) -> None: ...
    def cross_entropy_backward(
        self,
        grad: _Floats,
        log_probs: _Floats,
        targets: NDArray[np.int64],
        ignored: int,
        out: _Floats,
    ) -> None: ...

def supported_kernels() -> list[Kernels]: ...
def thread_count() -> int: ...
def set_thread_count(count: int) -> None: ...
