"""For tests of the CUDA back end itself. A test module imports the fixtures that it uses."""

import pytest

import ferrule
from cuda_on_host import emulated_backend
from ferrule import _backends

GPU = ["cuda-gpu"] if ferrule.cuda.is_available() else []


@pytest.fixture(params=["cuda-on-host", *GPU])
def cuda(request, monkeypatch):
    """The device's name. Runs a test under emulation, and again on a GPU where there is one."""
    if request.param == "cuda-on-host":
        monkeypatch.setitem(_backends.active, "cuda", emulated_backend())
    _backends.get("cuda").plans.clear()  # A test may change the limits that they follow from.
    _backends.get("cuda")._backlog.is_open = True  # It may have taken an address.
    return "cuda"


@pytest.fixture
def launched(cuda, monkeypatch):
    """The names of the kernels that have been launched."""
    driver, names = _backends.get(cuda).driver, []
    launch = driver.launch
    monkeypatch.setattr(driver, "launch", lambda *args: (names.append(args[1]), launch(*args)))
    return names
