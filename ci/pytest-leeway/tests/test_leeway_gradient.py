import math

import numpy as np
import pytest

from pytest_leeway import check_gradient


def elementwise(f, derivative, x, **options):
    check_gradient(f, np.array(x, float), backward=lambda g, x: g * derivative(x), **options)


def relu(x):
    return np.maximum(x, 0)


def bump(x):
    return np.exp(-((x * 1e5) ** 2))


# Each needs a step far from the usual one, or sits where a careless check goes wrong.
AWKWARD = {
    "plain": (np.tanh, lambda x: 1 - np.tanh(x) ** 2, [-1, 0.3, 2]),
    "just right of a kink": (relu, lambda x: x > 0, [3e-7, 1]),
    "just left of a kink": (lambda x: relu(x) + 1, lambda x: x > 0, [-3e-7, 1]),
    "fast oscillation": (lambda x: np.sin(1e5 * x), lambda x: 1e5 * np.cos(1e5 * x), [0.3]),
    "edge of the domain": (np.log, lambda x: 1 / x, [1e-7]),
    "domain error": (np.vectorize(math.acos), lambda x: -((1 - x * x) ** -0.5), [0.9999]),
    "large offset": (lambda x: 1e7 + x * x, lambda x: 2 * x, [0.7]),
    "large input": (np.square, lambda x: 2 * x, [1e9]),
    "narrow bump": (bump, lambda x: -2e10 * x * bump(x), [1e-5]),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_a_right_gradient_passes(case):
    elementwise(*AWKWARD[case])


@pytest.mark.parametrize("factor", [0, 1.001, -1])
@pytest.mark.parametrize("case", AWKWARD)
def test_a_wrong_gradient_is_called_wrong(case, factor):
    f, derivative, x = AWKWARD[case]
    with pytest.raises(AssertionError, match=r"^Wrong gradient"):
        elementwise(f, lambda x: factor * derivative(x), x)


def test_the_message_gives_the_element_and_a_scalar_functions_true_derivative():
    with pytest.raises(AssertionError, match=r"inputs\[1\]\[1\]: actual 5.0, expected [56]\.[09]"):
        check_gradient(
            lambda c, x: c * (x @ x), 1, np.array([1.0, 3.0]),
            backward=lambda g, c, x: (None, g * np.array([2.0, 5.0])),
        )  # fmt: skip


@pytest.mark.parametrize(("claimed", "verdict"), [(0, "within"), (1, "within"), (7, "outside")])
def test_a_kink_is_told_from_a_wrong_gradient(claimed, verdict):
    message = rf"^Kink at inputs\[0\]\[1\]: the slope is -?0 on the left and 1 on .*{verdict}"
    with pytest.raises(AssertionError, match=message):
        check_gradient(
            lambda x: relu(x).sum(), np.array([2.0, 0.0]),
            backward=lambda g, x: g * np.array([1, claimed]),
        )  # fmt: skip


def test_a_kink_does_not_hide_a_wrong_gradient_elsewhere():
    with pytest.raises(AssertionError, match=r"^Wrong gradient"):
        elementwise(relu, lambda x: 2.0 * (x > 0), [0, 1])


@pytest.mark.parametrize("step", [0.1, 1e-14])
def test_a_bad_step_is_told_from_a_wrong_gradient(step):
    with pytest.raises(AssertionError, match=r"^Bad step size .* confirms the gradient"):
        elementwise(np.exp, np.exp, [0.3, 0.9], step=step)


@pytest.mark.parametrize(
    ("f", "derivative"),
    [
        (np.floor, np.zeros_like),
        (lambda x: 1e12 + x, np.ones_like),
        (lambda x: 1e17 + x, np.ones_like),
        (lambda x: np.exp(9 * x.astype(np.float32)).astype(float), lambda x: 9 * np.exp(9 * x)),
    ],
    ids=["jump", "offset", "swallowed", "float32 inside"],
)
def test_a_function_with_no_steady_slope_is_not_blamed_on_its_gradient(f, derivative):
    with pytest.raises(AssertionError, match=r"^Bad step size .* no step gives"):
        elementwise(f, derivative, [1.0])


@pytest.mark.parametrize(
    "backward",
    [lambda g, x: g, lambda g, x: np.ones_like(x), lambda g, x: g.ravel(), lambda g, x: g * np.nan],
    ids=["not transposed", "ignores grad_output", "wrong shape", "nan"],
)
def test_classic_faults_are_caught(backward, rng):
    x = rng.normal(size=(3, 3))
    check_gradient(np.transpose, x, backward=lambda g, x: g.T)
    with pytest.raises(AssertionError, match=r"^Wrong gradient"):
        check_gradient(np.transpose, x, backward=backward)


def test_float32_inputs_are_checked_in_float64_and_left_untouched(rng):
    x = rng.normal(size=4).astype(np.float32)
    before = x.copy()
    check_gradient(lambda x: np.exp(x, out=x), x, backward=lambda g, x: g * np.exp(x))
    assert (x == before).all()


def test_several_outputs_and_python_floats_are_checked():
    def f(x, y):
        return x * y, np.int64(3), np.sin(x)

    check_gradient(f, 0.5, 2.0, backward=lambda g, x, y: (g[0] * y + g[2] * np.cos(x), g[0] * x))
    with pytest.raises(AssertionError, match=r"^Wrong gradient"):
        check_gradient(f, 0.5, 2.0, backward=lambda g, x, y: (g[0] * y, g[0] * x))


@pytest.mark.parametrize(
    ("f", "x", "options", "error", "message"),
    [
        (np.sin, 1.0, {"backward": None}, TypeError, "requires_grad=True"),
        (np.sin, 1j, {}, TypeError, "real inputs"),
        (np.float32, 1.0, {}, TypeError, "returned float32"),
        (int, 1.0, {}, TypeError, "no floating-point output"),
        (np.sin, 1.0, {"backward": lambda g, x: (g, g)}, TypeError, "each of the 1 inputs"),
        (np.sin, 1.0, {"backward": lambda g, x: None}, TypeError, "no gradient"),
        (np.sin, 1.0, {"step": 0}, ValueError, "step must be"),
        (np.sin, math.nan, {}, ValueError, "returned NaN"),
        (lambda x: x + np.random.rand(), 1.0, {}, ValueError, "two results"),
    ],
)
def test_what_cannot_be_checked_is_an_error_that_names_the_cause(f, x, options, error, message):
    with pytest.raises(error, match=message):
        check_gradient(f, x, **{"backward": lambda g, x: g, **options})


@pytest.mark.parametrize("name", ["torch", "ferrule"])
def test_a_frameworks_own_autograd_is_checked(name, rng):
    framework = pytest.importorskip(name)
    x = framework.tensor(rng.normal(size=(2, 3)).astype(np.float32), requires_grad=True)
    w = framework.tensor(rng.normal(size=(3, 2)).astype(np.float32))
    check_gradient(lambda x, w, unused: (x @ w, x * x), x, w, x)
    assert x.grad is None
    with pytest.raises(AssertionError, match=r"^Wrong gradient"):
        check_gradient(lambda x: x * x.detach(), x)
    with pytest.raises(AssertionError, match=r"^Wrong gradient"):
        check_gradient(lambda x: x.detach(), x)


def test_jax_is_checked_through_its_vjp(rng):
    jax = pytest.importorskip("jax")
    x = jax.numpy.asarray(rng.normal(size=5))
    f = jax.nn.softmax
    with jax.enable_x64(True):
        check_gradient(f, x, backward=lambda g, *xs: jax.vjp(f, *xs)[1](g))
