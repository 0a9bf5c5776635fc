"""Corners where a program must get PyTorch's result or an error, and never another result.

Each runs under PyTorch too, where that is installed, which checks what is expected here.
"""

import copy
from math import inf, nan

import numpy as np
import pytest

import ferrule
from ferrule.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def each(table):
    return pytest.mark.parametrize(("program", "expected"), table.values(), ids=table)


def described(x):
    """A tensor as its values and the name of its dtype."""
    return x.tolist(), str(x.dtype).removeprefix("torch.")


def half(m, *values):
    return m.tensor(values, dtype=m.float16)


def gradient(m, function, values):
    x = m.tensor(values, requires_grad=True)
    function(x).backward()
    return x.grad


def under_autocast(m, function):
    with m.autocast("cpu"):
        return function()


def packed(m):
    padded = m.arange(6.0).reshape(3, 2)
    return m.nn.utils.rnn.pack_padded_sequence(padded, [1, 3], enforce_sorted=False)


RESULTS = {
    "NumPy's doubles in a list": (
        lambda m: m.tensor([np.float64(1700000001), 2.0]),
        ([1700000001, 2], "float64"),
    ),
    "arrays in a list": (lambda m: m.tensor([np.ones(1, "e")] * 2), ([[1], [1]], "float16")),
    "tensors in a list": (lambda m: m.tensor([m.ones(1).double()] * 2), ([1, 1], "float64")),
    "a large integer beside a float": (
        lambda m: m.tensor([2**60 + 1, 0.5], dtype=m.int64),
        ([2**60 + 1, 0], "int64"),
    ),
    "log2 of powers of 2": (
        lambda m: m.tensor([2.0**n for n in range(-60, 60)]).log2(),
        (list(range(-60, 60)), "float32"),
    ),
    "log10 of powers of 10": (
        lambda m: m.tensor([10**n for n in range(16)]).double().log10(),
        (list(range(16)), "float64"),
    ),
    "lerp to the end": (lambda m: m.tensor([1e8]).lerp(m.ones(1), 1.0), ([1], "float32")),
    "lerp by a tensor": (lambda m: m.tensor([1e8]).lerp(m.ones(1), m.ones(1)), ([1], "float32")),
    "lerp across float16": (lambda m: half(m, -6e4).lerp(half(m, 6e4), 0.5), ([0], "float16")),
    "addcmul in float16": (
        lambda m: half(m, 1).addcmul(half(m, 512), half(m, 512), value=2**-10),
        ([257], "float16"),
    ),
    "float16 times a wider scalar": (
        lambda m: half(m, 2**-10) * m.tensor(2.0**17),
        ([128], "float16"),
    ),
    "float16 over a wider scalar": (
        lambda m: half(m, 2**14) / m.tensor(2.0**17),
        ([0.125], "float16"),
    ),
    "any of no dimensions": (lambda m: m.tensor([0, 2]).any(()), ([False, True], "bool")),
    "bincount of integer weights": (
        lambda m: m.tensor([1, 1]).bincount(m.tensor([100, 100], dtype=m.int8)),
        ([0, 200], "float64"),
    ),
    "index_fill from the end": (
        lambda m: m.zeros(2).index_fill(0, m.tensor([-1]), 1),
        ([0, 1], "float32"),
    ),
    "gradient of a tied median": (
        lambda m: gradient(m, m.median, [1.0, 2, 2, 5]),
        ([0, 0.5, 0.5, 0], "float32"),
    ),
    "gradient of a small norm at 0": (
        lambda m: gradient(m, lambda x: x.norm(0.5), [0.0, 1]),
        ([0, 1], "float32"),
    ),
    "large products under autocast": (
        lambda m: under_autocast(m, lambda: m.full((1, 4), 256.0) @ m.full((4, 1), 256.0)),
        ([[2**18]], "bfloat16"),
    ),
    "dot under autocast": (
        lambda m: under_autocast(m, lambda: m.tensor([257.0]).dot(m.ones(1))),
        (257, "float32"),
    ),
    "prod under autocast": (
        lambda m: under_autocast(m, m.tensor([17.0, 17]).bfloat16().prod),
        (289, "float32"),
    ),
    "softmax of a matrix with no dim": (
        lambda m: m.nn.Softmax()(m.zeros(1, 2)),
        ([[0.5, 0.5]], "float32"),
    ),
    "softmax of a sequence with no dim": (
        lambda m: m.nn.functional.log_softmax(m.zeros(1, 2, 1)),
        ([[[0], [0]]], "float32"),
    ),
    "a shape as sizes": (
        lambda m: m.Tensor(m.ones(3, 1, 2).shape[1:]).fill_(m.ones(2, 3, 4).shape[1:].numel()),
        ([[12, 12]], "float32"),
    ),
    "a quantile with NaN": (
        lambda m: m.tensor([[1, nan, 0], [1, 2, 0]]).quantile(0.25, 1).nan_to_num(9),
        ([9, 0.5], "float32"),
    ),
    "NaN replaced by default, and by a negative zero": (
        lambda m: 1 / m.cat([m.tensor([nan]).nan_to_num(x) for x in (None, -0.0)]),
        ([inf, -inf], "float32"),
    ),
    "a search for NaN and infinity": (
        lambda m: m.searchsorted(m.tensor([0, inf]), m.tensor([nan, inf, -inf]), out_int32=True),
        ([2, 1, 0], "int32"),
    ),
    "a histogram of one value": (lambda m: m.ones(2).histc(3), ([0, 2, 0], "float32")),
    "a mean of integers": (
        lambda m: m.tensor([-2]).scatter_reduce_(0, m.tensor([0]), m.tensor([-1]), "mean"),
        ([-2], "int64"),
    ),
    "gradient of tied maxima": (
        lambda m: gradient(
            m, lambda x: x[:1].scatter_reduce(0, m.tensor([0, 0]), x[1:], "amax"), [2.0, 2, 1]
        ),
        ([0.5, 0.5, 0], "float32"),
    ),
    "packed data": (lambda m: packed(m).data, ([1, 0, 3, 5], "float32")),
    "packed batch sizes": (lambda m: packed(m).batch_sizes, ([2, 1, 1], "int64")),
}


