"""The activations that are one kernel, against their definitions, which float64 takes."""

import numpy as np
import pytest
from op_cases import FLOAT32

import ferrule
from ferrule import nn
from ferrule.profiler import Profiler
from pytest_leeway import assert_close

# fmt: off
each_layer = pytest.mark.parametrize("layer", [
    nn.ReLU6(), nn.Hardtanh(-0.5, 2), nn.LeakyReLU(0.2), nn.LeakyReLU(-2), nn.ELU(0.7), nn.SELU(),
    nn.CELU(0.5), nn.Softplus(), nn.Softplus(2, 3), nn.Softplus(-0.5), nn.LogSigmoid(), nn.Mish(),
    nn.Softsign(), nn.Hardsigmoid(), nn.Hardswish(),
], ids=repr)
# fmt: on


def value_and_gradient(layer, values, dtype):
    x = ferrule.tensor(values.astype(dtype), requires_grad=True)
    y = layer(x)
    y.backward(ferrule.full_like(y, 0.5))
    return y.detach().numpy(), x.grad.numpy()


@each_layer
def test_they_are_right_over_their_whole_range(isa, layer):
    sizes = [*np.geomspace(1e-30, 1e15, 501), *np.arange(0, 25, 1 / 64), np.inf, np.nan]
    x = np.float32([*sizes, *np.negative(sizes)])
    value, gradient = value_and_gradient(layer, x, np.float32)
    expected = value_and_gradient(layer, x, np.float64)
    assert_close(value, expected[0], rtol=FLOAT32, atol=1e-35, equal_nan=True)
    # Some gradients pass through zero as a difference of terms near 1.
    assert_close(gradient, expected[1], rtol=0, atol=FLOAT32, equal_nan=True)


def test_celu_with_a_negative_alpha_grows(isa):
    x = np.float32([-20, -3, -0.1, -1e-6])
    assert_close(nn.CELU(-0.5)(ferrule.tensor(x)), -0.5 * np.expm1(-2.0 * x), rtol=FLOAT32, atol=0)


@each_layer
def test_they_export_to_onnx(layer):
    runtime = pytest.importorskip("onnxruntime")
    x = ferrule.linspace(-30, 30, 240).reshape(2, -1)
    session = runtime.InferenceSession(ferrule.onnx.export(layer, x).SerializeToString())
    assert_close(session.run(None, {"input": x.numpy()})[0], layer(x), rtol=1e-5, atol=1e-6)


def test_the_profiler_names_them():
    x = ferrule.ones(3, requires_grad=True)
    with Profiler(2) as run:
        nn.functional.mish(x).backward(x)
    assert {"mish", "mish_backward"} <= run.ops().keys()
