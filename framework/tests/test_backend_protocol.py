"""What a back end declares is what the layers above it call."""

import inspect

import pytest

import ferrule
import ferrule._ops.int8  # Otherwise it waits for `quantize`.
from ferrule import _backends, float32, float64
from ferrule._backends.base import Backend, implements
from ferrule._backends.cpu import CpuBackend
from ferrule._backends.cuda.backend import CudaBackend
from ferrule._backends.reference import ReferenceBackend
from ferrule._core.fused import DEFINITIONS, fused


def arity(function):
    return len([name for name in inspect.signature(function).parameters if name != "self"])


@pytest.mark.parametrize("backend", [CpuBackend, CudaBackend])
def test_each_optional_kernel_is_declared_and_takes_what_its_definition_takes(backend):
    for name in backend.optional_kernels:
        assert arity(getattr(backend, name)) == arity(DEFINITIONS.get(name) or vars(Backend)[name])
    assert set(dir(backend)) & DEFINITIONS.keys() <= backend.optional_kernels.keys()


def test_a_fused_op_runs_its_kernel_only_for_the_dtypes_that_were_declared(monkeypatch):
    monkeypatch.setitem(DEFINITIONS, "cube", None)  # so that it is taken out again
    seen = []

    @fused()
    def cube(x):
        return (x * x * x,)

    class Cubing(ReferenceBackend):
        @implements(float32)
        def cube(self, x):
            seen.append(x.dtype)
            return x**3

    monkeypatch.setitem(_backends.active, "cpu", Cubing())
    for dtype in (float32, float64):
        assert cube(ferrule.tensor([2.0], dtype=dtype))[0].tolist() == [8]
    assert seen == [float32]
