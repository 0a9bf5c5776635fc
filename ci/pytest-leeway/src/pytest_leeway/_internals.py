"""Every use of pytest's private names. pyproject.toml bounds the versions that have them."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest


def reset(item: pytest.Function) -> None:
    """Make a torn-down item ready for another setup, with new function fixtures and a new self."""
    item._initrequest()
    # A unittest item drops its instance by itself; a plain class keeps it.
    if vars(item).get("_instance") is not None and isinstance(item.parent, pytest.Class):
        del item._instance
        item._obj = None


@contextmanager
def discarding_output(item: pytest.Item) -> Iterator[None]:
    """Forget the captured output and the properties that the item gains inside the block."""
    sections, properties = item._report_sections, item.user_properties
    item._report_sections, item.user_properties = [], []
    try:
        yield
    finally:
        item._report_sections, item.user_properties = sections, properties


def annotate(report: pytest.TestReport, text: str) -> None:
    """Add a section to a failure. Inside the traceback it also reaches JUnit's failure text."""
    if addsection := getattr(report.longrepr, "addsection", None):
        addsection("leeway", text)
    else:
        report.sections.append(("leeway", text))
