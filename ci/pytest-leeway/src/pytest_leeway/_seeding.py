"""The hooks that seed the global generators for each test, module and shared fixture.

leeway seeds a generator only until the suite does, wherever that is. From then on it leaves the
generator alone, so every first attempt gets the numbers that it would get without leeway.
"""

import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import pytest

from . import _generators, _imports, _seeds

Node = pytest.Item | pytest.Collector
_States = dict[str, Any]
_RANDOMLY = ("random", "numpy.random")
_MOST_NAMED = 20


class Seeding:
    def __init__(self, config: pytest.Config) -> None:
        # An xdist worker learns the run's seed only after it has loaded the first conftest files.
        self.run_seed = self.seed = int.from_bytes(os.urandom(4))
        self.generators: dict[str, _generators.Generator] = {}
        self.streams: _States = {}
        """The generators that the suite has seeded, in the states that it has left them in."""
        self._held: set[str] = set()
        """Those of them that are in that state now. A pinned seed sets the others aside."""
        self._seen: _States = {}
        self._test_start: _States = {}
        self._node: Node | None = None
        self._scope: Node | None = None
        """The node whose module or shared fixture is being run, if one is."""
        self._pinned = self._parallel = self._randomly = False
        self._moved_by_tests: set[str] = set()
        self._sources: dict[Node, None] = {}
        """The tests and collectors that have seeded a stream or drawn from one, in order."""
        self._borrowers: set[Node] = set()
        """The collectors whose shared data may be drawn from a stream that began elsewhere."""
        self._stack = ExitStack()
        self._stack.enter_context(_imports.watching(_generators.KINDS, self._on_import))
        self._stack.callback(_seeds.held.clear)
        config.add_cleanup(self._stack.close)

    def configure(self, config: pytest.Config, run_seed: int) -> None:
        self.run_seed = run_seed
        self._parallel = getattr(config, "workerinput", {}).get("workercount", 1) > 1
        self._randomly = config.getoption("randomly_reset_seed", False)
        import_module("numpy.random")
        if hasattr(config.option, "randomly_seed"):
            config.pluginmanager.register(_AgainstRandomly(self), "leeway-against-randomly")

    def _on_import(self, module: ModuleType) -> None:
        # Which test imports a framework first depends on selection. That test's inputs must not.
        name = module.__name__
        generator = self.generators[name] = _generators.KINDS[name](module, self._stack)
        self._seen[name] = generator.start(self.seed)

    def _states(self) -> _States:
        return {name: generator.state() for name, generator in list(self.generators.items())}

    def _look(self) -> None:
        """Note what the suite has done to the generators since they were last seen."""
        for name, generator in list(self.generators.items()):
            if name not in self._held and not generator.reseeded(self._seen[name]):
                continue
            if (now := generator.state()) == self._seen[name]:
                continue
            if self._scope is None and isinstance(self._node, pytest.Item):
                self._moved_by_tests.add(name)
            elif self._scope is not None and name in self._held:
                self._borrowers.add(self._scope)
            if self._node is not None:
                self._sources[self._node] = None
            self.streams[name] = self._seen[name] = now
            self._held.add(name)

    def _give(self, seed: int, streams: _States, others: _States | None = None) -> None:
        """Each generator gets its state in `streams`, else that in `others`, else `seed`."""
        self.seed, self._held, states = seed, set(streams), (others or {}) | streams
        for name, generator in list(self.generators.items()):
            if name in states:
                generator.restore(states[name])
                self._seen[name] = generator.state()
            else:
                self._seen[name] = generator.start(seed)

    def _enter_test(self, seed: int, others: _States | None = None) -> None:
        self._give(seed, {} if self._pinned else self.streams, others)
        self._scope, self._test_start = None, {name: self._seen[name] for name in self._held}
        self.streams |= self._test_start

    def start_test(self, item: pytest.Item, seed: int, *, pinned: bool) -> None:
        """A `pinned` seed goes even to the generators that the suite has seeded."""
        self._look()
        # Where a stream's state would be chance without leeway, no test can rely on it.
        lapsed = set(_RANDOMLY if self._randomly else ())
        if self._parallel and self._node is not None and self._node.path != item.path:
            lapsed |= self._moved_by_tests
        self._moved_by_tests -= lapsed
        self.streams = {name: each for name, each in self.streams.items() if name not in lapsed}
        if not (self.streams or self._borrowers):
            self._sources.clear()
        self._node, self._pinned = item, pinned
        self._enter_test(seed)

    def repeat_test(self, seed: int) -> None:
        self._give(seed, self._test_start)

    @contextmanager
    def repeating(self) -> Iterator[None]:
        """Afterwards all generators are as the first attempt left them, for the tests to come."""
        self._look()
        seed, streams, seen = self.seed, dict(self.streams), self._states()
        held = {name: seen[name] for name in self._held}
        with _generators.rewinding():
            yield
        self.streams = streams
        self._give(seed, held, seen)

    def needed_by(self, item: pytest.Item) -> list[pytest.Item] | None:
        """The tests to run for `item` to get the same numbers. None if it takes the whole run."""
        chain = item.listchain()
        sources = [node for node in self._sources if node not in chain]
        tests = [node for node in sources if isinstance(node, pytest.Item)]
        return [*tests, item] if len(tests) == len(sources) <= _MOST_NAMED else None

    def is_independent(self, item: pytest.Item) -> bool:
        """Whether the running test has got no numbers from a seed that was set outside it."""
        return self._borrowers.isdisjoint(item.listchain()) and all(
            self.generators[name].state() == start or self.generators[name].reseeded(start)
            for name, start in self._test_start.items()
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        # Collecting a folder imports its conftest file.
        if isinstance(collector, pytest.Module | pytest.Directory):
            self._look()
            self._node = self._scope = collector
            self._give(_seeds.derive(self.run_seed, collector.path.name), self.streams)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        # A shared fixture is built for whichever test needs it first. It gets a seed of its own,
        # and that test's numbers stay as they would be had the fixture been there already.
        self._look()
        seed, seen, scope = self.seed, self._states(), self._scope
        self._scope = request.node
        within = (pytest.Session, pytest.Directory)
        names = [node.name for node in request.node.listchain() if not isinstance(node, within)]
        label = "::".join([*names, f"{fixturedef.argname}[{getattr(request, 'param_index', 0)}]"])
        self._give(_seeds.derive(self.run_seed, label), self.streams)
        try:
            return (yield)
        finally:
            self._look()
            if scope is None:
                self._enter_test(seed, seen)
            else:  # Another shared fixture has asked for this one.
                self._scope = scope
                self._give(seed, self.streams, seen)


class _AgainstRandomly:
    """Notes the generators' state just before pytest-randomly reseeds them, to put it back."""

    def __init__(self, seeding: Seeding) -> None:
        self.generators = [seeding.generators[name] for name in _RANDOMLY]

    def _hold(self) -> None:
        _seeds.held[:] = [partial(each.restore, each.state()) for each in self.generators]

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Generator[None]:
        self._hold()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self) -> Generator[None]:
        self._hold()
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._hold()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self._hold()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self._hold()
