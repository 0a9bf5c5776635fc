"""Arithmetic on two operands, with broadcasting and type promotion."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal

from ferrule._autograd.tape import Gradients, Needs, needs_grad, record, record_product
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.strides import follow_layout
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS, HALVES, DType, Scalar, bool_, float16
from ferrule._ops import chains
from ferrule._ops.autocast import ranged
from ferrule._ops.chains import RECIPES
from ferrule._ops.choices import where
from ferrule._ops.copies import cast
from ferrule._ops.operands import Operand, align, common_dtype, widened
from ferrule._ops.value_checks import require_within

__all__ = [
    "add",
    "addcdiv",
    "addcmul",
    "atan2",
    "div",
    "floor_divide",
    "fmod",
    "lerp",
    "mul",
    "pow",
    "remainder",
    "sub",
]

_ROOTS: dict[Scalar | None, str] = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}
_HALF_RANGE = (2.0**-14, 65504.0)


def _rounds_badly(dtype: DType, *operands: Operand) -> bool:
    """Whether there is a number that 16 bits would round to infinity, zero or a few digits."""
    if any(isinstance(x, Tensor) and not x.shape and x.dtype != dtype for x in operands):
        return True
    numbers = [abs(x) for x in operands if not isinstance(x, Tensor) and x]
    return any(dtype != float16 or not _HALF_RANGE[0] <= x <= _HALF_RANGE[1] for x in numbers)


def _in_float32(op: Callable[..., Tensor], dtype: DType, *operands: Operand) -> Tensor:
    return cast(op(*(widened(x) if isinstance(x, Tensor) else x for x in operands)), dtype)


def _in_halves(op: str, *operands: Operand) -> DType | None:
    """The result's dtype if that has 16 bits, which the steps on the way to it could overflow."""
    dtype = common_dtype(op, *operands)
    return dtype if dtype.char in HALVES else None


def _promoted(op: str, operand: Tensor, *others: Operand) -> Tensor:
    """In the result's dtype, since a step on the way could overflow its own."""
    return cast(operand, common_dtype(op, operand, *others))


def _times(op: str, input: Operand, other: Operand, alpha: Scalar) -> Operand:
    if not isinstance(other, Tensor):
        return other * alpha
    other = _promoted(op, other, input)
    return other * (bool(alpha) if other.dtype.kind == "b" else alpha)


def _add_backward(grad: Tensor, _: Needs) -> Gradients:
    return grad, grad


def add(input: Operand, other: Operand, *, alpha: Scalar = 1) -> Tensor:
    """input + alpha * other."""
    if alpha != 1:
        if found := chains.arguments(input, RECIPES["add"](other, alpha=alpha)):
            return dispatch("chain", *found)[0]
        if (half := _in_halves("add", input, other)) is not None:
            return _in_float32(partial(add, alpha=alpha), half, input, other)
        other = _times("add", input, other, alpha)
    a, b = align("add", input, other)
    (out,) = dispatch("binary", "add", a, b)
    return record("add", out, (a, b), _add_backward)


def _sub_backward(grad: Tensor, needs: Needs) -> Gradients:
    return grad, -grad if needs[1] else None


def sub(input: Operand, other: Operand, *, alpha: Scalar = 1) -> Tensor:
    """input - alpha * other."""
    if alpha != 1:
        if found := chains.arguments(input, RECIPES["sub"](other, alpha=alpha)):
            return dispatch("chain", *found)[0]
        if (half := _in_halves("sub", input, other)) is not None:
            return _in_float32(partial(sub, alpha=alpha), half, input, other)
        other = _times("sub", input, other, alpha)
    a, b = align("sub", input, other)
    checks.not_bool("sub", a)
    (out,) = dispatch("binary", "sub", a, b)
    return record("sub", out, (a, b), _sub_backward)


def _mul_backward(grad: Tensor, needs: Needs, a: Tensor, b: Tensor) -> Gradients:
    return grad * b if needs[0] else None, grad * a if needs[1] else None


def mul(input: Operand, other: Operand) -> Tensor:
    """input * other."""
    a, b = align("mul", input, other)
    if a._array.dtype.char in HALVES and _rounds_badly(a.dtype, input, other):
        return _in_float32(mul, a.dtype, input, other)
    (out,) = dispatch("binary", "mul", a, b)
    return record_product("mul", out, (a, b), _mul_backward)


def _div_backward(grad: Tensor, needs: Needs, a: Tensor, b: Tensor) -> Gradients:
    scaled = grad / b
    return scaled, -scaled * (a / b) if needs[1] else None


def div(
    input: Operand, other: Operand, *, rounding_mode: Literal["trunc", "floor"] | None = None
) -> Tensor:
    """input / other. Integers give float32, unless the quotient is rounded."""
    if rounding_mode is not None:
        return _rounded_quotient("div", input, other, rounding_mode)
    a, b = align("div", input, other, floating=True)
    if a._array.dtype.char in HALVES and _rounds_badly(a.dtype, input, other):
        return _in_float32(div, a.dtype, input, other)
    (out,) = dispatch("binary", "div", a, b)
    return record("div", out, (a, b), _div_backward, (a if needs_grad(b) else None, b))


def _require_divisor(op: str, dividend: Tensor, divisor: Operand) -> None:
    if dividend.dtype.char in FLOATS or 0 in dividend.shape:
        return
    message = f"{op}: an integer cannot be divided by zero"
    if isinstance(divisor, Tensor):
        require_within(cast(divisor, bool_), 1, 1, ZeroDivisionError, message)
    elif not divisor:
        raise ZeroDivisionError(message)


