"""The CPU's conversions, masks, integers, allocation and random numbers, against NumPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule
from ferrule import _native
from ferrule._core.dispatch import intercept

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
COMPARISONS = "eq ne lt le gt ge"
# Each takes a tensor or an array of 3 dimensions.
VIEWS = [
    lambda x: x,
    lambda x: x.swapaxes(0, 2),
    lambda x: x[:, 1:, ::2],
    lambda x: x[..., :2],
    lambda x: x[:0],
    lambda x: x[1, 2, 3, ...],
]


def draw(dtype, *shape, seed=0):
    values = np.random.default_rng(seed).uniform(-120, 120, shape)
    values[np.abs(values) < 30] = 0
    return (np.abs(values) if dtype == "uint8" else values).astype(dtype)


@pytest.mark.parametrize("old", DTYPES)
def test_a_conversion_is_numpys_in_any_layout(old):
    x = draw(old, 3, 700, 19)
    for new, view in itertools.product(DTYPES, VIEWS):
        source = np.abs(x) if new == "uint8" and old.startswith("float") else x
        found = view(ferrule.tensor(source)).to(getattr(ferrule, new), copy=True)
        assert_array_equal(found.numpy(), view(source).astype(new), strict=True)


def test_conversions_at_the_ends_of_a_range():
    longs = ferrule.tensor([2**63 - 1, -(2**63), 2**53 + 1, 257, -1])
    for name in ("uint8", "int16", "int32", "float32", "float64", "bool"):
        assert_array_equal(longs.to(getattr(ferrule, name)).numpy(), longs.numpy().astype(name))
    floats = ferrule.tensor([np.nan, 1e30, -np.inf, -0.0, -(2.0**31), 2.0**31 - 128])
    assert floats.bool().tolist() == [True, True, True, False, True, True]
    assert floats.long().tolist() == [*[-(2**63)] * 3, 0, -(2**31), 2**31 - 128]
    assert floats.int().tolist() == [*[-(2**31)] * 3, 0, -(2**31), 2**31 - 128]


@pytest.mark.parametrize("enter", [ferrule.tensor, ferrule.from_numpy])
def test_any_byte_but_zero_is_true_as_in_pillows_masks(enter):
    raw = np.random.default_rng(0).choice(np.array([0, 1, 2, 128, 255], np.uint8), (9, 70))
    other, values = ferrule.tensor(draw("bool", 9, 70)), ferrule.tensor(draw("float32", 9, 70))
    for op in [
        *(lambda x, name=name: x.to(getattr(ferrule, name)) for name in DTYPES[1:]),
        lambda x: ferrule.stack([x & other, x | other, x ^ other, x & x[:, :1], ~x, x == other]),
        lambda x: ferrule.stack([x.sum(1), x.argmax(1), x.any(1), x.all(1), x.sort(1)[1][:, 9]]),
        lambda x: ferrule.stack([x * values, values.masked_fill(x, 1), x.cumsum(1)]),
        lambda x: values[x],
        lambda x: values.clone().masked_fill_(x, 1),
    ]:
        found, expected = op(enter(raw.view(bool))), op(ferrule.tensor(raw != 0))
        assert_array_equal(found.numpy(), expected.numpy(), strict=True)


@pytest.mark.parametrize(
    ("dtype", "ops"),
    [("float32", COMPARISONS), ("int64", f"{COMPARISONS} add sub mul"), ("bool", "and or xor")],
)
def test_masks_and_integers_are_numpys_in_any_layout(dtype, ops):
    a, b = draw(dtype, 3, 700, 19), draw(dtype, 3, 700, 19, seed=1)
    if dtype != "bool":
        a[0, :9], b[0, 5:14] = [{"float32": np.nan, "int64": 2**63 - 1}[dtype]] * 2
    for op, view, other in itertools.product(ops.split(), VIEWS[:-1], (np.s_[:], np.s_[..., :1])):
        found = getattr(view(ferrule.tensor(a)), f"__{op}__")(view(ferrule.tensor(b))[other])
        assert_array_equal(
            found.numpy(), getattr(view(a), f"__{op}__")(view(b)[other]), strict=True
        )


@pytest.mark.parametrize("dtype", DTYPES)
def test_elements_of_any_size_are_moved_as_numpy_moves_them(dtype):
    x = draw(dtype, 4, 37, 29)
    ours, index = ferrule.tensor(x), np.random.default_rng(0).integers(37, size=x.shape)
    for found, expected in [
        (ours.flip(0, 2), x[::-1, :, ::-1]),
        (ours.mT.flip(1), x.mT[:, ::-1]),
        (ours.roll(-40, 1), np.roll(x, -40, 1)),
        *((ours.tril(k), np.tril(x, k)) for k in (-99, -3, 0, 28)),
        *((ours.mT.triu(k), np.triu(x.mT, k)) for k in (-28, 0, 5, 99)),
        (ours.gather(1, ferrule.tensor(index)), np.take_along_axis(x, index, 1)),
        (ours[:, ferrule.tensor(index[0]) - 37, [-1] * 29], x[:, index[0], -1]),
        (ferrule.cat([ours.mT] * 20, 1), np.concatenate([x.mT] * 20, 1)),
    ]:
        assert_array_equal(found.numpy(), expected, strict=True)
    target, expected = ferrule.zeros_like(ours), np.zeros_like(x)
    np.put_along_axis(expected, index, x, 1)
    assert_array_equal(target.scatter_(1, ferrule.tensor(index), ours).numpy(), expected)


@pytest.mark.parametrize("bad", [-(2**63), -6, 5, 2**63 - 1])
@pytest.mark.parametrize("place", [0, 8, 40_001])
def test_one_bad_index_among_many_is_named(bad, place):
    x, index = ferrule.zeros(5, 5), ferrule.ones(40_002, dtype=ferrule.int64)
    index[place] = bad
    for attempt in (
        lambda: x[index * 0, index],
        lambda: x.index_select(0, index),
        lambda: x[0].scatter_(0, index, 1.0),
        lambda: ferrule.nn.functional.embedding(index, x),
    ):
        with pytest.raises(IndexError, match=f"{bad} is out of range"):
            attempt()
    assert not x.any()


@pytest.mark.parametrize("span", [(5, 5, 1), (3, 90_000, 1), (2**61, -(2**61), -(2**58) - 1)])
def test_arange_counts_as_python_does(span):
    assert ferrule.arange(*span).tolist() == list(range(*span))


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_a_copy_between_two_tensors_on_one_array_reads_before_it_writes(dtype):
    x = np.arange(100, dtype=dtype)
    ferrule.from_numpy(x[1:]).copy_(ferrule.from_numpy(x[:-1]))
    assert x.tolist() == [0, *range(99)]


def test_a_seed_gives_numpys_normal_numbers_and_leaves_the_stream_where_numpy_would():
    ours, numpys = ferrule.Generator().manual_seed(7), np.random.default_rng(7)
    for count in (0, 1, 3, 600_001):  # An odd count leaves half a word in hand.
        expected = numpys.standard_normal(count, np.float32)
        assert ferrule.randn(count, generator=ours).numpy().tobytes() == expected.tobytes()
        assert ferrule.rand(1, generator=ours).item() == numpys.random(dtype=np.float32)
    assert np.abs(expected).max() > 4  # So the tail has been reached.


@pytest.mark.parametrize("shape", [(), (0, 3, 2), (2, 1, 3), (40, 30, 20)])
def test_new_arrays_have_the_layout_that_was_asked_for(shape):
    for order in itertools.permutations(range(len(shape))):
        x = _native.empty(shape, np.dtype("f"), order)
        assert x.shape == shape
        assert x.flags.writeable
        assert x.transpose(order).flags.c_contiguous
        like = _native.empty_like(x, x, np.dtype("d"))
        assert like.shape == shape
        assert like.transpose(order).flags.c_contiguous


def test_the_allocator_refuses_what_is_no_layout():
    x, dtype = np.zeros((2, 3)), np.dtype("f")
    for attempt in (
        lambda: _native.empty((2, -1), dtype, ()),
        lambda: _native.empty((2, 3), dtype, (0, 0)),
        lambda: _native.empty((2, 3), dtype, (0, 2)),
        lambda: _native.empty((2, 3), dtype, (0,)),
        lambda: _native.empty((1,) * 65, dtype, ()),
        lambda: _native.empty((2, 3), "f", ()),
        lambda: _native.empty_like(x, x[0], dtype),
        lambda: _native.empty_like([], x, dtype),
        lambda: _native.expand(x, (3,)),
        lambda: _native.expand(x, (2, 4)),
    ):
        with pytest.raises((ValueError, TypeError)):
            attempt()
    with pytest.raises(MemoryError):
        _native.empty((2**40, 2**40), dtype, ())


@pytest.mark.parametrize(
    "key",
    [
        np.s_[[2, -1], :, [0, 5]],
        np.s_[:, [[1], [3]], :, [0, -2]],
        np.s_[None, [4], 1:, 2, [6, 0]],
        np.s_[np.arange(5) == 3, ::2, :, [1, 2]],
        np.s_[True, :, [3], :, [1]],
    ],
)
def test_a_few_elements_from_dimensions_apart_are_pytorchs(key):
    torch = pytest.importorskip("torch")
    x = draw("float32", 5, 6, 7, 8)
    key = tuple(item.tolist() if isinstance(item, np.ndarray) else item for item in key)
    results = []
    for m in (ferrule, torch):
        leaf, target = m.tensor(x, requires_grad=True), m.tensor(x)
        leaf[key].square().sum().backward()
        target[key] = leaf[key].detach() + 1
        results.append([leaf[key].tolist(), leaf.grad.tolist(), target.tolist()])
    assert results[0] == results[1]


def test_a_few_elements_from_dimensions_apart_take_no_copy_of_all():
    x, kernels = ferrule.zeros(50, 6, 70), []
    with intercept(lambda kernel, args, run: kernels.append(kernel) or run()):
        x[[1, 2], :, [3, 4]] = x[[0, 1], :, [5, 6]]
    assert {"gather", "scatter_"} <= set(kernels)
    assert {"copy", "copy_"}.isdisjoint(kernels)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "code",
    ["x.index_select(0, i[0])", "x.gather(1, i)", "x.cumprod(1)", "x.softmax(0)", "x.tril()"],
)
def test_a_result_of_a_transposed_tensor_reshapes_to_a_view_with_or_without_a_kernel(code, dtype):
    x, i = ferrule.tensor(draw(dtype, 9, 9)).T, ferrule.zeros(9, 9, dtype=ferrule.int64)
    out = eval(code, {"x": x, "i": i})
    out.reshape(-1).fill_(7)
    assert (out == 7).all()
