"""The kernels that a back end provides.

Ops check shapes and dtypes first. Inputs may have any strides that are not negative, and a back
end lays out its outputs as it likes. Unless a kernel is listed below, it returns new memory and
leaves its arguments alone. Sums of 16-bit floats are accumulated in float32 or wider. The
layouts of a kernel's outputs follow from those of its inputs and its arguments that are not floats.

The abstract methods are the primitives, which every back end has. Any other kernel is optional,
and a back end declares it with `implements`: a function marked `@fused`, which otherwise runs as
the simpler ops that define it, or one of those at the end of `Backend`, which stand for several.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, Generic, Protocol, TypeAlias, TypeVar

from numpy.typing import NDArray

from ferrule._dtypes import DType, Scalar
from ferrule._layout import Key, Order, Shape, Window, dense_layout, order_of
from ferrule._modes import modes

# These return a view of their first argument.
VIEW_KERNELS = frozenset({"permute", "index", "view", "expand"})
# These write to the arguments at the given positions. `@fused` adds its own.
WRITTEN_ARGUMENTS: dict[str, tuple[int, ...]] = {
    "copy_": (0,),
    "scatter_": (0,),
    "chain_": (2,),
    "increment_": (0,),
    "fill_where_": (0,),
}

# fmt: off
# Those before "exp" and before "div" take integers too. The bitwise ones take no floats.
UNARY = (
    "neg", "abs", "sign", "relu", "not",
    "exp", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal", "erf",
    "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
    "floor", "ceil", "round", "trunc", "sigmoid", "silu", "gelu", "gelu_tanh",
)
BINARY = (
    "add", "sub", "mul", "pow", "maximum", "minimum", "floor_divide", "remainder", "fmod",
    "and", "or", "xor", "shift_left", "shift_right",
    "div", "atan2",
    # (gradient, output)
    "relu_backward", "sigmoid_backward", "tanh_backward",
    # (gradient, input)
    "silu_backward", "gelu_backward", "gelu_tanh_backward",
)
# fmt: on
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")

HostArray: TypeAlias = NDArray[Any]
# The steps of a chain: a function's name, where its two operands are, and an activation's settings.
Links: TypeAlias = tuple[tuple[str, int, int, tuple[float, ...]], ...]
MAX_CHAIN_INPUTS, MAX_CHAIN_LINKS = 11, 16
# A call into a back end's library: the function, and its arguments.
Launch: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]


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


A = TypeVar("A", bound=Array)
_Method = TypeVar("_Method", bound=Callable[..., Any])

_DECLARED: dict[object, frozenset[DType]] = {}


def implements(*dtypes: DType) -> Callable[[_Method], _Method]:
    """Declares a method as the optional kernel of its name, for a first array of these dtypes."""

    def declare(method: _Method) -> _Method:
        _DECLARED[method] = frozenset(dtypes)
        return method

    return declare


class Backend(ABC, Generic[A]):
    # For each kernel, the arguments whose memory its first output may take over, if it has the
    # same shape, dtype and dense strides, and no other argument overlaps it.
    may_overwrite: ClassVar[Mapping[str, tuple[int, ...]]] = {}
    # The ops of `unary` and the curves of `activate` that its fused products can apply.
    fused_activations: ClassVar[frozenset[str]] = frozenset({"relu"})
    captures: ClassVar[bool] = False  # whether `capture` ever gives launches
    recomputes: ClassVar[bool] = True  # whether a graph may run steps twice to save memory
    # Those of UNARY and BINARY that `chain` takes. It takes every activation.
    chained_functions: ClassVar[frozenset[str]] = frozenset()
    # The optional kernels that it has, and the dtypes of each.
    optional_kernels: ClassVar[Mapping[str, frozenset[DType]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        members = (item for owner in reversed(cls.__mro__) for item in vars(owner).items())
        cls.optional_kernels = {
            name: _DECLARED[member]
            for name, member in members
            if callable(member) and member in _DECLARED
        }

    def submit(self, for_good: bool = False) -> None:
        """Starts any kernel that it has held back, before other code gets to write to its memory.

        With `for_good`, that may happen at any time, so it holds none back again.
        """

    def synchronize(self) -> None:
        """Waits for kernels that are still running, on a device where they return early."""

    def mark(self) -> Any:
        """A point in this device's stream of work."""
        return time.perf_counter()

    def seconds_between(self, start: Any, end: Any) -> float:
        """Of two marks. Waits for the later one."""
        return float(end - start)

    def push_range(self, name: str) -> None:
        """Names the work until `pop_range`, for an outside profiler."""

    def pop_range(self) -> None:
        """Ends the innermost range."""

    def settings(self) -> Hashable:
        """Whatever, beside its arguments, decides a kernel's calls of `empty` or its packing."""
        return None

    def release_cached(self) -> None:
        """Gives memory that was kept for reuse back to the system."""

    def start_upload(self, values: HostArray) -> Callable[[], A]:
        """Like `upload`, but may overlap later kernels. Call the result to get the array."""
        array = self.upload(values)
        return lambda: array

    def lies_in(self, array: A, block: Any) -> bool:
        """Whether an array is in a block from `allocate`. Only `capture` needs to know."""
        return False

    def capture(
        self, kernel: str, args: tuple[Any, ...], block: Any
    ) -> tuple[Any, list[Launch] | None]:
        """Runs a kernel, and gives its result and the launches that would compute that again.

        There are none unless they use only the arguments and `block`, where the outputs lie.
        """
        return getattr(self, kernel)(*args), None

    def fuses(self, kernel: str, dtype: DType) -> bool:
        """Whether it has this optional kernel, for a first array of this dtype."""
        return dtype in self.optional_kernels.get(kernel, ())

    @abstractmethod
    def allocate(self, size: int) -> Any:
        """A block of this many bytes. It lives as long as any array in it."""

    @abstractmethod
    def array_in(self, block: Any, offset: int, shape: Shape, dtype: DType, strides: Shape) -> A:
        """An array that starts `offset` bytes into a block."""

    def empty(self, shape: Shape, dtype: DType, order: Order | None = None) -> A:
        """New dense memory for a kernel to fill, row-major by default."""
        size, strides = dense_layout(shape, order, dtype.itemsize)
        try:
            allocator = modes.allocator
            block, offset = allocator(self, size) if allocator else (self.allocate(size), 0)
        except MemoryError:
            raise MemoryError(f"cannot allocate {size:,} bytes for shape {shape}") from None
        return self.array_in(block, offset, shape, dtype, strides)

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

    def concatenate(self, parts: list[A], dim: int) -> A:
        """They have one dtype. The result is laid out as the first is."""
        first = parts[0]
        shape = (*first.shape[:dim], sum(x.shape[dim] for x in parts), *first.shape[dim + 1 :])
        out = self.empty(shape, first.dtype, order_of(first.strides))
        key, start = [slice(0, size, 1) for size in shape], 0
        for part in parts:
            key[dim] = slice(start, start := start + part.shape[dim], 1)
            self.copy_(self.index(out, tuple(key)), part)
        return out

    @abstractmethod
    def unary(self, op: str, x: A) -> A:
        """One of UNARY. "round" takes a half to the even side."""

    @abstractmethod
    def binary(self, op: str, a: A, b: A) -> A:
        """One of BINARY, on one shape and dtype. NaN wins a maximum or a minimum.

        On integers, dividing by zero gives 0, and so does a negative power of all but 1 and -1.
        """

    @abstractmethod
    def compare(self, op: str, a: A, b: A) -> A:
        """One of COMPARISONS, on one shape and dtype."""

    @abstractmethod
    def where(self, condition: A, a: A, b: A) -> A:
        """All have one shape, and `a` and `b` one dtype."""

    @abstractmethod
    def dropout(self, x: A, probability: float, key: A) -> A:
        """Zeroes each element with a probability below 1, and divides the rest by 1 - that.

        `key` is one int64. Counting n elements row by row, with h = ceil(n / 2), element i draws
        word i // h of Threefry-2x32-20 at the counter i % h. It is kept if that word is at least
        floor(probability * 2**32). So a key gives one mask on every device, in every layout.
        """

    @abstractmethod
    def sum(self, x: A, dims: Shape) -> A:
        """Drops `dims`, which are sorted."""

    @abstractmethod
    def reduce(self, op: str, x: A, dims: Shape) -> A:
        """Like `sum`, for "prod", and for "max" and "min" of at least one element. NaN wins."""

    @abstractmethod
    def cumsum(self, x: A, dim: int) -> A:
        """Of floats or int64."""

    @abstractmethod
    def argsort(self, x: A, descending: bool) -> A:
        """Along the last dimension, as int64. Equal values keep their order; NaN is largest."""

    @abstractmethod
    def nonzero(self, mask: A) -> A:
        """The positions of the true elements of a vector, as int64."""

    @abstractmethod
    def gather(self, op: str, x: A, dim: int, index: A) -> A:
        """NumPy's take_along_axis, for an int64 `index` with the other sizes of `x`.

        A negative index counts from the end. One out of range is an IndexError that names `op`.
        """

    @abstractmethod
    def scatter_(self, target: A, dim: int, index: A, source: A, add: bool, op: str) -> None:
        """The reverse of `gather`. Where an index repeats, all are added or else the last wins."""

    @abstractmethod
    def argmax(self, x: A, dim: int) -> A:
        """The first maximum as int64, where NaN is larger than any number."""

    @abstractmethod
    def matmul(self, a: A, b: A, bias: A | None) -> A:
        """a @ b + bias, for matrices."""

    @abstractmethod
    def bmm(self, a: A, b: A) -> A:
        """a @ b, for batches of matrices whose leading dimensions have the same sizes."""

    @abstractmethod
    def conv2d(self, x: A, weight: A, bias: A | None, window: Window, groups: int) -> A:
        """Shapes are (N, C, H, W) and (out_channels, C / groups, height, width)."""

    @abstractmethod
    def conv2d_input_grad(self, grad: A, weight: A, window: Window, groups: int, size: Shape) -> A:
        """`size` is the input's (H, W). This is also the transposed convolution."""

    @abstractmethod
    def conv2d_weight_grad(self, grad: A, x: A, window: Window, groups: int) -> A:
        """Summed over the batch."""

    @abstractmethod
    def sum_pool2d(self, x: A, window: Window) -> A:
        """The sum of each window."""

    @abstractmethod
    def sum_pool2d_backward(self, grad: A, window: Window, size: Shape) -> A:
        """`size` is the input's (H, W)."""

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

    # Optional kernels that take the place of several steps

    def chain(self, links: Links, numbers: tuple[float, ...], *inputs: A) -> A:
        """The result of the last link, laid out as the first input, to which the others broadcast.

        A link's operands are counted through the inputs, the numbers, and the earlier results.
        """
        raise NotImplementedError

    def chain_(self, links: Links, numbers: tuple[float, ...], *inputs: A) -> None:
        """`chain`, into the first input. Any other that overlaps it has the very same elements."""
        raise NotImplementedError

    def arange(self, start: int, step: int, count: int) -> A:
        """Of int64."""
        raise NotImplementedError

    def increment_(self, counter: A) -> None:
        """Adds 1 to an array that has no dimensions."""
        raise NotImplementedError

    def fill_where_(self, target: A, mask: A, source: A) -> None:
        """`copy_`, where a mask of the same shape is true."""
        raise NotImplementedError

    def matmul_fused(
        self,
        a: A,
        b: A,
        bias: A | None,
        residual: A | None,
        activation: str | None,
        settings: tuple[float, ...],
        packed: A | None,
    ) -> A:
        """`matmul`, plus `residual`, and then one of `fused_activations`, with its settings.

        A clamp's may be a list of arrays. `packed` is None or from `matmul_pack`.
        """
        raise NotImplementedError

    def matmul_pack(self, b: A, rows: int) -> A:
        """`b` as `matmul_fused` reads it fastest, for an `a` with this many rows."""
        raise NotImplementedError

    def matmul_int8_fused(
        self,
        x: A,
        values: A,
        bias: A | None,
        absmax: A,
        residual: A | None,
        activation: str | None,
        settings: tuple[float, ...],
        packed: A | None,
    ) -> A:
        """`matmul_int8`, finished as in `matmul_fused`."""
        raise NotImplementedError

    def matmul_int8_pack(self, values: A) -> A:
        """`values` as `matmul_int8_fused` reads them fastest."""
        raise NotImplementedError

    def conv2d_fused(
        self,
        x: A,
        weight: A,
        bias: A | None,
        window: Window,
        groups: int,
        residual: A | None,
        activation: str | None,
        settings: tuple[float, ...],
        packed: A | None,
    ) -> A:
        """`conv2d`, finished as in `matmul_fused`. `packed` is None or from `conv2d_pack`."""
        raise NotImplementedError

    def conv2d_wide_weight_grad(self, grad: A, x: A, window: Window, groups: int) -> A:
        """`conv2d_weight_grad` of 16-bit floats, as the float32 in which it was summed."""
        raise NotImplementedError

    def relu_batch_norm_backward(
        self,
        grad: A,
        x: A,
        mean: A,
        var: A,
        weight: A | None,
        eps: float,
        axis: int,
        training: bool,
        output: A,
    ) -> tuple[A, ...]:
        """The gradient before the ReLU, laid out as the next, and then `batch_norm_backward`'s."""
        raise NotImplementedError

    def conv2d_chain(self, x: A, count: A | None, *layers: Any) -> A:
        """`conv2d_fused` several times over. `layers` has the other arguments of each in turn.

        With a `count`, the two before the last are a gate, as in squeeze and excitation. They take
        each channel's sum over that count, and give the factor by which it is scaled.
        """
        raise NotImplementedError

    def max_pool2d_values(self, x: A, window: Window) -> A:
        """The first result of `max_pool2d`."""
        raise NotImplementedError

    def conv2d_pack(self, weight: A, window: Window, groups: int, x_shape: Shape) -> A:
        """`weight` as `conv2d_fused` reads it fastest, for an input of this shape."""
        raise NotImplementedError
