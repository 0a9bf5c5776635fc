import os
from array import array

import pytest
import saxpy


def test_it_was_compiled_by_the_cuda_of_its_variant():
    major, minor = map(int, os.environ["WAINWRIGHT_CUDA_VERSION"].split("."))
    assert saxpy.compiled_version() == 1000 * major + 10 * minor


@pytest.mark.skipif(saxpy.device_count() == 0, reason="there is no GPU")
def test_it_computes_on_the_gpu():
    y = array("f", [10, 20, 30])
    saxpy.saxpy(2, array("f", [1, 2, 3]), y)
    assert y.tolist() == [12, 24, 36]


@pytest.mark.skipif(saxpy.device_count() > 0, reason="there is a GPU")
def test_with_no_gpu_cudart_loads_and_says_what_is_missing():
    with pytest.raises(RuntimeError, match=r"driver|device"):
        saxpy.saxpy(2, array("f", [1]), array("f", [1]))
