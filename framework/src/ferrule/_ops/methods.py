"""The ops that are also methods and operators of Tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ferrule import _dtypes
from ferrule._autograd.methods import AutogradMethods
from ferrule._core.devices import DeviceLike
from ferrule._core.dispatch import read
from ferrule._core.tensor import Tensor, bind_methods
from ferrule._ops import (
    choices,
    copies,
    counting,
    creation,
    decompositions,
    diagonals,
    exchange,
    gathering,
    indexing,
    inplace,
    joining,
    keywords,
    linalg,
    logic,
    ordering,
    pointwise,
    properties,
    rearranging,
    reductions,
    relayout,
    reshaping,
    sampling,
    segments,
    special,
    statistics,
    typed,
    unary,
    views,
)
from ferrule._ops import softmax as _softmax
from ferrule._ops.inplace import updating
from ferrule._ops.operands import Operand
from ferrule._ops.sparse_methods import SparseMethods

_Operator: TypeAlias = "Callable[[Tensor, Operand], Tensor]"
_COMPARABLE = Tensor, np.ndarray, *_dtypes.NUMBERS


def _reflected(op: Callable[[Any, Any], Tensor]) -> _Operator:
    return lambda self, other: op(other, self)


def _equality(op: _Operator) -> Callable[[Tensor, Any], Tensor]:
    """Leaves Python to say that a tensor is not equal to None, a string or the like."""

    def method(self: Tensor, other: Any) -> Any:
        comparable = isinstance(other, _COMPARABLE)
        return op(self, other) if comparable else NotImplemented

    return method


def _where(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    return choices.where(condition, input, other)


class Methods(AutogradMethods, SparseMethods):
    def __new__(cls: Any, *args: Any, device: DeviceLike | None = None) -> Any:
        return typed.construct(cls, *args, device=device)

    new = typed.new
    type = typed.typed

    size = properties.size
    stride = properties.stride

    _read = read
    numpy = exchange.numpy
    data_ptr = exchange.data_ptr
    is_shared = relayout.is_shared
    share_memory_ = relayout.share_memory_
    __array__ = exchange.to_array
    __dlpack__ = exchange.to_dlpack
    __dlpack_device__ = exchange.dlpack_device
    __reduce__ = exchange.pickled
    __copy__ = exchange.shallow_copy
    __deepcopy__ = exchange.deep_copy

    clamp = choices.clamp
    clamp_max = choices.clamp_max
    clamp_min = choices.clamp_min
    masked_fill = choices.masked_fill
    maximum = choices.maximum
    minimum = choices.minimum
    nan_to_num = choices.nan_to_num
    tril = choices.tril
    triu = choices.triu
    where = _where

    clone = copies.clone
    contiguous = views.contiguous
    to = copies.to

    new_full = creation.new_full
    new_ones = creation.new_ones
    new_tensor = creation.new_tensor
    new_zeros = creation.new_zeros

    gather = gathering.gather
    index_add = gathering.index_add
    index_copy = gathering.index_copy
    index_fill = gathering.index_fill
    index_select = gathering.index_select
    scatter = gathering.scatter
    scatter_add = gathering.scatter_add
    take_along_dim = gathering.take_along_dim

    masked_select = indexing.masked_select
    nonzero = indexing.nonzero

    bernoulli_ = inplace.bernoulli_
    copy_ = inplace.copy_
    exponential_ = inplace.exponential_
    fill_ = inplace.fill_
    normal_ = inplace.normal_
    random_ = inplace.random_
    relu_ = inplace.relu_
    uniform_ = inplace.uniform_
    zero_ = inplace.zero_

    chunk = joining.chunk
    split = joining.split
    unbind = joining.unbind

    addmm = linalg.addmm
    baddbmm = linalg.baddbmm
    bmm = linalg.bmm
    cross = linalg.cross
    dot = linalg.dot
    matmul = linalg.matmul
    mm = linalg.mm
    mv = linalg.mv
    outer = linalg.outer

    allclose = logic.allclose
    bitwise_and = logic.bitwise_and
    bitwise_left_shift = logic.bitwise_left_shift
    bitwise_not = logic.bitwise_not
    bitwise_or = logic.bitwise_or
    bitwise_right_shift = logic.bitwise_right_shift
    bitwise_xor = logic.bitwise_xor
    eq = logic.eq
    equal = logic.equal
    ge = logic.ge
    gt = logic.gt
    isclose = logic.isclose
    isfinite = logic.isfinite
    isinf = logic.isinf
    isnan = logic.isnan
    le = logic.le
    logical_and = logic.logical_and
    logical_not = logic.logical_not
    logical_or = logic.logical_or
    logical_xor = logic.logical_xor
    lt = logic.lt
    ne = logic.ne

    amax = ordering.amax
    amin = ordering.amin
    argmax = ordering.argmax
    argmin = ordering.argmin
    argsort = ordering.argsort
    max = ordering.max
    median = ordering.median
    min = ordering.min
    sort = ordering.sort
    topk = ordering.topk

    add = pointwise.add
    addcdiv = pointwise.addcdiv
    addcmul = pointwise.addcmul
    atan2 = pointwise.atan2
    div = pointwise.div
    floor_divide = pointwise.floor_divide
    fmod = pointwise.fmod
    lerp = pointwise.lerp
    mul = pointwise.mul
    pow = pointwise.pow
    remainder = pointwise.remainder
    sub = pointwise.sub

    flip = rearranging.flip
    repeat = rearranging.repeat
    repeat_interleave = rearranging.repeat_interleave
    roll = rearranging.roll
    tile = rearranging.tile
    unfold = rearranging.unfold

    scatter_reduce = segments.scatter_reduce

    histc = statistics.histc
    mode = statistics.mode
    quantile = statistics.quantile

    all = reductions.all
    any = reductions.any
    count_nonzero = reductions.count_nonzero
    cumprod = reductions.cumprod
    cumsum = reductions.cumsum
    diff = reductions.diff
    logaddexp = reductions.logaddexp
    logsumexp = reductions.logsumexp
    mean = reductions.mean
    norm = reductions.norm
    prod = reductions.prod
    std = reductions.std
    sum = reductions.sum
    var = reductions.var

    bernoulli = sampling.bernoulli
    multinomial = sampling.multinomial

    abs = unary.abs
    acos = unary.acos
    acosh = unary.acosh
    asin = unary.asin
    asinh = unary.asinh
    atan = unary.atan
    atanh = unary.atanh
    ceil = unary.ceil
    cos = unary.cos
    cosh = unary.cosh
    erf = unary.erf
    exp = unary.exp
    expm1 = unary.expm1
    floor = unary.floor
    log = unary.log
    log10 = unary.log10
    log1p = unary.log1p
    log2 = unary.log2
    neg = unary.neg
    reciprocal = unary.reciprocal
    relu = unary.relu
    round = unary.round
    rsqrt = unary.rsqrt
    sigmoid = unary.sigmoid
    sign = unary.sign
    sin = unary.sin
    sinh = unary.sinh
    sqrt = unary.sqrt
    square = unary.square
    tan = unary.tan
    tanh = unary.tanh
    trunc = unary.trunc

    broadcast_to = views.broadcast_to
    expand = views.expand
    flatten = views.flatten
    movedim = views.movedim
    narrow = views.narrow
    permute = views.permute
    reshape = views.reshape
    select = views.select
    squeeze = views.squeeze
    t = views.t
    transpose = views.transpose
    unflatten = views.unflatten
    unsqueeze = views.unsqueeze
    view = views.view

    @property
    def T(self: Any) -> Tensor:
        return views.permuted(self, tuple(range(len(self._array.shape) - 1, -1, -1)))

    @property
    def mT(self: Any) -> Tensor:
        return views.transpose(self, -2, -1)

    bincount = counting.bincount
    unique = counting.unique

    diag = diagonals.diag
    diag_embed = diagonals.diag_embed
    diagonal = diagonals.diagonal
    fill_diagonal_ = diagonals.fill_diagonal_
    trace = diagonals.trace

    softmax = _softmax.softmax
    log_softmax = _softmax.log_softmax

    det = decompositions.det
    inverse = decompositions.inverse
    logdet = decompositions.logdet

    digamma = special.digamma
    erfinv = special.erfinv
    lgamma = special.lgamma
    logit = special.logit
    xlogy = special.xlogy

    resize_ = reshaping.resize_
    resize_as_ = reshaping.resize_as_
    squeeze_ = reshaping.reshaping(squeeze)
    t_ = reshaping.reshaping(t)
    transpose_ = reshaping.reshaping(transpose)
    unsqueeze_ = reshaping.reshaping(unsqueeze)

    clip = clamp
    divide = true_divide = div
    multiply = mul
    subtract = sub
    swapaxes = transpose
    new_empty = new_zeros

    abs_ = updating(abs)
    addcdiv_ = updating(addcdiv)
    addcmul_ = updating(addcmul)
    ceil_ = updating(ceil)
    clamp_ = updating(clamp)
    clamp_max_ = updating(clamp_max)
    clamp_min_ = updating(clamp_min)
    cos_ = updating(cos)
    erf_ = updating(erf)
    erfinv_ = updating(erfinv)
    exp_ = updating(exp)
    floor_ = updating(floor)
    index_add_ = updating(index_add)
    index_copy_ = updating(index_copy)
    index_fill_ = updating(index_fill)
    lerp_ = updating(lerp)
    log_ = updating(log)
    log1p_ = updating(log1p)
    masked_fill_ = updating(masked_fill)
    neg_ = updating(neg)
    reciprocal_ = updating(reciprocal)
    round_ = updating(round)
    rsqrt_ = updating(rsqrt)
    scatter_ = updating(scatter)
    scatter_add_ = updating(scatter_add)
    scatter_reduce_ = updating(scatter_reduce)
    sigmoid_ = updating(sigmoid)
    sign_ = updating(sign)
    sin_ = updating(sin)
    sqrt_ = updating(sqrt)
    square_ = updating(square)
    tanh_ = updating(tanh)
    tril_ = updating(tril)
    triu_ = updating(triu)
    trunc_ = updating(trunc)
    clip_ = clamp_
    add_ = __iadd__ = updating(add)
    sub_ = __isub__ = updating(sub)
    mul_ = __imul__ = updating(mul)
    div_ = __itruediv__ = updating(div)
    floor_divide_ = __ifloordiv__ = updating(floor_divide)
    remainder_ = __imod__ = updating(remainder)
    pow_ = __ipow__ = updating(pow)
    bitwise_and_ = __iand__ = updating(bitwise_and)
    bitwise_or_ = __ior__ = updating(bitwise_or)
    bitwise_xor_ = __ixor__ = updating(bitwise_xor)

    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __matmul__ = matmul
    __neg__: ClassVar[unary.Function] = neg

    def __pos__(self: Any) -> Any:
        return self

    __abs__ = abs
    __invert__ = bitwise_not
    __add__: ClassVar[_Operator] = add
    __radd__: ClassVar[_Operator] = add
    __mul__: ClassVar[_Operator] = mul
    __rmul__: ClassVar[_Operator] = mul
    __and__: ClassVar[_Operator] = bitwise_and
    __rand__: ClassVar[_Operator] = bitwise_and
    __or__: ClassVar[_Operator] = bitwise_or
    __ror__: ClassVar[_Operator] = bitwise_or
    __xor__: ClassVar[_Operator] = bitwise_xor
    __rxor__: ClassVar[_Operator] = bitwise_xor
    __sub__: ClassVar[_Operator] = sub
    __truediv__: ClassVar[_Operator] = div
    __floordiv__: ClassVar[_Operator] = floor_divide
    __mod__: ClassVar[_Operator] = remainder
    __pow__: ClassVar[_Operator] = pow
    __lshift__: ClassVar[_Operator] = bitwise_left_shift
    __rshift__: ClassVar[_Operator] = bitwise_right_shift
    __rsub__: ClassVar[_Operator] = _reflected(sub)
    __rtruediv__: ClassVar[_Operator] = _reflected(div)
    __rfloordiv__: ClassVar[_Operator] = _reflected(floor_divide)
    __rmod__: ClassVar[_Operator] = _reflected(remainder)
    __rpow__: ClassVar[_Operator] = _reflected(pow)
    __rlshift__: ClassVar[_Operator] = _reflected(bitwise_left_shift)
    __rrshift__: ClassVar[_Operator] = _reflected(bitwise_right_shift)
    __lt__: ClassVar[_Operator] = lt
    __le__: ClassVar[_Operator] = le
    __gt__: ClassVar[_Operator] = gt
    __ge__: ClassVar[_Operator] = ge
    __eq__ = _equality(eq)  # type: ignore[assignment]
    __ne__ = _equality(ne)  # type: ignore[assignment]
    __hash__ = object.__hash__


bind_methods(Methods)
keywords.extend_methods()
