"""Every kernel in plain NumPy, for any dtype. The other back ends are tested against it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ferrule._backends.base import Backend, HostArray, SgdOptions
from ferrule._dtypes import DType, Scalar
from ferrule._layout import Key, Order, Shape, Window, dense_strides

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "neg": np.negative,
    "relu": lambda x: np.maximum(x, 0),
    "exp": np.exp,
    "log": np.log,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "relu_backward": lambda grad, out: np.where(out <= 0, 0, grad),
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}

# Infinities and NaN are results like any other, as on the other back ends.
_quiet = np.errstate(all="ignore")


def _taps(window: Window, size: Shape) -> Iterator[tuple[int, int, tuple[Any, ...]]]:
    """Each tap's row and column, and the key for what it meets in the padded images."""
    outputs = window.output_size(size)
    for tap in itertools.product(*map(range, window.kernel)):
        dims = zip(tap, window.dilation, window.stride, outputs, strict=True)
        key = (slice(i * gap, i * gap + count * stride, stride) for i, gap, stride, count in dims)
        yield tap[0], tap[1], (..., *key)


def _padded(x: HostArray, window: Window) -> HostArray:
    rows, columns = window.padding
    return np.pad(x, [(0, 0), (0, 0), (rows, rows), (columns, columns)])


def _cropped(x: HostArray, window: Window, size: Shape) -> HostArray:
    top, left = window.padding
    return x[..., top : top + size[0], left : left + size[1]].copy()


def _counted_rows(targets: HostArray, classes: int, ignored: int) -> HostArray:
    rows = np.flatnonzero(targets != ignored)
    wrong = rows[(targets[rows] < 0) | (targets[rows] >= classes)]
    if wrong.size:
        raise IndexError(
            f"cross_entropy: target {targets[wrong[0]]} is out of range for {classes} classes"
        )
    return rows