@each(RESULTS)
def test_the_result_is_pytorchs(m, program, expected):
    assert described(program(m)) == expected


def last(m):
    return m.tensor([-1])


ERRORS = {
    "gather": (lambda m: m.ones(2).gather(0, last(m)), "-1 is out of range"),
    "scatter": (lambda m: m.ones(2).scatter(0, last(m), 0), "-1 is out of range"),
    "scatter_add": (lambda m: m.ones(2).scatter_add(0, last(m), m.ones(1)), "-1 is out of range"),
    "index_select": (lambda m: m.ones(2).index_select(0, last(m)), "-1 is out of range"),
    "index_add": (lambda m: m.ones(2).index_add(0, last(m), m.ones(1)), "-1 is out of range"),
    "index_copy": (lambda m: m.ones(2).index_copy(0, last(m), m.ones(1)), "-1 is out of range"),
    "// a tensor": (lambda m: m.tensor([7]) // m.tensor([0]), "divided by zero"),
    "// a number": (lambda m: m.tensor([7]) // 0, "divided by zero"),
    "%": (lambda m: 7 % m.tensor([1, 0]), "divided by zero"),
    "fmod": (lambda m: m.tensor([7]).fmod(0), "divided by zero"),
    "div": (lambda m: m.tensor([7]).div(0, rounding_mode="trunc"), "divided by zero"),
    "a negative power": (lambda m: m.tensor([7]) ** -1, "cannot hold a power of -1"),
    "a target of 255": (
        lambda m: m.nn.functional.binary_cross_entropy(m.tensor([0.5]), m.tensor([255.0])),
        "targets must be from 0 to 1, got 255",
    ),
    "a negative std": (lambda m: m.normal(m.ones(1), -m.ones(1)), "std cannot be negative"),
    "full": (lambda m: m.full((2,), 1e9, dtype=m.float16), "out of range for float16"),
    "fill_": (lambda m: half(m, 0, 0).fill_(1e9), "out of range for float16"),
    "masked_fill": (
        lambda m: half(m, 0).masked_fill(m.tensor([True]), -1e9),
        "out of range for float16",
    ),
    "pad": (
        lambda m: m.nn.functional.pad(half(m, 0), (1, 1), value=1e9),
        "out of range for float16",
    ),
    "300 as a byte": (lambda m: m.tensor([300], dtype=m.uint8), "300 out of bounds"),
    "NaN as an integer": (lambda m: m.tensor([nan], dtype=m.int64), "NaN"),
    "None as a float": (lambda m: m.tensor([None], dtype=m.float32), "got NoneType"),
    "vectors in a list": (lambda m: m.tensor([m.ones(2)]), "stack"),
    "integers by halves": (lambda m: m.arange(0, 2, 0.5, dtype=m.int64), "steps of 0.5"),
}


@each(ERRORS)
def test_what_pytorch_refuses_is_refused(m, program, expected):
    with pytest.raises(Exception, match=expected if m is ferrule else None):
        program(m)


REFUSED = {
    "a uint8 tensor": (lambda x: x[ferrule.tensor([1, 0], dtype=ferrule.uint8)], "uint8 is a mask"),
    "a uint8 array": (lambda x: x[np.uint8([1, 0])], "uint8 is a mask"),
    "a list of lists": (lambda x: x[[[0, 1], [1, 0]]], "give a tuple or a tensor"),
    "a list of tensors": (lambda x: x[list(ferrule.arange(2))], "give a tuple or a tensor"),
}


@each(REFUSED)
def test_an_index_that_pytorch_and_numpy_read_differently_is_refused(program, expected):
    with pytest.raises(IndexError, match=expected):
        program(ferrule.eye(2))


def test_a_packed_sequence_cannot_be_taken_for_pytorchs_tuple():
    with pytest.raises(TypeError, match="not subscriptable"):
        packed(ferrule)[0]


@pytest.mark.parametrize(
    ("function", "error"),
    [(lambda x, i: x.gather(0, i - 1), IndexError), (lambda x, i: x * (7 // i), ZeroDivisionError)],
)
def test_values_are_checked_on_each_device_and_in_a_graph(each_device, function, error):
    x, compiled = ferrule.ones(2, device=each_device), ferrule.compile(function)
    for _ in range(3):
        compiled(x, ferrule.tensor([1, 2], device=each_device)).tolist()
    with pytest.raises(error):
        compiled(x, ferrule.tensor([1, 0], device=each_device)).tolist()


def test_float16_autocast_widens_what_would_overflow():
    x = ferrule.full((1, 2), 200.0, requires_grad=True)
    with ferrule.autocast("cpu", ferrule.float16):
        y = x @ ferrule.full((2, 2), 100.0)
        results = [y.sum(), y.cumsum(1)[0, 1], y.square()[0, 0], (y / 2000).exp()[0, 0].log()]
        (y + ferrule.ones(3, 2).half()).sum().backward()
    assert [round(one.item()) for one in results] == [80000, 80000, 40000**2, 20]
    assert x.grad.tolist() == [[600, 600]]


def test_the_limits_of_a_dtype_are_python_floats(m):
    assert 1 - m.finfo(m.float32).eps / 4 < 1
    assert float(m.finfo(m.float16).max * 2) == 131008
    assert m.finfo(m.bfloat16).eps == 2**-7


def test_a_leaf_that_is_frozen_before_backward_gets_no_gradient(m):
    x = m.ones(1, requires_grad=True)
    loss = x.sum()
    x.requires_grad_(False)
    loss.backward()
    assert x.grad is None


def test_no_grad_covers_a_generator_and_not_its_caller(m):
    @m.no_grad()
    def modes():
        sent = yield m.is_grad_enabled()
        try:
            yield sent, m.is_grad_enabled()
        except KeyError:
            yield m.is_grad_enabled()

    steps = modes()
    assert (next(steps), m.is_grad_enabled()) == (False, True)
    assert (steps.send("sent"), steps.throw(KeyError()), list(steps)) == (
        ("sent", False),
        False,
        [],
    )


def test_a_write_to_a_view_from_no_grad_cannot_bypass_the_gradient(m):
    y = m.ones(2, requires_grad=True) * 2
    with m.no_grad():
        view = y[:1]
    with pytest.raises(RuntimeError, match="no_grad"):
        view.mul_(3)


def test_a_child_with_two_names_is_visited_once(m):
    model, seen = m.nn.Sequential(*[m.nn.Softplus()] * 2), []
    model.apply(seen.append)
    assert (len(seen), len(list(model.children())), len(model)) == (2, 1, 2)


def test_a_large_but_finite_gradient_is_no_overflow(m):
    w, scaler = m.zeros(1, requires_grad=True), m.amp.GradScaler("cpu", 1.0)
    scaler.scale((w * 2.0**80).sum()).backward()
    scaler.step(m.optim.SGD([w], 1))
    assert w.item() == -(2.0**80)


def test_a_batch_has_pytorchs_types_and_history(m):
    data, x = m.utils.data, m.ones(2, requires_grad=True)
    (batch,) = data.DataLoader(
        [(1700000001.0 + i, "a", x[i], m.tensor(i or 0.5)) for i in (0, 1)], 2
    )
    assert (type(batch), batch[1], batch[2].requires_grad) == (list, ("a", "a"), True)
    assert described(batch[0]) == ([1700000001, 1700000002], "float64")
    assert described(batch[3]) == ([0.5, 1], "float32")
    ([rows],) = data.DataLoader(data.TensorDataset(x), 2)
    rows.sum().backward()
    assert x.grad.tolist() == [1, 1]


@pytest.mark.parametrize(
    "alias",
    [lambda x: x.diagonal(), lambda x: x.T.diagonal(), lambda x: +x, copy.copy],
)
def test_a_write_through_an_alias_arrives(m, alias):
    x = m.eye(3)
    alias(x).fill_(inf)
    assert x.trace().item() == inf


def convolved():
    """Of a permuted input, so PyTorch's layout is not known."""
    return F.conv2d(ferrule.ones(2, 4, 4, 3).permute(0, 3, 2, 1), ferrule.ones(8, 3, 1, 1))


COPIES = {
    "flatten": lambda x: x.flatten(1),
    "view of a part": lambda x: x[1].view(-1),
    "contiguous": lambda x: x.contiguous(),
    "to channels last": lambda x: x.to(memory_format=ferrule.channels_last),
    "of a slice": lambda x: x[0].reshape(-1),
    "where PyTorch copies": lambda x: x.permute(0, 2, 3, 1).contiguous(),
    "diagonal": lambda x: x[:, :, 1:, 1:].diagonal(0, 2, 3),
}


@pytest.mark.parametrize("take", COPIES.values(), ids=COPIES)
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: ferrule.compile(f, pure=True)])
def test_a_copy_that_pytorch_may_not_make_refuses_writes_while_both_exist(take, wrap):
    take = wrap(take)
    for _ in range(3):
        second = take(first := convolved())
        for tensor in (first, second):
            with pytest.raises(RuntimeError, match="would not reach both tensors"):
                tensor[0] = 0
            assert not tensor.numpy().flags.writeable
        assert not first.numpy().reshape(-1).flags.writeable
        del first, tensor
        assert second.zero_().sum().item() == 0


def test_a_copy_that_pytorch_makes_too_can_be_written_to():
    image = np.ones((2, 2, 3), "f")
    for x in (ferrule.tensor(image).permute(2, 0, 1), ferrule.from_numpy(image.transpose(2, 0, 1))):
        assert (x.contiguous().zero_().sum().item(), x.sum().item()) == (0, 12)


@pytest.mark.parametrize("wrap", [lambda f: f, ferrule.compile])
def test_a_layer_in_place_may_follow_flatten(wrap):
    nn = ferrule.nn
    layers = nn.Conv2d(3, 4, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(inplace=True)
    model = wrap(nn.Sequential(*layers))
    for _ in range(3):
        model(ferrule.ones(2, 3, 4, 4)).sum().backward()
    assert layers[0].weight.grad.shape == (4, 3, 1, 1)


def test_mode_refuses_nan_since_pytorchs_answer_depends_on_its_place(torch):
    assert torch.tensor([nan, nan, 1]).mode().values.isnan()
    assert torch.tensor([1, nan, nan]).mode().values == 1
    with pytest.raises(ValueError, match="mode: the input holds nan"):
        ferrule.tensor([nan, nan, 1]).mode()
    assert ferrule.tensor([inf, 1, inf]).mode().values == inf
