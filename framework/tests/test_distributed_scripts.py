"""What real training scripts do round a DistributedOptimizer, on every rank of a real MPI job."""

import contextlib
import copy
import itertools
import warnings

import numpy as np
import pytest
from ranks import on_ranks
from test_distributed import MODES, Vectors, blobs, descending, same_everywhere, values

import ferrule
from ferrule import data, distributed, nn, optim
from ferrule.distributed import DistributedOptimizer
from ferrule.nn import functional as F
from pytest_leeway import assert_close

EXACT = {"plain": None, "half": None, "sparse_topk": 1, "sparse_threshold": 0}


def grads(model):
    return [None if p.grad is None else p.grad.item() for p in model.parameters()]


def chain(model, *factors, midway=None):
    """A loss whose gradients arrive one by one, from the last parameter. Then `midway` runs."""
    loss = 0
    for position, (parameter, factor) in enumerate(zip(model.parts, factors, strict=True)):
        if factor is not None:
            loss = loss + (parameter * factor).sum()
        if midway and position == 0:
            loss.register_hook(lambda _: midway())
    return loss


def fail():
    raise MemoryError


@on_ranks(2)
def test_a_backward_that_failed_midway_leaves_nothing_behind():
    rank = distributed.get_rank()
    for (mode, spars), failing in itertools.product(EXACT.items(), ([0, 1], [1])):
        for forgetful in ("model", "optimizer"):
            model = Vectors(1, 1, 1)
            optimizer = descending(model, mode, spars=spars, bucket_size=1)
            if rank in failing:
                with pytest.raises(MemoryError):
                    chain(model, 64, 64, 64, midway=fail).backward()
                assert grads(model) == [None, 64, 64]
            (model if forgetful == "model" else optimizer).zero_grad()
            chain(model, 2 * rank, 4 * rank, None).backward()
            assert grads(model) == [1, 2, None], (mode, failing, forgetful)


@pytest.mark.slow
@on_ranks(2)
def test_a_backward_within_a_backward_may_reach_a_parameter_again():
    def again():
        with ferrule.enable_grad():
            chain(model, None, None, 8 * rank).backward()

    rank = distributed.get_rank()
    for mode, spars in EXACT.items():
        model = Vectors(1, 1, 1)
        descending(model, mode, spars=spars, bucket_size=1)
        chain(model, 2 * rank, 4 * rank, 6 * rank, midway=again).backward()
        assert grads(model) == [1, 2, 7], mode


@pytest.mark.slow
@on_ranks(2)
def test_two_optimisers_share_a_backward_whatever_each_rank_leaves_unused():
    rank, model = distributed.get_rank(), Vectors(1, 1, 1, 1)
    for part in (slice(0, 2), slice(2, 4)):
        DistributedOptimizer(optim.SGD(list(model.parts)[part]), model, bucket_size=1)
    chain(model, 2, 4, 8, 16 if rank else None).backward()
    assert grads(model) == [2, 4, 8, 8]


@pytest.mark.slow
@on_ranks(2)
def test_a_shared_parameter_follows_the_optimiser_in_use():
    rank, model = distributed.get_rank(), Vectors(1, 1)
    first = DistributedOptimizer(optim.SGD([model.parts[0]], lr=1), model)
    descending(model)
    first.weigh(1 + 2 * rank)
    first(model([4 * rank], [2 * rank]))
    assert grads(model) == [3, 1]

    descending(model, "partial").zero_grad()
    model([4 * rank], [2 * rank]).backward()
    assert grads(model) == [4 * rank, 2 * rank]


@pytest.mark.slow
@on_ranks(2)
def test_gradients_that_the_model_drops_are_not_carried_forward():
    model = Vectors(2)
    optimizer = descending(model, "sparse_topk", spars=0.5)
    model([99, 98]).backward()  # As a generator's loss leaves on a discriminator.
    model.zero_grad()
    model([4, 2]).backward()
    optimizer.step()
    optimizer(model([0, 0]))
    assert values(model).tolist() == [-4, -2]


@pytest.mark.slow
@on_ranks(2)
def test_weights_add_up_under_no_sync():
    rank = distributed.get_rank()
    for last, expected in ((0, 3.75), (np.nan, 1.5)):
        model = Vectors(1)
        optimizer = descending(model)
        with optimizer.no_sync():
            optimizer.weigh(2)
            model([9 if rank else 1]).backward()
        optimizer.weigh(0 if rank else 4)
        model([last if rank else 1]).backward()
        assert grads(model) == [expected]  # of 6 samples and 2


@pytest.mark.slow
@on_ranks(2)
def test_the_nan_of_an_empty_batch_counts_for_nothing_in_any_mode():
    rank = distributed.get_rank()
    for mode, spars in MODES.items():
        model = Vectors(1)
        optimizer = descending(model, mode, spars=spars)
        optimizer.weigh(1 - rank)
        optimizer(model([np.nan if rank else 2]))
        assert values(model).tolist() == [-1 if mode == "partial" else -2], mode


@pytest.mark.slow
@on_ranks(2)
def test_a_model_that_was_wholly_frozen_is_averaged_by_backward_once_thawed():
    model = Vectors(1).requires_grad_(False)
    descending(model)
    model.requires_grad_()([2 * distributed.get_rank()]).backward()
    assert grads(model) == [1]


