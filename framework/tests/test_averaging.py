"""`optim.swa_utils`. Each runs under PyTorch too."""

import importlib
import math

import pytest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def swa(m):
    return importlib.import_module(f"{m.__name__}.optim.swa_utils")


@pytest.mark.parametrize(
    ("options", "weight", "mean"),
    [
        (lambda swa: {}, 4, 8),
        (lambda swa: {"avg_fn": swa.get_ema_avg_fn(0.5)}, 5, 8),
        (lambda swa: {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.5), "use_buffers": True}, 5, 5),
    ],
)
def test_weights_are_averaged_and_buffers_follow(m, swa, options, weight, mean):
    model = m.nn.BatchNorm1d(1)
    averaged = swa.AveragedModel(model, **options(swa))
    for value in (0, 4, 8):
        model.weight.data.fill_(value)
        model.running_mean.fill_(value)
        averaged.update_parameters(model)
    state = averaged.state_dict()
    found = [state[key].item() for key in ("module.weight", "module.running_mean", "n_averaged")]
    assert found == [weight, mean, 3]


def test_batch_norms_get_the_mean_of_all_batches(m, swa):
    model = m.nn.BatchNorm1d(1).eval()
    swa.update_bn([(m.tensor([[0.0], [2]]), None), m.tensor([[3.0], [7]])], model)
    assert (model.running_mean.item(), model.running_var.item()) == (3, 5)
    assert (model.momentum, model.training) == (0.1, False)


@pytest.mark.parametrize(
    ("epochs", "strategy", "expected"),
    [
        (2, "linear", [5, 3, 1, 1]),
        (3, "cos", [5, 3 + 2 * math.cos(math.pi / 3), 2, 1]),
        (0, "cos", [1, 1, 1, 1]),
    ],
)
def test_the_rate_anneals_and_stays(m, swa, epochs, strategy, expected):
    optimizer = m.optim.SGD([m.zeros(1, requires_grad=True)], 5)
    schedule, rates = swa.SWALR(optimizer, 1, epochs, strategy), []
    for _ in range(4):
        rates += schedule.get_last_lr()
        schedule.step()
    assert rates == pytest.approx(expected)
