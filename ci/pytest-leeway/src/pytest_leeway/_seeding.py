"""The hooks that seed the global generators for each test, module and shared fixture."""

from collections.abc import Generator
from contextlib import ExitStack
from types import ModuleType

import pytest

from . import _imports, _seeds


class Seeding:
    def __init__(self, config: pytest.Config, run_seed: int) -> None:
        self.run_seed = self.current = run_seed
        if config.getoption("randomly_reset_seed", False):
            config.pluginmanager.register(_AgainstRandomly(), "leeway-against-randomly")
        stack = ExitStack()
        stack.enter_context(_imports.watching(_seeds.FRAMEWORKS, self._seed_on_import))
        config.add_cleanup(stack.close)

    def _seed_on_import(self, module: ModuleType) -> None:
        # Which test imports a framework first depends on selection. That test's inputs must not.
        _seeds.FRAMEWORKS[module.__name__](module, self.current)

    def seed(self, seed: int) -> None:
        self.current = seed
        _seeds.seed_all(seed)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            self.seed(_seeds.derive(self.run_seed, collector.path.name))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        # A shared fixture is built for whichever test needs it first. It gets a seed of its own,
        # and that test's numbers stay as they would be had the fixture been there already.
        seed, state = self.current, _seeds.snapshot()
        label = f"{fixturedef.argname}[{getattr(request, 'param_index', 0)}]"
        self.seed(_seeds.derive(self.run_seed, label))
        try:
            return (yield)
        finally:
            self.seed(seed)
            _seeds.restore(state)


class _AgainstRandomly:
    """Notes the generators' state just before pytest-randomly reseeds them, to put it back."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        _seeds.held = _seeds.snapshot()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        _seeds.held = _seeds.snapshot()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        _seeds.held = None
