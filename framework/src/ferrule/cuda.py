"""Whether there is a GPU to use, and waiting for it."""

from ferrule import _backends

__all__ = ["is_available", "synchronize"]


def is_available() -> bool:
    """Whether `.to("cuda")` can work. If not, calling it raises an error that says why."""
    try:
        _backends.get("cuda")
    except RuntimeError:
        return False
    return True


def synchronize() -> None:
    """Waits for all kernels that have been launched."""
    _backends.get("cuda").synchronize()
