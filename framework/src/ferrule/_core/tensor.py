"""The Tensor class. The layers above give it their functions as methods: see `methods`."""

from __future__ import annotations

import builtins
import math
import weakref
from collections.abc import Iterator
from typing import Any, Self

from ferrule import _dtypes
from ferrule._backends.base import Array
from ferrule._core import devices, printing
from ferrule._core.methods import Methods
from ferrule._core.pending import Pending
from ferrule._core.sparse import SparseArray
from ferrule._dtypes import FLOATS, public
from ferrule._layout import CHANNELS_LAST, MemoryFormat, Shape, Size, is_dense, is_row_major

_new, _ref = object.__new__, weakref.ref


class Changes:
    """Saves looking at each of a model's weights to see that none has changed."""

    latest = object()  # another object after each change to a watched storage or to its tensors


changes = Changes()


class Storage:
    """What all views of one block of memory have in common."""

    # Every op makes one, so it has defaults here.
    version = 0  # counts writes in place
    data_writes = 0  # counts those through `data`, which autograd lets pass
    fills = 0  # counts those that put one number everywhere
    read_only: str | None = None  # why writes are refused
    # Its owner's shape and strides, in PyTorch's order. A row-major one waits for its first view.
    layout: tuple[Shape, Shape] | None = None
    is_row_major_in_pytorch: bool | None = None  # False: perhaps not. None: if it is here
    # It is known that PyTorch has all its tensors in row-major order. False only costs time.
    is_plain = False
    # For `_ops/aliasing.py` and `_ops/relayout.py`
    linked: weakref.WeakSet[Storage] | None = None  # itself, and copies that stand in for views
    twins: weakref.WeakSet[Storage] | None = None  # those that are all of one memory in PyTorch
    origin: Any = None  # of a twin
    owner: Any = None  # the owner's array, if it has a view and may have to be moved
    is_shared = False  # with other processes
    # How often the memory has gone to code outside ferrule, and how often it has come back.
    exported = 0
    released = 0
    is_watched = False
    # Its tensors: the one that it was made for, and others by id, so that new ones replace the dead
    first: weakref.ref[Tensor] | None = None
    others: dict[int, weakref.ref[Tensor]] | None = None

    def note_change(self) -> None:
        """Follows a change to one of its counts, or to a tensor's memory or `requires_grad`."""
        if self.is_watched:
            changes.latest = object()

    def note_export(self) -> None:
        """Code outside ferrule can now write to it at any time."""
        self.exported += 1
        self.note_change()

    def hold(self, tensor: Tensor) -> None:
        if self.others is None:
            self.others = {}
        self.others[id(tensor)] = weakref.ref(tensor)

    def tensors(self) -> list[Tensor]:
        holders = [self.first, *(self.others or {}).copy().values()]
        alive = dict.fromkeys(holder() for holder in holders if holder is not None)
        return [x for x in alive if x is not None and x._storage is self]

    def checked_version(self) -> int:
        """What must not change between an op and its gradient."""
        return self.version - self.data_writes

    def link(self, copy: Storage) -> None:
        """Refuses writes to either for as long as both exist."""
        copy.linked = self.linked = self.linked or weakref.WeakSet([self])
        copy.linked.add(copy)

    def is_linked(self) -> bool:
        return self.linked is not None and len(self.linked) > 1


class DataAlias:
    """Marks what `Tensor.data` gave, and its views. Writes pass unless an op has saved one."""

    is_saved = False


