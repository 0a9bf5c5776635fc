"""Reading data sets."""

from ferrule._idx import read_idx

__all__ = ["read_idx"]
