"""The one table of op cases, and how to run one.

A case is a function of a framework (ferrule or torch, which share their names) and some tensors.
Sizes are chosen to leave partial registers, tiles and blocks.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import ferrule
from pytest_leeway import assert_close


def normal(*shape):
    return lambda rng: rng.normal(size=shape)


def positive(*shape):
    return lambda rng: rng.uniform(0.5, 2, shape)


def distinct(*shape):
    """Apart from each other and from zero, so that finite differences cross no kink."""

    def make(rng):
        count = int(np.prod(shape))
        return (rng.permutation(count).reshape(shape) - count // 2 + 0.5) / 8

    return make


def integers(*shape, below=5):
    return lambda rng: rng.integers(below, size=shape)


def exactly(values):
    return lambda rng: np.array(values)


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable
    inputs: tuple[Callable, ...]
    smooth: bool  # finite differences apply at these inputs

    def draw(self, rng):
        """Floats are rounded to float32, so that every precision starts from the same values."""
        arrays = [np.asarray(make(rng)) for make in self.inputs]
        return [x.astype(np.float32) if x.dtype.kind == "f" else x for x in arrays]


def case(name, function, *inputs, smooth=True):
    return Case(name, function, inputs, smooth)


def method(name, *args, **kwargs):
    return lambda m, x: getattr(x, name)(*args, **kwargs)


def functional(name, *args, **kwargs):
    return lambda m, *tensors: getattr(m.nn.functional, name)(*tensors, *args, **kwargs)


def infix(name):
    return lambda m, a, b: getattr(operator, name)(a, b)


def conv(name, x, weight, **options):
    inputs = normal(*x), normal(*weight), normal(weight[0])
    return case(f"conv2d-{name}", functional("conv2d", **options), *inputs)


def pool(name, x, *options, smooth=True):
    return case(f"max_pool2d-{name}", functional("max_pool2d", *options), x, smooth=smooth)


def loss(name, logits, targets, smooth=True, **options):
    function = functional("cross_entropy", **options)
    return case(f"cross_entropy-{name}", function, logits, targets, smooth=smooth)


def in_place(name):
    return lambda m, a, b: getattr(a.clone(), name)(b)


def assign_to_slice(m, a, b):
    out = a * 2
    out[1:, ::2] = b
    return out


def write_seen_by_an_older_view(m, a, b):
    base = a + 1
    column = base[:, 1]
    base.T[1:].mul_(b)
    return column


def write_into_a_constant(m, a):
    out = m.zeros(3, 4, dtype=a.dtype, device=a.device)
    out.view(-1)[2:7] += a
    return out


def conv_then_view(m, x, weight):
    return m.nn.functional.conv2d(x, weight).view(len(x), -1)


def sgd(**options):
    def three_steps(m, start, *grads):
        parameter = start.detach().requires_grad_()
        optimizer = m.optim.SGD([parameter], lr=0.1, **options)
        for grad in grads:
            parameter.grad = grad.detach()
            optimizer.step()
        return parameter.detach()

    name = "-".join(["sgd", *options])
    return case(name, three_steps, *[normal(7, 11)] * 4, smooth=False)


NAN, INF = np.nan, np.inf
ARITHMETIC = ("add", "sub", "mul", "truediv")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")

# fmt: off
CASES = [
    *(case(op, infix(op), normal(3, 7), positive(3, 7)) for op in ARITHMETIC),
    *(case(f"{op}-broadcast", infix(op), normal(2, 1, 5), positive(3, 1)) for op in ARITHMETIC),
    *(case(f"{op}-int", infix(op), integers(9), exactly([3] * 9)) for op in ARITHMETIC),
    *(case(f"{op}-int", infix(op), integers(4, 6), integers(6)) for op in COMPARISONS),
    *(case(f"{op}-nan", infix(op), exactly([0, 1, 2, NAN]), exactly(1.0), smooth=False)
      for op in COMPARISONS),
    case("scalars", lambda m, x: (1 - x) * 2.5 + 3 / x - x / 4, positive(6)),
    case("mul-float-int", infix("mul"), normal(5), integers(5)),
    case("mul-by-mask", lambda m, x: x * (x > 0), distinct(9)),
    case("mul-same-tensor", lambda m, x: x * x, normal(5)),
    case("div-by-zero", lambda m, x: x.detach() / 0, exactly([-1.0, 0, 1]), smooth=False),
    case("add-empty", infix("add"), normal(0, 3), normal(3)),
    case("neg", lambda m, x: -x, normal(5)),
    case("neg-int", lambda m, x: -x, integers(5)),
    case("exp", method("exp"), normal(2, 9)),
    case("log", method("log"), positive(2, 9)),
    case("pow", lambda m, x: x**2 + x**-0.5, positive(7)),
    case("pow-negative-base", lambda m, x: x**3, normal(7)),
    case("pow-zero-at-zero", lambda m, x: x**0, exactly([0.0, 2.0])),
    case("relu", functional("relu"), distinct(3, 19)),
    case("relu-long", functional("relu"), distinct(5, 7001)),
    case("relu-no-dims", functional("relu"), exactly(2.0)),
    case("relu-special", functional("relu"), exactly([NAN, -INF, INF, 0]), smooth=False),

    case("view", lambda m, x: x.contiguous().view(4, -1), normal(2, 3, 4)),
    case("reshape-transposed", lambda m, x: x.transpose(0, -1).reshape(2, 12), normal(2, 3, 4)),
    case("flatten", method("flatten", 1, 2), normal(2, 3, 4, 2)),
    case("squeeze", lambda m, x: x.squeeze().unsqueeze(-1), normal(1, 3, 1, 2)),
    case("permute", method("permute", 2, 0, 1), normal(2, 3, 4)),
    case("expand", method("expand", 2, -1, 4), normal(3, 1)),
    case("index", lambda m, x: x[-1, None, ..., 1::2], normal(2, 3, 6)),
    case("index-one-element", lambda m, x: x[1, 2], normal(2, 3)),
    case("index-nothing", lambda m, x: x[5:2], normal(4, 3)),
    case("long", method("long"), exactly([-2.7, -0.2, 0.9, 3.5]), smooth=False),
    case("to-narrow-types", lambda m, x: x.to(m.uint8).to(m.int32).to(m.bool).long(), integers(9)),

    *(case(op, in_place(op), normal(3, 4), positive(4))
      for op in ("add_", "sub_", "mul_", "div_", "copy_")),
    case("relu_", lambda m, x: m.nn.functional.relu(x * 2, inplace=True), distinct(9)),
    case("fill_", lambda m, x: x.clone().fill_(3) + x.clone().zero_() + x, normal(4)),
    case("assign-to-slice", assign_to_slice, normal(3, 5), normal(3)),
    case("write-seen-by-an-older-view", write_seen_by_an_older_view, normal(3, 4), normal(3)),
    case("write-into-a-constant", write_into_a_constant, normal(5)),

    case("sum", method("sum"), normal(3, 5)),
    case("sum-long", method("sum"), positive(20_011)),
    case("sum-rows", method("sum", 0), positive(4201, 19)),
    case("sum-dims", method("sum", (-1, 0), keepdim=True), normal(3, 4, 5)),
    case("sum-no-dims", method("sum", 0), normal()),
    case("sum-empty", method("sum", 0), normal(0, 3)),
    case("sum-bool", lambda m, x: (x > 1).sum(1), integers(3, 300)),
    case("mean", method("mean", 1), normal(3, 5)),
    case("argmax", method("argmax", 1), normal(4, 700), smooth=False),
    case("argmax-flat", method("argmax"), normal(3, 4, 5), smooth=False),
    case("argmax-ties", method("argmax", 0, keepdim=True), integers(600, 3)),
    case("argmax-nan", method("argmax"), exactly([1, INF, NAN, NAN]), smooth=False),

    case("matmul", infix("matmul"), normal(5, 7), normal(7, 3)),
    case("matmul-tiles", infix("matmul"), normal(67, 33), normal(33, 211)),
    case("matmul-deep", infix("matmul"), normal(13, 4100), normal(4100, 9)),
    case("matmul-tall", infix("matmul"), normal(3301, 3), normal(3, 17)),
    case("matmul-batched", infix("matmul"), normal(2, 3, 4), normal(4, 5)),
    case("matmul-vector-matrix", infix("matmul"), normal(4), normal(4, 5)),
    case("matmul-matrix-vector", infix("matmul"), normal(3, 4), normal(4)),
    case("matmul-dot", infix("matmul"), normal(9), normal(9)),
    case("matmul-long-vector-matrix", infix("matmul"), normal(703), normal(703, 2101)),
    case("matmul-large-matrix-vector", infix("matmul"), normal(301, 703), normal(703)),
    case("matmul-no-depth", infix("matmul"), normal(3, 0), normal(0, 4)),
    case("linear", functional("linear"), normal(4, 6), normal(5, 6), normal(5)),
    case("linear-wide", functional("linear"), normal(26, 701), normal(333, 701), normal(333)),
    case("linear-one-row", functional("linear"), normal(1, 211), normal(403, 211), normal(403)),
    case("linear-one-output", functional("linear"), normal(13, 21), normal(1, 21), normal(1)),
    case("linear-no-bias", functional("linear"), normal(2, 3, 6), normal(5, 6)),
    case("linear-no-rows", functional("linear"), normal(0, 6), normal(5, 6), normal(5)),

    conv("plain", (2, 3, 6, 5), (4, 3, 3, 2)),
    conv("padded", (2, 2, 4, 5), (3, 2, 3, 3), padding=1),
    conv("mostly-padding", (1, 2, 2, 3), (3, 2, 2, 2), padding=(3, 4)),
    conv("strided", (2, 2, 8, 9), (3, 2, 3, 3), stride=(2, 3), padding=(1, 0)),
    conv("stride-beyond-kernel", (1, 2, 8, 8), (3, 2, 2, 1), stride=3),
    conv("dilated", (1, 3, 8, 9), (2, 3, 3, 2), dilation=(2, 3), padding=2),
    conv("one-channel-dilated", (2, 1, 7, 7), (3, 1, 2, 3), dilation=2),
    conv("1x1", (3, 37, 5, 4), (70, 37, 1, 1)),
    conv("whole-image", (3, 2, 4, 4), (5, 2, 4, 4)),
    conv("deep", (3, 41, 7, 7), (53, 41, 3, 3), padding=1),
    conv("one-large-image", (1, 5, 53, 47), (9, 5, 3, 3), padding=1),
    conv("unbatched", (2, 5, 5), (3, 2, 3, 3)),
    conv("no-images", (0, 2, 5, 5), (3, 2, 3, 3), padding=1),
    case("conv2d-no-bias", functional("conv2d"), normal(2, 2, 4, 4), normal(3, 2, 3, 3)),
    case("conv2d-then-view", lambda m, x, w: conv_then_view(m, x.contiguous(), w.contiguous()),
         normal(2, 2, 4, 4), normal(3, 2, 3, 3)),

    pool("plain", distinct(2, 3, 5, 6), 2),
    pool("overlapping", distinct(1, 5, 7, 6), 3, 2, 1),
    pool("dilated", distinct(1, 2, 9, 8), (2, 3), (1, 2), (1, 0), 2),
    pool("gaps", distinct(1, 2, 8, 8), 2, 3),
    pool("many-channels", distinct(5, 43, 14, 13), 3, 2, 1),
    pool("unbatched", distinct(2, 4, 4), 2),
    pool("no-images", distinct(0, 2, 4, 4), 2),
    pool("ties", lambda rng: rng.integers(2, size=(2, 9, 6, 6)) * 1.0, 3, 1, smooth=False),
    pool("nan", exactly([[[[1, NAN, 3, 4], [9, 2, 5, 6]]]]), 2, smooth=False),
    pool("all-minus-infinity", exactly([[[[-INF] * 3] * 3]]), 2, 2, 1, smooth=False),

    loss("mean", normal(6, 5), integers(6)),
    loss("sum", normal(6, 5), integers(6), reduction="sum"),
    loss("none", normal(6, 5), integers(6), reduction="none"),
    loss("many-classes", normal(37, 1003), integers(37, below=1003)),
    loss("one-class", normal(3, 1), integers(3, below=1)),
    loss("ignored", normal(4, 5), exactly([1, -100, 4, -100])),
    loss("ignored-class", normal(4, 5), exactly([1, 2, 4, 2]), ignore_index=2),
    loss("no-rows", normal(0, 5), integers(0), reduction="sum"),
    loss("huge", exactly([[1e8, 1e8]]), exactly([0]), smooth=False),
    loss("far-apart", exactly([[-300.0, 0, 80, -8]] * 2), exactly([0, 2]), smooth=False),
    loss("masked", exactly([[-INF, 1, 2]]), exactly([1]), smooth=False),
    loss("nan", exactly([[NAN, 1], [1, 2]]), exactly([1, 1]), reduction="none", smooth=False),

    sgd(),
    sgd(momentum=0.9),
    sgd(momentum=0.9, dampening=0.3, weight_decay=0.1),
    sgd(momentum=0.8, nesterov=True),
]
# fmt: on


def scattered(tensor, rng):
    """The same values with the dimensions in a random order, and perhaps gaps between elements."""
    order, steps = rng.permutation(tensor.ndim), rng.integers(1, 3, tensor.ndim)
    room = [int(tensor.shape[dim] * steps[dim] + steps[dim] - 1) for dim in order]
    filler = np.nan if tensor.dtype.kind == "f" else -1
    whole = ferrule.full(room, filler, dtype=tensor.dtype, device=tensor.device)
    key = tuple(slice(step - 1, None, step) for step in steps)
    return whole.permute(*np.argsort(order))[key].copy_(tensor).detach()


def leaves(framework, arrays, dtype, device="cpu", arrange=lambda tensor: tensor):
    def leaf(array):
        floating = array.dtype.kind == "f"
        tensor = framework.tensor(array.astype(dtype) if floating else array, device=device)
        return arrange(tensor).requires_grad_(floating)

    return [leaf(array) for array in arrays]


def run(function, arrays, dtype, framework=ferrule, device="cpu", arrange=lambda tensor: tensor):
    """The output and each input's gradient, as arrays by name."""
    inputs = leaves(framework, arrays, dtype, device, arrange)
    out = function(framework, *inputs)
    results = {"output": out.detach()}
    if out.requires_grad:
        # Unequal, exact in any precision, and alike for every framework.
        weights = np.random.default_rng(0).integers(-8, 9, tuple(out.shape)) / 8 + 1 / 16
        out.backward(arrange(framework.tensor(weights, dtype=out.dtype, device=device)))
        results |= {f"grad {i}": x.grad for i, x in enumerate(inputs) if x.grad is not None}
    return {name: tensor.cpu().numpy() for name, tensor in results.items()}


def assert_same(actual, expected, precision):
    """Rounding in a sum scales with its terms, for which the largest result stands in."""
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        assert (actual[name].shape, actual[name].dtype.kind) == (wanted.shape, wanted.dtype.kind)
        if np.array_equal(actual[name], wanted, equal_nan=True):
            continue
        assert wanted.dtype.kind == "f", f"{name}: {actual[name]} != {wanted}"
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        assert_close(actual[name], wanted, rtol=0, atol=precision * scale, equal_nan=True, msg=name)


FLOAT32 = 4e-6  # about 30 units in the last place
