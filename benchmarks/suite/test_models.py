"""Whole models, and what the framework costs around its kernels."""

import pytest

import ferrule
from ferrule import nn

pytestmark = pytest.mark.benchmark(group="models", max_time=0.7, min_rounds=10)


@pytest.fixture
def lenet():
    ferrule.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(1, 20, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(20, 50, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10)),
    )


def test_lenet_training_step(benchmark, lenet):
    images, labels = ferrule.randn(64, 1, 28, 28), (ferrule.rand(64) * 10).long()
    # So low a rate that the one batch is never learnt, and each round does the same arithmetic.
    optimizer = ferrule.optim.SGD(lenet.parameters(), lr=1e-6, momentum=0.9)

    @benchmark
    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(lenet(images), labels).backward()
        optimizer.step()


@pytest.mark.parametrize("batch", [1, 256])
def test_lenet_inference(benchmark, lenet, batch):
    with ferrule.no_grad():
        benchmark(lenet, ferrule.randn(batch, 1, 28, 28))


def test_autograd_through_100_tiny_ops(benchmark):
    leaf = ferrule.ones(4, requires_grad=True)

    @benchmark
    def forward_and_backward():
        x = leaf
        for _ in range(100):
            x = x + leaf
        x.sum().backward()
