"""The extension checks its arguments itself, whatever the Python above lets through."""

import numpy as np
import pytest

from ferrule import _native
from ferrule._layout import Window

KERNELS = _native.supported_kernels()[0]


def floats(*shape):
    return np.zeros(shape, np.float32)


def halves(*shape):
    return np.zeros(shape, np.float16)


WINDOW = Window((2, 2), (1, 1), (0, 0), (1, 1))
IMAGES, POOLED, TAPS = floats(2, 4, 4, 3), floats(2, 3, 3, 3), np.zeros((2, 3, 3, 3), np.int32)
FILTERS, MAPS = floats(5, 3, 2, 2), floats(2, 3, 3, 5)
PACKED_FILTERS = floats(KERNELS.conv2d_packed_size(FILTERS, WINDOW, 1, IMAGES.shape))
PACKED = floats(KERNELS.matmul_packed_size(floats(3, 4), 2))
MATRIX, BY_ROW, BY_COLUMN, LONGS = floats(2, 3), floats(2), floats(3), np.zeros(2, np.int64)
STATES, THIRDS, GATES, RECURRENT = floats(5, 2, 3), floats(5, 2, 9), floats(5, 2, 12), floats(12, 3)
INT8S = np.zeros((4, 3), np.int8)
PACKED_INT8S = np.zeros(KERNELS.matmul_int8_packed_size(INT8S), np.int8)
QUERY, KEY, VALUE = floats(3, 4, 5, 2), floats(3, 2, 6, 2), floats(3, 2, 6, 7)
ATTENDED, PEAKS = floats(3, 4, 5, 7), floats(3, 4, 5)

POINT = Window((1, 1), (1, 1), (0, 0), (1, 1))

