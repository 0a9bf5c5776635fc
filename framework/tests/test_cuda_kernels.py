"""Each primitive CUDA kernel against the reference, in every dtype and on each of its paths."""

import itertools

import numpy as np
import pytest
from op_cases import FLOAT32, assert_same, scattered

import ferrule
from ferrule import _backends, _dtypes
from ferrule._backends.base import BINARY, COMPARISONS, UNARY
from ferrule._backends.cuda import windows
from ferrule._backends.reference import ReferenceBackend
from ferrule._layout import Window

FLOATS = [np.float16, np.float32, np.float64]
INTEGERS = [np.uint8, np.int8, np.int16, np.int32, np.int64]
# By the size of an element. A float16 product is rounded before its bias is added, and after.
PRECISION = {2: 2 * 2**-10, 4: FLOAT32, 8: 1e-14}
BITWISE = {"not", "and", "or", "xor", "shift_left", "shift_right"}


def each(name, values):
    return pytest.mark.parametrize(name, values, ids=lambda x: getattr(x, "__name__", str(x)))


@pytest.fixture
def both(cuda):
    """Runs a kernel on CUDA and on the reference. Gives each one's outputs and then its inputs."""

    def run(backend, kernel, args):
        args = [backend.upload(x) if isinstance(x, np.ndarray) else x for x in args]
        result = getattr(backend, kernel)(*args)
        arrays = [*(result if isinstance(result, tuple) else [result]), *args]
        return {i: backend.download(x) for i, x in enumerate(arrays) if hasattr(x, "strides")}

    backends = _backends.get(cuda), ReferenceBackend()
    return lambda kernel, *args: [run(backend, kernel, args) for backend in backends]


@pytest.fixture
def check(both):
    def compare(kernel, *args):
        actual, expected = both(kernel, *args)
        assert [x.dtype for x in actual.values()] == [x.dtype for x in expected.values()]
        size = min((x.itemsize for x in expected.values() if x.dtype.kind == "f"), default=8)
        assert_same(actual, expected, PRECISION[size])

    return compare


def edges(dtype):
    if np.dtype(dtype).kind == "b":
        return np.array([False, True])
    if np.dtype(dtype).kind == "f":
        values = np.array([0, 2**-10, 0.5, 1, 1.5, 2, 2.5, 3, 7.25, 30, np.inf])
        return np.array([*values, *-values, np.nan], dtype)
    limits = np.iinfo(dtype)
    values = [limits.min, -7, -2, -1, 0, 1, 2, 3, 7, 8, 31, 63, 64, limits.max]
    return np.array([x for x in values if x >= limits.min], dtype)


def assert_each_close(actual, expected, op):
    tolerance = PRECISION[expected.itemsize] if expected.dtype.kind == "f" else None
    if tolerance:
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=op, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, op, strict=True)


def ops_for(dtype, ops, first_for_floats):
    if dtype in FLOATS:
        return [op for op in ops if op not in BITWISE]
    if dtype is np.bool_:
        return [op for op in ops if op in ("not", "and", "or", "xor", "add", "mul", "maximum")]
    return ops[: ops.index(first_for_floats)]


@pytest.mark.parametrize(
    ("dtype", "is_dense"),
    [*((x, False) for x in (np.bool_, *INTEGERS, *FLOATS)), (np.float16, True), (np.float32, True)],
)
def test_every_function_of_elements_at_its_edges(dtype, is_dense, both):
    x = edges(dtype)
    x = np.resize(x, len(x) + -len(x) % 4) if is_dense else x
    pairs = x.repeat(len(x)), np.tile(x, len(x))
    calls = [("unary", op, x) for op in ops_for(dtype, UNARY, "exp")]
    calls += [("binary", op, *pairs) for op in ops_for(dtype, BINARY, "div")]
    calls += [("compare", op, *pairs) for op in COMPARISONS]
    for call in calls:
        actual, expected = both(*call)
        assert_each_close(actual[0], expected[0], call[1])


def test_conversions_between_all_dtypes(both):
    values = np.array([0, 1, 0.75, 2.5, 100, 127])
    for old, new in itertools.product(_dtypes.ALL, repeat=2):
        signed = old.kind in "if" and new.kind != "u"
        x = np.concatenate([values, -values] if signed else [values]).astype(old)
        actual, expected = both("copy", x, new, (0,))
        np.testing.assert_array_equal(actual[0], expected[0], strict=True)


def test_float64_is_rounded_to_float16_once(both):
    actual, _ = both("copy", np.array([1 + 2**-11 + 2**-40]), _dtypes.float16, (0,))
    assert actual[0].tolist() == [1 + 2**-10]


