"""Operators against ONNX Runtime, in the corners that the onnx package's tests leave out."""

import random

import numpy as np
import pytest
from onnx_support import assert_same, in_ferrule, in_runtime, normal, onnx, parsed, single

import ferrule
from ferrule.onnx import UnsupportedError, load
from ferrule.onnx._operators import OPERATORS
from ferrule.onnx._types import CODES

ROUNDS = 60


def ints(*values):
    return np.array(values, np.int64)


def agrees(op, arrays, **options):
    model, given = single(op, arrays, **options), [x for x in arrays if x is not None]
    try:
        assert_same(in_ferrule(load(model), given), in_runtime(model, given), 2e-5)
    except Exception as error:
        error.add_note(f"{op} of {[x if x.size < 9 else x.shape for x in given]}, {options}")
        raise


def window(draw, dilated=True):
    """Random attributes, and the spatial sizes of an input."""
    kernel = [draw.randint(1, 3) for _ in range(draw.randint(1, 3))]
    attributes = {"kernel_shape": kernel, "strides": [draw.randint(1, 3) for _ in kernel]}
    if draw.random() < 0.3:
        attributes["auto_pad"] = draw.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
        attributes["strides"] = list(map(min, attributes["strides"], kernel))
    else:
        attributes["pads"] = [draw.randrange(size) for size in kernel * 2]
        if dilated:
            attributes["dilations"] = [draw.randint(1, 2) for _ in kernel]
    return attributes, [draw.randint(5, 8) for _ in kernel]


