"""The Tensor class. Its arithmetic and its views are the functions in `_ops`, bound as methods."""

from __future__ import annotations

import builtins
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ferrule import _autograd, _checks, _device, _dtypes
from ferrule._backends.base import Array
from ferrule._dispatch import dispatch
from ferrule._dtypes import DType
from ferrule._layout import Shape, is_dense
from ferrule._ops import copies, creation, inplace, linalg, pointwise, reductions, views


class Storage:
    """What all views of one block of memory have in common."""

    __slots__ = ("read_only", "version")

    def __init__(self) -> None:
        self.version = 0  # counts writes in place
        self.read_only: str | None = None  # why writes are refused


class Tensor:
    """A strided array on a device that can record how it was computed."""

    __slots__ = (
        "__weakref__",
        "_array",
        "_base",
        "_base_node",
        "_grad",
        "_node",
        "_steps",
        "_storage",
        "_wants_grad",
    )

    _array: Array
    _storage: Storage
    _node: _autograd.Node | None
    _wants_grad: builtins.bool  # set on leaves only
    _grad: Tensor | None
    # For a view: the tensor that owns the memory, its node when last seen, and the way here.
    _base: Tensor | None
    _base_node: _autograd.Node | None
    _steps: tuple[_autograd.ViewStep, ...]

    # Leaves `array + tensor` to our operators, which would otherwise be applied element by element.
    __array_priority__ = 1000

    def __init__(self, *args: object) -> None:
        raise TypeError("make tensors with ferrule.tensor(), ferrule.zeros() and the like")

    @classmethod
    def _wrap(cls, array: Array, storage: Storage | None = None) -> Self:
        self = object.__new__(cls)
        self._array = array
        self._storage = storage or Storage()
        self._node = self._grad = self._base = self._base_node = None
        self._wants_grad = False
        self._steps = ()
        return self

    # Layout

    @property
    def shape(self) -> Shape:
        return self._array.shape

    @property
    def ndim(self) -> int:
        return len(self._array.shape)

    @property
    def dtype(self) -> DType:
        return self._array.dtype

    @property
    def device(self) -> _device.device:
        return _device.device(self._array.device)

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return math.prod(self.shape)

    def size(self, dim: int | None = None) -> Any:
        """The shape, or the size of one dimension."""
        return self.shape if dim is None else self.shape[_checks.dim("size", dim, self.ndim)]

    def stride(self, dim: int | None = None) -> Any:
        """The strides in elements, or the stride of one dimension."""
        strides = tuple(stride // self.dtype.itemsize for stride in self._array.strides)
        return strides if dim is None else strides[_checks.dim("stride", dim, self.ndim)]

    def is_contiguous(self) -> builtins.bool:
        return is_dense(self.shape, self._array.strides, range(self.ndim), self.dtype.itemsize)

    # Autograd

    @property
    def requires_grad(self) -> builtins.bool:
        return _autograd.edge_to(self) is not None

    @requires_grad.setter
    def requires_grad(self, value: builtins.bool) -> None:
        self.requires_grad_(value)

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        if not self.is_leaf:
            if not requires_grad:
                raise RuntimeError("requires_grad_: this tensor is not a leaf; use detach()")
            return self
        if requires_grad:
            _checks.floats("requires_grad", tensor=self)
            self._base, self._steps = None, ()
        self._wants_grad = builtins.bool(requires_grad)
        return self

    @property
    def is_leaf(self) -> builtins.bool:
        return not isinstance(_autograd.edge_to(self), _autograd.Node)

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has found for this leaf."""
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None:
            _checks.alike("grad", self, gradient=value)
        self._grad = value

    def backward(self, gradient: Tensor | None = None, retain_graph: builtins.bool = False) -> None:
        """Adds this tensor's gradient to the `grad` of each leaf that it was computed from."""
        if not self.requires_grad:
            raise RuntimeError(
                "backward: this tensor was not computed from one with requires_grad=True, "
                "or was computed under no_grad()"
            )
        if gradient is not None:
            _checks.alike("backward", self, gradient=gradient)
        elif self.numel() == 1:
            (gradient,) = dispatch("full", self.shape, self.dtype, 1, device=self._array.device)
        else:
            raise RuntimeError(
                f"backward: a tensor of shape {self.shape} needs a `gradient` argument; "
                "or reduce it to one element with sum() or mean()"
            )
        _autograd.backward(self, gradient, retain_graph)

    def detach(self) -> Tensor:
        """The same memory with no history."""
        return Tensor._wrap(self._array, self._storage)

    # Values

    def numpy(self) -> NDArray[Any]:
        """The same memory as a NumPy array. Autograd cannot see writes made through it."""
        if _autograd.needs_grad(self):
            raise RuntimeError("numpy: this tensor requires grad; use .detach().numpy()")
        if not isinstance(self._array, np.ndarray):
            raise TypeError(f"numpy: this tensor is on {self.device}; use .cpu().numpy()")
        return self._array.view()

    def _read(self) -> NDArray[Any]:
        return dispatch("download", self)[0].numpy()

    def tolist(self) -> Any:
        return self._read().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.numel() != 1:
            raise RuntimeError(f"a tensor of shape {self.shape} is not a single number")
        return self._read().item()

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype, copy=copy)

    def __bool__(self) -> builtins.bool:
        return builtins.bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> builtins.float:
        return builtins.float(self.item())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        parts = [np.array2string(self._read(), precision=4, separator=", ", prefix="tensor(")]
        if self._array.device != "cpu":
            parts.append(f"device='{self.device}'")
        if self.dtype not in (_dtypes.float32, _dtypes.int64, _dtypes.bool_):
            parts.append(f"dtype={self.dtype}")
        if self.requires_grad:
            parts.append("requires_grad=True")
        return f"tensor({', '.join(parts)})"

    def __format__(self, spec: str) -> str:
        return repr(self) if self.shape and not spec else format(self.item(), spec)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles hold the values alone, and share no memory."""
        if not self.is_leaf:
            raise RuntimeError("a tensor with a history cannot be copied or pickled; detach() it")
        return _rebuild, (type(self), self._read(), self._array.device, self._wants_grad)

    # Copies and conversions

    clone = copies.clone
    contiguous = copies.contiguous
    to = copies.to

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def cuda(self) -> Tensor:
        return self.to("cuda")

    def float(self) -> Tensor:
        return self.to(_dtypes.float32)

    def double(self) -> Tensor:
        return self.to(_dtypes.float64)

    def long(self) -> Tensor:
        return self.to(_dtypes.int64)

    # Views

    view = views.view
    reshape = views.reshape
    flatten = views.flatten
    squeeze = views.squeeze
    unsqueeze = views.unsqueeze
    permute = views.permute
    transpose = views.transpose
    expand = views.expand
    __getitem__ = views.getitem

    @property
    def T(self) -> Tensor:
        return self.permute(*reversed(range(self.ndim)))

    # Arithmetic

    matmul = __matmul__ = linalg.matmul
    relu = pointwise.relu
    exp = pointwise.exp
    log = pointwise.log
    sum = reductions.sum
    mean = reductions.mean
    argmax = reductions.argmax
    __neg__ = pointwise.neg
    __add__ = __radd__ = pointwise.add
    __sub__ = pointwise.sub
    __mul__ = __rmul__ = pointwise.mul
    __truediv__ = pointwise.div
    __pow__ = pointwise.pow

    def __rsub__(self, other: pointwise.Operand) -> Tensor:
        return pointwise.sub(other, self)

    def __rtruediv__(self, other: pointwise.Operand) -> Tensor:
        return pointwise.div(other, self)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return pointwise.compare("eq", self, other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return pointwise.compare("ne", self, other)

    def __lt__(self, other: pointwise.Operand) -> Tensor:
        return pointwise.compare("lt", self, other)

    def __le__(self, other: pointwise.Operand) -> Tensor:
        return pointwise.compare("le", self, other)

    def __gt__(self, other: pointwise.Operand) -> Tensor:
        return pointwise.compare("gt", self, other)

    def __ge__(self, other: pointwise.Operand) -> Tensor:
        return pointwise.compare("ge", self, other)

    __hash__ = object.__hash__

    # Writes in place

    copy_ = inplace.copy_
    fill_ = inplace.fill_
    zero_ = inplace.zero_
    relu_ = inplace.relu_
    add_ = __iadd__ = inplace.add_
    sub_ = __isub__ = inplace.sub_
    mul_ = __imul__ = inplace.mul_
    div_ = __itruediv__ = inplace.div_
    __setitem__ = inplace.setitem


def _rebuild(cls: type[Tensor], values: NDArray[Any], device: str, requires_grad: bool) -> Tensor:
    return cls._wrap(creation.tensor(values, device=device)._array).requires_grad_(requires_grad)
