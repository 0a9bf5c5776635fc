"""Python state that a compiled function reads or changes never makes a result stale."""

import copy
import ctypes
import dataclasses
import functools
import itertools
import os
import random
import sys
import types

import numpy as np
import pytest
from graph_support import (
    CALLS,
    replayed,
    strict,  # noqa: F401
    vector,
)

import ferrule
from ferrule import nn, optim
from ferrule.nn import functional as F

# Each gives a function of no arguments, and one that changes what that returns.
SOURCES = []


def source(make):
    SOURCES.append(make)


@source
def a_keyword_default(_):
    settings = {"scale": 1.0}
    return lambda *, found=settings: found["scale"], lambda x: settings.update(scale=x)


@source
def an_inner_import(monkeypatch):
    monkeypatch.setitem(sys.modules, "run_settings", module := types.ModuleType("run_settings"))
    return lambda: __import__("run_settings").scale, lambda x: setattr(module, "scale", x)


@source
def the_fields_of_a_dataclass(_):
    limits = dataclasses.make_dataclass("Limits", ["most"], slots=True)(0)
    return lambda: sum(dataclasses.astuple(limits)), lambda x: setattr(limits, "most", x)


@source
def a_long_array(_):
    weights = np.ones(2000, "float32")
    return lambda: ferrule.tensor(weights).sum(), weights.fill


@source
def the_environment(monkeypatch):
    return lambda: float(os.environ["SCALE"]), lambda x: monkeypatch.setenv("SCALE", str(x))


@source
def another_tensor(_):
    held = []
    return lambda: held[-1] * 2, lambda x: held.append(vector(x))


@source
def other_memory(_):
    weight = vector(0)
    return lambda: weight * 2, lambda x: setattr(weight, "data", vector(x))


@source
def a_counter(_):
    return itertools.count().__next__, float


@source
def pythons_random_numbers(_):
    return random.Random(0).random, float


@source
def an_optimisers_state(_):
    adam = optim.Adam([weight := vector(1, requires_grad=True)])

    def value():
        adam((weight * weight).sum())
        return weight.detach() * adam.state[weight]["step"]

    return value, lambda x: adam.param_groups[0].update(lr=x / 10)


@source
def a_new_optimiser(_):
    weight = vector(0, requires_grad=True)
    return lambda: optim.SGD([weight], lr=1, momentum=0.5)(weight.sum()) or weight.detach(), float


@source
def a_schedule(_):
    schedule = optim.lr_scheduler.ExponentialLR(optim.SGD([vector(0)], lr=1), 0.5)
    return lambda: schedule.step() or schedule.get_last_lr()[0], float


@source
def the_loss_scale(_):
    scaler, optimizer = ferrule.amp.GradScaler(growth_interval=1), optim.SGD([vector(0)], lr=1)
    return lambda: scaler.step(optimizer) or scaler.update() or scaler.get_scale(), float


