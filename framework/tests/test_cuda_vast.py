"""Indexing past 2**31 and 2**32 elements.

Under emulation a vast array is a sparse mapping, which starts as zeros and costs only the pages
that are touched. A vast launch runs only its first block, which strides through the whole array.
"""

import numpy as np
import pytest
from cuda_on_host import HostDriver, emulated_backend
from cuda_on_host.fixtures import GPU

import ferrule
from ferrule._backends.cuda.arrays import MAX_BLOCKS
from ferrule._backends.cuda.deferred import Deferred
from ferrule._backends.cuda.interface import BLOCK
from ferrule._backends.updates import SgdOptions
from ferrule._dtypes import float16, float32, int8
from ferrule._layout import CHANNELS_LAST, Window

# An element that the first thread of a full grid reaches, and the size of an array that holds it.
FAR = (2**32 // (MAX_BLOCKS * BLOCK) + 1) * MAX_BLOCKS * BLOCK
VAST = FAR + 4096


class FirstBlockOnly(HostDriver):
    def blocks_to_run(self, grid):
        return [(0, 1 if grid == MAX_BLOCKS else grid)]


@pytest.fixture
def backend():
    backend = emulated_backend(driver=FirstBlockOnly)
    try:
        backend.allocate(4 * VAST)
    except OSError as error:
        pytest.skip(f"this system refuses a vast sparse mapping: {error}")
    return backend


def elements(x):
    """All of the allocation, as a vector."""
    memory = x.memory.stored() if isinstance(x.memory, Deferred) else x.memory
    return memory.bytes.view(x.dtype)


def marked(backend, shape, values, dtype=float16, order=None):
    """Zeros, but for these values from FAR on."""
    x = backend.empty(shape, dtype, order)
    elements(x)[FAR : FAR + len(values)] = values
    return x


def at_far(x, count=1):
    return elements(x)[FAR : FAR + count].tolist()


def test_element_wise_kernels(backend):
    x = marked(backend, (VAST,), [3])
    assert at_far(backend.full((VAST,), int8, 7)) == [7]
    assert at_far(backend.copy(x, int8, (0,))) == [3]
    assert at_far(backend.unary("neg", x)) == [-3]
    row = backend.upload(np.array([5, 0], float16)).expand((VAST // 2, 2))
    assert at_far(backend.binary("mul", x.view(row.shape), row)) == [15]


def test_a_stride_past_32_bits(backend):
    x = marked(backend, (VAST,), [1, 4, 2]).strided((2, 3), (2 * FAR, 2))
    assert backend.download(x).tolist() == [[0, 0, 0], [1, 4, 2]]
    assert backend.download(backend.sum(x, (1,))).tolist() == [0, 7]
    assert backend.download(backend.argmax(x, 1)).tolist() == [0, 1]
    assert backend.download(backend.bmm(x, x.transposed())).tolist() == [[0, 0], [0, 21]]


def test_positions_past_32_bits(backend):
    x, index = marked(backend, (VAST,), [3, 5]), backend.upload(np.array([FAR + 1, FAR - VAST]))
    assert backend.download(backend.gather("op", x, 0, index)).tolist() == [5, 3]
    backend.scatter_(x, 0, index, backend.upload(np.array([10, 20], float16)), True, "op")
    assert at_far(x, 2) == [23, 15]


def test_rows_past_32_bits(backend):
    x = marked(backend, (VAST // 32, 32), [1] * 16 + [-1] * 16)
    assert at_far(backend.layer_norm(x, None, None, 0)[0], 32) == [1] * 16 + [-1] * 16
    assert at_far(backend.softmax(x, False)) == pytest.approx([1 / (16 + 16 * np.e**-2)], rel=1e-3)
    mean, var = (backend.full((32,), float32, value) for value in (-1, 4))
    assert at_far(backend.batch_norm(x, mean, var, None, None, 0, 1, None, False)) == [1]


def test_images_past_32_bits(backend):
    x = marked(backend, (VAST // 4, 1, 2, 2), [1, 2, 3, 4], order=CHANNELS_LAST)
    window = Window((2, 2), (1, 1), (0, 0), (1, 1), (1, 1))
    assert at_far(backend.sum_pool2d(x, window), 4) == [10, 6, 7, 4]
    assert at_far(backend.max_pool2d(x, window)[0], 4) == [4, 4, 4, 4]


def test_an_update_past_32_bits(backend):
    place = 17 * MAX_BLOCKS * 4096  # the start of a chunk that the first block takes
    parameter, grad = (backend.empty((place + 1,), float16) for _ in range(2))
    elements(grad)[place] = 4
    backend.sgd_([parameter], [grad], [], SgdOptions(0.5, 0, 0, 0, False))
    assert place > 2**32
    assert elements(parameter)[place] == -2


def test_a_matrix_too_long_for_cublas_is_refused(backend):
    with pytest.raises(RuntimeError, match=r"each size must be below 2\*\*31"):
        backend.bmm(backend.empty((2**31, 1), float16), backend.empty((1, 1), float16))


@pytest.mark.skipif(not GPU, reason="needs a GPU")
@pytest.mark.parametrize("name", ["cuda-gpu"])
def test_every_block_of_a_vast_launch(name):
    x = ferrule.zeros(2**31 + 5, dtype=int8, device="cuda")
    x[-2] = 3
    assert (x + 1)[-3:].tolist() == [1, 4, 1]
    assert x.argmax().item() == 2**31 + 3
