"""One direction of one recurrent layer. Shapes are time first, and already checked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ferrule._autograd.grad_mode import is_grad_enabled
from ferrule._autograd.tape import Gradients, Needs, record, record_many
from ferrule._core import checks
from ferrule._core.fused import differentiable
from ferrule._core.tensor import Tensor
from ferrule._ops import recurrent_kernels as kernels
from ferrule._ops.autocast import lowered
from ferrule._ops.choices import where
from ferrule._ops.joining import cat, stack
from ferrule._ops.linalg import linear, product


class Weights(NamedTuple):
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None


def _previous(h0: Tensor, hidden: Tensor, reverse: bool) -> Tensor:
    """The state that each step started from."""
    return cat([hidden[1:], h0[None]] if reverse else [h0[None], hidden[:-1]])


def _weight_grad(grad: Tensor, previous: Tensor) -> Tensor:
    return product(grad.flatten(0, 1).T, previous.flatten(0, 1))


def lstm_layer(
    x: Tensor, state: Sequence[Tensor], weights: Weights, lengths: Tensor | None, reverse: bool
) -> tuple[Tensor, list[Tensor]]:
    """h at every step, and the last h and c."""
    h0, c0, weight_hh = lowered(*state, weights.weight_hh)
    _, _, bias_ih, bias_hh = weights
    bias = None if bias_ih is None or bias_hh is None else bias_ih + bias_hh
    factors = lowered(x, weights.weight_ih, bias)
    projected, last = linear(*factors), 0 if reverse else -1
    checks.floats("lstm", input=projected, h_0=h0, c_0=c0, weight_hh=weight_hh)

    def backward(grads: list[Tensor | None], needs: Needs, *saved: Any) -> Gradients:
        h0, c0, weight_hh, hidden, cells, gates, lengths, *factors = saved
        if is_grad_enabled():  # The steps that the kernel took left no history.
            arguments = linear(*factors), h0, c0, weight_hh, lengths, reverse
            hidden, cells, gates = differentiable(kernels.lstm, *arguments)
        grad_hidden = hidden.new_zeros(hidden.shape) if grads[0] is None else grads[0]
        grad_cell = c0.new_zeros(c0.shape) if grads[1] is None else grads[1]
        known = c0, weight_hh, cells, gates, lengths, reverse
        found = differentiable(kernels.lstm_backward, grad_hidden, grad_cell, *known)
        return *found, _weight_grad(found[0], _previous(h0, hidden, reverse)) if needs[3] else None

    hidden, cells, gates = kernels.lstm(projected, h0, c0, weight_hh, lengths, reverse)
    last_cell = cells[last].detach()
    saved = (h0, c0, weight_hh, hidden, cells, gates, lengths, *factors)
    record_many("lstm", (hidden, last_cell), (projected, h0, c0, weight_hh), backward, saved)
    return hidden, [hidden[last], last_cell]


def gru_layer(
    x: Tensor, state: Sequence[Tensor], weights: Weights, lengths: Tensor | None, reverse: bool
) -> tuple[Tensor, list[Tensor]]:
    """h at every step, and the last h."""
    h0, weight_hh, bias_hh = lowered(*state, weights.weight_hh, weights.bias_hh)
    factors = lowered(x, weights.weight_ih, weights.bias_ih)
    projected = linear(*factors)
    checks.floats("gru", input=projected, h_0=h0, weight_hh=weight_hh, bias=bias_hh)

    def backward(grad: Tensor, needs: Needs, *saved: Any) -> Gradients:
        h0, weight_hh, bias_hh, hidden, gates, lengths, *factors = saved
        if is_grad_enabled():
            arguments = linear(*factors), h0, weight_hh, bias_hh, lengths, reverse
            hidden, gates = differentiable(kernels.gru, *arguments)
        previous = _previous(h0, hidden, reverse)
        grad_projected, grad_recurrent, grad_h0 = differentiable(
            kernels.gru_backward, grad, previous, weight_hh, gates, lengths, reverse
        )
        return (
            grad_projected,
            grad_h0,
            _weight_grad(grad_recurrent, previous) if needs[2] else None,
            grad_recurrent.sum((0, 1)) if needs[3] else None,
        )

    hidden, gates = kernels.gru(projected, h0, weight_hh, bias_hh, lengths, reverse)
    saved = (h0, weight_hh, bias_hh, hidden, gates, lengths, *factors)
    record("gru", hidden, (projected, h0, weight_hh, bias_hh), backward, saved)
    return hidden, [hidden[0 if reverse else -1]]


def plain_layer(
    activation: Callable[[Tensor], Tensor],
    x: Tensor,
    state: Sequence[Tensor],
    weights: Weights,
    lengths: Tensor | None,
    reverse: bool,
) -> tuple[Tensor, list[Tensor]]:
    """Like `gru_layer`, for Elman's network."""
    (h,), order, hidden = lowered(*state), slice(None, None, -1 if reverse else 1), []
    steps = list(enumerate(linear(x, weights.weight_ih, weights.bias_ih).unbind(0)))
    for t, projected in steps[order]:
        new = activation(projected + linear(h, weights.weight_hh, weights.bias_hh))
        hidden.append(h := new if lengths is None else where(lengths[:, None] > t, new, h))
    return stack(hidden[order]), [h]
