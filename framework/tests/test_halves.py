"""The CPU's conversions and products for float16 and bfloat16."""

import numpy as np
import pytest
from hypothesis import strategies as st
from op_cases import scattered
from searching import search

import ferrule

HALVES = [np.dtype(np.float16), np.dtype(ferrule.bfloat16)]


def assert_same_numbers(actual, expected):
    actual, expected = actual.astype("f"), expected.astype("f")
    numbers = ~np.isnan(expected)
    assert np.isnan(actual[~numbers]).all()
    assert actual[numbers].tobytes() == expected[numbers].tobytes()


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@np.errstate(all="ignore")
def test_every_value_and_every_tie_converts_as_in_numpy(isa, dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    wide = every.astype("f")
    assert_same_numbers(ferrule.from_numpy(every).float().numpy(), wide)
    ties = (wide[:-1] / 2 + wide[1:] / 2).view(np.uint32)
    edges = np.float32([65519.99, 65520, 1e38, 3.4e38, 1e-45]).view(np.uint32)
    values = np.concatenate([wide.view(np.uint32), ties - 1, ties, ties + 1, edges]).view("f")
    assert_same_numbers(ferrule.from_numpy(values).to(dtype).numpy(), values.astype(dtype))


@search(40, st.integers(0, 2**32))
def test_any_layout_converts(seed):
    rng = np.random.default_rng(seed)
    dtype = HALVES[rng.integers(2)]
    values = rng.normal(size=rng.integers(0, 7, size=rng.integers(6))).astype(dtype)
    narrow = scattered(ferrule.tensor(values), rng)
    assert_same_numbers(narrow.float().numpy(), values)
    assert_same_numbers(scattered(narrow.float(), rng).to(dtype).numpy(), values)


@search(60, st.integers(0, 2**32))
def test_arithmetic_in_any_layout_is_that_of_float32_rounded_once(isa, seed):
    rng = np.random.default_rng(seed)
    dtype = HALVES[rng.integers(2)]
    shape = [int(n ** rng.random()) for n in rng.permutation([3, 40, 5000])[: rng.integers(4)]]
    thin = [size if rng.integers(2) else 1 for size in shape]
    a, b, target = (
        scattered(x, rng) if rng.integers(2) else x
        for x in (ferrule.tensor(rng.normal(size=s).astype(dtype)) for s in (shape, thin, shape))
    )
    wide_a, wide_b = a.numpy().astype("f"), np.broadcast_to(b.numpy().astype("f"), shape)
    assert_same_numbers((b - a).numpy(), (wide_b - wide_a).astype(dtype))
    assert_same_numbers(b.expand(shape).float().numpy(), wide_b)
    assert_same_numbers(a.tanh().numpy(), a.float().tanh().numpy().astype(dtype))
    assert_same_numbers(target.copy_(b).numpy(), wide_b)
    assert_same_numbers(target.mul_(a).numpy(), (wide_b * wide_a).astype(dtype))


@search(60, st.integers(0, 2**32))
def test_a_product_is_the_exact_one_rounded_once(narrow_isa, set_threads, seed):
    rng = np.random.default_rng(seed)
    dtype = HALVES[rng.integers(2)]
    rows, depth, columns = (int(n ** rng.random()) for n in (700, 2500, 700))
    if rng.random() < 0.3:  # as in generating text
        rows, depth = rng.integers([1, 128], [26, 300])
    layouts = (
        lambda x: x,
        lambda x: x.T.contiguous().T,
        lambda x: ferrule.cat([x, x], 1)[:, x.shape[1] :],
        lambda x: scattered(x, rng),
    )
    # Small whole numbers make every sum exact, whatever its order.
    x, weight, bias = (
        rng.integers(-4, 5, shape).astype("f")
        for shape in ((rows, depth), (columns, depth), columns)
    )
    operands = [layouts[rng.integers(4)](ferrule.tensor(v).to(dtype)) for v in (x, weight)]
    set_threads(int(rng.integers(1, 4)))
    out = ferrule.nn.functional.linear(*operands, ferrule.tensor(bias).to(dtype))
    assert np.array_equal(out.numpy(), (x @ weight.T + bias).astype(dtype))
