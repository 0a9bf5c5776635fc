import numpy as np
import pytest

import ferrule
from ferrule import amp, nn, optim
from ferrule.nn import functional as F


def test_autocast_lowers_products_and_keeps_losses_and_gradients_wide():
    layer, x = nn.Linear(3, 2), ferrule.ones(1, 3)
    with ferrule.autocast("cpu"):
        logits = layer(x)
        loss = F.cross_entropy(logits, ferrule.tensor([1]))
        with ferrule.autocast("cpu", enabled=False):
            assert layer(x).dtype == ferrule.float32
        assert layer(x).dtype == logits.dtype == ferrule.bfloat16
    loss.backward()
    assert loss.dtype == layer.weight.grad.dtype == layer(x).dtype == ferrule.float32


def test_autocast_leaves_other_devices_alone_and_refuses_other_dtypes():
    x = ferrule.ones(1, 1)
    assert ferrule.autocast("cuda")(lambda: x @ x)().dtype == ferrule.float32
    with pytest.raises(ValueError, match="must be float16"), ferrule.autocast("cpu", ferrule.int8):
        pass


@pytest.mark.parametrize(("enabled", "weight"), [(True, -(2.0**-30)), (False, 0)])
def test_scaling_saves_a_gradient_that_float16_would_lose(enabled, weight):
    w = ferrule.zeros(1, 1, requires_grad=True)
    scaler = amp.GradScaler(enabled=enabled)
    with ferrule.autocast("cpu", ferrule.float16):
        loss = (ferrule.ones(1, 1) @ w).float() * 2.0**-30
    scaler.scale(loss).backward()
    scaler.step(optim.SGD([w], lr=1))
    scaler.update()
    assert w.item() == weight


def scaled_run(m, slopes):
    """The scale and the weight after each step, with clipping between unscale_ and step."""
    w = m.zeros(2, requires_grad=True)
    optimizer = m.optim.SGD([w], lr=1)
    scaler = m.amp.GradScaler("cpu", init_scale=8, growth_interval=2)
    seen = []
    for slope in slopes:
        optimizer.zero_grad()
        scaler.scale((w * m.tensor([slope, 1.0])).sum()).backward()
        scaler.unscale_(optimizer)
        m.nn.utils.clip_grad_value_([w], 2)
        scaler.step(optimizer)
        scaler.update()
        seen.append((scaler.get_scale(), w.tolist()[0]))
    return seen


@pytest.mark.parametrize("framework", ["ferrule", "torch"])
def test_an_overflow_skips_the_step_and_halves_the_scale_and_good_steps_double_it(framework):
    seen = scaled_run(pytest.importorskip(framework), [1, np.inf, 3, np.nan, 1, 1, 1])
    assert seen == [(8, -1), (4, -1), (4, -3), (2, -3), (2, -4), (4, -5), (4, -6)]


def test_a_scaler_recovers_from_any_number_of_overflows():
    *_, (_, weight) = scaled_run(ferrule, [np.nan] * 200 + [1])
    assert weight == -1


def test_calls_out_of_order_are_refused():
    w = ferrule.zeros(1, requires_grad=True)
    optimizer, scaler = optim.SGD([w]), amp.GradScaler()
    with pytest.raises(RuntimeError, match=r"call step\(\) before update"):
        scaler.update()
    scaler.scale(w).backward()
    scaler.step(optimizer)
    with pytest.raises(RuntimeError, match="already unscaled"):
        scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="already stepped"):
        scaler.step(optimizer)


def test_float16_parameters_cannot_be_unscaled():
    w = ferrule.zeros(1, dtype=ferrule.float16, requires_grad=True)
    w.backward()
    with pytest.raises(ValueError, match="keep the parameters in float32"):
        amp.GradScaler().step(optim.SGD([w]))


@pytest.mark.parametrize("name", ["LSTMCell", "GRUCell"])
def test_a_cell_keeps_the_dtype_of_its_state(m, name):
    with m.autocast("cpu"):
        state = getattr(m.nn, name)(2, 3)(m.ones(1, 2))
    assert state[0].dtype == m.float32


def test_softmax_is_widened_only_on_a_gpu(each_device):
    x = ferrule.ones(2, device=each_device).half()
    with ferrule.autocast(each_device, ferrule.float16):
        dtypes = {x.softmax(0).dtype, x.log_softmax(0).dtype}
    assert dtypes == {ferrule.float32 if x.is_cuda else ferrule.float16}
