"""Optimisers' groups and state. Their arithmetic is in the table of op cases."""

import copy

import numpy as np
import pytest

import ferrule
from ferrule import nn, optim
from ferrule._core.dispatch import intercept
from pytest_leeway import assert_close

OPTIONS = {
    "SGD": {"momentum": 0.9, "dampening": 0.5},
    "Adam": {"amsgrad": True},
    "AdamW": {},
    "NAdam": {},
    "RMSprop": {"momentum": 0.5, "centered": True},
    "Adagrad": {"lr_decay": 0.5},
}
each_kind = pytest.mark.parametrize("kind", OPTIONS)


def make(kind, m=ferrule, shapes=((3, 4), (2,)), dtype=np.float64):
    parameters = [m.tensor(np.ones(shape, dtype), requires_grad=True) for shape in shapes]
    return getattr(m.optim, kind)(parameters, lr=0.01, **OPTIONS[kind])


def take_steps(optimizer, steps, m=ferrule):
    """The second parameter misses a step, and so falls behind. Returns the parameters' values."""
    parameters = optimizer.param_groups[0]["params"]
    for step in steps:
        optimizer.zero_grad()
        rng = np.random.default_rng(step)
        for parameter in parameters[:1] if step == 0 else parameters:
            parameter.grad = m.tensor(rng.normal(size=parameter.shape), dtype=parameter.dtype)
        optimizer.step()
    return np.concatenate([parameter.detach().numpy().ravel() for parameter in parameters])


def taking_over(kind, source, state):
    optimizer = make(kind)
    for ours, theirs in zip(
        *(o.param_groups[0]["params"] for o in (optimizer, source)), strict=True
    ):
        ours.detach().numpy()[...] = theirs.detach().numpy()
    optimizer.load_state_dict(state)
    return optimizer


@each_kind
def test_a_loaded_state_continues_exactly_and_shares_nothing_with_its_source(kind):
    first = make(kind)
    take_steps(first, range(2))
    first.param_groups[0]["lr"] = 0.5
    second = taking_over(kind, first, first.state_dict())
    assert take_steps(first, range(2, 5)).tolist() == take_steps(second, range(2, 5)).tolist()