# fmt: off
GOOD_CALLS = {
    "matmul": (MATRIX, floats(3, 4), floats(4), floats(2, 4), "elu", (), PACKED,
               floats(2, 4)),
    "bmm": (floats(2, 3, 4, 5), floats(2, 3, 5, 6), floats(2, 3, 4, 6)),
    "map_halves": ("add", halves(2, 3), MATRIX, halves(2, 3)),
    "matmul_half": (halves(2, 3), halves(3, 4), halves(4), halves(2, 4)),
    "matmul_int8": (MATRIX, INT8S, floats(4), floats(4), floats(2, 4), "relu", (), PACKED_INT8S,
                    floats(2, 4)),
    "take_rows_int8": (INT8S, floats(4), LONGS, True, MATRIX),
    "attention": (QUERY, KEY, VALUE, floats(3, 1, 5, 6), LONGS[:1], 0.5, True, 0.1, ATTENDED, PEAKS,
                  PEAKS),
    "attention_backward": (ATTENDED, QUERY, KEY, VALUE, floats(1, 4, 5, 6), LONGS[:1], ATTENDED,
                           PEAKS, PEAKS, 0.5, True, 0.1, QUERY, KEY, VALUE),
    "lstm": (GATES, MATRIX, MATRIX, RECURRENT, LONGS, False, STATES, STATES, GATES),
    "lstm_backward": (STATES, MATRIX, RECURRENT, STATES, GATES, LONGS, True, GATES, MATRIX, MATRIX),
    "gru": (THIRDS, MATRIX, floats(9, 3), floats(9), LONGS, False, STATES, GATES),
    "gru_backward": (STATES, STATES, floats(9, 3), GATES, LONGS, True, THIRDS, THIRDS, MATRIX),
    "conv2d": (IMAGES, FILTERS, floats(5), WINDOW, 1, MAPS, "relu", (), PACKED_FILTERS, MAPS),
    "conv2d_chain": (IMAGES, [(FILTERS, None, WINDOW, 1, MAPS, None, (), PACKED_FILTERS),
                              (floats(5, 1, 1, 1), floats(5), POINT, 5, None, "relu", (), None)],
                     None,                     MAPS),
    "conv2d_input_grad": (MAPS, FILTERS, WINDOW, 1, IMAGES),
    "conv2d_weight_grad": (MAPS, IMAGES, WINDOW, 1, FILTERS),
    "max_pool2d": (IMAGES, WINDOW, POOLED, TAPS),
    "max_pool2d_backward": (POOLED, TAPS, WINDOW, IMAGES),
    "sum_pool2d": (IMAGES, WINDOW, POOLED),
    "sum_pool2d_backward": (POOLED, WINDOW, IMAGES),
    "map": ("add", MATRIX, MATRIX, MATRIX),
    "activate": ("elu_backward", MATRIX, MATRIX, 1, 1, 1, MATRIX),
    "chain": ((MATRIX, BY_COLUMN), (2.0,), (("mul", 0, 1, ()), ("add", 3, 2, ())), MATRIX),
    "reduce": ("maximum", STATES, 2, 3, floats(5, 3)),
    "squared_gaps": (MATRIX, MATRIX, BY_ROW),
    "softmax_columns": (STATES, 2, 3, True, STATES),
    "argmax": (MATRIX, 3, LONGS),
    "scan": ("mul", STATES, 2, 3, STATES),
    "search_rows": (floats(2, 1), MATRIX, True, np.zeros((2, 3), np.int64)),
    "convert": (MATRIX, np.zeros((2, 3), np.int8)),
    "combine": ("lt", MATRIX, MATRIX, MATRIX > 0),
    "fold_index": (LONGS, 1, LONGS),
    "triangle": (STATES, 0, True, floats(5, 2, 3)),
    "sort_rows": (MATRIX, True, MATRIX, np.zeros((2, 3), np.int64)),
    "gather": (floats(1, 3), 0, np.zeros((2, 3), np.int64), True, "index", MATRIX),
    "scatter": (MATRIX, 0, np.zeros((2, 3), np.int64), True, True, "index", floats(1, 3)),
    "choose": (MATRIX > 0, MATRIX, MATRIX, MATRIX),
    "dropout": (BY_ROW, 0.5, 7, BY_ROW),
    "sgd": (*[[MATRIX, BY_ROW]] * 3, 0.1, 0.9, 0, 0, False),
    "adam": (*[[MATRIX, BY_ROW]] * 4, 0.1, 0.9, 0.9, 1e-8, 0, False, 1),
    "rmsprop": (*[[MATRIX, BY_ROW]] * 5, 0.1, 0.9, 0.1, 1e-8, 0, 0.9),
    "sgd_rows": (floats(1, 3), LONGS, MATRIX, 0.1),
    "adagrad_rows": (floats(4, 3), LONGS, MATRIX, floats(4, 3), 0.1, 1e-8),
    "adam_rows": (floats(4, 3), LONGS, MATRIX, floats(4, 3), floats(4, 3), 0.1, 0.9, 0.9, 1e-8, 1),
    "take_rows": (floats(1, 3), LONGS, MATRIX),
    "sparse_matmul": (BY_ROW, np.array([0, 1, 2]), True, LONGS, floats(1, 3), MATRIX),
    "add_rows": (MATRIX, LONGS, floats(1, 3)),
    "blend_rows": (floats(5, 1, 3), np.zeros((2, 3), np.int64), MATRIX, STATES),
    "blend_rows_backward": (STATES, np.zeros((2, 3), np.int64), MATRIX, floats(5, 1, 3)),
    "moments": (floats(1, 3), BY_COLUMN, BY_COLUMN),
    "batch_norm": (MATRIX, *[BY_COLUMN] * 4, 1, MATRIX, True, MATRIX),
    "batch_norm_backward": (MATRIX, MATRIX, *[BY_COLUMN] * 3, 1, True, MATRIX, MATRIX,
                            BY_COLUMN, BY_COLUMN),
    "layer_norm": (MATRIX, BY_COLUMN, BY_COLUMN, 1, MATRIX, BY_ROW, BY_ROW),
    "layer_norm_backward": (MATRIX, MATRIX, BY_ROW, BY_ROW, BY_COLUMN, MATRIX, MATRIX),
    "group_norm": (STATES, BY_COLUMN, BY_COLUMN, 1, STATES, floats(5, 3), floats(5, 3)),
    "group_norm_backward": (STATES, STATES, floats(5, 3), floats(5, 3), BY_COLUMN, STATES, MATRIX),
    "softmax": (MATRIX, True, MATRIX),
    "softmax_backward": (MATRIX, MATRIX, True, MATRIX),
    "cross_entropy": (MATRIX, LONGS, -1, BY_ROW, MATRIX),
    "cross_entropy_backward": (BY_ROW, MATRIX, LONGS, -1, MATRIX),
}
# fmt: on


