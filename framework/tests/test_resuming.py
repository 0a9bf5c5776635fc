"""ferrule.Checkpoint. Run as a script, this file is the training run that its tests kill."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule
from ferrule import data, nn, optim
from ferrule.nn import functional as F
from ferrule.optim import lr_scheduler


def train(path, graph, seed=0, die_after=None):
    """Three epochs of four steps, with everything that has state. It saves at every third step."""
    rng = np.random.default_rng(0)
    dataset = data.TensorDataset(rng.random((14, 1, 6, 6), np.float32), rng.integers(3, size=14))
    for seed_with in (ferrule.manual_seed, random.seed, np.random.seed):
        seed_with(seed)
    augment = data.Compose([data.RandomCrop(6, 1), data.RandomHorizontalFlip()])
    loader = data.DataLoader(dataset, 4, shuffle=True, transform=augment)
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.Flatten()
    model = nn.Sequential(*layers, nn.LazyLinear(3))
    optimizer = optim.AdamW(model.parameters())
    schedule = lr_scheduler.OneCycleLR(optimizer, 0.05, 12)
    scaler = ferrule.amp.GradScaler(init_scale=2.0**18, growth_interval=2)
    checkpoint = ferrule.Checkpoint(
        optimizer=optimizer, model=model, schedule=schedule, scaler=scaler, loader=loader
    )
    losses = checkpoint.load(path)["losses"] if path.exists() else []

    def step(images, labels):
        optimizer.zero_grad()
        with ferrule.autocast("cpu", ferrule.float16):
            loss = F.cross_entropy(model(images + 0.1 * ferrule.randn_like(images)), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        return loss.detach()

    step = ferrule.compile(step) if graph else step
    while loader.epoch < 3:
        for images, labels in loader:
            losses.append(step(images * random.random() + np.random.random(), labels).item())
            if len(losses) % 3 == 0:
                checkpoint.save(path, losses=losses)
            if len(losses) == die_after:
                os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("compiled_part", ["step", "split step", "forward"])
def test_a_compiled_step_gives_eager_bits_with_frozen_layers(compiled_part):
    """A resumed run's first step is eager, and the same step of an unbroken run is not."""

    def unit(inputs, outputs, size, groups=1):
        conv = nn.Conv2d(inputs, outputs, size, padding="same", groups=groups)
        norm = nn.BatchNorm2d(outputs)
        norm.running_var.uniform_(0.5, 2)
        return nn.Sequential(conv, norm, nn.ReLU6())

    def run(compile_):
        ferrule.manual_seed(0)
        units = unit(3, 64, 1), unit(64, 64, 3), unit(64, 64, 3, 64), unit(64, 32, 1)
        frozen = nn.Sequential(*units, nn.Flatten(), nn.Linear(32 * 64, 40))
        frozen.eval().requires_grad_(False)
        head = nn.Linear(40, 3)
        optimizer = optim.SGD(head.parameters(), 0.1)

        def forward(x):
            features = frozen(x)
            features = features * features.sigmoid()
            if compiled_part == "split step":
                features = features / features.abs().max().item()
            return head(features)

        def step(x):
            optimizer.zero_grad()
            out = forward(x)
            out.square().mean().backward()
            optimizer.step()
            return out.detach()

        if compiled_part == "forward":
            forward = compile_(forward)
            with ferrule.no_grad():  # An evaluation's graph must not serve the training.
                [forward(ferrule.ones(2, 3, 8, 8)) for _ in range(3)]
        else:
            step = compile_(step)
        return [step(ferrule.randn(2, 3, 8, 8)).tolist() for _ in range(6)]

    assert run(ferrule.compile) == run(lambda function: function)


@pytest.mark.parametrize("threads", [1, 3])
def test_training_gives_eager_bits_where_a_product_is_summed_in_parts(threads, set_threads):
    """A deep product goes a block at a time, and a mostly padded convolution a tap at a time."""
    ferrule.manual_seed(0)
    deep, conv = nn.Linear(2500, 24), nn.Conv2d(64, 64, 5, padding=2)
    columns = ferrule.randn(2500, 24, requires_grad=True)
    rows, residual = ferrule.randn(20, 2500), ferrule.randn(20, 24)
    images = ferrule.randn(40, 64, 2, 2).contiguous(memory_format=ferrule.channels_last)

    def forward():
        sums = deep(rows) + residual, rows @ columns + deep.bias, conv(images) + images
        return *sums, deep(rows * 2).relu(), conv(images[:1]).relu()

    set_threads(threads)
    compiled, expected = ferrule.compile(forward), forward()
    for _ in range(3):
        assert list(map(ferrule.equal, compiled(), expected)) == [True] * 5