@each_kind
def test_pytorchs_state_continues_as_pytorch_does(kind):
    torch = pytest.importorskip("torch")
    theirs = make(kind, torch)
    take_steps(theirs, range(2), torch)
    state = copy.deepcopy(theirs.state_dict())
    for entry in state["state"].values():
        entry.update({name: ferrule.tensor(value.numpy()) for name, value in entry.items()})
    ours = taking_over(kind, theirs, state)
    assert_close(take_steps(ours, range(2, 5)), take_steps(theirs, range(2, 5), torch), rtol=1e-12)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: make("SGD"), "the state has no betas, eps, amsgrad"),
        (
            lambda: make("Adam", shapes=[(3, 4)]),
            r"groups of \[1\] parameters, but these have \[2\]",
        ),
        (lambda: make("Adam", shapes=[(3, 4), (5,)]), r"exp_avg of shape \(5,\) for a parameter"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(other, message):
    optimizer, untouched, source = make("Adam"), make("Adam"), other()
    for each in (optimizer, untouched, source):
        take_steps(each, range(2))
    source.param_groups[0]["lr"] = 7
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(source.state_dict())
    assert take_steps(optimizer, [2]).tolist() == take_steps(untouched, [2]).tolist()


@pytest.mark.parametrize("kind", ["Adam", "RMSprop", "Adagrad"])
def test_float16_parameters_keep_float32_state_so_tiny_gradients_still_train(kind):
    results = []
    for dtype in (ferrule.float16, ferrule.float32):
        parameter = ferrule.ones(2, dtype=dtype, requires_grad=True)
        optimizer = getattr(optim, kind)([parameter], lr=0.01)
        for _ in range(2):
            parameter.grad = ferrule.tensor([2.0**-15, 0], dtype=dtype)
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        results.append(parameter.detach().numpy())
    assert results[0][0] < 0.99
    assert_close(results[0].astype(np.float32), results[1], rtol=0, atol=2**-11)


def test_a_whole_group_is_one_kernel_call(monkeypatch):
    backend = ferrule._backends.get("cpu")
    monkeypatch.setattr(backend, "adam_", lambda *args: None, raising=False)
    monkeypatch.setattr(backend, "fuses", lambda kernel, dtype: True)
    optimizer, calls = make("AdamW", shapes=[(2,)] * 5), []
    take_steps(optimizer, [1])
    with intercept(lambda kernel, args, run: calls.append((kernel, len(args[0]))) or run()):
        optimizer.step()
    assert calls == [("adam_", 5)]


def test_state_is_laid_out_as_its_parameter():
    parameter = nn.Parameter(ferrule.ones(2, 3, 4).permute(2, 0, 1))
    optimizer = optim.Adam([parameter])
    optimizer.step(parameter.sum().backward)
    assert optimizer.state[parameter]["exp_avg"].stride() == parameter.stride()


def test_state_follows_a_converted_model_when_told_to():
    layer = nn.Linear(1, 1)
    optimizer = optim.Adam(layer.parameters())
    optimizer.step(lambda: layer(ferrule.ones(1)).backward())
    layer.to(ferrule.float64)
    with pytest.raises(RuntimeError, match=r"exp_avg must be float64 .* after moving a model"):
        optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.step()
    assert [state["step"] for state in optimizer.state.values()] == [2, 2]


def test_an_added_group_takes_the_defaults_that_it_lacks():
    a, b = (ferrule.zeros(1, requires_grad=True) for _ in range(2))
    optimizer = optim.SGD([a], lr=1, maximize=True)
    with pytest.raises(ValueError, match="lr must be zero or more"):
        optimizer.add_param_group({"params": b, "lr": -2})
    with pytest.raises(ValueError, match="listed twice"):
        optimizer.add_param_group({"params": [b, a]})
    optimizer.add_param_group({"params": b, "lr": 2})
    (a + b).backward()
    optimizer.step()
    assert (a.item(), b.item()) == (1, 2)


def test_a_closure_records_gradients_even_under_no_grad():
    x = ferrule.ones(1, requires_grad=True)

    def closure():
        loss = 3 * x
        loss.backward()
        return loss

    with ferrule.no_grad():
        assert optim.SGD([x], lr=1).step(closure).item() == 3
    assert x.item() == -2


def test_zero_grad_can_keep_the_gradients_memory():
    x = ferrule.ones(2, requires_grad=True)
    x.sum().backward()
    grad = x.grad
    optim.SGD([x]).zero_grad(set_to_none=False)
    assert x.grad is grad
    assert grad.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: optim.Adam([x], betas=(0.9, 1)), ValueError, "Adam: betas must be two numbers"),
        (lambda x: optim.AdamW([x], betas=0.9), ValueError, "AdamW: betas must be two numbers"),
        (lambda x: optim.RMSprop([x], lr=np.nan), ValueError, "RMSprop: lr must be zero or more"),
        (lambda x: optim.Adagrad([x], eps=-1), ValueError, "Adagrad: eps must be zero or more"),
        (lambda x: optim.SGD({x}), TypeError, "a set has no order"),
        (lambda x: optim.SGD([{"lr": 1}]), TypeError, "must be a dict that has 'params'"),
        (lambda x: nn.utils.clip_grad_norm_(x, -1), ValueError, "max_norm of zero or more"),
        (lambda x: nn.utils.clip_grad_value_([3], 1), TypeError, "parameter must be a Tensor"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(ferrule.ones(1, requires_grad=True))


def test_clipping_reads_nothing_back_and_does_not_overflow_float16():
    x, kernels = ferrule.zeros(4, dtype=ferrule.float16, requires_grad=True), []
    x.grad = ferrule.full((4,), 60000, dtype=ferrule.float16)
    with intercept(lambda kernel, args, run: kernels.append(kernel) or run()):
        norm = nn.utils.clip_grad_norm_(x, 1)
    assert "download" not in kernels
    assert (norm.item(), x.grad.tolist()) == (120000, [0.5] * 4)


def test_clipping_can_refuse_a_gradient_that_is_not_finite():
    x = ferrule.zeros(2, requires_grad=True)
    assert nn.utils.clip_grad_norm_(x, 1, error_if_nonfinite=True).item() == 0
    x.grad = ferrule.tensor([1, np.inf])
    with pytest.raises(RuntimeError, match="norm is inf"):
        nn.utils.clip_grad_norm_(x, 1, error_if_nonfinite=True)
    assert x.grad.tolist() == [1, np.inf]


class Counting(optim.Optimizer):
    """Reads values and keeps Python state, as a user's optimiser may."""

    def __init__(self, params):
        super().__init__(params, {"lr": 1})
        self.steps = 0

    def step(self, closure=None):
        self.steps += 1
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.data.sub_(group["lr"] * self.steps * parameter.grad.item())


def test_a_graph_replays_a_users_optimiser_and_a_schedule_with_their_current_state():
    x = ferrule.zeros(1, requires_grad=True)
    optimizer = Counting([x])
    schedule = optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)

    @ferrule.compile
    def step(slope):
        optimizer.backward_and_update((x * slope).sum())
        schedule.step(metrics=slope + 0)

    for slope in (4.0, 2.0, 3.0, 8.0):
        step(ferrule.tensor(slope))
    assert (x.item(), step.cache_info().recordings) == (-(4 + 2 * 2 + 3 * 3 + 0.5 * 4 * 8), 1)


def test_a_graph_takes_a_closure_anew_at_each_call():
    x = ferrule.zeros(1, requires_grad=True)

    def stepping(optimizer):
        def step(slope):
            optimizer.zero_grad()
            optimizer.step(lambda: (x * slope).backward(ferrule.ones(1)))

        return ferrule.compile(step)

    step = stepping(optim.SGD([x], lr=1))
    for slope in (1.0, 2.0, 4.0):
        step(ferrule.tensor([slope]))
    assert x.item() == -7
