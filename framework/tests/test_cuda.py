"""What is particular to the CUDA back end, and whether its emulation can catch a fault."""

import importlib.util
import sys

import numpy as np
import pytest
from cuda_on_host import SOURCES, HostDriver, compile_for_host
from op_cases import CASES, FLOAT32, assert_same, run

import ferrule
from ferrule import _backends
from ferrule._backends.cuda import backend, driver
from ferrule.nn import functional as F


def check_case(name, rng):
    (case,) = (case for case in CASES if case.name == name)
    arrays = case.draw(rng)
    actual = run(case.function, arrays, np.float32, device="cuda")
    assert_same(actual, run(case.function, arrays, np.float64), FLOAT32)


@pytest.mark.parametrize("name", ["relu-long", "sum-rows", "argmax", "cross_entropy-many-classes"])
def test_kernels_cover_more_work_than_their_grid(name, cuda_on_host, monkeypatch, rng):
    monkeypatch.setattr(backend, "_MAX_BLOCKS", 3)
    check_case(name, rng)


def test_a_target_out_of_range_gives_nan(cuda_on_host):
    logits = ferrule.zeros(3, 2, device="cuda", requires_grad=True)
    losses = F.cross_entropy(logits, ferrule.tensor([2, 0, -7]).cuda(), reduction="none")
    losses.sum().backward()
    assert np.isnan(losses.tolist()).tolist() == [True, False, True]
    assert np.isnan(logits.grad.tolist()).all(1).tolist() == [True, False, True]


def test_mistakes_with_devices_are_explained(cuda_on_host):
    x = ferrule.ones(2, device="cuda")
    with pytest.raises(RuntimeError, match="add: got tensors on both cuda and cpu"):
        x + ferrule.ones(2)
    with pytest.raises(RuntimeError, match="exp: on CUDA the dtype must be float32 or int64"):
        x.double().exp()
    with pytest.raises(TypeError, match=r"use \.cpu\(\)\.numpy\(\)"):
        x.numpy()


@pytest.mark.parametrize(
    ("module", "right", "wrong", "case", "complaint"),
    [
        ("product", "    __syncthreads();\n  }", "  }", "matmul-tiles", "output"),
        ("product", "if (i < m && j < n)", "if (i <= m && j < n)", "matmul", "outside a buffer"),
        ("pool", "int* taps) {", "int* taps, int) {", "max_pool2d-plain", "do not match"),
    ],
    ids=["missing barrier", "bad bound", "wrong arguments"],
)
def test_the_emulation_catches_a_planted_fault(
    module, right, wrong, case, complaint, host_libraries, tmp_path, monkeypatch, rng
):
    source, planted = (SOURCES / f"{module}.cu").read_text(), tmp_path / f"{module}.cu"
    assert source.count(right) == 1
    planted.write_text(source.replace(right, wrong))
    libraries = host_libraries | {module: compile_for_host(planted, tmp_path)}
    monkeypatch.setitem(_backends.active, "cuda", backend.CudaBackend(HostDriver(libraries)))
    with pytest.raises(AssertionError, match=complaint):
        check_case(case, rng)


@pytest.fixture
def fatbins(tmp_path, monkeypatch):
    """An empty folder in place of the installed one."""
    monkeypatch.setattr(_backends, "active", {"cpu": _backends.active["cpu"]})
    monkeypatch.setattr(driver, "FATBINS", tmp_path)
    return tmp_path


def test_a_cpu_build_says_how_to_get_cuda(fatbins):
    assert not ferrule.cuda.is_available()
    with pytest.raises(RuntimeError, match=r"CPU build of ferrule.*FERRULE_CUDA=1"):
        ferrule.ones(1).to("cuda")


def test_a_cuda_build_without_cupy_says_what_to_install(fatbins, monkeypatch):
    (fatbins / "pool.fatbin").touch()
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match="pip install cupy-cuda"):
        ferrule.ones(1).to("cuda")


@pytest.mark.skipif(importlib.util.find_spec("cupy") is None, reason="needs CuPy")
def test_a_cuda_build_without_a_driver_says_so(fatbins):
    if importlib.import_module("cupy").cuda.runtime.driverGetVersion():
        pytest.skip("this machine has an NVIDIA driver")
    (fatbins / "pool.fatbin").touch()
    with pytest.raises(RuntimeError, match="no NVIDIA driver was found"):
        ferrule.ones(1).to("cuda")