class Tensor(Methods):
    """A strided array on a device that can record how it was computed.

    Make one with `tensor`, `zeros` and the like. As in PyTorch, `Tensor(2, 3)` also gives float32
    of that shape, and `Tensor([2, 3])` of those values.
    """

    __slots__ = (
        "__weakref__",
        "_array",
        "_base",
        "_base_node",
        "_data_alias",
        "_grad",
        "_hooks",
        "_no_grad_base",
        "_node",
        "_steps",
        "_storage",
        "_wants_grad",
    )

    _array: Array
    _storage: Storage
    _grad: Tensor | None
    _data_alias: DataAlias | None
    _base: Tensor | None  # of a view: the tensor that owns the memory
    _no_grad_base: weakref.ref[Tensor] | None  # the same, of a view taken under no_grad

    # Leaves `array + tensor` to our operators, which would otherwise be applied element by element.
    __array_priority__ = 1000

    @classmethod
    def _wrap(
        cls, array: Array, storage: Storage | None = None, is_plain: builtins.bool = False
    ) -> Self:
        self = _new(cls)
        self._array = array
        if storage is None:
            storage = Storage()
            storage.first = _ref(self)
            storage.is_plain = is_plain
            if is_plain:
                storage.is_row_major_in_pytorch = True
        elif (others := storage.others) is None:
            storage.others = {id(self): _ref(self)}
        else:
            others[id(self)] = _ref(self)
        self._storage = storage
        self._node = self._grad = self._hooks = self._base = self._base_node = None
        self._no_grad_base = self._data_alias = None
        self._wants_grad = False
        self._steps = ()
        if type(array) is Pending:  # as `hold` does
            array.holders.append(_ref(self))
            if array.array is not None:
                self._array = array.array
        return self

    def _rebind(self, source: Tensor) -> None:
        """Takes the memory and layout of `source`. Nothing else may assign to `_array`."""
        old, self._array, self._storage = self._storage, source._array, source._storage
        old.note_change()
        self._storage.hold(self)
        if type(array := self._array) is Pending:
            array.hold(self)

    # Layout

    @property
    def shape(self) -> Size:
        return Size(self._array.shape)

    @property
    def ndim(self) -> builtins.int:
        return len(self._array.shape)

    @property
    def dtype(self) -> Any:
        """A `ferrule.dtype`."""
        return public[self._array.dtype]

    @property
    def device(self) -> devices.device:
        return devices.device(self._array.device)

    @property
    def is_cuda(self) -> builtins.bool:
        return self._array.device == "cuda"

    def is_floating_point(self) -> builtins.bool:
        return self._array.dtype.char in FLOATS

    def element_size(self) -> builtins.int:
        return self._array.dtype.itemsize

    def dim(self) -> builtins.int:
        return len(self._array.shape)

    def numel(self) -> builtins.int:
        return math.prod(self._array.shape)

    ndimension, nelement = dim, numel

    def is_contiguous(
        self, memory_format: MemoryFormat = MemoryFormat.contiguous_format
    ) -> builtins.bool:
        array = self._array
        if type(array) is SparseArray:
            return False
        shape, unit = array.shape, array.dtype.itemsize
        if memory_format is MemoryFormat.channels_last:
            return len(shape) == 4 and is_dense(shape, array.strides, CHANNELS_LAST, unit)
        return is_row_major(shape, array.strides, unit)

    def detach(self) -> Tensor:
        """The same memory with no history."""
        out = wrap(self._array, self._storage)
        out._data_alias = self._data_alias
        return out

    # Values

    def tolist(self) -> Any:
        return self._read().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.numel() != 1:
            raise RuntimeError(f"a tensor of shape {self.shape} is not a single number")
        return self._read().item()

    def __index__(self) -> builtins.int:
        if self.dtype.char in FLOATS or self.numel() != 1:
            raise TypeError(f"a {self.dtype} tensor of shape {self.shape} is not a single integer")
        return builtins.int(self)

    def __bool__(self) -> builtins.bool:
        return builtins.bool(self.item())

    def __int__(self) -> builtins.int:
        return builtins.int(self.item())

    def __float__(self) -> builtins.float:
        return builtins.float(self.item())

    def __len__(self) -> builtins.int:
        if not (shape := self._array.shape):
            raise TypeError("a tensor with no dimensions has no length")
        return shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        rows = range(len(self))
        return iter(self.unbind()) if self.requires_grad else map(self.__getitem__, rows)

    def __contains__(self, element: Tensor | builtins.float) -> builtins.bool:
        return builtins.bool(self.eq(element).any())

    def __repr__(self) -> str:
        def shown(x: Tensor, prefix: str) -> str:
            return printing.shown(x._read().astype(_dtypes.wide(x.dtype), copy=False), prefix)

        if type(array := self._array) is SparseArray:
            named = (f"{name}={shown(x, f'tensor({name}=')}" for name, x in array.parts().items())
            parts = [",\n       ".join([*named, f"size={array.shape}"])]
            parts += f"nnz={array.pattern.nnz}", f"layout={array.pattern.layout}"
        else:
            parts = [shown(self, "tensor(")]
        if self._array.device != "cpu":
            parts.append(f"device='{self.device}'")
        if self.dtype not in (_dtypes.float32, _dtypes.int64, _dtypes.bool_):
            parts.append(f"dtype={self.dtype}")
        if self.requires_grad:
            parts.append("requires_grad=True")
        return f"tensor({', '.join(parts)})"

    def __format__(self, spec: str) -> str:
        return repr(self) if self.shape and not spec else format(self.item(), spec)

    # Conversions

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def cuda(
        self,
        device: devices.DeviceLike | builtins.int | None = None,
        non_blocking: builtins.bool = False,
    ) -> Tensor:
        return self.to(devices.gpu(device))

    def pin_memory(self) -> Tensor:
        """A plain copy. `DataLoader` pins what it sends to a `device`."""
        return self.clone()

    def float(self) -> Tensor:
        return self.to(_dtypes.float32)

    def double(self) -> Tensor:
        return self.to(_dtypes.float64)

    def half(self) -> Tensor:
        return self.to(_dtypes.float16)

    def bfloat16(self) -> Tensor:
        return self.to(_dtypes.bfloat16())

    def long(self) -> Tensor:
        return self.to(_dtypes.int64)

    def int(self) -> Tensor:
        return self.to(_dtypes.int32)

    def short(self) -> Tensor:
        return self.to(_dtypes.int16)

    def char(self) -> Tensor:
        return self.to(_dtypes.int8)

    def byte(self) -> Tensor:
        return self.to(_dtypes.uint8)

    def bool(self) -> Tensor:
        return self.to(_dtypes.bool_)

    # Ops whose method differs from their function

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other)

    def view_as(self, other: Tensor) -> Tensor:
        return self.view(other.shape)

    def reshape_as(self, other: Tensor) -> Tensor:
        return self.reshape(other.shape)

    def expand_as(self, other: Tensor) -> Tensor:
        return self.expand(other.shape)


wrap = Tensor._wrap


def bind_methods(methods: type) -> None:
    """Gives Tensor the functions and properties of a class and its bases."""
    for owner in reversed(methods.__mro__[:-1]):
        for name, member in vars(owner).items():
            if callable(member) or isinstance(member, property):
                setattr(Tensor, name, member)
