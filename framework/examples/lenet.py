"""Trains LeNet on Fashion-MNIST or MNIST.

python lenet.py /usr/share/datasets/fashion-mnist
"""

from __future__ import annotations

import argparse
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import ferrule
from ferrule import nn
from ferrule.data import read_idx
from ferrule.nn import functional as F

BATCH_SIZE = 64
CLASSES = 10


class Split(NamedTuple):
    images: NDArray[np.float32]
    labels: NDArray[np.int64]


def lenet() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 20, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(20, 50, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(800, 500),
        nn.ReLU(),
        nn.Linear(500, CLASSES),
    )


def find(folder: Path, name: str) -> Path:
    """Archivers unpack `x-idx3-ubyte.gz` as `x-idx3-ubyte`, `x.idx3-ubyte` or a folder with it."""
    pattern = f"{name}[-.]idx?-ubyte*"
    for path in sorted(folder.glob(pattern)) + sorted(folder.glob(f"{pattern}/{pattern}")):
        if path.is_file():
            return path
    raise FileNotFoundError(f"found no {name}-idx*-ubyte file, gzipped or not, in {folder}")


def load(folder: Path, split: str) -> Split:
    images, labels = (read_idx(find(folder, f"{split}-{part}")) for part in ("images", "labels"))
    if images.shape[1:] != (28, 28) or labels.shape != images.shape[:1] or not labels.size:
        raise ValueError(
            f"expected 28x28 {split} images with one label each, got shapes {images.shape} "
            f"and {labels.shape}"
        )
    if labels.min() < 0 or labels.max() >= CLASSES:
        raise ValueError(
            f"expected {split} labels from 0 to {CLASSES - 1}, got {np.unique(labels)}"
        )
    return Split(images[:, None].astype(np.float32), labels.astype(np.int64))


def train_epoch(
    model: nn.Module,
    optimizer: ferrule.optim.SGD,
    data: Split,
    order: NDArray[np.int64],
    device: str,
) -> float:
    """Returns the mean loss."""
    total = ferrule.zeros((), device=device)
    for start in range(0, len(order), BATCH_SIZE):
        batch = order[start : start + BATCH_SIZE]
        images, labels = (ferrule.from_numpy(part[batch]).to(device) for part in data)
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        total += loss.detach() * len(batch)
    return float(total) / len(order)


@ferrule.no_grad()
def accuracy(model: nn.Module, data: Split, device: str) -> float:
    correct = 0
    for start in range(0, len(data.labels), 500):
        images, labels = (ferrule.from_numpy(part[start : start + 500]).to(device) for part in data)
        correct += int((model(images).argmax(1) == labels).sum())
    return correct / len(data.labels)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains LeNet on Fashion-MNIST or MNIST.")
    parser.add_argument("folder", type=Path, help="holds the four IDX files, gzipped or not")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()

    ferrule.manual_seed(args.seed)
    try:
        model = lenet().to(args.device)
        train, test = load(args.folder, "train"), load(args.folder, "t10k")
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"error: {error}")
    mean, deviation = train.images.mean(), train.images.std()
    for images in (train.images, test.images):
        images -= mean
        images /= deviation

    rng = np.random.default_rng(args.seed)
    optimizer = ferrule.optim.SGD(model.parameters(), momentum=0.9)
    for epoch in range(args.epochs):
        optimizer.param_groups[0]["lr"] = 0.02 * (1 - epoch / args.epochs) ** 2
        started = time.perf_counter()
        loss = train_epoch(model, optimizer, train, rng.permutation(len(train.labels)), args.device)
        seconds = time.perf_counter() - started
        print(
            f"epoch {epoch + 1}: loss {loss:.4f}, "
            f"test accuracy {accuracy(model, test, args.device):.4f}, {seconds:.1f} s"
        )


if __name__ == "__main__":
    main()
