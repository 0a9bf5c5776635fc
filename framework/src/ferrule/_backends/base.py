"""The kernels that a back end provides.

Ops check shapes and dtypes first. Inputs may have any strides that are not negative, and a back
end lays out its outputs as it likes. Unless a kernel is listed below, it returns new memory and
leaves its arguments alone.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from numpy.typing import NDArray

from ferrule._dtypes import DType, Scalar
from ferrule._layout import Key, Order, Shape, Window

# These return a view of their first argument.
VIEW_KERNELS = frozenset({"permute", "index", "view", "expand"})
# These write to the arguments at the given positions.
WRITTEN_ARGUMENTS = {"copy_": (0,), "sgd_": (0, 2)}

HostArray: TypeAlias = NDArray[Any]


class Array(Protocol):
    """What the framework knows of a back end's arrays. Strides are in bytes."""

    @property
    def shape(self) -> Shape: ...
    @property
    def strides(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def device(self) -> str: ...


class SgdOptions(NamedTuple):
    lr: float
    momentum: float
    dampening: float
    weight_decay: float
    nesterov: bool


A = TypeVar("A", bound=Array)


class Backend(ABC, Generic[A]):
    def synchronize(self) -> None:
        """Waits for kernels that are still running, on a device where they return early."""

    @abstractmethod
    def upload(self, values: HostArray) -> A:
        """A row-major copy of host memory."""

    @abstractmethod
    def download(self, x: A) -> HostArray:
        """The values on the host, for reading only: this need not be a copy."""

    @abstractmethod
    def full(self, shape: Shape, dtype: DType, value: Scalar) -> A:
        """Row-major."""

    @abstractmethod
    def copy(self, x: A, dtype: DType, order: Order) -> A:
        """Dense, with its dimensions nested in `order`."""

    @abstractmethod
    def copy_(self, target: A, source: A) -> None:
        """Both have one shape and dtype, and they do not overlap."""

    @abstractmethod
    def permute(self, x: A, dims: Shape) -> A:
        """Dimension i of the result is dimension dims[i] of `x`."""

    @abstractmethod
    def index(self, x: A, key: Key) -> A:
        """NumPy's basic indexing."""

    @abstractmethod
    def view(self, x: A, shape: Shape) -> A:
        """Raises ValueError rather than copy."""

    @abstractmethod
    def expand(self, x: A, shape: Shape) -> A:
        """NumPy's broadcasting."""

    @abstractmethod
    def unary(self, op: str, x: A) -> A:
        """neg, relu, exp or log."""

    @abstractmethod
    def binary(self, op: str, a: A, b: A) -> A:
        """add, sub, mul, div, pow or relu_backward(grad, output), on one shape and dtype."""

    @abstractmethod
    def compare(self, op: str, a: A, b: A) -> A:
        """eq, ne, lt, le, gt or ge, on one shape and dtype."""

    @abstractmethod
    def sum(self, x: A, dims: Shape) -> A:
        """Drops `dims`, which are sorted."""

    @abstractmethod
    def argmax(self, x: A, dim: int) -> A:
        """The first maximum as int64, where NaN is larger than any number."""

    @abstractmethod
    def matmul(self, a: A, b: A, bias: A | None) -> A:
        """a @ b + bias, for matrices."""

    @abstractmethod
    def conv2d(self, x: A, weight: A, bias: A | None, window: Window) -> A:
        """Shapes are (N, C, H, W) and (out_channels, C, height, width)."""

    @abstractmethod
    def conv2d_input_grad(self, grad: A, weight: A, window: Window, size: Shape) -> A:
        """`size` is the input's (H, W)."""

    @abstractmethod
    def conv2d_weight_grad(self, grad: A, x: A, window: Window) -> A:
        """Summed over the batch."""

    @abstractmethod
    def max_pool2d(self, x: A, window: Window) -> tuple[A, A]:
        """The maxima, and as int32 the place of each in its window, counted row by row."""

    @abstractmethod
    def max_pool2d_backward(self, grad: A, taps: A, window: Window, size: Shape) -> A:
        """`size` is the input's (H, W)."""

    @abstractmethod
    def cross_entropy(self, logits: A, targets: A, ignored: int) -> tuple[A, A]:
        """Each row's loss, and the log-probabilities."""

    @abstractmethod
    def cross_entropy_backward(self, grad: A, log_probs: A, targets: A, ignored: int) -> A:
        """`grad` has one element for each row."""

    @abstractmethod
    def sgd_(self, parameter: A, grad: A, velocity: A | None, options: SgdOptions) -> None:
        """One step of PyTorch's SGD. `velocity` is None when there is no momentum."""
