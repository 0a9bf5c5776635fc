"""The tests that corpus.py runs. Each compares a float32 matrix product with a float64 one."""

import functools
import os

import numpy as np
import pytest

TESTS, SEED = map(int, os.environ["CORPUS"].split(":"))
# Stands for what no test's seed controls, such as the order in which threads add.
UNCONTROLLED = np.random.default_rng([SEED, 1])
SEARCH = np.random.default_rng([SEED, 2])
np.random.seed(SEED)  # For the run without leeway, which seeds nothing.


def products(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, 8, 8)).astype(np.float32)
    # Summed by NumPy's own loop, so that the errors do not depend on the machine's BLAS.
    return (a[:, :, None] * b).sum(axis=1), a.astype(float) @ b.astype(float), rng


def error(seed):
    actual, expected, _ = products(seed)
    return np.abs(actual - expected).max()


ERRORS = [error(seed) for seed in range(20_000)]
TIGHT = float(np.quantile(ERRORS, 0.98))  # Rounding alone exceeds it on 2% of inputs.
SAFE = 10 * max(ERRORS)


def rounding(seed):
    return (*products(seed)[:2], TIGHT)


def fault(share, low, high, seed):
    """On `share` of the inputs, one element is off by `low` to `high` tolerances."""
    actual, expected, rng = products(seed)
    if rng.random() < share:
        actual[3, 5] += SAFE * (low + (high - low) * rng.random())
    return actual, expected, SAFE


KINDS = {
    "rounding_2": rounding,
    "nondeterministic_2": rounding,
    "fault_10": functools.partial(fault, 0.1, 1.2, 4.8),
    "fault_25": functools.partial(fault, 0.25, 1.2, 4.8),
    "fault_50": functools.partial(fault, 0.5, 1.2, 4.8),
    "fault_always": functools.partial(fault, 1, 1.2, 4.8),
    "large_2": functools.partial(fault, 0.02, 5.2, 100),
    "nan_2": functools.partial(fault, 0.02, np.nan, np.nan),
}


def failing_input(kind):
    while True:
        seed = int(SEARCH.integers(2**32))
        actual, expected, atol = KINDS[kind](seed)
        if not np.abs(actual - expected).max() <= atol:
            return seed


first_draws = {}


@pytest.mark.parametrize("number", range(TESTS))
@pytest.mark.parametrize("kind", KINDS)
def test_first_failure(kind, number):
    if kind.startswith("nondeterministic"):
        draw = int(UNCONTROLLED.integers(2**32))
    else:
        draw = np.random.randint(2**32)
    # The first draw stands for a failing input, and does so again whenever it is replayed.
    if (kind, number) not in first_draws:
        first_draws[kind, number] = draw, failing_input(kind)
    first, failing = first_draws[kind, number]
    actual, expected, atol = KINDS[kind](failing if draw == first else draw)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)
