"""The engine. Each op's own gradient is checked in test_ops.py."""

import gc
import threading
import weakref

import pytest

import ferrule


@pytest.fixture
def x():
    return ferrule.tensor([1.0, 2.0], requires_grad=True)


def test_gradients_add_up_over_paths_and_over_calls(x):
    y = x * 3
    (y * y + y + x).sum().backward()
    assert x.grad.tolist() == [22, 40]
    x.sum().backward()
    assert x.grad.tolist() == [23, 41]


def test_gradients_share_memory_with_nothing(x):
    other, seed = ferrule.zeros(2, requires_grad=True), ferrule.ones(2)
    (x + other).backward(seed)
    x.grad.zero_()
    assert other.grad.tolist() == seed.tolist() == [1, 1]


def test_a_gradient_has_the_layout_and_dtype_of_its_leaf():
    leaf = ferrule.ones(2, 3).T.requires_grad_()
    leaf.double().sum().backward()
    assert (leaf.grad.stride(), leaf.grad.dtype) == ((1, 3), ferrule.float32)


def test_gradients_cross_devices(x, cuda_on_host):
    (x.cuda() * 2).cpu().sum().backward()
    assert (x.grad.tolist(), x.grad.device.type) == ([2, 2], "cpu")


def test_a_graph_far_deeper_than_the_recursion_limit(x):
    y = x
    for _ in range(20_000):
        y = y + x
    y.sum().backward()
    del y
    assert x.grad.tolist() == [20_001, 20_001]


def test_no_grad_and_detach_stop_recording(x):
    with ferrule.no_grad():
        assert not (x * 2).requires_grad
    assert not ferrule.no_grad()(lambda: x * 2)().requires_grad
    assert not x.detach().requires_grad
    assert (x * 2).requires_grad


def test_no_grad_holds_for_one_thread_only():
    seen = []
    with ferrule.no_grad():
        thread = threading.Thread(target=lambda: seen.append(ferrule.is_grad_enabled()))
        thread.start()
        thread.join()
        seen.append(ferrule.is_grad_enabled())
    assert seen == [True, False]


@pytest.fixture
def without_the_cycle_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("without_the_cycle_collector")
def test_saved_values_are_freed_by_backward_or_with_the_graph(x):
    def loss_and_saved():
        hidden = x.exp()
        return hidden.sum(), weakref.ref(hidden._array)

    loss, saved = loss_and_saved()
    assert saved() is not None
    loss.backward()
    assert saved() is None

    loss, saved = loss_and_saved()
    del loss
    assert saved() is None


def test_a_second_backward_needs_retain_graph(x):
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    assert x.grad.tolist() == [4, 8]
    with pytest.raises(RuntimeError, match=r"mul saved were freed.*retain_graph=True"):
        loss.backward()


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.add_(1),
        lambda y: y[0].zero_(),
        lambda y: y.detach().fill_(5),
        ferrule.no_grad()(lambda y: y.view(2, 1).mul_(2)),
    ],
)
def test_overwriting_a_saved_value_is_an_error_that_leaves_gradients_alone(x, write):
    y = x.exp()
    loss = y.sum() + x.sum()
    write(y)
    with pytest.raises(RuntimeError, match=r"exp saved .* changed in place"):
        loss.backward()
    assert x.grad is None


def test_an_optimiser_step_counts_as_a_write(x):
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    ferrule.optim.SGD([x]).step()
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_overwriting_a_value_that_no_gradient_needs_is_fine(x):
    y = x + 1
    loss = (y * 2).sum()
    y.zero_()
    loss.backward()
    assert x.grad.tolist() == [2, 2]


def test_squaring_in_place_has_the_right_gradient(x):
    y = x.clone()
    y *= y
    y.sum().backward()
    assert x.grad.tolist() == [2, 4]


def test_a_leaf_changes_in_place_only_under_no_grad(x):
    for target in (x, x[0]):
        with pytest.raises(RuntimeError, match=r"under ferrule\.no_grad"):
            target.zero_()
    with ferrule.no_grad():
        x -= 1
    assert (x.tolist(), x.is_leaf, x.requires_grad) == ([0, 1], True, True)


def test_a_view_that_was_made_a_leaf_stays_one():
    base = ferrule.zeros(3)
    leaf = base[1:].requires_grad_()
    (leaf[0] * 2).backward()
    assert (leaf.grad.tolist(), base.requires_grad) == ([2, 0], False)
