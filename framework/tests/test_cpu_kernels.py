"""The CPU's kernels against the reference in float64, at sizes that reach all their blocking."""

import numpy as np
import pytest
from hypothesis import strategies as st
from op_cases import FLOAT32
from searching import search

import ferrule
from ferrule import _backends
from ferrule._backends.reference import ReferenceBackend
from ferrule._layout import Window
from pytest_leeway import assert_close

REFERENCE = ReferenceBackend()
# The bounds that the manual states, as shares of the largest result, by the side of the filter.
WINOGRAD = {3: 4e-6, 5: 1.5e-5}

threads = st.sampled_from([1, 2, 3, 7])


@pytest.fixture
def cpu(isa):
    return _backends.get("cpu")


@pytest.fixture
def set_winograd():
    before = ferrule.cpu.uses_winograd()
    yield ferrule.cpu.set_winograd
    ferrule.cpu.set_winograd(before)


def draw(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def wide(*arrays):
    return [x.astype(np.float64) for x in arrays]


def check(actual, expected, precision=FLOAT32):
    assert_close(actual, expected, rtol=0, atol=precision * np.abs(expected).max(initial=1))


def passes(backend, x, weight, bias, grad, window, groups):
    return (
        backend.conv2d(x, weight, bias, window, groups),
        backend.conv2d_input_grad(grad, weight, window, groups, x.shape[2:]),
        backend.conv2d_weight_grad(grad, x, window, groups),
    )


def check_convolution(cpu, images, outputs, window, groups, precision):
    """All three passes, and the forward one with packed filters and an epilogue, also in place."""
    result = (images[0], outputs, *window.output_size(images[2:]))
    arrays = draw(images, (outputs, images[1] // groups, *window.kernel), (outputs,), result)
    expected = passes(REFERENCE, *wide(*arrays), window, groups)
    for pair in zip(passes(cpu, *arrays, window, groups), expected, strict=True):
        check(*pair, precision)
    x, weight, bias, residual = arrays
    packed = cpu.conv2d_pack(weight, window, groups, x.shape)
    fused = cpu.conv2d_fused(x, weight, bias, window, groups, residual, "relu", (), packed)
    check(fused, np.maximum(expected[0] + residual, 0), precision)
    images, in_place = (each.transpose(0, 2, 3, 1).copy() for each in (x, residual))
    cpu.kernels.conv2d(images, weight, bias, window, groups, in_place, "relu", (), packed, in_place)
    assert np.array_equal(in_place, fused.transpose(0, 2, 3, 1))


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@st.composite
def windows_and_sizes(draw):
    window = Window(*(draw(pairs(*limits)) for limits in [(1, 4), (1, 3), (0, 3), (1, 2), (0, 2)]))
    reach = [(k - 1) * d for k, d in zip(window.kernel, window.dilation, strict=True)]
    return window, [reach[0] + draw(st.integers(1, 6)), reach[1] + draw(st.integers(1, 40))]


@search(
    40,
    windows_and_sizes(),
    st.integers(1, 3),
    pairs(1, 20) | st.just((1, 1)),
    st.integers(1, 19),
    threads,
)
def test_dense_and_depthwise_convolution(
    cpu, set_threads, set_winograd, window_and_size, batch, channels, groups, count
):
    (window, size), groups = window_and_size, groups if channels == (1, 1) else 1 + groups % 3
    set_threads(count)
    set_winograd(False)
    images = (batch, groups * channels[0], *size)
    check_convolution(cpu, images, groups * channels[1], window, groups, FLOAT32)


@st.composite
def common_windows_and_sizes(draw):
    """Those that have routines of their own, among others."""
    side, stride = draw(st.integers(1, 7)), draw(st.integers(1, 2))
    window = Window((side, side), (stride, stride), draw(pairs(0, side)), (1, 1), draw(pairs(0, 1)))
    return window, [side + draw(st.integers(0, 20)), side + draw(st.integers(0, 34))]


@search(
    120,
    windows_and_sizes() | common_windows_and_sizes(),
    st.sampled_from([(1, 1), (1, 1), (2, 2), (4, 4), (8, 8), (16, 16), (32, 32)]) | pairs(1, 9),
    st.integers(2, 21),
    threads,
)
def test_small_groups(cpu, set_threads, window_and_size, channels, groups, count):
    set_threads(count)
    (window, size), groups = window_and_size, min(groups, 64 // max(channels))
    images = (2, groups * channels[0], *size)
    check_convolution(cpu, images, groups * channels[1], window, groups, FLOAT32)


@pytest.mark.parametrize("spoilt", range(3), ids=["input", "weight", "gradient"])
@pytest.mark.parametrize(("channels", "stride"), [(1, 1), (1, 2), (4, 1), (16, 2)])
def test_small_groups_keep_an_infinity_to_its_own_sums(cpu, channels, stride, spoilt):
    window, total = Window((3, 3), (stride, stride), (1, 1), (1, 1)), 5 * channels
    result = (2, total, *window.output_size((6, 9)))
    x, weight, grad = arrays = draw((2, total, 6, 9), (total, channels, 3, 3), result)
    arrays[spoilt][1, 0, 0, -1] = np.inf
    both = (passes(backend, x, weight, None, grad, window, 5) for backend in (cpu, REFERENCE))
    for actual, wanted in zip(*both, strict=True):
        assert np.array_equal(np.isfinite(actual), np.isfinite(wanted))


@search(24, pairs(1, 3), pairs(2, 9), pairs(1, 10), st.integers(1, 6), pairs(17, 70), threads)
def test_patches_that_are_mostly_padding(
    cpu, set_threads, stride, dilation, size, batch, channels, count
):
    set_threads(count)
    window = Window((3, 3), stride if batch % 3 else (1, 1), dilation, dilation, (0, batch % 2))
    check_convolution(cpu, (batch, channels[0], *size), channels[1], window, 1, FLOAT32)


@pytest.mark.parametrize("spoilt", range(3), ids=["input", "weight", "gradient"])
def test_an_infinity_among_patches_that_are_mostly_padding(cpu, spoilt):
    window = Window((3, 3), (1, 1), (9, 9), (9, 9))
    x, weight, grad = arrays = draw((3, 24, 8, 11), (20, 24, 3, 3), (3, 20, 8, 11))
    arrays[spoilt][1, 0, 0, -1] = np.inf
    both = (passes(backend, x, weight, None, grad, window, 1) for backend in (cpu, REFERENCE))
    for actual, wanted in zip(*both, strict=True):
        assert np.array_equal(np.isfinite(actual), np.isfinite(wanted))


POINT = Window((1, 1), (1, 1), (0, 0), (1, 1))


@search(
    120,
    windows_and_sizes() | common_windows_and_sizes(),
    st.sampled_from([None, POINT, POINT, Window((3, 3), (1, 1), (1, 1), (1, 1))]),
    st.sampled_from([None, POINT, POINT]),
    st.tuples(st.integers(1, 20), st.integers(2, 32) | st.integers(60, 400), st.integers(1, 70)),
    st.integers(1, 2),
    st.sampled_from([None, "relu", "silu"]),
    threads,
)
def test_a_chain_equals_its_layers(
    cpu, set_threads, window_and_size, head, tail, channels, batch, activation, count
):
    set_threads(count)
    (window, size), (inputs, middle, outputs) = window_and_size, channels
    (x,) = draw((batch, inputs if head else middle, *size))
    plan = [(head, middle, 1), (window, middle, middle), (tail, outputs, 1)]
    plan, layers, expected = [layer for layer in plan if layer[0]], [], x
    for left, (window, width, groups) in enumerate(plan, 1 - len(plan)):
        result = (batch, width, *window.output_size(expected.shape[2:]))
        filters = (width, expected.shape[1] // groups, *window.kernel)
        weight, bias, residual = draw(filters, (width,), result)
        packed = cpu.conv2d_pack(weight, window, groups, expected.shape)
        layer = weight, bias, window, groups, None if left else residual, activation, (), packed
        expected = cpu.conv2d_fused(expected, *layer)
        layers += layer
    check(cpu.conv2d_chain(x, None, *layers), expected)


@search(40, windows_and_sizes(), st.integers(1, 3), st.integers(1, 4), st.integers(9, 40), threads)
def test_few_outputs_at_stride_one_which_run_as_the_mirror_image(
    cpu, set_threads, window_and_size, groups, outputs, inputs, count
):
    set_threads(count)
    window, size = window_and_size
    padding = [
        p % ((k - 1) * d + 1)
        for p, k, d in zip(window.padding, window.kernel, window.dilation, strict=True)
    ]
    window = window._replace(stride=(1, 1), padding=tuple(padding))
    images = (2, groups * inputs, size[0] + 9, size[1])
    check_convolution(cpu, images, groups * outputs, window, groups, FLOAT32)


@search(
    40,
    st.sampled_from([3, 5]),
    st.integers(1, 4),
    pairs(17, 80),
    pairs(5, 22),
    pairs(0, 6),
    threads,
)
def test_winograd_keeps_its_stated_error(cpu, set_threads, side, batch, channels, size, pad, count):
    set_threads(count)
    window = Window((side, side), (1, 1), pad, (1, 1), (0, batch % 2))
    check_convolution(cpu, (batch, channels[0], *size), channels[1], window, 1, WINOGRAD[side])


@pytest.mark.parametrize(
    "images", [(1, 175, 7, 8), (1, 175, 12, 7), (2, 175, 12, 12), (6, 175, 17, 25)]
)
def test_winograd_with_filters_too_large_for_the_cache(cpu, set_threads, images):
    set_threads(2)
    window = Window((3, 3), (1, 1), (1, 1), (1, 1))
    check_convolution(cpu, images, 170, window, 1, WINOGRAD[3])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("spoilt", ["input", "weight", "gradient"])
@pytest.mark.parametrize(
    ("channels", "outputs", "side"),
    [(48, 48, 3), (48, 48, 5), (32, 2, 3), (2, 32, 3)],
    ids=["winograd-3", "winograd-5", "few-outputs", "few-inputs"],
)
def test_a_value_that_is_not_finite_reaches_only_its_own_sums(channels, outputs, side, spoilt, bad):
    cpu, window = _backends.get("cpu"), Window((side, side), (1, 1), (side // 2,) * 2, (1, 1))
    shapes = (
        (4, channels, 16, 16),
        (outputs, channels, side, side),
        (outputs,),
        (4, outputs, 16, 16),
    )
    x, weight, bias, grad = arrays = draw(*shapes)
    {"input": x, "weight": weight, "gradient": grad}[spoilt][1, 1, 0, 2] = bad
    expected = passes(REFERENCE, *arrays, window, 1)
    for actual, wanted in zip(passes(cpu, *arrays, window, 1), expected, strict=True):
        assert np.array_equal(np.isfinite(actual), np.isfinite(wanted))
    packed = cpu.conv2d_pack(weight, window, 1, x.shape)
    images, in_place = (each.transpose(0, 2, 3, 1).copy() for each in (x, np.ones_like(grad)))
    cpu.kernels.conv2d(images, weight, bias, window, 1, in_place, None, (), packed, in_place)
    assert np.array_equal(np.isfinite(in_place), np.isfinite(expected[0]).transpose(0, 2, 3, 1))


@pytest.mark.parametrize("side", [3, 5])
def test_with_winograd_off_small_integers_convolve_exactly(cpu, set_winograd, side):
    shapes = (4, 48, 16, 16), (48, 48, side, side), (48,), (4, 48, 16, 16)
    arrays = [np.rint(4 * x) for x in draw(*shapes)]
    window = Window((side, side), (1, 1), (side // 2,) * 2, (1, 1))
    expected = passes(REFERENCE, *arrays, window, 1)
    for enabled in (False, True):
        set_winograd(enabled)
        exact = map(np.array_equal, passes(cpu, *arrays, window, 1), expected)
        assert list(exact) == [not enabled] * 3


@search(40, windows_and_sizes(), st.integers(1, 19), threads)
def test_pooling(cpu, set_threads, window_and_size, channels, count):
    set_threads(count)
    window, size = window_and_size
    x, grad = draw((2, channels, *size), (2, channels, *window.output_size(size)))
    x = np.rint(x)  # for ties
    maxima, taps = REFERENCE.max_pool2d(x, window)
    assert all(map(np.array_equal, cpu.max_pool2d(x, window), (maxima, taps)))
    spoilt = np.where(x == 2, np.nan, np.where(x < -1, -np.inf, x)).astype(np.float32)
    expected, _ = REFERENCE.max_pool2d(spoilt, window)
    np.testing.assert_array_equal(cpu.max_pool2d_values(spoilt, window), expected)
    for kernel, arguments in {
        "max_pool2d_backward": (grad, taps, window, size),
        "sum_pool2d": (x, window),
        "sum_pool2d_backward": (grad, window, size),
    }.items():
        check(getattr(cpu, kernel)(*arguments), getattr(REFERENCE, kernel)(*arguments))


def test_groups_over_a_batch_that_is_cut_into_slabs(cpu, set_threads):
    set_threads(2)
    check_convolution(cpu, (5, 24, 40, 41), 6, Window((3, 3), (1, 1), (1, 1), (1, 1)), 3, FLOAT32)


def check_product(cpu, sizes, orders):
    m, k, n = sizes
    a, b, bias, residual = draw((m, k), (k, n), (n,), (m, n))
    a, b = (np.asarray(x, order=order) for x, order in zip((a, b), orders, strict=True))
    expected = np.matmul(*wide(a, b)) + bias
    check(cpu.matmul(a, b, bias), expected)
    for packed in (None, cpu.matmul_pack(b, m)):
        fused = cpu.matmul_fused(a, b, bias, residual, "relu", (), packed)
        check(fused, np.maximum(expected + residual, 0))


ORDERS = ["CC", "CF", "FC", "FF"]


@search(
    40,
    st.tuples(*[st.integers(0, 13) | st.integers(40, 600)] * 3),
    st.sampled_from(ORDERS),
    threads,
)
def test_products_of_any_size_and_layout(cpu, set_threads, sizes, orders, count):
    set_threads(count)
    check_product(cpu, sizes, orders)


@search(40, st.tuples(st.integers(2, 12), st.integers(128, 400), st.integers(1, 300)), threads)
def test_a_few_rows_by_a_layers_weight(cpu, set_threads, sizes, count):
    set_threads(count)
    check_product(cpu, sizes, "CF")


@pytest.mark.parametrize(
    "orders", ["CC", "FF", *(pytest.param(x, marks=pytest.mark.slow) for x in ("CF", "FC"))]
)
@pytest.mark.parametrize("sizes", [(101, 2051, 701), (1589, 1027, 29), (7, 1030, 2053)])
def test_products_of_several_blocks_each_way(cpu, set_threads, sizes, orders):
    set_threads(1)
    check_product(cpu, sizes, orders)


@search(
    40,
    st.data(),
    st.lists(st.sampled_from([0, 1, 2, 3, 9, 70]), max_size=3),
    st.integers(1, 5),
    threads,
)
def test_copies_arithmetic_choices_and_sums_in_any_layout(
    cpu, set_threads, data, shape, more, count
):
    set_threads(count)
    shape = (*shape, more)
    orders = st.permutations(range(len(shape))).map(tuple)
    a, b = (REFERENCE.copy(x, x.dtype, data.draw(orders)) for x in draw(shape, shape))
    assert np.array_equal(cpu.copy(a, a.dtype, data.draw(orders)), a)
    assert np.array_equal(cpu.binary("sub", a, b), a - b)
    mask = REFERENCE.copy(a > 0.5, np.dtype(bool), data.draw(orders))
    for each in (mask, mask[..., ::-1], np.broadcast_to(mask[..., :1], shape)):
        assert np.array_equal(cpu.where(each, a, b), np.where(each, a, b))
    dims = tuple(sorted(data.draw(st.sets(st.integers(0, len(shape) - 1)))))
    check(cpu.sum(a, dims), a.sum(dims, np.float64))


@pytest.mark.parametrize("op", ["sigmoid", "tanh", "erf", "silu", "gelu", "gelu_tanh"])
def test_activations_are_right_over_their_whole_range(cpu, op):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 1001), np.linspace(0, 15, 3001), [np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    expected = REFERENCE.unary(op, *wide(x))
    assert_close(cpu.unary(op, x), expected, rtol=FLOAT32, atol=1e-10, equal_nan=True)


@pytest.mark.parametrize("size", [1, 2, 63, 64, 65, 70_001])
def test_dropout_draws_the_references_mask(cpu, size):
    (x,), key = draw(size), np.array([-1234567890123456789])
    assert np.array_equal(cpu.dropout(x, 0.3, key), REFERENCE.dropout(x, 0.3, key))


def test_moments_survive_a_large_offset_and_many_rows(cpu):
    x = draw((100_003, 5))[0] + np.float32(30_000)
    mean, variance = cpu.channel_moments(x, 1)
    assert_close(mean, x.mean(0, np.float64), rtol=1e-7, atol=0)
    assert_close(variance, x.var(0, np.float64), rtol=1e-6, atol=0)


def test_group_norm_survives_a_large_offset(cpu):
    x = draw((2, 40, 30, 6))[0].transpose(0, 3, 1, 2) + np.float32(30_000)
    _, mean, rstd = cpu.group_norm(x, None, None, 2, 0.0)
    groups = x.astype(np.float64).reshape(2, 2, -1)
    assert_close(mean, groups.mean(2), rtol=1e-7, atol=0)
    assert_close(rstd, 1 / groups.std(2), rtol=1e-6, atol=0)


def test_an_empty_batch_sums_to_zero_over_dimensions_that_are_apart():
    assert ferrule.zeros(0, 3, 4, 4).sum((0, 2)).tolist() == [[0] * 4] * 3


def test_an_empty_product_does_not_visit_its_batch(cpu):
    a = np.zeros((2**20, 2**20, 1, 0, 2), np.float32)
    assert cpu.bmm(a, a.swapaxes(3, 4)).shape == (2**20, 2**20, 1, 0, 0)
