"""What convolution and pooling share. One spatial dimension runs as images of height 1."""

from __future__ import annotations

import functools

from ferrule._core import checks
from ferrule._core.checks import IntOrPair
from ferrule._core.tensor import Tensor
from ferrule._layout import Pair, Shape, Window

_LAYOUTS = {
    1: "(N, C, L) or (C, L)",
    2: "(N, C, H, W) or (C, H, W)",
    3: "(N, C, D, H, W) or (C, D, H, W)",
}

# A layer checks the same settings and sizes at every step.
_remembered = functools.lru_cache(maxsize=1024, typed=True)


def sizes(op: str, name: str, value: IntOrPair, rank: int, least: int = 1) -> Pair:
    """A setting as (height, width). With one spatial dimension, the height's is `least`."""
    pair = checks.pair(op, name, value, least)
    if rank == 2:
        return pair
    if len(checks.integers(op, name, (value,))) != 1:
        raise ValueError(f"{op}: {name} must be one integer, got {value!r}")
    return least, pair[1]


def per_axis(op: str, name: str, value: IntOrPair, rank: int, least: int = 1) -> Shape:
    """A setting for each of `rank` spatial dimensions."""
    if rank < 3:
        return sizes(op, name, value, rank, least)[-rank:]
    values = checks.integers(op, name, (value,))
    if len(values) not in (1, 3) or min(values) < least:
        raise ValueError(f"{op}: {name} must be one or three integers from {least}, got {value!r}")
    return values * (3 // len(values))


def window_of(op: str, rank: int, *settings: IntOrPair) -> Window:
    """From the kernel size, stride, padding and dilation."""
    try:
        return _window_of(op, rank, *settings)
    except TypeError:  # A list cannot be remembered, and a wrong type fails again.
        pass
    return _window_of.__wrapped__(op, rank, *settings)


@_remembered
def _window_of(
    op: str, rank: int, kernel: IntOrPair, stride: IntOrPair, pad: IntOrPair, dilation: IntOrPair
) -> Window:
    return Window(
        sizes(op, "kernel_size", kernel, rank),
        sizes(op, "stride", stride, rank),
        sizes(op, "padding", pad, rank, least=0),
        sizes(op, "dilation", dilation, rank),
    )


def check_rank(op: str, shape: Shape, rank: int) -> None:
    if len(shape) - rank not in (1, 2):
        raise RuntimeError(f"{op}: expected an input of shape {_LAYOUTS[rank]}, got {shape}")


def as_images(op: str, input: Tensor, rank: int) -> Tensor:
    """A view of shape (N, C, H, W)."""
    if rank == 2 and len(input._array.shape) == 4:
        return input
    check_rank(op, input.shape, rank)
    if input.ndim == rank + 1:
        input = input.unsqueeze(0)
    return input if rank == 2 else input.unsqueeze(2)


def shaped_like(images: Tensor, input: Tensor, rank: int) -> Tensor:
    """Drops the dimensions that `as_images` gave to `input`."""
    out = images if rank == 2 else images.squeeze(2)
    return out if len(out._array.shape) == len(input._array.shape) else out.squeeze(0)


@_remembered
def check_fit(op: str, size: Shape, window: Window, rank: int) -> None:
    if 0 in size or min(window.output_size(size)) < 1:
        raise RuntimeError(
            f"{op}: {'images' if rank == 2 else 'sequences'} of size {size[-rank:]} are too small "
            f"for kernel size {window.kernel[-rank:]} with padding {window.padding[-rank:]} "
            f"and dilation {window.dilation[-rank:]}"
        )
