"""Element-wise steps as one kernel: ops in place, and the graph's pass."""

import numpy as np
import pytest
from graph_support import ops, replayed, values
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from ferrule import _backends
from ferrule._core.dispatch import intercept
from ferrule.nn import functional as F

IN_PLACE = [
    *("x.mul_(y)", "x.div_(2)", "x.add_(y[0], alpha=0.3)", "x.sub_(x)"),
    *("x.addcdiv_(y, y + 9)", "x.lerp_(y, 0.3)", "x.lerp_(y, 0.8)", "x.clamp_(-0.5, y)"),
    *("x.relu_()", "x.clamp_(-1, 0.5)", "x.addcmul_(y, y)", "x.addcmul_(y, x, value=3)"),
    *("x.exp_()", "x.pow_(2)", "x.pow_(3)", "F.relu6(x, True)", "F.silu(x, True)", "x.T.neg_()"),
    *("x[1:, 2:].clamp_min_(0)", "x.masked_fill_(y > 0, 7)", "x.index_add_(0, i, y[:3])"),
    *("x.index_copy_(0, i, y[:3])", "x.index_fill_(1, i, 2)", "x.scatter_(1, i[None], 5)"),
    *("x.scatter_add_(0, i[None], y)", "x.__setitem__(y > 0, 1)"),
]  # fmt: skip


@pytest.mark.parametrize("code", IN_PLACE)
def test_an_op_in_place_copies_nothing_and_gives_what_its_steps_do(code):
    x, y, i = ferrule.randn(5, 19), ferrule.randn(5, 19), ferrule.tensor([3, 0, 4])
    stepwise, written = x.clone().requires_grad_().clone(), []

    def note(kernel, args, run):
        written.append(kernel)
        return run()

    eval(code, {"x": stepwise, "y": y, "i": i, "F": F})
    with intercept(note):
        eval(code, {"x": x, "y": y, "i": i, "F": F})
    assert "copy_" not in written
    assert x.equal(stepwise)


@pytest.mark.parametrize("is_one_tensor", [True, False])
def test_an_operand_that_overlaps_the_target_is_read_as_it_was(is_one_tensor):
    a = np.arange(1600, dtype="f").reshape(40, 40)
    expected = a + a.T
    x, y = (z := ferrule.tensor(a), z) if is_one_tensor else map(ferrule.from_numpy, (a, a))
    assert x.add_(y.T).tolist() == expected.tolist()


@pytest.mark.parametrize(
    "code", ["x.mul_(2)", "x.index_fill_(0, i, 1)", "x.masked_fill_(i < 1, 1)"]
)
def test_a_kernel_that_writes_in_place_is_seen_by_autograd(code):
    x, weight = ferrule.ones(1), ferrule.ones(1, requires_grad=True)
    loss = x * weight
    eval(code, {"x": x, "i": ferrule.tensor([0])})
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_gradients_accumulate_in_their_own_memory(monkeypatch):
    x = ferrule.ones(3, requires_grad=True)
    (x * 2).sum().backward()
    monkeypatch.setattr(_backends.get("cpu"), "copy_", None)
    (x * 3).sum().backward()
    assert x.grad.tolist() == [5] * 3


def rotated(x, cos, sin):
    x = x.transpose(1, 2)
    return x * cos + ferrule.cat([-x[..., 4:], x[..., :4]], -1) * sin


@pytest.mark.parametrize(
    ("function", "shapes", "expected"),
    [
        (lambda a, b: F.silu(a) * b, [(3, 50)] * 2, ["silu+mul"]),
        (rotated, [(2, 5, 3, 8), (5, 8), (5, 8)], ["neg", "concatenate", "mul+mul+add"]),
        (lambda a: (b := a.exp()) * b.neg() + a, [(7,)], ["exp+neg+mul+add"]),
        (lambda a: (b := a.exp()) * b.sum(), [(7,)], ["exp", "sum", "mul"]),
    ],
)
def test_a_graph_joins_steps_whose_results_nothing_else_reads(function, shapes, expected):
    inputs, compiled = [ferrule.randn(shape) for shape in shapes], ferrule.compile(function)
    assert replayed(compiled, *inputs).equal(function(*inputs))
    assert ops(compiled) == expected


def test_a_step_is_not_moved_past_a_write_to_its_input():
    def function(x):
        early = x.exp()
        x.zero_()
        return early.neg().sin()

    compiled = ferrule.compile(function)
    for _ in range(4):
        assert compiled(ferrule.ones(3)).equal(function(ferrule.ones(3)))


@pytest.mark.parametrize("width", [2, 3, 4, 5])
def test_a_chain_along_very_short_rows_gives_eager_modes_bits(width):
    def function(x, scales):
        return (x[..., :width] * scales + x[..., -width:]).exp() / 3

    compiled, inputs = ferrule.compile(function), (ferrule.randn(2, 700, 7), ferrule.randn(700, 1))
    np.testing.assert_array_equal(values(replayed(compiled, *inputs)), values(function(*inputs)))
    assert ops(compiled) == ["mul+add+exp+div"]


STEPS = [
    *(lambda a, b: a + b, lambda a, b: a * b, lambda a, b: b - a, lambda a, b: a.maximum(b)),
    *(lambda a, b: a.tanh(), lambda a, b: a * 0.5, lambda a, b: F.hardtanh(a), lambda a, b: a.T),
    *(lambda a, b: a + b[0], lambda a, b: a.clone().mul_(b), lambda a, b: a.sum(0) - b),
]
back = st.sampled_from([1, 1, 1, 2, 3, 9])


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), back, back), min_size=2, max_size=40), st.booleans()
)
def test_random_chains_give_eager_modes_bits(program, pure):
    def function(x, y):
        found = [x, y]
        for step, first, second in program:
            found.append(step(found[-first % len(found)], found[-second % len(found)]))
        return found[-1] + 1, found[len(found) // 2] + 1

    compiled = ferrule.compile(function, pure=pure)
    replayed(compiled, *ferrule.randn(2, 37, 37))
    inputs = ferrule.randn(2, 37, 37)
    for found, expected in zip(compiled(*inputs), function(*inputs), strict=True):
        np.testing.assert_array_equal(values(found), values(expected))
