"""Element-wise arithmetic, with broadcasting and type promotion."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ferrule import _checks, _dtypes, _tensor
from ferrule._autograd import Gradients, Needs, needs_grad, record
from ferrule._dispatch import dispatch
from ferrule._dtypes import Scalar
from ferrule._ops.copies import cast
from ferrule._ops.creation import scalar
from ferrule._ops.views import broadcast

if TYPE_CHECKING:
    from ferrule._tensor import Tensor

Operand: TypeAlias = "Tensor | Scalar"

_NUMBERS = (int, float, np.generic)


def _align(op: str, a: Operand, b: Operand, floating: bool = False) -> tuple[Tensor, Tensor]:
    """Gives both operands one dtype and shape, by ops whose gradients undo that again."""
    tensors: list[Tensor] = []
    weighted = [(_dtypes.float32, 0)] if floating else []
    for operand in (a, b):
        if isinstance(operand, _tensor.Tensor):
            tensors.append(operand)
            weighted.append((operand.dtype, 2 if operand.shape else 1))
        elif isinstance(operand, _NUMBERS):
            weighted.append((_dtypes.of_scalar(scalar(op, operand)), 0))
        else:
            _checks.tensors(op, operand=operand)
    dtype = _dtypes.promote(*weighted)
    first, last = tensors[0].shape, tensors[-1].shape
    try:
        shape = first if first == last else np.broadcast_shapes(first, last)
    except ValueError:
        raise RuntimeError(f"{op}: shapes {first} and {last} do not broadcast") from None

    def aligned(operand: Operand) -> Tensor:
        if not isinstance(operand, _tensor.Tensor):
            device = tensors[0]._array.device
            (operand,) = dispatch("full", (), dtype, scalar(op, operand), device=device)
        return broadcast(op, cast(operand, dtype), shape)

    return aligned(a), aligned(b)


def _refuse_bool(op: str, input: Tensor) -> None:
    if input.dtype == _dtypes.bool_:
        raise RuntimeError(f"{op}: not defined for bool tensors; convert with .long() or .float()")


def _floating(op: str, input: Tensor) -> Tensor:
    _checks.tensors(op, input=input)
    return input if input.dtype.kind == "f" else cast(input, _dtypes.float32)


def add(input: Operand, other: Operand) -> Tensor:
    a, b = _align("add", input, other)
    (out,) = dispatch("binary", "add", a, b)
    return record("add", out, (a, b), lambda grad, _: (grad, grad))


def sub(input: Operand, other: Operand) -> Tensor:
    a, b = _align("sub", input, other)
    _refuse_bool("sub", a)
    (out,) = dispatch("binary", "sub", a, b)
    return record("sub", out, (a, b), lambda grad, needs: (grad, -grad if needs[1] else None))


def mul(input: Operand, other: Operand) -> Tensor:
    def backward(grad: Tensor, needs: Needs, a: Tensor, b: Tensor) -> Gradients:
        return grad * b if needs[0] else None, grad * a if needs[1] else None

    a, b = _align("mul", input, other)
    (out,) = dispatch("binary", "mul", a, b)
    saved = (a if needs_grad(b) else None, b if needs_grad(a) else None)
    return record("mul", out, (a, b), backward, saved)


def div(input: Operand, other: Operand) -> Tensor:
    def backward(grad: Tensor, needs: Needs, a: Tensor, b: Tensor) -> Gradients:
        scaled = grad / b
        return scaled, -scaled * (a / b) if needs[1] else None

    a, b = _align("div", input, other, floating=True)
    (out,) = dispatch("binary", "div", a, b)
    return record("div", out, (a, b), backward, (a if needs_grad(b) else None, b))


def pow(input: Tensor, exponent: Scalar) -> Tensor:
    def backward(grad: Tensor, _: Needs, x: Tensor) -> Gradients:
        # The general rule would give 0 * 0 ** -1 for a power of zero.
        return (grad * (power * x ** (power - 1) if power else 0),)

    _checks.floats("pow", input=input)
    power = float(scalar("pow", exponent))
    (out,) = dispatch("binary", "pow", *_align("pow", input, power))
    return record("pow", out, (input,), backward, (input,))


def compare(op: str, input: Tensor, other: Operand) -> Tensor:
    if not isinstance(other, (_tensor.Tensor, np.ndarray, *_NUMBERS)):
        return NotImplemented
    if input.dtype.kind in "iu" and isinstance(other, int | np.integer):
        input = cast(input, _dtypes.int64)  # The number may not fit a narrower type.
    return dispatch("compare", op, *_align(op, input, other))[0]


def neg(input: Tensor) -> Tensor:
    _refuse_bool("neg", input)
    (out,) = dispatch("unary", "neg", input)
    return record("neg", out, (input,), lambda grad, _: (-grad,))


def relu(input: Tensor) -> Tensor:
    """max(input, 0), keeping NaN."""

    def backward(grad: Tensor, _: Needs, out: Tensor) -> Gradients:
        return dispatch("binary", "relu_backward", grad, out)

    _checks.tensors("relu", input=input)
    _refuse_bool("relu", input)
    (out,) = dispatch("unary", "relu", input)
    return record("relu", out, (input,), backward, (out,))


def exp(input: Tensor) -> Tensor:
    input = _floating("exp", input)
    (out,) = dispatch("unary", "exp", input)
    return record("exp", out, (input,), lambda grad, _, out: (grad * out,), (out,))


def log(input: Tensor) -> Tensor:
    """The natural logarithm."""
    input = _floating("log", input)
    (out,) = dispatch("unary", "log", input)
    return record("log", out, (input,), lambda grad, _, x: (grad / x,), (input,))
