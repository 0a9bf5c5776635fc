"""Arrays of any framework as NumPy arrays, and the default tolerances of their dtypes."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Tolerance(NamedTuple):
    rtol: float
    atol: float

    def __str__(self) -> str:
        return f"rtol={self.rtol:g}, atol={self.atol:g}"


EXACT = Tolerance(0.0, 0.0)
BFLOAT16 = Tolerance(1.6e-2, 1e-5)
# By bytes per real component. These are PyTorch's, so a suite keeps its verdicts when it moves.
_FLOATS = {2: Tolerance(1e-3, 1e-5), 4: Tolerance(1.3e-6, 1e-5)}
DOUBLE = Tolerance(1e-7, 1e-7)


def is_tensor(value: object) -> bool:
    """Whether `value` follows PyTorch's interface, as ferrule's tensors do."""
    return hasattr(value, "detach") and hasattr(value, "numpy")


def is_cupy(value: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def to_numpy(value: Any) -> Array:
    """View `value` as a numeric array, copying only what is on a device or has no NumPy dtype."""
    if type(value) is np.ndarray:
        array = value
    elif is_tensor(value):
        array = _from_tensor(value)
    elif is_cupy(value):
        array = value.get()  # CuPy refuses an implicit copy to the host.
    else:
        array = np.asarray(value)
    if array.dtype.kind in "biufc":
        return array
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    raise TypeError(f"cannot compare {type(value).__name__} of dtype {array.dtype} as numbers")


def _from_tensor(tensor: Any) -> Array:
    tensor = tensor.detach().cpu()
    # PyTorch's numpy() refuses sparse layouts and lazily conjugated or negated views.
    for method in ("to_dense", "resolve_conj", "resolve_neg"):
        if hasattr(tensor, method):
            tensor = getattr(tensor, method)()
    return np.asarray((tensor.float() if _is_bfloat16(tensor) else tensor).numpy())


def _is_bfloat16(value: object) -> bool:
    dtype = getattr(value, "dtype", "")
    if isinstance(dtype, np.dtype):  # Whose str() is slow.
        return dtype.kind == "V" and dtype.name == "bfloat16"
    return str(dtype).endswith("bfloat16")


def default_tolerance(value: object, array: Array) -> Tolerance:
    """The tolerance for the dtype of `value`, which `to_numpy` turned into `array`."""
    dtype = array.dtype
    if dtype.kind not in "fc":
        return EXACT
    if array is not value and _is_bfloat16(value):
        return BFLOAT16
    return _FLOATS.get(dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize, DOUBLE)
