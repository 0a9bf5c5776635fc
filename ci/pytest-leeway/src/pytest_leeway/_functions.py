"""A function of any framework's arrays, seen as a function of float64 NumPy arrays."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ._arrays import Array, is_cupy, is_tensor, to_numpy

Point = Mapping[int, Array]
"""The floating-point inputs, by position."""


class Function:
    def __init__(
        self, fn: Callable[..., Any], inputs: Sequence[Any], backward: Callable[..., Any] | None
    ) -> None:
        self._fn, self._inputs, self._backward = fn, inputs, backward
        arrays = {
            index: to_numpy(value)
            for index, value in enumerate(inputs)
            if hasattr(value, "dtype") or isinstance(value, float | complex)
        }
        if any(array.dtype.kind == "c" for array in arrays.values()):
            raise TypeError("check_gradient takes real inputs: pass real and imaginary parts apart")
        self.point = {i: a.astype(np.float64) for i, a in arrays.items() if a.dtype.kind == "f"}
        if backward is None:
            # A plain number or array is a constant to autograd, and is passed on as it came.
            self.point = {i: array for i, array in self.point.items() if is_tensor(inputs[i])}
            if not any(inputs[index].requires_grad for index in self.point):
                raise TypeError(
                    "check_gradient needs a floating-point tensor with requires_grad=True among "
                    "its inputs, or a backward= function"
                )

    def _arguments(self, point: Point) -> list[Any]:
        """New arrays for each call, since the function may write to them."""
        return [
            _like(value, point[i].copy(), getattr(value, "requires_grad", False))
            if i in point
            else value
            for i, value in enumerate(self._inputs)
        ]

    def outputs(self, point: Point) -> Array:
        """All floating-point outputs, as one flat array."""
        results = _listed(self._fn(*self._arguments(point)))
        arrays = [array for array in map(to_numpy, results) if array.dtype.kind in "fc"]
        if not arrays:
            raise TypeError("the function returned no floating-point output to differentiate")
        for array in arrays:
            if array.dtype != np.float64:
                raise TypeError(
                    f"the function returned {array.dtype} for float64 inputs, and finite "
                    "differences need float64: convert its weights and constants too"
                )
        return np.concatenate([array.ravel() for array in arrays])

    def gradients(self, weights: Array) -> dict[int, Array]:
        """The claimed gradient of `weights @ outputs`, for each input that has one."""
        arguments = self._arguments(self.point)
        result = self._fn(*arguments)
        cotangents = _split(weights, _listed(result))
        if self._backward is None:
            claimed = self._autograd(arguments, cotangents)
        else:
            given = tuple(cotangents) if isinstance(result, list | tuple) else cotangents[0]
            returned = _listed(self._backward(given, *self._arguments(self.point)))
            if len(returned) != len(arguments):
                raise TypeError(
                    f"backward must return one gradient or None for each of the {len(arguments)} "
                    f"inputs, and returned {len(returned)}"
                )
            claimed = {i: returned[i] for i in self.point if returned[i] is not None}
            if not claimed:
                raise TypeError("backward returned no gradient for any floating-point input")
        return {index: to_numpy(gradient) for index, gradient in claimed.items()}

    def _autograd(self, arguments: list[Any], cotangents: list[Any]) -> dict[int, Any]:
        for position, cotangent in enumerate(cotangents):
            # A backward pass may free the graph, so each output gets a forward pass of its own.
            output = _listed(self._fn(*arguments))[position]
            if getattr(output, "requires_grad", False):
                output.backward(cotangent)
        return {
            i: np.zeros_like(array) if arguments[i].grad is None else arguments[i].grad
            for i, array in self.point.items()
            if arguments[i].requires_grad
        }


def _listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]


def _split(weights: Array, outputs: list[Any]) -> list[Any]:
    """`weights` in the outputs' shapes and frameworks, with None for an integer output."""
    parts: list[Any] = []
    for output in outputs:
        array = to_numpy(output)
        if array.dtype.kind != "f":
            parts.append(None)
            continue
        parts.append(_like(output, weights[: array.size].reshape(array.shape).copy(), False))
        weights = weights[array.size :]
    return parts


def _like(model: Any, array: Array, requires_grad: bool) -> Any:
    """`array` in the framework of `model` and on its device. Others, like JAX, take NumPy's."""
    if is_cupy(model):
        return sys.modules["cupy"].asarray(array)
    if not is_tensor(model):
        return array
    device = getattr(model, "device", "cpu")
    options = {} if str(device) == "cpu" else {"device": device}
    for base in type(model).__mro__:
        package = sys.modules.get(base.__module__.partition(".")[0])
        if callable(make := getattr(package, "tensor", None)):
            return make(array, requires_grad=requires_grad, **options)
    raise TypeError(f"cannot make a {type(model).__name__}: pass NumPy inputs and backward=")
