"""Gradients against finite differences."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ferrule._autograd.grad_mode import enable_grad, no_grad
from ferrule._autograd.gradients import grad
from ferrule._core.tensor import Tensor
from ferrule._ops.joining import cat, stack


class GradcheckError(RuntimeError):
    """A gradient differs from its finite differences."""


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Whether the whole Jacobian of `func(*inputs)` matches central differences. Use float64.

    Args:
        func: Gives a tensor or several.
        inputs: Its arguments. Each that requires grad is changed in place, and then put back.
        eps: The step to each side.
        atol: The difference that is always allowed.
        rtol: What is allowed beyond that, as a share of the finite difference.
        raise_exception: Raises `GradcheckError` in place of returning False.
    """
    args = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)
    checked = {at: x for at, x in enumerate(args) if isinstance(x, Tensor) and x.requires_grad}
    if not checked:
        raise ValueError("gradcheck: no input has requires_grad=True")

    def outputs() -> Tensor:
        out = func(*args)
        floats = [y for y in ((out,) if isinstance(out, Tensor) else out) if y.is_floating_point()]
        return cat([y.reshape(-1) for y in floats])

    def moved(x: Tensor, place: tuple[int, ...], step: float) -> Tensor:
        with no_grad():
            before = x[place].clone()
        x.data[place] = before + step
        try:
            return outputs().detach()
        finally:
            x.data[place] = before

    for at, x in checked.items():
        if not x.numel() or not len(out := outputs()):
            continue
        places = itertools.product(*map(range, x.shape))
        numerical = stack([(moved(x, i, eps) - moved(x, i, -eps)) / (2 * eps) for i in places], 1)
        analytical = numerical * 0
        for row in range(len(out) * out.requires_grad):
            (found,) = grad(out[row], x, retain_graph=True, materialize_grads=True)
            analytical[row] = found.reshape(-1)
        if not analytical.allclose(numerical, rtol, atol):
            if raise_exception:
                raise GradcheckError(
                    f"gradcheck: Jacobian mismatch for input {at}, with a row for each output "
                    f"element\nnumerical: {numerical}\nanalytical: {analytical}"
                )
            return False
    return True
