"""Caffe's own example files, run as its tutorials say."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from caffe_support import in_scratch_folder, write, write_hdf5  # noqa: F401

import ferrule
from ferrule._cli import main

FASHION = Path("/usr/share/datasets/fashion-mnist")
LENET = ["conv1", "pool1", "conv2", "pool2", "ip1", "relu1", "ip2"]


@pytest.fixture
def root():
    folder = Path(os.environ.get("EXTERNAL_TEST_DATA", "/nonexistent"), "caffe")
    if not folder.is_dir():
        pytest.skip("EXTERNAL_TEST_DATA has no folder called caffe")
    return folder


@pytest.fixture
def fashion():
    if not FASHION.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    ferrule.manual_seed(0)
    return str(FASHION)


def example(root, name):
    if not (path := root / f"{name}.prototxt").exists():
        pytest.skip(f"EXTERNAL_TEST_DATA has no caffe/{name}.prototxt")
    return path


def timed(path, capsys, *flags):
    assert main(["time", "-model", str(path), "-iterations", "1", "--json", *flags]) == 0
    return json.loads(capsys.readouterr().out)


def accuracies(log):
    return [float(x) for x in re.findall(r"(?m)^(?: +Test net output #0: )?accuracy = (\S+)", log)]


def test_lenet_is_timed_at_the_shape_in_its_file(root, capsys):
    report = timed(root / "examples/mnist/lenet.prototxt", capsys)
    assert report["input_shapes"] == [[64, 1, 28, 28]]
    assert [row["name"] for row in report["layers"]] == [*LENET, "prob"]
    assert all(row["forward_ms"] > 0 and row["backward_ms"] > 0 for row in report["layers"])


def test_a_net_whose_database_is_missing_is_timed_at_a_given_shape(root, capsys):
    path = root / "examples/mnist/lenet_train_test.prototxt"
    assert main(["time", "--model", str(path)]) == 1
    assert "--input-shape 64,1,28,28" in capsys.readouterr().err
    report = timed(path, capsys, "--input-shape", "8,1,28,28", "-phase", "TEST")
    assert [row["name"] for row in report["layers"]] == [*LENET, "accuracy", "loss"]


@pytest.mark.slow
def test_alexnet_is_timed(root, capsys):
    report = timed(root / "models/bvlc_alexnet/deploy.prototxt", capsys)
    assert (report["input_shapes"], len(report["layers"])) == ([[10, 3, 227, 227]], 23)


@pytest.mark.slow
def test_every_net_at_hand_is_timed(root, capsys):
    # linreg has a Python layer.
    paths = [x for x in root.rglob("*.prototxt") if not re.search("solver|linreg", x.name)]
    shapes = {"cifar10": "3,32,32", "mnist": "1,28,28", "hdf5": "4", "googlenet": "3,224,224"}
    shapes |= {"siamese_train": "2,28,28", "surgery/conv": "1,9,9"}
    for path in paths:
        name = path.relative_to(root).as_posix()
        shape = ["3,227,227", *(shape for word, shape in shapes.items() if word in name)][-1]
        report = timed(path, capsys, "--input-shape", f"2,{shape}")
        assert report["backward_ms"] > 0, name
    assert paths


@pytest.mark.slow
def test_the_hdf5_example_learns(root, capsys):
    net = example(root, "examples/hdf5_classification/nonlinear_train_val")
    points = np.random.default_rng(0).normal(size=(500, 4))
    for part, x in ("train", points[:400]), ("test", points[400:]):
        write_hdf5(f"{part}.h5", data=x, label=x[:, 0] * x[:, 1] > 0)
        write(f"{part}.txt", f"{part}.h5")
    settings = "base_lr: 0.01 momentum: 0.9 max_iter: 999 test_iter: 10 test_interval: 999"
    write("solver", f'net: "{net}" lr_policy: "fixed" random_seed: 0 {settings}')
    assert main(["train", "--solver", "solver", "--data", "."]) == 0
    assert accuracies(capsys.readouterr().out)[-1] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "nets"), [("siamese/mnist_siamese_solver", 1), ("mnist/mnist_autoencoder_solver", 2)]
)
def test_the_examples_that_do_not_classify_learn(name, nets, root, fashion, capsys):
    solver = str(example(root, f"examples/{name}"))
    assert main(["train", "-solver", solver, "-data", fashion, "-max_iter", "100"]) == 0
    log = capsys.readouterr().out
    losses = [float(x) for x in re.findall(r"Test net output #0: \S+ = (\S+)", log)]
    assert len(set(losses)) == 2 * nets
    assert max(losses[nets:]) < 0.7 * min(losses[:nets])


@pytest.mark.slow
def test_cifar10_quick_trains_with_no_mean_file(root, capsys):
    rng = np.random.default_rng(0)
    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        rng.integers(10, size=(20, 3073), dtype=np.uint8).tofile(f"{name}.bin")
    solver = root / "examples/cifar10/cifar10_quick_solver.prototxt"
    assert main(["train", f"--solver={solver}", "--data", ".", "--max-iter", "2"]) == 0
    log, warnings = capsys.readouterr()
    assert "the mean is that of the training images" in warnings
    assert "Iteration 0, loss = 2.30" in log
    assert Path("examples/cifar10/cifar10_quick_iter_2.caffemodel").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "nets"), [("solver_adam", 1), ("consolidated_solver", 2)])
def test_the_other_lenet_solvers_learn(name, nets, root, fashion, capsys):
    solver = root / f"examples/mnist/lenet_{name}.prototxt"
    assert main(["train", "-solver", str(solver), "-data", fashion, "-max_iter", "100"]) == 0
    scores = accuracies(capsys.readouterr().out)
    assert len(set(scores)) == 2 * nets
    assert min(scores[nets:]) > 0.6


@pytest.mark.slow
def test_the_stock_lenet_solver_reaches_89_percent_on_fashion_mnist(root, fashion, capsys):
    folder = root / "examples/mnist"
    assert main(["train", f"--solver={folder}/lenet_solver.prototxt", "--data", fashion]) == 0
    trained = accuracies(capsys.readouterr().out)[-1]
    model = ["-model", f"{folder}/lenet_train_test.prototxt"]
    weights = ["-weights", "examples/mnist/lenet_iter_10000.caffemodel"]
    assert main(["test", *model, *weights, "-iterations", "100", "--data", fashion]) == 0
    assert accuracies(capsys.readouterr().out) == [trained]
    assert trained >= 0.89
