"""The tests that corpus.py runs. Each compares a float32 matrix product with a float64 one."""

import functools
import json
import os
from pathlib import Path

import numpy as np
import pytest

KIND, TESTS, SEED, FOLDER = json.loads(os.environ["CORPUS"])
SEARCH = np.random.default_rng([SEED, 2])


def products(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, 8, 8)).astype(np.float32)
    # Summed by NumPy's own loop, so that the errors do not depend on the machine's BLAS.
    return (a[:, :, None] * b).sum(axis=1), a.astype(float) @ b.astype(float), rng


def error(seed):
    actual, expected, _ = products(seed)
    return np.abs(actual - expected).max()


# Measured once, since leeway starts a new process for some tests.
if not (limits := Path(FOLDER, "limits.npy")).exists():
    np.save(limits, np.quantile([error(seed) for seed in range(20_000)], [0.98, 1]) * [1, 10])
TIGHT, SAFE = np.load(limits).tolist()  # Rounding alone exceeds the first on 2% of inputs.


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
    "first_call": functools.partial(fault, 1, 1.2, 4.8),
    "nan_behind_2": rounding,
    "large_2": functools.partial(fault, 0.02, 5.2, 100),
    "nan_2": functools.partial(fault, 0.02, np.nan, np.nan),
}


def failing_input():
    while True:
        seed = int(SEARCH.integers(2**32))
        actual, expected, atol = KINDS[KIND](seed)
        if not np.abs(actual - expected).max() <= atol:
            return seed


first_draws = {}


@pytest.mark.parametrize("number", range(TESTS))
def test_first_failure(number):
    draw = np.random.randint(2**32)
    first_call = number not in first_draws
    if first_call:
        first_draws[number] = draw, failing_input()
    # The first draw stands for a failing input, and does so again whenever it is replayed.
    first, failing = first_draws[number]
    seed = failing if draw == first else draw
    if KIND == "nondeterministic_2":
        # urandom stands for what no seed controls, such as the order in which threads add.
        # The file only sets the first failure up. leeway would distrust a process that read it.
        with Path(FOLDER, f"attempts-{number}").open("a") as attempts:
            seed = int.from_bytes(os.urandom(4)) if attempts.tell() else failing
            attempts.write(".")
    actual, expected, atol = KINDS[KIND](seed)
    if KIND == "first_call" and not first_call:
        actual = products(seed)[0]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)
    if KIND == "nan_behind_2":
        np.testing.assert_allclose(np.nan if seed == failing else 1, 1)
