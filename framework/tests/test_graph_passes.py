"""Each optimisation does what it says, can be turned off, and changes no result."""

import functools
import tracemalloc

import numpy as np
import pytest
from graph_support import CALLS, ops, poison, programs, replayed, steps, strict, values  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from ferrule import nn
from ferrule._graph.memory import Plan, Request
from ferrule._graph.passes import OPTIMISATIONS, recompute
from ferrule.nn import functional as F
from pytest_leeway import assert_close

pytestmark = pytest.mark.usefixtures("strict")


def checked(function, *args, **options):
    """The compiled function, once it has matched eager mode."""
    compiled = ferrule.compile(function, **options)
    assert_close(values(replayed(compiled, *args)), values(function(*args)), rtol=0, atol=1e-12)
    return compiled


def randn(*shape):
    return ferrule.randn(*shape, dtype=ferrule.float64)


class Block(nn.Module):
    """A residual block with a projection, as in ResNet."""

    def __init__(self):
        super().__init__()
        self.conv1, self.conv2, self.skip = (
            nn.Conv2d(*shape, padding=shape[2] // 2, bias=bias)
            for *shape, bias in [(2, 3, 3, False), (3, 3, 3, True), (2, 3, 1, False)]
        )
        self.norm1, self.norm2 = nn.BatchNorm2d(3), nn.BatchNorm2d(3, affine=False)
        self.double()
        for tensor in self.state_dict().values():
            if tensor.dtype.kind == "f":
                tensor.uniform_(0.2, 1)
        self.conv1.weight.detach().normal_()

    def forward(self, x):
        y = self.norm2(self.conv2(self.norm1(self.conv1(x)).relu_()))
        y += self.skip(x)
        return y.relu_()


@pytest.fixture(params=[False, True], ids=["traced", "pure"])
def inference(request, monkeypatch):
    monkeypatch.setattr(ferrule, "compile", functools.partial(ferrule.compile, pure=request.param))
    with ferrule.no_grad():
        yield Block().eval(), randn(2, 2, 4, 4)


def test_unused_and_repeated_steps_are_dropped():
    def function(x):
        x.exp().mul_(2)
        return x.sin().T.cos() + x.sin().T.cos()

    assert ops(checked(function, randn(2, 2))) == ["sin", "cos", "add"]


def test_a_step_is_repeated_if_its_input_was_written_in_between():
    def function(x):
        y = x * 1
        before = y.sum()
        y[0] = 5
        return before + y.sum()

    assert ops(checked(function, randn(2))).count("sum") == 2


def test_writes_in_place_become_values_also_under_autograd():
    weight = randn(3).requires_grad_()

    def function(x):
        weight.grad = None
        y = x * weight
        y += x
        y.mul_(x).relu_().sum().backward()
        return y

    assert {"copy", "copy_"}.isdisjoint(ops(checked(function, randn(3))))


def test_a_write_that_an_earlier_view_sees_is_kept():
    def function(x):
        y = x + 1
        view = y[1:]
        y.relu_()
        return view

    assert "copy_" in ops(checked(function, randn(4)))


def test_a_block_for_inference_is_three_packed_convolutions(inference):
    compiled = checked(*inference)
    assert ops(compiled) == ["conv2d_fused"] * 3
    residual, activation, _, packed = zip(*(step.args[5:] for step in steps(compiled)), strict=True)
    assert [x is not None for x in residual] == [False, False, True]
    assert activation == ("relu", None, "relu")
    assert None not in packed


def test_inference_is_folded_wherever_no_grad_stands_and_beside_training():
    block, x = Block().eval(), randn(2, 2, 4, 4)
    assert "batch_norm" not in ops(checked(ferrule.no_grad()(block.forward), x))
    compiled = checked(block, x)
    assert "batch_norm" in ops(compiled)
    with ferrule.no_grad():
        replayed(compiled, x)
    assert "batch_norm" not in ops(compiled)


@pytest.mark.parametrize("name", OPTIMISATIONS)
def test_any_optimisation_can_be_turned_off(name, inference):
    found = ops(checked(*inference, disable=[name]))
    assert ("batch_norm" in found) == (name in ("fold_batch_norm", "constants"))


def test_the_environment_turns_optimisations_off_too(inference, monkeypatch):
    monkeypatch.setenv("FERRULE_GRAPH_DISABLE", "fuse, fold_batch_norm")
    assert {"relu", "add", "batch_norm"} <= set(ops(checked(*inference)))


def test_bias_residual_and_relu_join_a_product_of_batched_rows():
    def function(x, weight, bias):
        return (x @ weight + bias + x).relu()

    assert ops(checked(function, randn(2, 3, 4), randn(4, 4), randn(4))) == ["matmul_fused"]


NAMES = "relu relu6 sigmoid tanh silu gelu leaky_relu elu selu softplus logsigmoid mish softsign"
ACTIVATIONS = {name: getattr(F, name) for name in (*NAMES.split(), "hardsigmoid", "hardswish")}
ACTIVATIONS["clamp"] = lambda x: x.clamp(-1, 2.5)
ACTIVATIONS["spelt-silu"] = lambda x: x * x.sigmoid()
ACTIVATIONS["spelt-hardswish"] = lambda x: F.hardsigmoid(x) * x
ACTIVATIONS["gelu_tanh"] = lambda x: F.gelu(x, approximate="tanh")
PRODUCTS = {
    "matmul": lambda: (nn.Linear(9, 70), (2, 31, 9)),
    "deep": lambda: (nn.Linear(1100, 5), (3, 1100)),
    "one-row": lambda: (nn.Linear(9, 70), (1, 9)),
    "direct": lambda: (nn.Conv2d(3, 19, 3, 2), (2, 3, 15, 15)),
    "grouped": lambda: (nn.Conv2d(12, 12, 3, groups=3), (2, 12, 7, 7)),
    "depthwise": lambda: (nn.Conv2d(19, 19, 3, groups=19), (2, 19, 7, 9)),
    "winograd": lambda: (nn.Conv2d(48, 50, 3), (1, 48, 20, 19)),
    "mirror": lambda: (nn.Conv2d(40, 1, 3, padding=1), (1, 40, 9, 9)),
}


@pytest.mark.parametrize("product", PRODUCTS)
def test_each_activation_joins_each_kind_of_product(product, monkeypatch):
    monkeypatch.undo()
    layer, shape = PRODUCTS[product]()
    x = 6 * ferrule.randn(shape)
    for name, activation in ACTIVATIONS.items():
        compiled = ferrule.compile(lambda x, f=activation: f(layer(x)))
        with ferrule.no_grad():
            expected = values(activation(layer(x)))
            assert_close(values(replayed(compiled, x)), expected, rtol=0, atol=4e-5)
        assert ops(compiled) in (["matmul_fused"], ["conv2d_fused"]), name


@pytest.mark.parametrize("kept", [False, True])
def test_convolutions_round_a_depthwise_one_are_chained_unless_seen(kept, monkeypatch):
    monkeypatch.undo()
    expand, project = nn.Conv2d(4, 24, 1), nn.Conv2d(24, 4, 1)
    depthwise = nn.Conv2d(24, 24, 3, padding=1, groups=24)

    def block(x):
        wide = F.relu6(expand(x))
        return project(F.hardswish(depthwise(wide))) + x, wide if kept else x

    compiled, x = ferrule.compile(block), ferrule.randn(1, 4, 9, 9)
    with ferrule.no_grad():
        assert_close(values(replayed(compiled, x)[0]), values(block(x)[0]), rtol=0, atol=1e-5)
    assert ops(compiled) == ["conv2d_fused"] * kept + ["conv2d_chain"]


@pytest.mark.parametrize(("side", "stored"), [(9, 40), (90, 8)])
def test_chains_meet_at_the_narrower_of_two_large_images(side, stored, monkeypatch):
    monkeypatch.undo()
    first, second = (nn.Conv2d(width, width, 3, padding=1, groups=width) for width in (8, 40))
    net = nn.Sequential(nn.Conv2d(3, 8, 1), first, nn.Conv2d(8, 40, 1), second, nn.Conv2d(40, 4, 1))
    compiled, x = ferrule.compile(net), ferrule.randn(1, 3, side, side)
    with ferrule.no_grad():
        assert_close(values(replayed(compiled, x)), values(net(x)), rtol=0, atol=1e-5)
    assert [step.outputs[0].shape[1] for step in steps(compiled)] == [stored, 4]


@pytest.mark.parametrize("shape", [(1, 6, 5, 5), (3, 6, 9, 8), (3, 6, 2, 2), (1, 6, 270, 11)])
@pytest.mark.parametrize("wide", [20, 400])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_squeeze_and_excitation_joins_a_chain(shape, wide, count, set_threads, monkeypatch):
    monkeypatch.undo()
    set_threads(count)
    expand, project = nn.Conv2d(6, wide, 1), nn.Conv2d(wide, 6, 1)
    depthwise = nn.Conv2d(wide, wide, 3, padding=1, groups=wide)
    gate = nn.Sequential(nn.Conv2d(wide, 5, 1), nn.SiLU(), nn.Conv2d(5, wide, 1), nn.Sigmoid())

    def block(x):
        y = F.silu(depthwise(expand(x).relu()))
        means = F.adaptive_avg_pool2d(y, 1) if count == 2 else y.mean((2, 3), keepdim=True)
        return (project(gate(means) * y) + x).tanh()

    compiled, x = ferrule.compile(block), 5 * ferrule.randn(shape)
    with ferrule.no_grad():
        assert_close(values(replayed(compiled, x)), values(block(x)), rtol=0, atol=1e-5)
    assert ops(compiled) == ["conv2d_chain"]


def test_a_fused_clamp_follows_bounds_that_are_tensors(monkeypatch):
    monkeypatch.undo()
    layer, x, low, high = nn.Linear(4, 5), ferrule.randn(3, 4), ferrule.zeros(()), ferrule.ones(1)
    compiled = ferrule.compile(lambda x: layer(x).clamp(low, high))
    with ferrule.no_grad():
        replayed(compiled, x)
        for least, most in [(-0.5, 0.25), (1, -1), (np.nan, 1), (0, np.nan), (0, 6)]:
            low.fill_(least), high.fill_(most)
            np.testing.assert_array_equal(values(compiled(x)), values(layer(x).clamp(low, high)))
    assert ops(compiled) == ["matmul_fused"]


def test_a_chain_does_not_read_its_input_after_a_write(monkeypatch):
    monkeypatch.undo()
    expand, depthwise = nn.Conv2d(4, 8, 1), nn.Conv2d(8, 8, 3, groups=8)

    def block(x):
        wide = expand(y := x + 1)
        y[:, 0] = 0
        return depthwise(wide), y

    compiled, x = ferrule.compile(block), ferrule.randn(1, 4, 5, 5)
    with ferrule.no_grad():
        assert_close(values(replayed(compiled, x)[0]), values(block(x)[0]), rtol=0, atol=1e-5)


def test_a_fused_activation_follows_its_settings(monkeypatch):
    monkeypatch.undo()
    layer, x = nn.Linear(4, 5), ferrule.randn(3, 4)
    compiled = ferrule.compile(lambda x, slope: F.leaky_relu(layer(x), slope))
    with ferrule.no_grad():
        for slope in np.linspace(0.1, 0.9, 2 * CALLS).tolist():
            assert_close(values(compiled(x, slope)), values(F.leaky_relu(layer(x), slope)))
    assert ops(compiled) == ["matmul_fused"]


def test_weights_are_packed_once_for_each_change(inference, strict, monkeypatch):  # noqa: F811
    block, x = inference
    packs = []
    monkeypatch.setattr(strict, "conv2d_pack", lambda w, *_: [packs.append(1), w.copy()][1])
    compiled = checked(block, x)
    assert len(packs) == 3
    block.norm1.running_var.add_(1)
    assert_close(values(replayed(compiled, x)), values(block(x)))
    assert len(packs) == 4
    assert compiled.cache_info().recordings == 1


@pytest.mark.parametrize("pure", [False, True])
@pytest.mark.parametrize("kind", ["linear", "conv"])
def test_the_graphs_of_one_function_share_packed_weights(kind, pure, monkeypatch):
    monkeypatch.undo()  # The real kernels' packing depends on the input's shape.
    conv = nn.Sequential(nn.Conv2d(17, 19, 1), nn.BatchNorm2d(19)).eval()
    layer = nn.Linear(17, 19) if kind == "linear" else conv
    compiled, held = ferrule.compile(lambda x: layer(x), pure=pure), []  # noqa: PLW0108
    with ferrule.no_grad():
        for size in range(2, 8):
            x = ferrule.randn((size, 17) if kind == "linear" else (1, 17, size, 8))
            assert_close(values(replayed(compiled, x)), values(layer(x)), rtol=0, atol=1e-5)
            held.append({id(x.array) for x in programs(compiled)[-1].build.constants.held})
    assert steps(compiled)[-1].args[-1] is not None
    assert held == [held[0]] * 6


def test_a_weight_that_the_call_also_writes_is_not_constant():
    weight, other = randn(2, 2), randn(2, 2)

    def function(x, target):
        target[0].mul_(2)
        return x @ (weight * 2)

    compiled, x = ferrule.compile(function), randn(2, 2)
    replayed(compiled, x, [other])
    assert_close(values(compiled(x, [weight[:]])), values(x @ (weight * 2)), rtol=0, atol=1e-12)
    assert compiled.cache_info().graphs == 1


@pytest.mark.parametrize("export", [ferrule.Tensor.numpy, np.from_dlpack], ids=["numpy", "dlpack"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_writes_through_numpy_are_seen(export, when, inference):
    block, x = inference
    compiled = ferrule.compile(block)
    if when == "after":
        replayed(compiled, x)
    row = export(block.conv2.weight.detach())[0]
    for _ in range(2 * CALLS):
        row += 1
        assert_close(values(compiled(x)), values(block(x)))


def test_a_brief_loan_to_numpy_is_seen_and_costs_nothing_later(inference):
    block, x = inference
    compiled = checked(block, x)
    block.conv1.weight.numpy()[...] = 2
    assert_close(values(replayed(compiled, x)), values(block(x)))
    assert ops(compiled) == ["conv2d_fused"] * 3


def test_weights_from_numpy_are_never_constant():
    array, x = np.ones((2, 2)), randn(2, 2)
    weight = ferrule.from_numpy(array)
    compiled = checked(lambda x: x @ (weight * 2), x)
    array[...] = 0
    assert not compiled(x).any()


def test_weights_that_change_at_every_call_stop_being_folded(inference):
    block, x = inference
    compiled = checked(block, x)
    for _ in range(CALLS):
        block.conv1.weight.mul_(1.1)
        assert_close(values(compiled(x)), values(block(x)))
    assert ops(compiled).count("batch_norm") == 1
    assert compiled.cache_info().recordings == 1


def test_a_constant_result_is_new_memory_each_time():
    compiled = ferrule.compile(lambda: ferrule.ones(2) * 2)
    assert [compiled().add_(1).tolist() for _ in range(CALLS)] == [[3, 3]] * CALLS


def gradients_of(function, parameters):
    def step(x):
        for parameter in parameters:
            parameter.grad = None
        out = function(x)
        out.backward(out.detach().cos())
        return ferrule.cat([out.detach().flatten(), *(p.grad.flatten() for p in parameters)])

    return step


def test_in_training_batch_norm_takes_relu_forward_and_backward():
    block = Block()
    compiled = ferrule.compile(step := gradients_of(block, list(block.parameters())))
    x = randn(2, 2, 4, 4)
    assert_close(values(replayed(compiled, x)), values(step(x)), rtol=0, atol=1e-12)
    assert ops(compiled).count("relu") == 1  # after the projection, which may not add early
    assert ops(compiled).count("relu_backward") == 1  # the one whose result two branches use
    assert block.norm1.num_batches_tracked.item() == CALLS + 1


def test_a_large_step_normalises_again_in_place_of_keeping_the_output(monkeypatch):
    block, x = Block(), randn(2, 2, 8, 8)
    step = gradients_of(block, list(block.parameters()))
    small = checked(step, x)
    monkeypatch.setattr(recompute, "MIN_SAVED_BYTES", 1)
    large = checked(step, x)
    assert [ops(compiled).count("batch_norm") for compiled in (small, large)] == [2, 3]


@pytest.mark.parametrize(
    ("options", "moves"),
    [
        ({"kernel_size": 2}, True),
        ({"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}, True),
        ({"kernel_size": 2, "padding": 1, "dilation": 7}, False),  # a window of padding alone
    ],
)
def test_relu_moves_after_a_max_pool_and_no_bit_changes(options, moves, rng):
    draws = rng.choice([-2, -1, 0, 1, 2, np.nan, np.inf], (2, 3, 6, 6), p=[0.3, 0.3] + [0.08] * 5)
    weight = ferrule.tensor(draws, requires_grad=True)
    step = gradients_of(lambda x: F.max_pool2d((weight + x).relu(), **options), [weight])
    compiled, x = ferrule.compile(step), ferrule.zeros(6, dtype=ferrule.float64)
    np.testing.assert_array_equal(values(replayed(compiled, x)), values(step(x)))
    order = [op for op in ops(compiled) if op.startswith(("relu", "max"))]
    moved = ["max_pool2d", "relu", "relu_backward", "max_pool2d_backward"]
    assert (order == moved) == moves


def test_a_max_pool_with_no_gradient_finds_only_its_values(monkeypatch):
    monkeypatch.undo()
    pool = nn.MaxPool2d(3, 2, 1)
    compiled, x = ferrule.compile(pool), ferrule.randn(2, 5, 9, 9)
    np.testing.assert_array_equal(values(replayed(compiled, x)), values(pool(x)))
    assert ops(compiled) == ["max_pool2d_values"]


def chain(x):
    for _ in range(10):
        x = x.sin() @ x
    return x.sum()


def test_a_planned_replay_allocates_only_its_results(strict):  # noqa: F811
    x = randn(32, 32) / 32
    compiled = checked(chain, x)
    strict.allocated = 0
    compiled(x)
    assert strict.allocated == 8
    assert sum(compiled._cache.arenas[0]._sizes.values()) < 4 * 32 * 32 * 8


def test_an_output_takes_over_an_input_that_dies_there(strict):  # noqa: F811
    def function(x):
        first = x.sin()
        return (first.cos().exp() + first).sum()

    for disable, expected in ([], 2), (["overwrite"], 0):
        compiled = checked(function, x := randn(64), disable=disable)
        strict.calls.clear()
        compiled(x)
        assert strict.calls["overwritten"] == expected


def test_the_graphs_of_one_function_share_an_arena():
    compiled, inputs = ferrule.compile(chain), [randn(size, size) / size for size in (8, 32, 16)]
    for x in inputs * CALLS:
        poison(compiled)
        assert compiled(x).item() == chain(x).item()
    largest = max(sum(program.build.plan.sizes.values()) for program in programs(compiled))
    assert [sum(arena._sizes.values()) for arena in compiled._cache.arenas] == [largest]


def test_a_kernel_that_asks_for_other_memory_is_planned_again(strict, monkeypatch):  # noqa: F811
    x = randn(8, 8) / 8
    compiled, empty = checked(chain, x), strict.empty
    monkeypatch.setattr(
        strict, "empty", lambda *args: [empty((999,), ferrule.uint8), empty(*args)][1]
    )
    assert [compiled(x).item() for _ in range(3)] == [chain(x).item()] * 3
    assert not programs(compiled)[0].build.plan.is_wrong


def test_no_call_needs_much_more_memory_than_the_values_in_use():
    def function(x):
        for _ in range(30):
            x = x.sin()
        return x.sum()

    compiled, x = ferrule.compile(function), randn(1 << 16)
    tracemalloc.start()
    try:
        replayed(compiled, x)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5 * 8 << 16


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(1, 2000), st.integers(0, 9), st.integers(0, 4)), max_size=30))
def test_requests_that_are_alive_together_never_overlap(drawn):
    requests = [Request("backend", size, first, first + life) for size, first, life in drawn]
    plan = Plan(requests)
    used = np.zeros((14, plan.sizes.get("backend", 0)), int)
    for request, (size, offset) in zip(requests, plan._slots, strict=True):
        assert offset % 256 == 0
        used[request.first : request.last + 1, offset : offset + size] += 1
    assert used.max(initial=0) <= 1
    assert used.sum() == sum(size * (life + 1) for size, _, life in drawn)


@pytest.mark.parametrize("rows", [7, 11, 16, 18])
@ferrule.no_grad()
def test_packing_a_weight_changes_no_bit_for_few_rows(isa, set_threads, rows):
    set_threads(1)
    weight, x = ferrule.randn(300, 100), ferrule.randn(rows, 300)
    compiled = ferrule.compile(lambda x: x @ weight)
    assert all(ferrule.equal(compiled(x), x @ weight) for _ in range(3))
    assert steps(compiled)[0].args[-1] is not None
