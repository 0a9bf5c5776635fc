"""`y += a * x`, on the GPU."""

from saxpy._saxpy import compiled_version, device_count, saxpy

__all__ = ["compiled_version", "device_count", "saxpy"]
