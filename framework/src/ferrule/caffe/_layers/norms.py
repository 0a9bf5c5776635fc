"""Normalisation."""

from __future__ import annotations

import numpy as np

import ferrule
from ferrule import Tensor
from ferrule.caffe._layers.base import Layer, axis_of, kind
from ferrule.caffe._layers.windows import require_images
from ferrule.caffe._schema import choice
from ferrule.nn import functional as F


@kind("BatchNorm", "batch_norm")
def batch_norm(layer: Layer, x: Tensor) -> Tensor:
    """The blobs are decayed sums of means and of variances, and what to divide them by."""
    p, channels = layer.options, (x.shape[axis_of(x, 1)],)
    means, variances, divisor = (
        layer.blob(index, shape, learned=False)
        for index, shape in enumerate([channels, channels, (1,)])
    )
    if p.use_global_stats if p.HasField("use_global_stats") else not layer.is_training:
        factor = divisor.reciprocal().masked_fill(divisor == 0, 0)
        return F.batch_norm(x, means * factor, variances * factor, eps=p.eps)
    mean, variance = ferrule.zeros_like(means), ferrule.zeros_like(variances)
    if x.numel() > len(means):
        out = F.batch_norm(x, mean, variance, training=True, momentum=1, eps=p.eps)
    else:  # The op refuses one value for each channel, as a batch of one gives after pooling.
        out, mean = x * 0, x.detach().flatten()
    for total, latest in (means, mean), (variances, variance), (divisor, 1):
        total.copy_(total * p.moving_average_fraction + latest)
    return out


@kind("LRN", "lrn")
def lrn(layer: Layer, x: Tensor) -> Tensor:
    p = layer.options
    require_images(x)
    exponent: float = -p.beta
    if p.local_size % 2 == 0:
        raise ValueError(f"local_size must be odd, got {p.local_size}")
    reach = p.local_size // 2
    if choice(p, "norm_region") == "WITHIN_CHANNEL":  # Caffe ignores k here.
        return x * (1 + F.avg_pool2d(x * x, p.local_size, 1, reach) * float(p.alpha)) ** exponent
    # One product with a banded matrix sums the neighbours in a single pass over memory.
    channels = np.arange(x.shape[1])
    band = (abs(channels - channels[:, None]) <= reach) * (p.alpha / p.local_size)
    weight, bias = x.new_tensor(band[..., None, None]), x.new_full((len(band),), p.k)
    return x * F.conv2d(x * x, weight, bias) ** exponent


@kind("MVN", "mvn")
def mvn(layer: Layer, x: Tensor) -> Tensor:
    p = layer.options
    rows = x.reshape(*x.shape[: 1 if p.across_channels else 2], -1)
    rows = rows - rows.mean(-1, keepdim=True)
    if p.normalize_variance:
        rows = rows / ((rows * rows).mean(-1, keepdim=True).sqrt() + p.eps)
    return rows.reshape(x.shape)
