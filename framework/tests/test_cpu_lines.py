"""The CPU's maths, reductions, sorting and indexing, at sizes and values beyond the table's."""

import numpy as np
import pytest

import ferrule

pytestmark = pytest.mark.usefixtures("isa")

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45, 1e-39, 3.4e38, -3.4e38, 1, -1]
# Each with the most units in the last place that it may be off by.
# fmt: off
FUNCTIONS = {
    "exp": 2, "expm1": 4, "log": 3, "log1p": 3, "sin": 2, "cos": 2, "sqrt": 0, "reciprocal": 0,
    "floor": 0, "ceil": 0, "round": 0, "trunc": 0, "sign": 0, "abs": 0,
}
# fmt: on


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_accurate_over_all_floats(name):
    rng = np.random.default_rng(0)
    anywhere = rng.integers(2**32, size=5000, dtype=np.uint32).view("f")
    near = [rng.uniform(-limit, limit, 3000) for limit in (2, 110, 5000)]
    edges = [np.arange(-2600, 2600) * np.pi / 2, np.arange(-9, 9) / 2, SPECIAL]
    with np.errstate(all="ignore"):
        x = np.concatenate([anywhere, *near, *edges]).astype("f")
        expected = getattr(np, name)(x.astype("d")).astype("f")
    found = getattr(ferrule.tensor(x), name)().numpy()
    np.testing.assert_array_equal(np.isnan(found), missing := np.isnan(expected))
    found, expected = (y[~missing].view(np.int32).astype(np.int64) for y in (found, expected))
    assert np.abs(found - expected).max() <= FUNCTIONS[name]