@each("dtype", FLOATS)
@each("shape", [(), (7,), (3, 100)])
def test_dropout_draws_the_mask_of_every_other_device(shape, dtype, check, rng):
    check("dropout", rng.normal(size=shape).astype(dtype), 0.3, np.array([-(2**62) + 12345]))


# One thread, a warp and a block for each sum, and each of those in several parts.
@each("dtype", [np.int16, *FLOATS])
@each("shape", [(3, 5), (70, 300), (2, 1100), (1, 17000), (1100, 3), (0, 4)])
def test_reductions_of_each_size_of_team(shape, dtype, check, rng):
    x = rng.integers(-4, 5, shape).astype(dtype)
    for dim in (0, 1):
        check("sum", x, (dim,))
        check("reduce", "prod", np.where(x < 0, -1, 1).astype(dtype), (dim,))
        check("cumsum", x if dtype in FLOATS else x.astype(np.int64), dim)
        if shape[dim]:
            spoilt = np.where(rng.random(shape) < 1e-3, np.nan, x) if dtype in FLOATS else x
            check("reduce", "min", spoilt.astype(dtype), (dim,))
            check("argmax", spoilt.astype(dtype), dim)


def test_float16_is_summed_in_float32(both):
    ones = np.ones((20000, 2), np.float16)
    assert both("sum", ones, (0,))[0][0].tolist() == [20000, 20000]
    assert both("cumsum", ones, 0)[0][0][-1].tolist() == [20000, 20000]


@each("dtype", [np.bool_, np.int8, np.int64, *FLOATS])
@each("length", [0, 1, 64, 65, 333])
def test_sorting_is_stable(length, dtype, check, rng):
    for descending in (False, True):
        check("argsort", rng.choice(edges(dtype), (3, length)), descending)


@each("length", [0, 1, 5000])
def test_nonzero(length, check, rng):
    check("nonzero", rng.random(length) < 0.3)


@each("dtype", [np.bool_, np.int8, np.int64, *FLOATS])
@each("dim", [0, 1, 2])
def test_gather_and_scatter_with_repeated_and_negative_indices(dim, dtype, check, rng):
    x = rng.integers(3, size=(4, 5, 6)).astype(dtype)
    shape = (*x.shape[:dim], 70, *x.shape[dim + 1 :])
    index = rng.integers(-x.shape[dim], x.shape[dim], shape)
    check("gather", "op", x, dim, index)
    for add in (False, True):
        check("scatter_", x, dim, index, rng.integers(3, size=shape).astype(dtype), add, "op")


@each("dtype", [np.bool_, np.int8, np.int64, *FLOATS])
@each("dim", [0, 1])
@each("length", [257, 512, 1100])
def test_a_scatter_adds_long_runs_of_one_index_in_chunks(length, dim, dtype, check, launched, rng):
    index = rng.choice(4, (3, length), p=[0.8, 0.15, 0.04, 0.01])
    index[0] = 2
    target, source = (rng.integers(-2, 3, (3, n)).astype(dtype) for n in (4, length))
    arrays = [x if dim else x.T for x in (target, index, source)]
    check("scatter_", arrays[0], dim, *arrays[1:], True, "op")
    assert launched[-2].startswith("sum_chunks")


def test_the_gradient_of_an_embedding_that_nearly_every_token_shares(cuda, rng):
    tokens, grad = rng.choice(3, 3000, p=[0.98, 0.02, 0]), rng.integers(-9, 10, (3000, 5))
    table = ferrule.zeros(3, 5, device=cuda, requires_grad=True)
    rows = ferrule.nn.functional.embedding(ferrule.tensor(tokens, device=cuda), table)
    rows.backward(ferrule.tensor(grad).float().cuda())
    assert table.grad.tolist() == [grad[tokens == row].sum(0).tolist() for row in range(3)]


@each("dtype", [np.int64, *FLOATS])
@each("sizes", [(3, 4, 5), (1, 4, 1), (3, 1, 5), (3, 0, 5), (0, 4, 5)])
def test_products_of_thin_and_empty_matrices(sizes, dtype, check, rng):
    rows, depth, columns = sizes
    shapes = (2, 3, rows, depth), (2, 3, depth, columns)
    check("bmm", *(rng.integers(-9, 9, shape).astype(dtype) for shape in shapes))


WINDOWS = [
    Window((1, 1), (1, 1), (0, 0), (1, 1)),
    Window((3, 2), (2, 1), (1, 1), (1, 2), (1, 0)),
]


