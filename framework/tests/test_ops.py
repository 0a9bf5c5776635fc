"""Every check that the table of op cases drives."""

import numpy as np
import pytest
from op_cases import CASES, FLOAT32, assert_same, leaves, run, scattered

import ferrule
from ferrule._backends.base import Backend
from ferrule._dispatch import intercept
from pytest_leeway import check_gradient


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def suits_finite_differences(case):
    sizes = [x.size for x in case.draw(np.random.default_rng(0)) if x.dtype.kind == "f"]
    return case.smooth and 0 < sum(sizes) <= 500


@each(CASES)
@pytest.mark.parametrize("layout", ["dense", "scattered"])
def test_float32_matches_the_reference_in_float64(case, layout, device, rng):
    arrays = case.draw(rng)
    arrange = (lambda x: scattered(x, rng)) if layout == "scattered" else (lambda x: x)
    actual = run(case.function, arrays, np.float32, device=device, arrange=arrange)
    assert all(array.dtype != np.float64 for array in actual.values())
    assert_same(actual, run(case.function, arrays, np.float64), FLOAT32)


@each([case for case in CASES if case.name.startswith(("matmul", "linear", "conv", "max", "sum"))])
@pytest.mark.parametrize("threads", [1, 3, 16])
def test_any_thread_count_is_right_and_repeats_bit_for_bit(case, threads, set_threads, rng):
    set_threads(threads)
    arrays = case.draw(rng)
    first, second = (run(case.function, arrays, np.float32) for _ in range(2))
    assert [x.tobytes() for x in first.values()] == [x.tobytes() for x in second.values()]
    assert_same(first, run(case.function, arrays, np.float64), FLOAT32)


@each(list(filter(suits_finite_differences, CASES)))
def test_gradients_match_finite_differences(case, rng):
    inputs = leaves(ferrule, case.draw(rng), np.float64)

    def function(*floats):
        given = iter(floats)
        return case.function(ferrule, *(next(given) if x.requires_grad else x for x in inputs))

    check_gradient(function, *(x for x in inputs if x.requires_grad))


@each(CASES)
def test_the_reference_matches_pytorch(case, rng):
    torch = pytest.importorskip("torch")
    arrays = case.draw(rng)
    ours, theirs = (run(case.function, arrays, np.float64, m) for m in (ferrule, torch))
    assert [x.dtype for x in ours.values()] == [x.dtype for x in theirs.values()]
    assert_same(ours, theirs, 1e-12)


def test_the_table_reaches_every_kernel(rng):
    seen = set()

    def note(kernel, args, proceed):
        seen.add(kernel)
        return proceed()

    with intercept(note):
        for case in CASES:
            run(case.function, case.draw(rng), np.float32)
        ferrule.ones(1).item()
    assert seen == Backend.__abstractmethods__