def with_ties_and_gaps(rng, *shape):
    x = rng.integers(-40, 40, shape).astype("f")
    places = rng.integers(x.size, size=x.size // 200 + 1)
    x.flat[places] = rng.choice(np.array(SPECIAL, "f"), len(places))
    return x


@pytest.mark.parametrize("length", [1, 15, 33, 95, 97, 700])
@pytest.mark.parametrize("descending", [False, True])
def test_topk_is_the_start_of_a_stable_sort(length, descending):
    x = with_ties_and_gaps(np.random.default_rng(length), 9, length)
    x[0], x[1, : length // 2], x[2] = np.nan, np.nan, np.sort(x[2])
    expected = ferrule.tensor(x).double().argsort(descending=descending).numpy()
    for k in {0, 1, length // 50, length // 16, length // 2, length}:
        values, indices = ferrule.tensor(x).topk(k, largest=descending)
        np.testing.assert_array_equal(indices.numpy(), expected[:, :k])
        np.testing.assert_array_equal(values.numpy(), np.take_along_axis(x, expected[:, :k], 1))


@pytest.mark.parametrize("shape", [(3, 40001), (300, 131), (2, 70, 300), (5, 3, 2100), (40, 7)])
@pytest.mark.parametrize("threads", [1, 3])
def test_reductions_and_running_sums_along_each_dimension(shape, threads, set_threads):
    set_threads(threads)
    rng = np.random.default_rng(0)
    odd, whole = with_ties_and_gaps(rng, *shape), rng.integers(-99, 99, shape).astype("f")
    for dim in range(len(shape)):
        for name, x in (
            ("amax", odd),
            ("amin", odd),
            ("argmax", odd),
            ("sum", whole),
            ("cumsum", whole),
        ):
            found = getattr(ferrule.tensor(x), name)(dim)
            np.testing.assert_array_equal(found.numpy(), getattr(np, name)(x, dim), name)


def test_a_long_dot_product_has_each_term_once():
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 100_003))
    assert ferrule.tensor(a).float().dot(ferrule.tensor(b).float()).item() == a @ b


def test_a_long_sum_does_not_drift():
    assert ferrule.full((1 << 22,), 0.1).sum().item() == pytest.approx(0.1 * (1 << 22), rel=1e-7)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_threads_gather_and_scatter_as_one_does(dim, set_threads):
    set_threads(3)
    rng = np.random.default_rng(0)
    x, source = ferrule.tensor(rng.integers(-99, 99, (2, 31, 50, 41))).float()
    index = ferrule.tensor(rng.integers(31, size=x.shape))
    for run in (
        lambda x, source: x.gather(dim, index),
        lambda x, source: x.scatter(dim, index, source),
        lambda x, source: x.scatter_add(dim, index, source),
        lambda x, source: x.index_add(dim, index.movedim(dim, 0)[:, 0, 0], source),
    ):
        assert run(x, source).equal(run(x.double(), source.double()).float())


def test_runs_of_neighbouring_positions_are_gathered_whole():
    x = np.arange(3 * 5 * 90, dtype="f").reshape(3, 5, 90)
    for index in (
        np.r_[9:0:-1, 0:90, 88:70:-1],
        np.r_[[0] * 9, 0:90, [89] * 9, 4],
        np.r_[89:-1:-1],
    ):
        found = ferrule.tensor(x).transpose(0, 1).index_select(2, ferrule.tensor(index))
        np.testing.assert_array_equal(found.numpy(), x.swapaxes(0, 1)[..., index])


def test_a_bad_index_is_found_before_anything_is_written():
    x = ferrule.zeros(3, 2)
    with pytest.raises(IndexError, match="index_fill: 3 is out of range for a dimension of size 3"):
        x.index_fill_(0, ferrule.tensor([0, 3]), 1)
    assert not x.any()


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float64"])
@pytest.mark.parametrize("length", [1, 20, 97, 700])
def test_other_dtypes_sort_as_numpy_does(dtype, length):
    rng = np.random.default_rng(length)
    x = rng.integers(-40, 40, (5, length)).astype(dtype)
    ends = {"int64": [2**63 - 1, -(2**63), 2**53 + 1, 2**53], "float64": SPECIAL}.get(dtype, [1])
    x[0] = rng.choice(np.array(ends, dtype), length)
    ascending = x.argsort(kind="stable")
    descending = length - 1 - x[:, ::-1].argsort(kind="stable")[:, ::-1]
    for largest, expected in ((False, ascending), (True, descending)):
        np.testing.assert_array_equal(ferrule.tensor(x).argsort(descending=largest), expected)
        for k in {1, length // 50, length // 16, length}:
            values, indices = ferrule.tensor(x).topk(k, largest=largest)
            np.testing.assert_array_equal(indices.numpy(), expected[:, :k])
            chosen = np.take_along_axis(x, expected[:, :k], 1)
            np.testing.assert_array_equal(values.numpy(), chosen, strict=True)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("length", [0, 1, 8, 301])
def test_searchsorted_is_numpys(dtype, length):
    rng = np.random.default_rng(length)
    rows = np.sort(rng.integers(-40, 40, (3, length))).astype(dtype)
    values = rng.integers(-50, 50, (3, 1003)).astype(dtype)
    for side in ("left", "right"):
        expected = [row.searchsorted(own, side) for row, own in zip(rows, values, strict=True)]
        found = ferrule.searchsorted(ferrule.tensor(rows), ferrule.tensor(values), side=side)
        np.testing.assert_array_equal(found.numpy(), expected)


@pytest.mark.parametrize(
    "shape", [(3, 5, 1), (7, 3, 2), (2, 70, 9), (2, 130, 1100), (3, 20_001, 1)]
)
def test_each_way_along_a_line_agrees_with_float64(shape):
    rng = np.random.default_rng(0)
    x = ferrule.tensor(1 + rng.standard_normal(shape, "f") / 50)
    for function in (
        lambda x: x.prod(1),
        lambda x: x.cumprod(1),
        lambda x: x.norm(2, 1),
        lambda x: x.var(1),
        lambda x: (x * 30).float().to(x.dtype).softmax(1),
        lambda x: x.log_softmax(1),
        lambda x: ferrule.nn.functional.mse_loss(x, x.flip(1)),
        lambda x: ferrule.nn.functional.mse_loss(x, x.flip(1).mT.contiguous().mT),
    ):
        np.testing.assert_allclose(function(x), function(x.double()), rtol=3e-6)
    longs = rng.integers(-(2**62), 2**62, shape)
    np.testing.assert_array_equal(ferrule.tensor(longs).sum(1), longs.sum(1))


def test_a_zero_ends_a_product_whose_other_factors_overflow():
    assert ferrule.tensor([0.0] + [1e38] * 999).prod().item() == 0


@pytest.mark.parametrize("sizes", [(1, 1, 1), (3, 0, 2), (5, 7, 3), (9, 32, 5), (4, 2, 37)])
def test_batches_of_tiny_matrices_multiply_in_any_layout(sizes):
    rng, (m, k, n) = np.random.default_rng(0), sizes
    a, b = (rng.integers(-9, 9, (3, 70, *shape)).astype("f") for shape in ((m, k), (k, n)))
    layouts = ferrule.tensor, lambda x: ferrule.tensor(x.mT.copy()).mT
    for left in layouts:
        for right in layouts:
            np.testing.assert_array_equal(left(a) @ right(b), a @ b)
            np.testing.assert_array_equal(left(a) @ right(b[:, :1]), a @ b[:, :1])