def spoiled(argument):
    if isinstance(argument, Window):
        for field in Window._fields:
            for value in (-1, 2**31 - 1):
                yield argument._replace(**{field: (value, value)})
    elif isinstance(argument, list):
        yield argument[:1] if isinstance(argument[0], np.ndarray) else []
        yield argument[::-1]
    elif isinstance(argument, str) and argument != "index":  # That one is only for messages.
        yield "unknown"
    elif isinstance(argument, np.ndarray):
        yield np.zeros(argument.shape, np.uint32)
        for axis in np.flatnonzero(np.array(argument.shape) > 1):
            yield np.ascontiguousarray(np.delete(argument, 0, axis))


def test_the_table_has_each_kernel_whose_arguments_must_fit():
    others = {name for name in dir(KERNELS) if name[0] != "_" and "pack" not in name} - {
        *GOOD_CALLS
    }
    assert others == {"name", "sum_of_squares", "are_within", "arange"}


@pytest.mark.parametrize("name", GOOD_CALLS)
def test_any_argument_that_does_not_fit_the_others_is_refused(name):
    kernel, good = getattr(KERNELS, name), GOOD_CALLS[name]
    kernel(*good)
    for position, argument in enumerate(good):
        for bad in spoiled(argument):
            with pytest.raises((ValueError, TypeError)):
                kernel(*good[:position], bad, *good[position + 1 :])


def test_packing_needs_a_buffer_of_the_right_size():
    with pytest.raises(ValueError, match="sizes do not match"):
        KERNELS.matmul_pack(floats(3, 4), 2, PACKED[1:])
    with pytest.raises(ValueError, match="sizes do not match"):
        KERNELS.conv2d_pack(FILTERS, WINDOW, 1, IMAGES.shape, PACKED_FILTERS[1:])


@pytest.mark.parametrize("groups", [0, -1, 2])
def test_groups_must_divide_the_channels(groups):
    with pytest.raises(ValueError, match="groups"):
        KERNELS.conv2d_input_grad(MAPS, FILTERS, WINDOW, groups, IMAGES)


@pytest.mark.parametrize("row", [-1, 1])
def test_rows_are_added_only_within_the_table(row):
    with pytest.raises(IndexError):
        KERNELS.add_rows(MATRIX, np.array([0, row]), floats(1, 3))


@pytest.mark.parametrize("row", [-1, 3])
def test_sparse_kernels_reach_only_rows_that_exist(row):
    index, table = np.array([0, row]), floats(2, 3)
    for kernel, *arguments in (
        (KERNELS.take_rows, table, index, MATRIX),
        (KERNELS.sgd_rows, table, index, MATRIX, 0.1),
        (KERNELS.sparse_matmul, BY_ROW, index, False, LONGS, table, MATRIX),
        (KERNELS.sparse_matmul, BY_ROW, LONGS, False, index, table, MATRIX),
        (KERNELS.sparse_matmul, BY_ROW, np.array([0, row, 2]), True, LONGS, table, MATRIX),
        (KERNELS.sparse_matmul, BY_ROW, np.array([0, 1, 2]), True, index, table, MATRIX),
    ):
        with pytest.raises(IndexError):
            kernel(*arguments)


@pytest.mark.parametrize("name", ["blend_rows", "blend_rows_backward"])
@pytest.mark.parametrize("row", [-1, 2])
def test_only_rows_that_exist_are_blended(name, row):
    with pytest.raises(IndexError):
        getattr(KERNELS, name)(STATES, np.full((2, 3), row), MATRIX, STATES)
