"""Random nets, partly frozen, train to the very same bits compiled as in eager mode."""

import random

from hypothesis import strategies as st
from searching import search

import ferrule
from ferrule import nn, optim
from ferrule.nn import functional as F


class Gated(nn.Module):
    def forward(self, x):
        return x * x.sigmoid()


class Residual(nn.Sequential):
    def forward(self, x):
        return F.relu(super().forward(x) + x)


ACTIVATIONS = nn.ReLU, nn.ReLU6, nn.Hardswish, nn.GELU, Gated, lambda: nn.ReLU(inplace=True)


def image_block(draws, width):
    side, groups = draws.choice([1, 3, 5]), draws.choice([1, 1, width])
    conv = nn.Conv2d(width, width, side, padding="same", groups=groups, bias=draws.random() < 0.5)
    rest = nn.BatchNorm2d(width), draws.choice(ACTIVATIONS)(), nn.MaxPool2d(3, 1, 1)
    return draws.choice([nn.Sequential, Residual])(conv, *rest[: draws.randrange(4)])


def sequence_block(draws, width):
    wide = draws.choice([16, 2100])
    if draws.random() < 0.3:
        return nn.TransformerEncoderLayer(width, 2, wide, batch_first=True)
    layers = nn.Linear(width, wide), draws.choice(ACTIVATIONS)(), nn.Linear(wide, width)
    return draws.choice([nn.Sequential, Residual])(*layers)


def trained(seed, wrap):
    draws = random.Random(seed)
    ferrule.manual_seed(seed)
    batch, width, size = (draws.choice(x) for x in ([1, 2, 4], [8, 24, 64, 130], [2, 7, 14]))
    block, shape = draws.choice(
        [(image_block, (batch, width, size, size)), (sequence_block, (batch, size, width))]
    )
    blocks = [block(draws, width) for _ in range(draws.randint(1, 3))]
    model = nn.Sequential(*blocks, nn.Linear(shape[-1], 3))
    model[: draws.randint(0, len(blocks))].requires_grad_(False).eval()
    optimizer = optim.SGD([x for x in model.parameters() if x.requires_grad], 0.01, 0.9)
    is_mixed = draws.random() < 0.4

    @wrap
    def step(x):
        optimizer.zero_grad()
        with ferrule.autocast("cpu", enabled=is_mixed):
            loss = model(x).float().square().mean()
        loss.backward()
        optimizer.step()

    for _ in range(4):
        step(ferrule.randn(shape))
    return [x.numpy().tobytes() for x in model.state_dict().values()]


@search(60, st.integers(0, 2**32), st.integers(1, 3))
def test_a_compiled_step_gives_eager_bits(set_threads, seed, threads):
    set_threads(threads)
    assert trained(seed, ferrule.compile) == trained(seed, lambda step: step)