@pytest.mark.parametrize("make", SOURCES)
def test_a_graph_follows_whatever_python_gives_it(make, monkeypatch):
    def results(wrap):
        value, change = make(monkeypatch)
        function = wrap(lambda x: x * value())
        return [[change(1.0 + i // 4), function(vector(3)).item()][1] for i in range(10)], function

    (found, compiled), (expected, _) = results(ferrule.compile), results(lambda function: function)
    assert found == expected
    assert found[0] != found[-1]
    assert compiled.cache_info().recordings == 1


def test_a_function_may_leave_tensors_behind_and_change_its_arguments():
    @ferrule.compile
    def function(x, log, array):
        log += x * 2, x.mul_(3).detach()
        array += 1
        return ferrule.tensor(array)

    log, array = [], np.zeros(1)
    assert [function(vector(i), log, array).item() for i in range(CALLS)] == [1, 2, 3, 4]
    assert [x.item() for x in log] == [0, 0, 2, 3, 4, 6, 6, 9]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.train(),
        lambda model: setattr(model[1], "negative_slope", 0.5),
        lambda model: setattr(model[0], "weight", nn.Parameter(ferrule.randn(4, 4))),
        lambda model: setattr(model[0], "bias", None),
        lambda model: setattr(model, "1", nn.Tanh()),
        lambda model: model.append(nn.Tanh()),
        lambda model: setattr(model[0].weight, "data", ferrule.randn(4, 4)),
        lambda model: model.double().float()[0].weight.mul_(2),
        lambda model: model.load_state_dict({k: v * 2 for k, v in model.state_dict().items()}),
        lambda model: model[0].register_forward_hook(lambda module, args, out: -out),
        lambda model: vars(model[1]).update(negative_slope=0.5),
        lambda model: model[0].weight.t_(),
        lambda model: model[0].weight.data[1].zero_(),
        lambda model: model[0].weight.detach().numpy().fill(1),
        lambda model: np.from_dlpack(model[0].weight.detach()).fill(1),
        lambda model: ctypes.memset(model[0].weight.data_ptr(), 0, 16),
        lambda model: model.share_memory()[0].weight.neg_(),
    ],
    ids=[
        *("mode", "setting", "weight", "bias", "layer", "longer", "data", "to", "load", "hook"),
        *("vars", "transposed", "view", "numpy", "dlpack", "address", "shared"),
    ],
)
@pytest.mark.parametrize("how", ["traced", "known to be pure", "promised to be pure"])
@pytest.mark.usefixtures("strict")
def test_a_changed_module_is_never_replayed_as_it_was(change, how):
    model = nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(), nn.Dropout(1.0)).eval()
    function = model if "known" in how else lambda x: model(x)  # noqa: PLW0108
    compiled, x = ferrule.compile(function, pure="promised" in how), ferrule.randn(8, 4)
    with ferrule.no_grad():
        before = replayed(compiled, x)
        change(model)
        assert compiled(x).tolist() == replayed(compiled, x).tolist() == model(x).tolist()
        assert model(x).tolist() != before.tolist()


def test_a_weight_that_is_thawed_gets_its_gradient():
    model, x = nn.Sequential(nn.Linear(4, 4)).requires_grad_(False), ferrule.randn(8, 4)
    compiled = ferrule.compile(model)
    assert not replayed(compiled, x).requires_grad
    model[0].bias.requires_grad = True
    compiled(x).sum().backward()
    assert model[0].bias.grad.tolist() == [8] * 4


def python_calls(function, *args):
    """The names of the Python functions that a call goes through."""
    names = set()
    sys.setprofile(lambda frame, *_: names.add(frame.f_code.co_name))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return names


@ferrule.no_grad()
def test_a_pure_function_may_write_to_a_cache():
    def outcome(wrap):
        cache, weight, calls = ferrule.zeros(8, 4), ferrule.ones(4, 4), []

        def step(x, position):
            calls.append(x)
            cache[position] = x @ weight
            return (cache @ weight).sum(0)

        run, reader, seen = wrap(step), wrap(lambda: (cache * 2).sum() + 0), []
        for i in range(8):
            x = cache[:1] if i == 6 else ferrule.full((1, 4), i + 1.0)
            seen += [run(x, ferrule.tensor([i])).tolist(), reader().item()]
        return seen, len(calls)

    assert outcome(functools.partial(ferrule.compile, pure=True)) == (outcome(lambda f: f)[0], 2)


def test_a_pure_function_refuses_a_bad_index_that_it_does_not_use():
    compiled, x = ferrule.compile(lambda x, at: (x[:, at], x * 2)[1], pure=True), ferrule.ones(2, 3)
    for _ in range(4):
        assert compiled(x, ferrule.tensor([1])).tolist() == [[2] * 3] * 2
    with pytest.raises(IndexError):
        compiled(x, ferrule.tensor([3]))


