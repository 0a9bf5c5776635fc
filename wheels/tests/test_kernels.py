"""The compiled kernels against NumPy, on each instruction set that this processor runs."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ferrule
from ferrule import _backends, _native
from ferrule._backends.cpu import CpuBackend
from ferrule.nn import functional as F
from pytest_leeway import assert_close

KERNELS = {kernels.name: kernels for kernels in _native.supported_kernels()}


@pytest.fixture(params=KERNELS)
def isa(request, monkeypatch):
    monkeypatch.setitem(_backends.active, "cpu", CpuBackend(KERNELS[request.param]))
    return request.param


def leaf(values):
    return ferrule.tensor(values, dtype=ferrule.float32, requires_grad=True)


def test_the_environment_can_force_an_instruction_set(isa):
    script = "import ferrule; print(ferrule.cpu.instruction_set())"
    env = {**os.environ, "FERRULE_ISA": isa}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == f"{isa}\n"


def test_matmul(isa, rng):
    a, b = rng.normal(size=(67, 345)), rng.normal(size=(345, 131))
    assert_close(leaf(a) @ leaf(b), a @ b, rtol=1e-5, atol=1e-4)


def test_convolution_and_both_gradients(isa, rng):
    x, w, grad = (rng.normal(size=s) for s in [(3, 5, 9, 9), (19, 5, 3, 3), (3, 19, 9, 9)])

    def patches(images):
        return sliding_window_view(np.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))

    images, filters = leaf(x), leaf(w)
    out = F.conv2d(images, filters, padding=1)
    out.backward(leaf(grad).detach())

    flipped = w[..., ::-1, ::-1]
    assert_close(out, np.einsum("nchwij,ocij->nohw", patches(x), w), rtol=1e-5, atol=1e-4)
    assert_close(
        filters.grad, np.einsum("nchwij,nohw->ocij", patches(x), grad), rtol=1e-5, atol=1e-4
    )
    assert_close(
        images.grad, np.einsum("nohwij,ocij->nchw", patches(grad), flipped), rtol=1e-5, atol=1e-4
    )


def test_relu_and_max_pooling(isa, rng):
    x = rng.permutation(2 * 21 * 6 * 8).reshape(2, 21, 6, 8) - 1500.5
    images = leaf(x)
    out = F.max_pool2d(F.relu(images), 2)
    out.sum().backward()

    expected = np.maximum(x, 0).reshape(2, 21, 3, 2, 4, 2).max((3, 5))
    assert out.tolist() == expected.tolist()
    assert images.grad.tolist() == (x == expected.repeat(2, 2).repeat(2, 3)).tolist()


def test_cross_entropy(isa, rng):
    x, targets = rng.normal(size=(9, 37)), rng.integers(37, size=9)
    logits = leaf(x)
    loss = F.cross_entropy(logits, ferrule.tensor(targets))
    loss.backward()

    softmax = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    assert_close(loss, -np.log(softmax[range(9), targets]).mean(), rtol=1e-5, atol=1e-6)
    assert_close(logits.grad, (softmax - np.eye(37)[targets]) / 9, rtol=1e-5, atol=1e-7)


def test_sgd_with_momentum(isa, rng):
    start, grad = rng.normal(size=(2, 101))
    parameter = leaf(start)
    parameter.grad = leaf(grad).detach()
    optimizer = ferrule.optim.SGD([parameter], lr=0.1, momentum=0.9)
    optimizer.step()
    optimizer.step()
    assert_close(parameter, start - 0.1 * (1 + 1.9) * grad, rtol=1e-5, atol=1e-6)


def test_an_error_in_a_worker_thread_reaches_python():
    """Exceptions have to unwind through the C++ runtime that is linked into the wheel."""
    with pytest.raises(IndexError, match="target 10 is out of range"):
        F.cross_entropy(ferrule.zeros(20_000, 10), ferrule.full([20_000], 10))


def test_the_interpreter_can_exit_while_daemon_threads_are_inside_kernels():
    """Whether this aborts depends on the Python version and on how the wheel was linked."""
    script = """if True:
        import threading, ferrule
        x, running = ferrule.ones(200, 200), threading.Semaphore(0)

        def compute():
            while True:
                x @ x
                running.release()

        for _ in range(4):
            threading.Thread(target=compute, daemon=True).start()
        for _ in range(100):
            running.acquire()
    """
    assert subprocess.run([sys.executable, "-c", script], timeout=60, check=False).returncode == 0
