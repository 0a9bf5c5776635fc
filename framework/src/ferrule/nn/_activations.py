"""Activations."""

from __future__ import annotations

from ferrule._core.devices import DeviceLike
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType
from ferrule.nn import functional
from ferrule.nn._module import Module
from ferrule.nn._parameter import blank, check_sizes
from ferrule.nn.init import constant_


class _MayOverwrite(Module):
    def __init__(self, inplace: bool = False) -> None:
        """The result has the input's shape.

        Args:
            inplace: Writes the result into the input.
        """
        super().__init__()
        self.inplace = inplace


class ReLU(_MayOverwrite):
    """max(input, 0)."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.relu(input, self.inplace)


class ReLU6(_MayOverwrite):
    """min(max(input, 0), 6)."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.relu6(input, self.inplace)


class SELU(_MayOverwrite):
    """`ELU`, scaled so that it keeps a mean of 0 and a variance of 1."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.selu(input, self.inplace)


class SiLU(_MayOverwrite):
    """input * sigmoid(input)."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.silu(input, self.inplace)


class Mish(_MayOverwrite):
    """input * tanh(softplus(input))."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.mish(input, self.inplace)


class Hardsigmoid(_MayOverwrite):
    """A straight line from 0 at -3 to 1 at 3."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.hardsigmoid(input, self.inplace)


class Hardswish(_MayOverwrite):
    """input * hardsigmoid(input)."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.hardswish(input, self.inplace)


class Sigmoid(Module):
    """1 / (1 + exp(-input))."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.sigmoid(input)


class LogSigmoid(Module):
    """log(sigmoid(input))."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.logsigmoid(input)


class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.tanh(input)


class Softsign(Module):
    """input / (1 + abs(input))."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.softsign(input)


class LeakyReLU(Module):
    """`input` above zero, and `negative_slope * input` elsewhere."""

    _shown = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        """The result has the input's shape.

        Args:
            negative_slope: The slope below zero.
            inplace: Writes the result into the input.
        """
        super().__init__()
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, input: Tensor) -> Tensor:
        return functional.leaky_relu(input, self.negative_slope, self.inplace)


class ELU(Module):
    """`input` above zero, and alpha * (exp(input) - 1) elsewhere."""

    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        """The result has the input's shape.

        Args:
            alpha: The result tends to minus this.
            inplace: Writes the result into the input.
        """
        super().__init__()
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: Tensor) -> Tensor:
        return functional.elu(input, self.alpha, self.inplace)


class CELU(Module):
    """`input` above zero, and alpha * (exp(input / alpha) - 1) elsewhere."""

    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        """The result has the input's shape.

        Args:
            alpha: The result tends to minus this. The slope at zero is always 1.
            inplace: Writes the result into the input.
        """
        super().__init__()
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: Tensor) -> Tensor:
        return functional.celu(input, self.alpha, self.inplace)


class GELU(Module):
    """`input` times the normal distribution up to it, or with "tanh" an approximation of that."""

    _shown = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        """The result has the input's shape.

        Args:
            approximate: "none" or "tanh".
        """
        super().__init__()
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return functional.gelu(input, self.approximate)


class Hardtanh(Module):
    """Limits each element to a range."""

    _shown = ("min_val", "max_val")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        """The result has the input's shape.

        Args:
            min_val: The least result.
            max_val: The largest.
            inplace: Writes the result into the input.
        """
        super().__init__()
        self.min_val, self.max_val, self.inplace = min_val, max_val, inplace

    def forward(self, input: Tensor) -> Tensor:
        return functional.hardtanh(input, self.min_val, self.max_val, self.inplace)


class Softplus(Module):
    """log(1 + exp(beta * input)) / beta."""

    _shown = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        """The result has the input's shape.

        Args:
            beta: The larger, the nearer to `ReLU`.
            threshold: Where beta * input is above it, the result is the input.
        """
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return functional.softplus(input, self.beta, self.threshold)


class GLU(Module):
    """The first half along `dim`, times the sigmoid of the second."""

    _shown = ("dim",)

    def __init__(self, dim: int = -1) -> None:
        """The result has half the input's size in one dimension.

        Args:
            dim: That dimension. Its size must be even.
        """
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return functional.glu(input, self.dim)


class Softmax(Module):
    """exp(input), scaled to sum to 1 along `dim`."""

    _shown = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        """The result has the input's shape.

        Args:
            dim: The dimension of the classes. For the default, see `functional.softmax`.
        """
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return functional.softmax(input, self.dim)


class LogSoftmax(Module):
    """The logarithm of `Softmax`."""

    _shown = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        """The result has the input's shape.

        Args:
            dim: The dimension of the classes. For the default, see `functional.softmax`.
        """
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return functional.log_softmax(input, self.dim)


class PReLU(Module):
    """`LeakyReLU` with one trained slope, or one for each channel."""

    _shown = ("num_parameters",)

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        """It takes (N, C, ...), and the result has that shape.

        Args:
            num_parameters: 1, or C.
            init: The first value of each slope.
            device: Where its tensors are made.
            dtype: Their type, by default float32.
        """
        super().__init__()
        check_sizes("PReLU", num_parameters=num_parameters)
        self.num_parameters, self.init = num_parameters, init
        self.weight = blank((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return functional.prelu(input, self.weight)
