"""Functions of one element."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias

from ferrule._autograd.grad_mode import is_grad_enabled
from ferrule._autograd.tape import Gradients, Needs, record
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.sparse import SparseArray, is_sparse
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS, float32
from ferrule._ops.autocast import ranged
from ferrule._ops.copies import cast, clone
from ferrule._ops.operands import floating, widened

__all__ = [
    "abs",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "ceil",
    "cos",
    "cosh",
    "erf",
    "exp",
    "expm1",
    "floor",
    "log",
    "log1p",
    "log2",
    "log10",
    "neg",
    "reciprocal",
    "relu",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "tan",
    "tanh",
    "trunc",
]

Function: TypeAlias = "Callable[[Tensor], Tensor]"
# Takes the output's gradient and the saved tensor. A name is one in `_SLOPES`.
_Rule: TypeAlias = "Callable[[Tensor, Tensor], Tensor] | str"


def _named(function: Function, name: str, doc: str) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _signed(op: str, input: Tensor) -> Tensor:
    if not isinstance(input, Tensor):
        checks.tensors(op, input=input)
    if input._array.dtype.kind == "b":
        checks.not_bool(op, input)
    return input


def _ranged(op: str, input: Tensor) -> Tensor:
    return floating(op, ranged(input))


_GELU_SCALE = math.sqrt(2 / math.pi)


def _gelu_tanh_slope(x: Tensor) -> Tensor:
    gate = tanh((x + x * x * x * 0.044715) * _GELU_SCALE)
    return (1 + gate + x * (1 - gate * gate) * (1 + x * x * 0.134145) * _GELU_SCALE) * 0.5


# The derivatives that have a binary kernel, from the tensor that each op saves.
_SLOPES: dict[str, Function] = {
    "relu": lambda y: record("relu", cast(~(y <= 0), y.dtype), (y,), flat),
    "sigmoid": lambda y: y * (1 - y),
    "tanh": lambda y: 1 - y * y,
    "silu": lambda x: sigmoid(x) * (1 + x * sigmoid(-x)),
    "gelu": lambda x: (1 + erf(x * 0.5**0.5) + x * exp(x * x * -0.5) * _GELU_SCALE) * 0.5,
    "gelu_tanh": _gelu_tanh_slope,
}


def chained(op: str, grad: Tensor, saved: Tensor) -> Tensor:
    """`grad` times the derivative of an op: in one kernel, unless that must be recorded."""
    if not is_grad_enabled():
        return dispatch("binary", f"{op}_backward", grad, saved)[0]
    if op == "relu":  # An infinite gradient times 0 would be NaN.
        grad = grad.masked_fill(saved <= 0, 0)
    return cast(grad * _SLOPES[op](widened(saved)), grad.dtype)


def _define(
    name: str,
    doc: str,
    saves: Literal["input", "output"],
    rule: _Rule,
    accept: Callable[[str, Tensor], Tensor] = floating,
) -> Function:
    slope = partial(chained, rule) if isinstance(rule, str) else rule
    saves_output = saves == "output"

    def backward(grad: Tensor, _: Needs, saved: Tensor) -> Gradients:
        if type(grad._array) is SparseArray and is_sparse(saved):
            return (grad._at_entries(name, slope, saved),)
        return (slope(grad, saved),)

    def function(input: Tensor) -> Tensor:
        if not isinstance(input, Tensor) or input._array.dtype != float32:  # All take that.
            input = accept(name, input)
        (out,) = dispatch("unary", name, input)
        return record(name, out, (input,), backward, (out if saves_output else input,))

    return _named(function, name, doc)


def flat(grad: Tensor, _: Needs) -> Gradients:
    """The gradient of a function that only steps."""
    return (grad._emptied() if is_sparse(grad) else grad.new_zeros(grad.shape),)


def _rounding(name: str, doc: str) -> Function:
    def function(input: Tensor) -> Tensor:
        if _signed(name, input)._array.dtype.char not in FLOATS:
            return clone(input)
        return record(name, dispatch("unary", name, input)[0], (input,), flat)

    return _named(function, name, doc)


_ERF_SLOPE = 2 / math.sqrt(math.pi)

abs: Function = _define("abs", "The absolute value.", "input", lambda g, x: g * sign(x), _signed)
relu: Function = _define("relu", "max(input, 0), keeping NaN.", "output", "relu", _signed)
exp: Function = _define("exp", "e ** input.", "output", lambda g, y: g * y, _ranged)
expm1: Function = _define(
    "expm1", "exp(input) - 1, accurate near 0.", "output", lambda g, y: g * (y + 1), _ranged
)
log: Function = _define("log", "The natural logarithm.", "input", lambda g, x: g / x)
log2: Function = _define(
    "log2", "The logarithm to base 2.", "input", lambda g, x: g / (x * math.log(2))
)
log10: Function = _define(
    "log10", "The logarithm to base 10.", "input", lambda g, x: g / x / math.log(10)
)
log1p: Function = _define(
    "log1p", "log(1 + input), accurate near 0.", "input", lambda g, x: g / (x + 1)
)
sqrt: Function = _define("sqrt", "The square root.", "output", lambda g, y: g / (y + y))
rsqrt: Function = _define("rsqrt", "1 / sqrt(input).", "output", lambda g, y: g * y * y * y * -0.5)
reciprocal: Function = _define(
    "reciprocal", "1 / input.", "output", lambda g, y: -g * y * y, _ranged
)
erf: Function = _define(
    "erf", "The error function.", "input", lambda g, x: g * exp(-x * x) * _ERF_SLOPE
)
sigmoid: Function = _define("sigmoid", "1 / (1 + exp(-input)).", "output", "sigmoid")
sin: Function = _define("sin", "The sine.", "input", lambda g, x: g * cos(x))
cos: Function = _define("cos", "The cosine.", "input", lambda g, x: -g * sin(x))
tan: Function = _define("tan", "The tangent.", "output", lambda g, y: g * (y * y + 1), _ranged)
asin: Function = _define(
    "asin", "The inverse of sin.", "input", lambda g, x: g * rsqrt((1 - x) * (1 + x))
)
acos: Function = _define(
    "acos", "The inverse of cos.", "input", lambda g, x: -g * rsqrt((1 - x) * (1 + x))
)
atan: Function = _define("atan", "The inverse of tan.", "input", lambda g, x: g / (x * x + 1))
sinh: Function = _define("sinh", "The hyperbolic sine.", "input", lambda g, x: g * cosh(x), _ranged)
cosh: Function = _define(
    "cosh", "The hyperbolic cosine.", "input", lambda g, x: g * sinh(x), _ranged
)
tanh: Function = _define("tanh", "The hyperbolic tangent.", "output", "tanh")
asinh: Function = _define(
    "asinh", "The inverse of sinh.", "input", lambda g, x: g * rsqrt(x * x + 1)
)
acosh: Function = _define(
    "acosh", "The inverse of cosh.", "input", lambda g, x: g * rsqrt((x - 1) * (x + 1))
)
atanh: Function = _define(
    "atanh", "The inverse of tanh.", "input", lambda g, x: g / ((1 - x) * (1 + x))
)
silu: Function = _define("silu", "input * sigmoid(input).", "input", "silu")
gelu: Function = _define("gelu", "input times the normal distribution up to it.", "input", "gelu")
gelu_tanh: Function = _define("gelu_tanh", "GELU's approximation by tanh.", "input", "gelu_tanh")

floor: Function = _rounding("floor", "Rounds down.")
ceil: Function = _rounding("ceil", "Rounds up.")
trunc: Function = _rounding("trunc", "Rounds towards zero.")
_round: Function = _rounding("round", "Rounds to the nearest integer.")


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Rounds to the nearest, and a half to the even side."""
    if not checks.integer("round", "decimals", decimals):
        return _round(input)
    checks.floats("round", input=input)
    x, scale = widened(input), 10.0 ** max(decimals, -decimals)
    rounded = _round(x * scale) / scale if decimals > 0 else _round(x / scale) * scale
    return cast(rounded, input.dtype)


def _neg_backward(grad: Tensor, _: Needs) -> Gradients:
    return (neg(grad),)


def neg(input: Tensor) -> Tensor:
    """-input."""
    (out,) = dispatch("unary", "neg", _signed("neg", input))
    return record("neg", out, (input,), _neg_backward)


def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1, and NaN for NaN."""
    return record("sign", dispatch("unary", "sign", _signed("sign", input))[0], (input,), flat)


def square(input: Tensor) -> Tensor:
    """input ** 2."""
    return _signed("square", input) ** 2