class ReferenceBackend(Backend[HostArray]):
    def _empty(self, shape: Shape, dtype: DType, strides: Shape | None = None) -> HostArray:
        return np.ndarray(shape, dtype, strides=strides)

    def upload(self, values: HostArray) -> HostArray:
        return self.copy(values, values.dtype, tuple(range(values.ndim)))

    def download(self, x: HostArray) -> HostArray:
        return x

    @_quiet
    def full(self, shape: Shape, dtype: DType, value: Scalar) -> HostArray:
        out = self._empty(shape, dtype)
        out[...] = value
        return out

    @_quiet
    def copy(self, x: HostArray, dtype: DType, order: Order) -> HostArray:
        out = self._empty(x.shape, dtype, dense_strides(x.shape, order, dtype.itemsize))
        out[...] = x
        return out

    def copy_(self, target: HostArray, source: HostArray) -> None:
        target[...] = source

    def permute(self, x: HostArray, dims: Shape) -> HostArray:
        return x.transpose(dims)

    def index(self, x: HostArray, key: Key) -> HostArray:
        return x[(*key, ...)]  # The ellipsis keeps a single element a view.

    def view(self, x: HostArray, shape: Shape) -> HostArray:
        return x.reshape(shape, copy=False)

    def expand(self, x: HostArray, shape: Shape) -> HostArray:
        if x.ndim == 0:  # Every Python number passes here, and broadcast_to is slow to start.
            return np.ndarray(shape, x.dtype, x.data.toreadonly(), strides=(0,) * len(shape))
        return np.broadcast_to(x, shape)

    @_quiet
    def unary(self, op: str, x: HostArray) -> HostArray:
        return np.asarray(_FUNCTIONS[op](x))

    @_quiet
    def binary(self, op: str, a: HostArray, b: HostArray) -> HostArray:
        return np.asarray(_FUNCTIONS[op](a, b))

    def compare(self, op: str, a: HostArray, b: HostArray) -> HostArray:
        return np.asarray(_FUNCTIONS[op](a, b))

    @_quiet
    def sum(self, x: HostArray, dims: Shape) -> HostArray:
        # NumPy sums pairwise only along the innermost dimension, so others need the wider type.
        wide = np.float64 if x.dtype.kind == "f" else x.dtype
        return np.asarray(x.sum(dims, wide), x.dtype)

    def argmax(self, x: HostArray, dim: int) -> HostArray:
        return np.asarray(x.argmax(dim), np.int64)

    @_quiet
    def matmul(self, a: HostArray, b: HostArray, bias: HostArray | None) -> HostArray:
        out: HostArray = a @ b
        if bias is not None:
            out += bias
        return out

    @_quiet
    def conv2d(
        self, x: HostArray, weight: HostArray, bias: HostArray | None, window: Window
    ) -> HostArray:
        padded = _padded(x, window)
        out = np.zeros((len(x), len(weight), *window.output_size(x.shape[2:])), x.dtype)
        for i, j, key in _taps(window, x.shape[2:]):
            out += np.einsum("nchw,oc->nohw", padded[key], weight[..., i, j], optimize=True)
        if bias is not None:
            out += bias[:, None, None]
        return out

    @_quiet
    def conv2d_input_grad(
        self, grad: HostArray, weight: HostArray, window: Window, size: Shape
    ) -> HostArray:
        out = _padded(np.zeros((len(grad), weight.shape[1], *size), grad.dtype), window)
        for i, j, key in _taps(window, size):
            out[key] += np.einsum("nohw,oc->nchw", grad, weight[..., i, j], optimize=True)
        return _cropped(out, window, size)

    @_quiet
    def conv2d_weight_grad(self, grad: HostArray, x: HostArray, window: Window) -> HostArray:
        padded = _padded(x, window)
        out = np.empty((grad.shape[1], x.shape[1], *window.kernel), x.dtype)
        for i, j, key in _taps(window, x.shape[2:]):
            out[..., i, j] = np.einsum("nohw,nchw->oc", grad, padded[key], optimize=True)
        return out

    def max_pool2d(self, x: HostArray, window: Window) -> tuple[HostArray, HostArray]:
        padded, inside = _padded(x, window), _padded(np.ones(x.shape, bool), window)
        out = np.full((*x.shape[:2], *window.output_size(x.shape[2:])), -np.inf, x.dtype)
        taps = np.full(out.shape, -1, np.int32)
        for tap, (_, _, key) in enumerate(_taps(window, x.shape[2:])):
            values = padded[key]
            better = inside[key] & ((taps < 0) | (values > out) | np.isnan(values))
            out[better], taps[better] = values[better], tap
        return out, taps

    @_quiet
    def max_pool2d_backward(
        self, grad: HostArray, taps: HostArray, window: Window, size: Shape
    ) -> HostArray:
        out = _padded(np.zeros((*grad.shape[:2], *size), grad.dtype), window)
        for tap, (_, _, key) in enumerate(_taps(window, size)):
            out[key] += np.where(taps == tap, grad, 0)
        return _cropped(out, window, size)

    @_quiet
    def cross_entropy(
        self, logits: HostArray, targets: HostArray, ignored: int
    ) -> tuple[HostArray, HostArray]:
        rows = _counted_rows(targets, logits.shape[1], ignored)
        shifted = logits - logits.max(1, keepdims=True)
        log_probs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
        losses = np.zeros(len(logits), logits.dtype)
        losses[rows] = -log_probs[rows, targets[rows]]
        return losses, log_probs

    @_quiet
    def cross_entropy_backward(
        self, grad: HostArray, log_probs: HostArray, targets: HostArray, ignored: int
    ) -> HostArray:
        rows = _counted_rows(targets, log_probs.shape[1], ignored)
        out = np.zeros_like(log_probs)
        out[rows] = np.exp(log_probs[rows]) * grad[rows, None]
        out[rows, targets[rows]] -= grad[rows]
        return out

    @_quiet
    def sgd_(
        self, parameter: HostArray, grad: HostArray, velocity: HostArray | None, options: SgdOptions
    ) -> None:
        step = grad + options.weight_decay * parameter if options.weight_decay else grad
        if velocity is not None:
            velocity[...] = options.momentum * velocity + (1 - options.dampening) * step
            step = step + options.momentum * velocity if options.nesterov else velocity
        parameter -= options.lr * step
