import itertools
import os

import pytest
from cuda_on_host import emulated_backend
from cuda_on_host.fixtures import cuda, launched  # noqa: F401
from ranks import job_of  # noqa: F401

import ferrule
from ferrule import _backends, _native
from ferrule._backends.cpu import CpuBackend
from ferrule._backends.reference import ReferenceBackend

# For workers and other child processes. Idle BLAS threads spin, on cores that other tests need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

EVERY_ISA = {kernels.name: kernels for kernels in _native.supported_kernels()}
# Those whose names start alike differ only in their products of bfloat16 and int8.
KERNELS = [next(names) for _, names in itertools.groupby(EVERY_ISA, lambda x: x.split("_")[0])]


def _install(name, request):
    """Makes the back end of this name serve its device for one test, and returns that device."""
    device = "cuda" if name.startswith("cuda") else "cpu"
    if name == "cuda-gpu":
        return device
    if device == "cuda":
        backend = emulated_backend(reverse_threads=name.endswith("reversed"))
    else:
        backend = ReferenceBackend() if name == "reference" else CpuBackend(EVERY_ISA[name])
    request.getfixturevalue("monkeypatch").setitem(_backends.active, device, backend)
    return device


_GPU = ["cuda-gpu"] if ferrule.cuda.is_available() else []


@pytest.fixture(params=["reference", *KERNELS, "cuda-on-host", "cuda-on-host-reversed", *_GPU])
def device(request):
    """Runs a test once for each back end, and gives the device to put tensors on."""
    return _install(request.param, request)


# Every back end sees each case, but only the CPU's fastest and a real GPU see it in both layouts.
_PLACES = {
    "cpu": [
        ("reference", "scattered"),
        (KERNELS[0], "scattered"),
        *((name, "dense") for name in KERNELS),
    ],
    "cuda-on-host": [("cuda-on-host", "dense"), ("cuda-on-host-reversed", "scattered")],
    **{name: [(name, "dense"), (name, "scattered")] for name in _GPU},
}


@pytest.fixture(params=_PLACES)
def places(request):
    """Call it for each device, back end's name and layout of inputs. It installs each in turn."""
    return lambda: ((_install(name, request), name, way) for name, way in _PLACES[request.param])


@pytest.fixture(params=[KERNELS[0], "cuda-on-host", *_GPU])
def each_device(request):
    """Like `device`, with one back end for each."""
    return _install(request.param, request)


@pytest.fixture(scope="session")
def torch():
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)  # Idle ones spin, on cores that other tests need.
    return torch


@pytest.fixture(params=["ferrule", "torch"])
def m(request):
    """Each library in turn, so that PyTorch checks what a test expects."""
    return ferrule if request.param == "ferrule" else request.getfixturevalue("torch")


@pytest.fixture(params=KERNELS)
def isa(request):
    """Runs a test once for each instruction set."""
    _install(request.param, request)


@pytest.fixture(params=EVERY_ISA)
def narrow_isa(request):
    """Runs a test once for each way to multiply bfloat16 and int8."""
    _install(request.param, request)


@pytest.fixture
def cuda_on_host(request):
    _install("cuda-on-host", request)


@pytest.fixture
def set_threads():
    before = ferrule.get_num_threads()
    yield ferrule.set_num_threads
    ferrule.set_num_threads(before)
