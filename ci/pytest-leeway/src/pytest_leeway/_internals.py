"""Every use of pytest's private names. pyproject.toml bounds the versions that have them."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest


def reset(item: pytest.Item) -> None:
    """Make a torn-down item ready for another setup, with new function fixtures and a new self."""
    if not isinstance(item, pytest.Function):
        return
    item._initrequest()
    # A unittest item drops its instance by itself; a plain class keeps it.
    if vars(item).get("_instance") is not None and isinstance(item.parent, pytest.Class):
        del item._instance
        item._obj = None


@contextmanager
def discarding_output(item: pytest.Item) -> Iterator[None]:
    """Forget the captured output and the properties that the item gains inside the block."""
    sections, properties = len(item._report_sections), len(item.user_properties)
    try:
        yield
    finally:
        del item._report_sections[sections:]
        del item.user_properties[properties:]