def test_python_is_skipped_only_where_it_is_known_or_promised_to_be_pure():
    class Own(nn.ReLU):
        pass

    def skips(model, **options):
        replayed(compiled := ferrule.compile(model, **options), x := ferrule.ones(2, 2))
        return "forward" not in python_calls(compiled, x)

    (hooked := nn.ReLU()).register_forward_pre_hook(lambda *_: None)
    (handed := nn.ReLU()).settings = types.SimpleNamespace()
    linear, norm = nn.Linear(2, 2), nn.BatchNorm1d(2)
    assert not skips(linear)  # Its result has a history.
    with ferrule.no_grad():
        assert skips(nn.Sequential(linear, nn.TransformerEncoderLayer(2, 1, 2), norm).eval())
        assert skips(Own(), pure=True)
        for impure in Own(), hooked, handed, nn.Dropout(), norm.train():
            assert not skips(nn.Sequential(linear, impure))


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_patched_layer_is_not_taken_for_ferrules_own(when, monkeypatch):
    compiled, counter = ferrule.compile(nn.Sequential(nn.ReLU())), itertools.count()
    if when == "after":
        replayed(compiled, vector(1))
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, x: x * next(counter))
    assert [compiled(vector(1)).item() for _ in range(CALLS)] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.item(),
        lambda x: x + x.numpy()[0],
        lambda x: x + ferrule.rand(1),
        lambda x: x[x > 1] + 1,
        lambda x: x.add_(1) * 2,
        lambda x: x[:],
    ],
    ids=["item", "numpy", "random", "mask", "write", "view"],
)
def test_a_promise_does_not_freeze_what_ferrule_can_see(function):
    def results(run):
        ferrule.manual_seed(0)
        return [(run(x := vector(i)).mul_(2).tolist(), x.item()) for i in range(5)]

    assert results(ferrule.compile(function, pure=True)) == results(function)


def test_a_compiled_module_can_stand_in_for_the_module():
    compiled = ferrule.compile(model := nn.Linear(2, 2))
    assert compiled.eval() is compiled
    assert not compiled.training
    assert next(compiled.parameters()) is model.weight
    assert compiled.state_dict().keys() == {"weight", "bias"}


def test_switching_between_training_and_evaluation_keeps_both_graphs():
    model = nn.Dropout()
    compiled = ferrule.compile(model)
    for mode in (True, False) * 3:
        model.train(mode)
        assert (compiled(ferrule.ones(100)).min().item() == 0) == mode
    assert compiled.cache_info().recordings == 2


def test_random_numbers_are_fresh_and_follow_the_seed():
    def function(x):
        return F.dropout(x) + ferrule.randn(len(x))

    def draws(run):
        ferrule.manual_seed(1)
        return [tuple(run(ferrule.ones(8)).tolist()) for _ in range(CALLS)]

    found = draws(ferrule.compile(function))
    assert found == draws(function)
    assert len(set(found)) == CALLS


def test_what_is_made_once_at_the_first_call_is_then_replayed():
    cache, lazy = {}, nn.LazyLinear(2)

    def function(x):
        if "noise" not in cache:
            cache["noise"] = ferrule.randn(2)
        return lazy(x) + cache["noise"]

    compiled, x = ferrule.compile(function), ferrule.ones(1, 3)
    assert len({repr(run(x)) for run in [compiled] * 5 + [function]}) == 1
    assert compiled.cache_info() == (1, 4, 1)


def test_a_module_may_be_made_and_used_on_the_spot():
    compiled = ferrule.compile(lambda x, y: nn.CrossEntropyLoss(weight=x[0] + 1)(x, y))
    loss = replayed(compiled, ferrule.zeros(1, 2), ferrule.tensor([0]))
    assert loss.item() == pytest.approx(np.log(2))


def test_a_tensor_kept_only_by_a_cycle_does_no_harm():
    def function(x):
        cycle = [x + 1]
        cycle.append(cycle)
        return cycle[0] * 2

    assert replayed(ferrule.compile(function), vector(1)).item() == 4


def test_a_compiled_module_is_trained_moved_and_saved_with_its_owner():
    inner = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    owner, plain = nn.Module(), nn.Module()
    owner.part, plain.part = nn.Sequential(ferrule.compile(inner)), nn.Sequential(inner)
    assert list(owner.parameters()) == list(inner.parameters())
    assert owner.state_dict().keys() == plain.state_dict().keys()
    assert owner.get_submodule("part.0.1") is owner.part[0][1] is inner[1]
    twin = copy.deepcopy(owner)
    owner.eval().double()
    assert (inner[1].training, inner[1].running_mean.dtype) == (False, ferrule.float64)
    assert twin.part(ferrule.ones(2, 2)).dtype == ferrule.float32
    assert twin.part[0].cache_info().recordings == 1


def test_assigning_to_a_compiled_module_changes_the_module():
    compiled = ferrule.compile(nn.LeakyReLU(0.5))
    assert replayed(compiled, vector(-4)).item() == -2
    compiled.negative_slope = 0.25
    assert replayed(compiled, vector(-4)).item() == -1
