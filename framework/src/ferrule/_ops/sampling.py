"""Random tensors beyond `rand` and `randn`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule import _dtypes
from ferrule._core import checks
from ferrule._core.devices import DeviceLike
from ferrule._core.generators import Generator, random_tensor
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType
from ferrule._ops.aliasing import laid_out_like
from ferrule._ops.creation import rand, randn
from ferrule._ops.value_checks import require_within

__all__ = [
    "bernoulli",
    "multinomial",
    "normal",
    "rand_like",
    "randint",
    "randint_like",
    "randn_like",
    "randperm",
]


def randint(
    low: int = 0,
    high: int | Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Integers from `low` up to but not including `high`. Also `randint(high, size)`."""
    given: list[Any] = [x for x in (low, high, size) if x is not None]
    if len(given) < 2 or not isinstance(given[-1], Sequence):
        raise TypeError(f"randint: expected (high, size) or (low, high, size), got {tuple(given)}")
    start, stop = checks.integers("randint", "low and high", [0, *given[:-1]][-2:])
    shape = checks.shape("randint", given[-1:])
    kind = _dtypes.int64 if dtype is None else _dtypes.checked("randint", dtype)
    if start >= stop:
        raise ValueError(f"randint: low must be below high, got {start} and {stop}")
    for bound in (start, stop - 1):
        checks.storable("randint", bound, kind)
    return random_tensor(lambda rng: rng.integers(start, stop, shape), kind, device, generator)


def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """The numbers below `n` in a random order."""
    (count,) = checks.shape("randperm", (checks.integer("randperm", "n", n),))
    kind = _dtypes.int64 if dtype is None else _dtypes.checked("randperm", dtype)
    checks.storable("randperm", max(count - 1, 0), kind)
    return random_tensor(lambda rng: rng.permutation(count), kind, device, generator)


def rand_like(input: Tensor, **options: Any) -> Tensor:
    """`rand` with the shape of `input`, and by default its dtype and device."""
    options = checks.like("rand_like", input, options)
    return laid_out_like(rand(input.shape, **options), input)


def randn_like(input: Tensor, **options: Any) -> Tensor:
    """`randn` with the shape of `input`, and by default its dtype and device."""
    options = checks.like("randn_like", input, options)
    return laid_out_like(randn(input.shape, **options), input)


def randint_like(input: Tensor, low: int = 0, high: int | None = None, **options: Any) -> Tensor:
    """`randint` with the shape of `input`, and by default its dtype and device."""
    options = checks.like("randint_like", input, options)
    return laid_out_like(randint(low, high, input.shape, **options), input)


def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    **options: Any,
) -> Tensor:
    """Normal. Takes `size`, or tensors to broadcast, and the options of `randn`. No gradient."""
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if tensors:
        size = np.broadcast_shapes(*(x.shape for x in tensors), size or ())
        options = checks.like("normal", tensors[0], options)
    if size is None:
        raise TypeError("normal: give a size, or a tensor as mean or std")
    message = "normal: std cannot be negative, got {value}"
    if isinstance(std, Tensor):
        require_within(std, 0, math.inf, ValueError, message)
    elif not std >= 0:
        raise ValueError(message.format(value=std))
    requires_grad = options.pop("requires_grad", False)
    return (randn(size, **options) * std + mean).detach().requires_grad_(requires_grad)


def bernoulli(input: Tensor, *, generator: Generator | None = None) -> Tensor:
    """1 with the probability that each element gives, and otherwise 0."""

    def draw(rng: np.random.Generator, chances: Any) -> Any:
        if not ((chances >= 0) & (chances <= 1)).all():
            raise ValueError("bernoulli: probabilities must be from 0 to 1")
        return rng.random(chances.shape) < chances

    checks.floats("bernoulli", input=input)
    return random_tensor(draw, input.dtype, input.device, generator, input)


def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Positions drawn from a vector of weights, or from each row of a matrix."""
    checks.floats("multinomial", input=input)
    count = checks.integer("multinomial", "num_samples", num_samples)
    if input.ndim not in (1, 2) or count < 1:
        raise RuntimeError(
            "multinomial: expected a vector or a matrix and 1 or more samples, "
            f"got shape {input.shape} and {count}"
        )
    shape = (*input.shape[:-1], count)

    def draw_row(rng: np.random.Generator, row: Any) -> Any:
        if not np.isfinite(row).all() or (row < 0).any():
            raise ValueError("multinomial: weights must be finite and not negative")
        if (possible := np.count_nonzero(row)) < (1 if replacement else count):
            raise ValueError(f"multinomial: cannot draw {count} from {possible} weights above zero")
        return rng.choice(len(row), count, replacement, row / row.sum())

    def draw(rng: np.random.Generator, weights: Any) -> Any:
        rows = np.atleast_2d(weights).astype(np.float64)
        return np.reshape([draw_row(rng, row) for row in rows], shape)

    return random_tensor(draw, _dtypes.int64, input.device, generator, input)
