"""Jacobians and Hessians of a function, and their products with vectors.

`inputs`, `v` and the result of `func` are each a tensor or a tuple of them, and results are nested
alike. With `create_graph` the results have a history. With `strict`, an input that an output does
not depend on is an error, where it otherwise gives zeros.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ferrule._autograd.grad_mode import enable_grad
from ferrule._autograd.gradients import grad
from ferrule._core import checks
from ferrule._core.tensor import Tensor
from ferrule._ops.creation import zeros_like
from ferrule._ops.joining import stack

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

_Function: TypeAlias = Callable[..., Any]
_Tensors: TypeAlias = Tensor | tuple[Tensor, ...]


def _spread(tensors: _Tensors) -> tuple[Tensor, ...]:
    spread = tensors if isinstance(tensors, tuple) else (tensors,)
    for one in spread:
        checks.tensors("autograd.functional", **{"each input, output and vector": one})
    return spread


def _nested(model: Any, items: Sequence[Any]) -> Any:
    return tuple(items) if isinstance(model, tuple) else items[0]


def _result(model: Any, tensors: Sequence[Tensor], create_graph: bool) -> Any:
    return _nested(model, [x if create_graph else x.detach() for x in tensors])


def _watched(inputs: _Tensors, create_graph: bool) -> list[Tensor]:
    """Each is a tensor of its own, even if one was given twice."""
    return [
        x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
        for x in _spread(inputs)
    ]


def _pulled_back(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], v: Any, create_graph: bool, strict: bool
) -> tuple[Tensor, ...]:
    seeds = [None] * len(outputs) if v is None else _spread(v)
    pairs = [(x, seed) for x, seed in zip(outputs, seeds, strict=True) if strict or x.requires_grad]
    roots, weights = [x for x, _ in pairs], [seed for _, seed in pairs]
    return grad(roots, inputs, weights, True, create_graph, materialize_grads=not strict)


def _gradient(func: _Function, inputs: _Tensors, strict: bool, values: list[Tensor]) -> _Function:
    """The gradient of a function that gives one number, which is added to `values`."""

    def gradient(*xs: Tensor) -> Any:
        values.append(value := func(*xs))
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise RuntimeError("autograd.functional: a Hessian needs a function with one number")
        return _nested(inputs, _pulled_back([value], xs, None, True, strict))

    return gradient


@enable_grad()
def vjp(
    func: _Function,
    inputs: _Tensors,
    v: _Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The outputs, and `v` times the Jacobian. `v` has the outputs' shapes."""
    out = func(*(xs := _watched(inputs, create_graph)))
    found = _pulled_back(_spread(out), xs, v, create_graph, strict)
    return _result(out, _spread(out), create_graph), _result(inputs, found, create_graph)


@enable_grad()
def jvp(
    func: _Function,
    inputs: _Tensors,
    v: _Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The outputs, and the Jacobian times `v`. `v` has the inputs' shapes."""
    out = func(*(xs := _watched(inputs, create_graph)))
    # `vjp` is linear in its vector, and its own gradient is the product from the other side.
    weights = tuple(zeros_like(x, requires_grad=True) for x in _spread(out))
    linear = _pulled_back(_spread(out), xs, weights, True, strict)
    found = _pulled_back(linear, weights, v, create_graph, strict)
    return _result(out, _spread(out), create_graph), _result(out, found, create_graph)


@enable_grad()
def jacobian(
    func: _Function,
    inputs: _Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
) -> Any:
    """For each output and input, a tensor with the dimensions of both. `vectorize` is ignored."""
    out = func(*(xs := _watched(inputs, create_graph)))
    blocks = []
    for y in _spread(out):
        flat = y.reshape(y.numel())
        rows = [_pulled_back([flat[i]], xs, None, create_graph, strict) for i in range(len(flat))]
        parts = [
            (stack([row[at] for row in rows]) if rows else x.new_zeros(0)).view(y.shape + x.shape)
            for at, x in enumerate(xs)
        ]
        blocks.append(_result(inputs, parts, create_graph))
    return _nested(out, blocks)


def hessian(
    func: _Function,
    inputs: _Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
) -> Any:
    """The `jacobian` of the gradient of a function that gives one number."""
    return jacobian(_gradient(func, inputs, strict, []), inputs, create_graph, strict)


def vhp(
    func: _Function,
    inputs: _Tensors,
    v: _Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The one number that `func` gives, and `v` times its Hessian."""
    values: list[Tensor] = []
    _, product = vjp(_gradient(func, inputs, strict, values), inputs, v, create_graph, strict)
    return _result(None, values, create_graph), product


def hvp(
    func: _Function,
    inputs: _Tensors,
    v: _Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The one number that `func` gives, and its Hessian times `v`. `vhp` is faster."""
    values: list[Tensor] = []
    _, product = jvp(_gradient(func, inputs, strict, values), inputs, v, create_graph, strict)
    return _result(None, values, create_graph), product