def test_training_gives_eager_bits_in_16_bit_residual_layers(each_device):
    ferrule.manual_seed(0)
    conv, norm = (x.to(each_device).half() for x in (nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)))
    x = conv(ferrule.randn(2, 8, 3, 3).to(each_device).half()).detach()

    def forward():
        return conv(x) + x, (norm(conv(x)) + x).relu()

    compiled, expected = ferrule.compile(forward), forward()
    for _ in range(3):
        assert list(map(ferrule.equal, compiled(), expected)) == [True, True]


def contents(path):
    """The checksum covers every bit of every value."""
    from safetensors import safe_open

    with safe_open(path, "np") as file:
        return file.metadata()


@pytest.fixture
def global_generators():
    states = random.getstate(), np.random.get_state()
    yield
    random.setstate(states[0])
    np.random.set_state(states[1])


@pytest.mark.usefixtures("global_generators")
@pytest.mark.parametrize("mode", [pytest.param("eager", marks=pytest.mark.slow), "graph"])
def test_a_run_that_is_killed_twice_equals_an_unbroken_one_bit_for_bit(mode, tmp_path):
    unbroken, resumed = tmp_path / "unbroken", tmp_path / "resumed"
    for seed, die_after in enumerate((4, 11)):
        command = [sys.executable, __file__, resumed, mode, str(seed), str(die_after)]
        assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert len(ferrule.load(resumed)["_extra"]["losses"]) == 9
    train(resumed, mode == "graph", seed=2)
    train(unbroken, mode == "graph")
    assert contents(resumed) == contents(unbroken)
    assert 0 < ferrule.load(unbroken)["optimizer"]["state"][0]["step"] < 12  # Some overflowed.


def parts(width=2, kind=optim.Adam):
    model = nn.Linear(width, 1)
    optimizer = kind(model.parameters())
    optimizer.backward_and_update(model(ferrule.ones(width)))
    return {"model": model, "optimizer": optimizer}


@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        (lambda: parts(width=3), RuntimeError, r"(?s)weight has shape \(1, 3\).*loading 'model'"),
        (lambda: parts(kind=optim.SGD), ValueError, "(?s)another kind.*loading 'optimizer' from"),
        (lambda: {"model": nn.Linear(2, 1)}, ValueError, r"holds \['model'\], but this checkpoint"),
    ],
)
def test_a_load_that_fails_changes_nothing(other, error, message, tmp_path):
    ferrule.Checkpoint(**other()).save(tmp_path / "other")
    checkpoint = ferrule.Checkpoint(**parts())
    checkpoint.save(tmp_path / "before")
    with pytest.raises(error, match=message):
        checkpoint.load(tmp_path / "other")
    checkpoint.save(tmp_path / "after")
    assert contents(tmp_path / "after") == contents(tmp_path / "before")


@pytest.mark.usefixtures("global_generators")
def test_a_run_saved_in_version_1_resumes():
    own = parts()
    extra = ferrule.Checkpoint(**own).load(
        Path(__file__).parent / "fixtures" / "checkpoint-v1.safetensors"
    )
    assert (extra["epoch"], own["model"](ferrule.ones(2)).item()) == (3, 1)
    assert (
        ferrule.get_rng_state().tolist() == ferrule.Generator().manual_seed(0).get_state().tolist()
    )


def test_misuse_is_explained(tmp_path):
    model = nn.Linear(1, 1)
    with pytest.raises(TypeError, match=r"epoch is of type int, .* pass plain values to save"):
        ferrule.Checkpoint(epoch=3)
    ferrule.save(model.state_dict(), tmp_path / "weights")
    with pytest.raises(ValueError, match=r"use model.load_state_dict\(ferrule.load"):
        ferrule.Checkpoint(model=model).load(tmp_path / "weights")


if __name__ == "__main__":
    train(Path(sys.argv[1]), sys.argv[2] == "graph", *map(int, sys.argv[3:]))
