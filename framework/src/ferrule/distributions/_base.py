"""What all distributions share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from ferrule._autograd.grad_mode import no_grad
from ferrule._core import checks
from ferrule._core.tensor import Tensor
from ferrule._dtypes import float32
from ferrule._layout import Size
from ferrule._ops.creation import tensor
from ferrule._ops.operands import common_shape
from ferrule._ops.value_checks import require_within
from ferrule._ops.views import broadcast_tensors

Value: TypeAlias = Tensor | float


def together(*values: Value) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and device of the first tensor."""
    first = next((x for x in values if isinstance(x, Tensor)), None)
    dtype = first.dtype if first is not None and first.is_floating_point() else float32
    device = None if first is None else first.device
    return broadcast_tensors(
        *(
            x
            if isinstance(x, Tensor)
            else tensor(checks.scalar("Distribution", x), dtype=dtype, device=device)
            for x in values
        )
    )


class Distribution:
    """A base class. A subclass writes `log_prob`, and `sample` or `rsample`.

    Args:
        batch_shape: How many distributions this is.
        event_shape: The shape of one draw from one of them.
        validate_args: Unless False, a parameter or a value that is out of range is a ValueError.
    """

    has_rsample = False

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        self._validates = validate_args is not False

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws `sample_shape` values from each distribution, with no gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """`sample`, with a gradient for the parameters. Only where `has_rsample` is true."""
        raise self._lacks("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or the probability at `value`."""
        raise self._lacks("log_prob")

    def entropy(self) -> Tensor:
        """In nats, of shape `batch_shape`."""
        raise self._lacks("entropy")

    def __repr__(self) -> str:
        shapes = f"batch_shape={self.batch_shape}, event_shape={self.event_shape}"
        return f"{type(self).__name__}({shapes})"

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _require(self, holds: Tensor, rule: str) -> None:
        if self._validates:
            require_within(holds, 1, 1, ValueError, f"{type(self).__name__}: {rule}")

    def _positive(self, **parameters: Tensor) -> None:
        for name, value in parameters.items():
            self._require(value > 0, f"{name} must be above 0")

    def _checked(self, value: Tensor, low: Value = -math.inf, high: Value = math.inf) -> Tensor:
        name, events = type(self).__name__, len(self.event_shape)
        checks.tensors(name, value=value)
        if self._validates:
            if value.shape[value.ndim - events :] != self.event_shape:
                raise ValueError(f"{name}: shape {value.shape} does not end in {self.event_shape}")
            common_shape(name, value.shape, self._extended_shape())
            self._require((value >= low) & (value <= high), "a value is outside the support")
        return value


class Independent(Distribution):
    """Takes the last batch dimensions of a distribution as part of one event, and sums over them.

    Args:
        base_distribution: The distribution.
        reinterpreted_batch_ndims: How many dimensions to take.
        validate_args: As in `Distribution`.
    """

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        self.base_dist, self.reinterpreted_batch_ndims = (
            base_distribution,
            reinterpreted_batch_ndims,
        )
        batch = self.base_dist.batch_shape
        if not 0 <= (kept := len(batch) - reinterpreted_batch_ndims) <= len(batch):
            raise ValueError(f"Independent: cannot take {reinterpreted_batch_ndims} of {batch}")
        self.has_rsample = self.base_dist.has_rsample
        super().__init__(batch[:kept], batch[kept:] + self.base_dist.event_shape, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._summed(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self._summed(self.base_dist.entropy())

    def _summed(self, x: Tensor) -> Tensor:
        count = self.reinterpreted_batch_ndims
        return x.sum(tuple(range(-count, 0))) if count else x
