import sys

import pytest
from leeway_harness import Libraries, Suite


@pytest.fixture
def libraries():
    kept = Libraries()
    yield kept
    sys.modules.update(kept.modules)


@pytest.fixture
def suite(libraries, pytester, monkeypatch):
    """`libraries` comes first, so that its teardown follows pytester's."""
    monkeypatch.delenv("LEEWAY_SEED", raising=False)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return Suite(pytester, libraries)
