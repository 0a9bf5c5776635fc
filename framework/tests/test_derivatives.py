"""Whole Jacobians, checks of gradients, and anomalies. Each runs under PyTorch too."""

import pytest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def listed(result):
    return [listed(x) for x in result] if isinstance(result, tuple) else result.tolist()


def test_jacobians_and_their_products_nest_as_inputs_and_outputs_do(m):
    functional, x, y = m.autograd.functional, m.tensor([1.0, 2]), m.tensor(3.0)

    def function(x, y):
        return x * x * y, y * 2

    with m.no_grad():
        blocks = functional.jacobian(function, (x, y))
    assert listed(blocks) == [[[[6, 0], [0, 12]], [1, 4]], [[0, 0], 2]]
    assert listed(functional.vjp(function, (x, y), (x, y))) == [[[3, 12], 6], [[6, 24], 15]]
    assert listed(functional.jvp(function, (x, y), (x, y))) == [[[3, 12], 6], [[9, 36], 6]]
    assert listed(functional.jacobian(m.mul, (y, y))) == [3, 3]
    with pytest.raises(RuntimeError):
        functional.jacobian(function, (x, y), strict=True)


def test_hessians_and_their_products(m):
    functional, x = m.autograd.functional, m.tensor([1.0, 2], requires_grad=True)

    def function(x):
        return x[0] ** 3 * x[1]

    assert listed(functional.hessian(function, x)) == [[12, 3], [3, 0]]
    assert listed(functional.hessian(m.sum, x)) == [[0, 0], [0, 0]]
    for product in (functional.vhp, functional.hvp):
        value, found = product(function, x, x)
        assert (value.item(), found.tolist(), found.requires_grad) == (2, [18, 3], False)
    functional.hessian(function, x, create_graph=True).sum().backward()
    assert x.grad.tolist() == [24, 6]


def test_gradcheck_tells_a_right_gradient_from_a_wrong_one(m):
    x = m.tensor([[1.0, 2], [3, 4]], dtype=m.float64, requires_grad=True)
    assert m.autograd.gradcheck(lambda x, power: (x.T**power, x.argmax()), (x, 3))
    assert not m.autograd.gradcheck(lambda x: x * x.detach(), x, raise_exception=False)
    with pytest.raises(RuntimeError, match="Jacobian mismatch"):
        m.autograd.gradcheck(lambda x: x * x.detach(), x)
    assert (x.tolist(), x.grad) == ([[1, 2], [3, 4]], None)


def test_anomaly_detection_stops_at_the_op_that_gives_nan(m):
    def run():
        (m.zeros(1, requires_grad=True).sqrt() * 0).backward()

    with m.autograd.set_detect_anomaly(True), pytest.raises(RuntimeError) as caught:
        run()
    assert caught.match("(?i)sqrt.* returned nan values")
    run()
