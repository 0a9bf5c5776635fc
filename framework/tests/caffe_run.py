"""A small net, its solver and its data, for the tests of the commands."""

from pathlib import Path

import numpy as np
import pytest
from caffe_cases import conv, dense
from caffe_support import (
    data,
    in_scratch_folder,  # noqa: F401
    layer,
    waves,
    write,
    write_lmdb,
)

XAVIER = 'weight_filler { type: "xavier" }'
NET = (
    data(batch=3, more="transform_param { crop_size: 5 mirror: true }")
    + conv(f"num_output: 3 kernel_size: 2 {XAVIER}", "data", "x")
    + "".join(layer(kind, "", "x", "x") for kind in ["BatchNorm", "Scale", "ReLU", "Dropout"])
    + dense(4, options=XAVIER)
    + layer("Accuracy", "include { phase: TEST }", "y label", "accuracy")
    + layer("SoftmaxWithLoss", "", "y label", "loss")
)
SOLVER = """net: "net.prototxt" base_lr: 0.01 lr_policy: "step" gamma: 0.5 stepsize: 4
    max_iter: 9 display: 1 average_loss: 3 test_iter: 2 test_interval: 3 random_seed: 1
    snapshot: 3 snapshot_prefix: "out/run" solver_mode: CPU
    """
TRAIN = ["train", "--solver", "solver.prototxt"]


@pytest.fixture(autouse=True)
def files(in_scratch_folder):  # noqa: F811
    write_lmdb("db", waves((11, 2, 6, 7)), np.arange(11) % 4)
    write("net.prototxt", NET)
    write("solver.prototxt", SOLVER)


def weights(iteration):
    return Path(f"out/run_iter_{iteration}.caffemodel").read_bytes()