@pytest.mark.slow
@on_ranks(3)
def test_average_model_evens_out_what_differs_and_keeps_constants_exact():
    rank, model = distributed.get_rank(), Vectors(1, 1)
    table = ferrule.tensor([-np.inf, np.finfo(np.float32).min, *np.linspace(0, 1, 99)]).float()
    model.register_buffer("table", table.clone())
    model.register_buffer("positions", ferrule.arange(3).expand(2, 3))
    model.register_buffer("statistic", ferrule.zeros(2))
    optimizer = descending(model, "partial", bucket_size=1)
    optimizer(model([3 * rank], [3 * rank]))
    model.requires_grad_(False)
    model.statistic.copy_(ferrule.tensor([3.0 * rank, 1.0]))
    optimizer.average_model()
    assert model.table.tolist() == table.tolist()
    assert (model.statistic.tolist(), [p.item() for p in model.parts]) == ([3, 1], [-3, -3])


class Midpoint(optim.Optimizer):
    """Needs the gradient at two places, and so a closure."""

    def __init__(self, params):
        super().__init__(params, {})

    def step(self, closure):
        (parameter,) = self.param_groups[0]["params"]
        start, loss = parameter.detach().clone(), closure()
        parameter.detach().sub_(parameter.grad / 2)
        closure()
        parameter.detach().copy_(start - parameter.grad)
        return loss


@pytest.mark.slow
@on_ranks(2)
def test_an_optimiser_that_needs_its_closure_gets_it():
    def closure():
        optimizer.zero_grad()
        loss = ((model.parts[0] - 8 * rank) ** 2).sum() / 2
        loss.backward()
        return loss

    rank, model = distributed.get_rank(), Vectors(1)
    optimizer = DistributedOptimizer(Midpoint(model.parameters()), model)
    optimizer.weigh(1 + 2 * rank)
    assert optimizer.step(closure).item() == 32 * rank
    assert values(model).tolist() == [3]


class Tied(nn.Model):
    def __init__(self, dtype):
        super().__init__()
        self.first, self.second, self.unused = (nn.Linear(16, 16, dtype=dtype) for _ in range(3))
        self.second.weight = self.first.weight
        self.head = nn.Linear(16, 3, dtype=dtype)

    def forward(self, x):
        return self.head(self.second(self.first(x.flatten(1)).tanh()).tanh())

    def train_one_batch(self, x, y):
        if isinstance(self.optimizer, DistributedOptimizer):
            self.optimizer.weigh(len(y))
        self.optimizer.zero_grad()
        self.scaler.scale(F.cross_entropy(self.forward(x), y)).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.parameters(), 0.5)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.schedule.step()


def fine_tuned(dtype, graph, mode=None):
    """With no mode, in one process. The last batch leaves a rank with nothing."""
    ferrule.manual_seed(0)
    model = Tied(dtype)
    model.first.requires_grad_(False)
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)
    loader = data.DataLoader(blobs(25), 12, True, seed=0)
    if mode:
        optimizer = DistributedOptimizer(
            optimizer, model, mode, spars=EXACT.get(mode), bucket_size=99
        )
        loader = distributed.DataLoader(blobs(25), 4, True, seed=0, num_workers=2)
    model.set_optimizer(optimizer)
    model.schedule = optim.lr_scheduler.StepLR(optimizer, 4, 0.5)
    model.scaler = ferrule.amp.GradScaler(growth_interval=3, enabled=dtype != ferrule.float16)
    model.graph(graph)
    for epoch in range(4):
        model.first.requires_grad_(epoch > 0)
        for images, labels in loader:
            model(images.to(dtype), labels)
    return model


@pytest.mark.slow
@on_ranks(3)
def test_a_whole_fine_tuning_script_equals_one_process():
    warnings.simplefilter("error")  # A graph that fell back to eager mode would warn.
    for dtype, rounding in (
        (ferrule.float16, 4e-3),
        (ferrule.float32, 1e-6),
        (ferrule.float64, 1e-7),
    ):
        alone = values(fine_tuned(dtype, False)).numpy()
        for mode, graph in itertools.product(EXACT, (False, True)):
            together = values(fine_tuned(dtype, graph, mode))
            tolerance = max(rounding, 1e-3 * (mode == "half"))
            assert_close(together.numpy(), alone, rtol=0, atol=tolerance, msg=f"{mode} {dtype}")
            assert same_everywhere(together)


@pytest.mark.slow
@on_ranks(2)
def test_a_copy_of_a_model_with_its_optimiser_trains_apart_from_it():
    model = fine_tuned(ferrule.float32, False, "plain")
    twin, before = copy.deepcopy(model), values(model).tolist()
    twin(ferrule.full((1, 16), float(distributed.get_rank())), ferrule.tensor([0]))
    assert values(model).tolist() == before != values(twin).tolist()
    assert same_everywhere(values(twin))


def adversarial(graph, together):
    ferrule.manual_seed(0)
    maker, judge = (nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2)) for _ in range(2))
    making, judging = (optim.SGD(model.parameters(), lr=0.1) for model in (maker, judge))
    if together:
        making = DistributedOptimizer(making, maker, bucket_size=6)
        judging = DistributedOptimizer(judging, judge, bucket_size=6)

    def step(noise, real):
        judge.zero_grad()
        with judging.no_sync() if together else contextlib.nullcontext():
            F.softplus(-judge(real)).mean().backward()
        fake = maker(noise)
        F.softplus(judge(fake.detach())).mean().backward()
        judging.step()
        making(F.softplus(-judge(fake)).mean())

    run = ferrule.compile(step) if graph else step
    for batch in ferrule.randn(5, 2, 8, 2):
        run(*(batch[:, distributed.get_rank() :: 2] if together else batch).clone())
    return ferrule.cat([values(maker), values(judge)]).numpy()


@pytest.mark.slow
@on_ranks(2)
def test_a_gan_equals_one_process():
    warnings.simplefilter("error")
    for graph in (False, True):
        assert_close(adversarial(graph, True), adversarial(False, False), rtol=0, atol=1e-6)