def convolution(draw):
    (attributes, sizes), group = window(draw), draw.randint(1, 2)
    arrays = [normal(2, 4, *sizes), normal(6, 4 // group, *attributes["kernel_shape"]), normal(6)]
    agrees("Conv", arrays[: draw.randint(2, 3)], group=group, **attributes)


def transposed_convolution(draw):
    (attributes, sizes), group = window(draw), draw.randint(1, 2)
    if "pads" in attributes:
        attributes["output_padding"] = list(map(draw.randrange, attributes["strides"]))
    arrays = [normal(2, 4, *sizes), normal(4, 6 // group, *attributes["kernel_shape"]), normal(6)]
    agrees("ConvTranspose", arrays[: draw.randint(2, 3)], group=group, **attributes)


def pooling(draw):
    op, with_padding = draw.choice(["MaxPool", "AveragePool", "LpPool"]), draw.randint(0, 1)
    attributes, sizes = window(draw, dilated=not with_padding)
    if "pads" in attributes:
        attributes["ceil_mode"] = draw.randint(0, 1)
    if op == "AveragePool":
        attributes["count_include_pad"] = with_padding
    if op == "MaxPool" and len(sizes) < 3:
        attributes |= {"outputs": 2, "storage_order": draw.randint(0, 1)}
    agrees(op, [normal(2, 3, *sizes)], opset=22, **attributes)


def resizing(draw):
    hows = [
        "half_pixel",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "half_pixel_symmetric",
    ]
    attributes = {
        "mode": draw.choice(["nearest", "linear", "cubic"]),
        "coordinate_transformation_mode": draw.choice(hows),
        "nearest_mode": draw.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    }
    scales = np.float32([1, 1, *draw.choices([0.5, 0.75, 1, 1.5, 2, 4], k=2)])
    sizes = ints(2, 3, *draw.choices([2, 4, 8, 16], k=2))
    target = draw.choice([[scales], [None, sizes]])
    agrees("Resize", [normal(2, 3, 5, 9), None, *target], **attributes)


def resizing_by_inexact_scales(draw):
    """The last bit of a place decides which element is the nearest."""
    hows = ["half_pixel", "asymmetric", "align_corners", "half_pixel_symmetric"]
    attributes = {
        "coordinate_transformation_mode": draw.choice(hows),
        "nearest_mode": draw.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    }
    scales = np.float32([2, draw.choice([1 / 3, 0.6, 0.7, 1.1, 1.2, 1.7, 7 / 3])])
    target = draw.choice([[scales], [None, ints(2, draw.randint(1, 300))]])
    agrees("Resize", [normal(1, draw.randint(3, 300)), None, *target], **attributes)


def slicing(draw):
    starts, ends = (ints(*draw.choices([*range(-7, 8), -(2**63), 2**62], k=2)) for _ in "se")
    steps = ints(*draw.choices([-3, -1, 1, 2, 2**40], k=2))
    agrees("Slice", [normal(5, 2, 4), starts, ends, ints(-1, 0), steps])


def padding(draw):
    pads, mode = (
        ints(*draw.choices(range(-1, 3), k=4)),
        draw.choice(["constant", "reflect", "edge"]),
    )
    agrees("Pad", [normal(2, 5, 6), pads, np.array(3, np.float32), ints(2, -2)], mode=mode)


def recurrence(draw):
    op, gates = draw.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction = draw.choice(["forward", "reverse", "bidirectional"])
    ways, states = 1 + (direction == "bidirectional"), 1 + (op == "LSTM")
    optional = [normal(ways, 4 * gates), np.int32([4, draw.randint(0, 1), 2])]
    optional += [normal(ways, 3, 2, seed=seed) for seed in range(states)]
    arrays = [normal(4, 3, 5), normal(ways, 2 * gates, 5), normal(ways, 2 * gates, 2)]
    arrays += [draw.choice([x, None]) for x in optional]
    more = {"linear_before_reset": draw.randint(0, 1)} if op == "GRU" else {}
    agrees(op, arrays, outputs=1 + states, direction=direction, hidden_size=2, **more)


def reduction(draw):
    op = draw.choice([name for name in OPERATORS if name.startswith("Reduce")])
    axes = ints(*draw.sample([0, -2, 2], draw.randint(0, 3)))
    agrees(op, [np.abs(normal(2, 3, 4)), axes], keepdims=draw.randint(0, 1))


@pytest.mark.parametrize(
    "trial",
    [
        convolution,
        transposed_convolution,
        pooling,
        resizing,
        resizing_by_inexact_scales,
        slicing,
        padding,
        recurrence,
        reduction,
    ],
)
def test_random_settings(trial):
    for seed in range(ROUNDS):
        trial(random.Random(seed))


X = normal(2, 4, 3, 3)


@pytest.mark.parametrize(
    ("op", "arrays", "options"),
    [
        ("Softmax", [X], {"opset": 11}),
        ("LogSoftmax", [X], {"opset": 12, "axis": -2}),
        ("Hardmax", [X], {"opset": 11, "axis": 2}),
        ("Split", [X], {"opset": 11, "axis": 1, "split": [1, 3], "outputs": 2}),
        ("Squeeze", [X[:1, :1]], {"opset": 11, "axes": [-3]}),
        ("Unsqueeze", [X], {"opset": 11, "axes": [-1, 0]}),
        ("ReduceSum", [X], {"opset": 11, "axes": [1, -1]}),
        ("Clip", [X], {"opset": 9, "min": -0.5}),
        ("Pad", [X], {"opset": 9, "pads": [0, 0, 1, 0, 0, 0, 0, 2], "value": 2.0}),
        ("Slice", [X], {"opset": 9, "starts": [1], "ends": [-1], "axes": [1]}),
        ("TopK", [X], {"opset": 9, "k": 2, "outputs": 2}),
        ("Shrink", [X], {"opset": 11, "lambd": 0.3}),
        ("Shrink", [ints(-7, -1, 0, 1, 2, 5)], {"bias": 0.3, "lambd": 1.5}),
        ("Shrink", [np.uint8([0, 1, 5])], {"bias": 0.3}),
        ("GroupNormalization", [X, normal(2), normal(2, seed=1)], {"opset": 18, "num_groups": 2}),
        ("ThresholdedRelu", [X], {"opset": 11}),
        ("Softsign", [X], {"opset": 11}),
        ("MeanVarianceNormalization", [X], {"opset": 11}),
        ("MeanVarianceNormalization", [X], {"opset": 18}),
        ("LRN", [X], {"size": 3, "alpha": 0.5}),
        ("InstanceNormalization", [X[:, :, :1, :1], normal(4), normal(4, seed=1)], {}),
        ("Gather", [normal(4, 3), ints(-4, 3, -1)], {}),
        ("GatherND", [X, ints(-1, 2, 0, -3).reshape(2, 1, 2)], {"batch_dims": 1}),
        ("Range", [np.array(x, np.float32) for x in (0, 0.3, 0.1)], {}),
        ("Div", [ints(-7, 7, 2**62 + 1), ints(2, -2, 1)], {}),
        ("ReduceMean", [ints(-7, 2)], {}),
        ("Einsum", [X, X], {"equation": "a...ij, a...jk"}),
    ],
)
def test_older_opsets_and_corners(op, arrays, options):
    agrees(op, arrays, **options)


@pytest.mark.parametrize(
    ("op", "more", "options", "expected"),
    [
        ("MaxPool", [], {"auto_pad": "SAME_UPPER", "dilations": [2]}, [2, 3, 4, 5, 4]),
        ("MaxPool", [], {"auto_pad": "VALID", "ceil_mode": 1, "strides": [2]}, [2, 4]),
        ("MaxPool", [], {"auto_pad": "SAME_UPPER", "strides": [5]}, [2]),
        (
            "Resize",
            [None, np.float32([1, 1, 1.125])],
            {"mode": "linear"},
            [1, 11 / 6, 49 / 18, 65 / 18, 4.5],
        ),
    ],
)
def test_where_onnx_runtime_departs_from_the_specification_it_does_not(op, more, options, expected):
    arrays = [np.float32([[[1, 2, 3, 4, 5]]]), *more]
    window = {"kernel_shape": [2]} if op == "MaxPool" else {}
    module = load(single(op, arrays, **window, **options))
    (out,) = in_ferrule(module, [x for x in arrays if x is not None])
    assert out.ravel().tolist() == pytest.approx(expected)


def samples(dtype):
    """Arguments of this dtype for each operator that takes more than floats."""
    x = np.array([1, 2, 1, 1, 2, 1, 1, 2]).reshape(2, 1, 2, 2).astype(dtype)
    row, zeros = x.ravel()[:2], np.zeros(x.shape, np.int64)
    unary = """Abs ArgMax ArgMin BitwiseNot Erf Flatten Identity IsNaN Neg NonZero Relu Sign Squeeze
        Transpose Trilu Hardmax LogSoftmax Softmax Softplus Gelu HardSwish GlobalAveragePool"""
    binary = """Add BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
        LessOrEqual MatMul Max Mean Min Mul Pow PRelu Sub Sum"""
    yield from ((op, [x], {}) for op in OPERATORS if op in unary.split() or op.startswith("Reduce"))
    yield from ((op, [x, x], {}) for op in binary.split())
    yield from ((op, [x, ints(1, -1)], {}) for op in ("Gather", "GatherND"))
    yield from ((op, [x, np.array(0)], {"exclusive": 1}) for op in ("CumSum", "CumProd"))
    yield from [
        ("BitShift", [x, x], {"direction": "LEFT"}),
        ("Clip", [x, row[0], row[0]], {}),
        ("Einsum", [x, x], {"equation": "...ij,...jk"}),
        ("EyeLike", [x[0, 0]], {}),
        ("GatherElements", [x, zeros], {}),
        ("MaxPool", [x], {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ("Mod", [x, x[::-1]], {"fmod": 1}),
        ("Pad", [x, ints(*[1] * 8), row[0]], {}),
        ("Pad", [x, ints(*[1] * 8)], {"mode": "edge"}),
        ("Range", [row[0], row[1], row[0]], {}),
        ("Resize", [x, None, np.float32([1, 1, 2, 2])], {}),
        ("Resize", [x, None, np.float32([1, 1, 2, 2])], {"mode": "linear"}),
        ("ScatterElements", [x, zeros, x], {"reduction": "add"}),
        ("ScatterND", [x, ints(1, 1)[:, None], x], {"reduction": "add"}),
        ("Slice", [x, ints(-1), ints(-9), ints(0), ints(-1)], {}),
        ("Tile", [x, ints(1, 2, 1, 2)], {}),
        ("TopK", [x, ints(1)], {"outputs": 2}),
    ]


@pytest.mark.parametrize("dtype", CODES, ids=str)
def test_each_dtype_that_onnx_allows_is_computed_or_refused_at_load(dtype):
    """ONNX Runtime lacks many of these, so the oracle is ONNX's own evaluator."""
    evaluator = pytest.importorskip("onnx.reference").ReferenceEvaluator
    name, refused = f"tensor({onnx.TensorProto.DataType.Name(CODES[dtype]).lower()})", set()
    for op, arrays, options in samples(dtype):
        if name not in onnx.defs.get_schema(op, 26).inputs[0].types:
            continue
        model = single(op, arrays, 26, **options)
        feeds = {f"x{at}": x for at, x in enumerate(arrays) if x is not None}
        try:
            ours = in_ferrule(load(model), feeds.values())
        except UnsupportedError:
            refused.add(op)
            continue
        assert ours[0].dtype == load(model).outputs[0].dtype, op
        if not op.startswith({"f": (), "b": "Resize"}.get(dtype.kind, "ReduceLog")):  # It fails.
            theirs = evaluator(model).run(None, feeds)
            np.testing.assert_allclose(*np.float64([ours[0], theirs[0]]), rtol=2e-3, err_msg=op)
    assert refused <= (set() if dtype.kind == "f" else {"Einsum", "MatMul", "Resize"})


def test_a_log_of_a_sum_of_powers_stays_finite_and_has_its_gradient():
    text = "(float[3] x) => (float[1] y) { e = Exp(x) sum = ReduceSum(e) y = Log(sum) }"
    x = ferrule.tensor([200.0, 200.0, 0.0], requires_grad=True)
    (y := load(parsed(text))(x)).backward()
    assert y.item() == pytest.approx(200 + np.log(2))
    assert x.grad.tolist() == pytest.approx([0.5, 0.5, 0])


def test_a_loop_reads_outer_values_and_stops_on_its_condition():
    model = parsed(
        """(float[2] x, float limit) => (float[2] last, float[?] sums) {
            go = Constant<value = bool {1}>()
            last, sums = Loop("", go, x) <body = step (int64 i, bool on, float[2] v)
                => (bool more, float[2] next, float sum) {
                next = Mul(v, rate)
                sum = ReduceSum<keepdims = 0>(next)
                more = Less(sum, limit)
            }>
        }""",
        rate=np.float32([2, 3]),
    )
    arrays = [np.float32([1, 1]), np.array(50, np.float32)]
    assert_same(in_ferrule(load(model), arrays), in_runtime(model, arrays))


def test_the_models_own_functions_are_expanded():
    model = parsed(
        "(float[N] x) => (float[N] y) { h = mine.Leak<slope = 0.5>(x) y = mine.Leak(h) }",
        functions="""<domain: "mine", opset_import: ["": 18]>
            Leak <slope: float = 0.25> (a) => (b) {
                h = Neg(a)
                b = LeakyRelu<alpha: float = @slope>(h)
            }""",
    )
    assert in_ferrule(load(model), [np.float32([4, -4])])[0].tolist() == [2, -1]
