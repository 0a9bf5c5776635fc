"""examples/lenet.py, run as a user runs it."""

import gzip
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[1] / "examples" / "lenet.py"
FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def lenet(*args):
    command = [sys.executable, EXAMPLE, *args]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def accuracies(done):
    assert done.returncode == 0, done.stderr
    return [float(value) for value in re.findall(r"test accuracy ([\d.]+)", done.stdout)]


@pytest.mark.skipif(
    not FASHION_MNIST.is_dir(),
    reason="needs Debian's dataset-fashion-mnist, or its folder in FASHION_MNIST",
)
def test_lenet_reaches_87_percent_on_fashion_mnist_in_two_epochs():
    _, second = accuracies(lenet(FASHION_MNIST))
    assert second >= 0.87


def test_files_are_found_however_they_were_unpacked(tmp_path):
    def idx(array):
        return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()

    labels = np.arange(200, dtype=np.uint8) % 2
    images = np.broadcast_to(255 * labels[:, None, None], (200, 28, 28))
    (tmp_path / "t10k-labels-idx1-ubyte").mkdir()
    for name, content in {
        "train-images-idx3-ubyte.gz": gzip.compress(idx(images)),
        "train-labels-idx1-ubyte": idx(labels),
        "t10k-images.idx3-ubyte": idx(images),
        "t10k-labels-idx1-ubyte/t10k-labels-idx1-ubyte": idx(labels),
    }.items():
        (tmp_path / name).write_bytes(content)
    assert accuracies(lenet(tmp_path, "--epochs", "4"))[-1] == 1


def test_a_folder_without_the_data_gives_one_line(tmp_path):
    done = lenet(tmp_path)
    assert done.returncode == 1
    assert (
        done.stderr
        == f"error: found no train-images-idx*-ubyte file, gzipped or not, in {tmp_path}\n"
    )