def _rounded_quotient(op: str, input: Operand, other: Operand, mode: str) -> Tensor:
    if mode not in ("trunc", "floor"):
        raise ValueError(f"{op}: rounding_mode must be None, 'trunc' or 'floor', got {mode!r}")
    a, b = align(op, input, other)
    checks.not_bool(op, a)
    _require_divisor(op, a, other)
    if mode == "trunc" and a.dtype.char in FLOATS:
        return div(a, b).trunc()
    whole = a - dispatch("binary", "fmod", a, b)[0] if mode == "trunc" else a
    (out,) = dispatch("binary", "floor_divide", whole, b)
    return record(op, out, (a, b), lambda grad, _: (grad.new_zeros(grad.shape),) * 2)


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """input // other, as in Python."""
    return _rounded_quotient("floor_divide", input, other, "floor")


def _left_over(op: str, input: Operand, other: Operand, mode: str) -> Tensor:
    def backward(grad: Tensor, needs: Needs, a: Tensor, b: Tensor) -> Gradients:
        return grad, -grad * _rounded_quotient(op, a, b, mode) if needs[1] else None

    a, b = align(op, input, other)
    checks.not_bool(op, a)
    _require_divisor(op, a, other)
    (out,) = dispatch("binary", op, a, b)
    return record(op, out, (a, b), backward, (a, b) if needs_grad(b) else (None, None))


def remainder(input: Operand, other: Operand) -> Tensor:
    """input % other, with the sign of `other`, as in Python."""
    return _left_over("remainder", input, other, "floor")


def fmod(input: Operand, other: Operand) -> Tensor:
    """The remainder with the sign of `input`, as in C."""
    return _left_over("fmod", input, other, "trunc")


def pow(input: Operand, exponent: Operand) -> Tensor:
    """input ** exponent. An integer to a negative power in a tensor is rounded towards zero."""

    def backward(grad: Tensor, needs: Needs, x: Tensor, y: Tensor) -> Gradients:
        # The general rules would give 0 * inf for a power of zero, and for zero to a power.
        if power is not None:
            return grad * ((x if power == 2 else x ** (power - 1)) * power if power else 0), None
        return (
            grad * where(y == 0, 0, y * x ** (y - 1)) if needs[0] else None,
            grad * where((x == 0) & (y >= 0), 0, x**y * x.log()) if needs[1] else None,
        )

    if type(exponent) is int and (found := chains.arguments(input, RECIPES["pow"](exponent))):
        return dispatch("chain", *found)[0]
    a, b = align("pow", ranged(input), ranged(exponent))
    checks.not_bool("pow", a)
    power = None if isinstance(exponent, Tensor) else checks.scalar("pow", exponent)
    if power is not None and power < 0 and a._array.dtype.char not in FLOATS:
        raise RuntimeError(f"pow: {a.dtype} cannot hold a power of {power}; convert with .float()")
    if power in _ROOTS and a._array.dtype.char in FLOATS:
        (out,) = dispatch("unary", _ROOTS[power], a)
    elif power == 2 or (power == 3 and a._array.dtype.char not in HALVES):
        (out,) = dispatch("binary", "mul", a, a)
        out = out if power == 2 else dispatch("binary", "mul", out, a)[0]
    else:
        (out,) = dispatch("binary", "pow", a, b)
    return record("pow", out, (a, b), backward, (a, b))


def atan2(input: Tensor, other: Tensor) -> Tensor:
    """The angle of the point (other, input)."""

    def backward(grad: Tensor, _: Needs, y: Tensor, x: Tensor) -> Gradients:
        squared = x * x + y * y
        scaled = where(squared == 0, 0, grad / squared)
        return scaled * x, -scaled * y

    a, b = align("atan2", input, other, floating=True)
    (out,) = dispatch("binary", "atan2", a, b)
    return record("atan2", out, (a, b), backward, (a, b))


def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """input + weight * (end - input)."""
    if found := chains.arguments(input, RECIPES["lerp"](end, weight)):
        return dispatch("chain", *found)[0]
    checks.floats("lerp", input=input, end=end)
    if (half := _in_halves("lerp", input, end, weight)) is not None:
        return _in_float32(lerp, half, input, end, weight)
    # It starts from the nearer end, so that weights of 0 and 1 are exact.
    gap = end - input
    if isinstance(weight, Tensor):
        out = where(weight.abs() < 0.5, input + gap * weight, end - gap * (1 - weight))
    else:
        out = input + gap * weight if abs(weight) < 0.5 else end - gap * (1 - weight)
    return follow_layout(out, input, end, weight)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1) -> Tensor:
    """input + value * tensor1 * tensor2."""
    if found := chains.arguments(input, RECIPES["addcmul"](tensor1, tensor2, value=value)):
        return dispatch("chain", *found)[0]
    if (half := _in_halves("addcmul", input, tensor1, tensor2)) is not None:
        return _in_float32(partial(addcmul, value=value), half, input, tensor1, tensor2)
    return add(input, mul(_promoted("addcmul", tensor1, input, tensor2), tensor2), alpha=value)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1) -> Tensor:
    """input + value * tensor1 / tensor2."""
    if found := chains.arguments(input, RECIPES["addcdiv"](tensor1, tensor2, value=value)):
        return dispatch("chain", *found)[0]
    if (half := _in_halves("addcdiv", input, tensor1, tensor2)) is not None:
        return _in_float32(partial(addcdiv, value=value), half, input, tensor1, tensor2)
    return add(input, div(_promoted("addcdiv", tensor1, input, tensor2), tensor2), alpha=value)