# The channels make patches move in units of 2, 4, 8 and 16 bytes.
@each("dtype", FLOATS)
@each("window", WINDOWS)
@each("channels", [(3, 4, 1), (4, 6, 2), (8, 2, 1), (5, 5, 5), (3, 6, 3)])
def test_convolutions_in_several_runs_of_patches(channels, window, dtype, check, monkeypatch, rng):
    monkeypatch.setattr(windows, "_PATCH_BYTES", 2000)
    (inputs, outputs, groups), size = channels, (6, 7)
    x, weight, bias, grad = (
        rng.normal(size=shape).astype(dtype)
        for shape in [
            (2, inputs, *size),
            (outputs, inputs // groups, *window.kernel),
            outputs,
            (2, outputs, *window.output_size(size)),
        ]
    )
    check("conv2d", x, weight, bias, window, groups)
    check("conv2d_input_grad", grad, weight, window, groups, size)
    check("conv2d_weight_grad", grad, x, window, groups)


@each("dtype", [np.float16, np.float32])
@each("window", WINDOWS)
@each("channels", [3, 12])
def test_a_depthwise_weight_gradient_writes_no_patches(
    channels, window, dtype, both, launched, rng
):
    x = rng.integers(-2, 3, (3, channels, 13, 14)).astype(dtype)
    grad = rng.integers(-2, 3, (3, channels, *window.output_size((13, 14)))).astype(dtype)
    actual, expected = both("conv2d_weight_grad", grad, x, window, channels)
    assert actual[0].tolist() == expected[0].tolist()
    assert set(launched) == {"copy", "depthwise_grad_1" if channels % 4 else "depthwise_grad_4"}


@each("dtype", FLOATS)
def test_pooling(dtype, both, check, rng):
    x, window = rng.choice(edges(dtype), (2, 3, 6, 7)), WINDOWS[1]
    check("max_pool2d", x, window)
    taps = both("max_pool2d", x, window)[1][1]
    grad = rng.normal(size=taps.shape).astype(dtype)
    check("max_pool2d_backward", grad, taps, window, (6, 7))
    check("sum_pool2d", rng.normal(size=x.shape).astype(dtype), window)
    check("sum_pool2d_backward", grad, window, (6, 7))


@each("dtype", FLOATS)
@each("classes", [3, 100, 1100])
def test_cross_entropy_with_each_size_of_team(classes, dtype, both, check, rng):
    logits, targets = rng.normal(size=(9, classes)).astype(dtype), rng.integers(3, size=9)
    check("cross_entropy", logits, targets, 1)
    log_probs = both("cross_entropy", logits, targets, 1)[1][1]
    check("cross_entropy_backward", rng.normal(size=9).astype(dtype), log_probs, targets, 1)


def test_random_windows_over_random_images(check, rng):
    for _ in range(30):
        kernel, stride, dilation = map(tuple, rng.integers(1, 4, (3, 2)).tolist())
        padding, extra = map(tuple, rng.integers(0, 3, (2, 2)).tolist())
        window = Window(kernel, stride, padding, dilation, extra)
        size, batch = tuple(rng.integers(7, 10, 2).tolist()), int(rng.integers(3))
        groups, inputs, outputs = rng.integers(1, 4, 3).tolist()
        x = rng.normal(size=(batch, groups * inputs, *size))
        weight = rng.normal(size=(groups * outputs, inputs, *kernel))
        grad = rng.normal(size=(batch, groups * outputs, *window.output_size(size)))
        check("conv2d", x, weight, None, window, groups)
        check("conv2d_input_grad", grad, weight, window, groups, size)
        check("conv2d_weight_grad", grad, x, window, groups)
        check("sum_pool2d_backward", grad, window, size)


def test_products_of_random_views(cuda, rng):
    """Each is read in place if cuBLAS can describe its strides, and is otherwise copied."""

    def operand(*shape):
        stored = [1 if rng.random() < 0.2 else size for size in shape]
        values = rng.integers(-9, 9, stored).astype(np.float32)
        x = scattered(ferrule.tensor(values, device=cuda), rng).expand(*shape)
        return np.broadcast_to(values, shape), x

    for _ in range(100):
        *batch, rows, depth, columns = rng.integers(1, 4, rng.integers(3, 6)).tolist()
        (a, x), (b, y) = operand(*batch, rows, depth), operand(*batch, depth, columns)
        assert (x @ y).tolist() == (a @ b).tolist()


def test_any_byte_but_zero_is_uploaded_as_true(cuda):
    backend, mask = _backends.get(cuda), np.array([255, 0, 2, 1], np.uint8).view(bool)
    for values in (mask, mask[:1]):
        for uploaded in (backend.upload(values), backend.start_upload(values)()):
            counted = backend.download(backend.copy(uploaded, _dtypes.int64, (0,)))
            assert counted.tolist() == [1, 0, 1, 1][: len(values)]
