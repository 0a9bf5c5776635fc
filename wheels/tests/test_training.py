"""The installed wheel can train a model."""

import numpy as np

import ferrule
from ferrule import nn


def noisy_bars(rng, count):
    """Images with a bar somewhere: class 0 if it lies flat, class 1 if it stands."""
    images, labels = rng.normal(0, 0.3, (count, 1, 10, 10)), rng.integers(2, size=count)
    for image, label in zip(images[:, 0], labels, strict=True):
        (image.T if label else image)[rng.integers(1, 9)] += 1
    return ferrule.tensor(images.astype(np.float32)), ferrule.tensor(labels)


def test_a_small_convolutional_net_learns(rng):
    ferrule.manual_seed(rng.integers(2**32))
    model = nn.Sequential(
        nn.Conv2d(1, 12, 3), nn.ReLU(), nn.MaxPool2d(4), nn.Flatten(), nn.Linear(48, 2)
    )
    optimizer = ferrule.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for _ in range(150):
        images, labels = noisy_bars(rng, 32)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    images, labels = noisy_bars(rng, 500)
    assert (model(images).argmax(1) == labels).sum().item() >= 475
