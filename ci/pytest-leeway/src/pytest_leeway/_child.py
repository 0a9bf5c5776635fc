"""The plugin of a process that `_processes` starts. It logs no test, so no other plugin does."""

import json
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pytest

from . import _attempts
from ._files import Leftovers
from ._seeds import plain_id
from ._settings import GIVEN_SEED

_LEFTOVERS = pytest.StashKey[Leftovers]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--leeway-child", type=Path, help="The folder with the request.")


def _request(config: pytest.Config) -> Any:
    return json.loads((config.known_args_namespace.leeway_child / "request").read_text())


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    own = early_config.known_args_namespace.leeway_child
    early_config.stash[_LEFTOVERS] = Leftovers(*_request(early_config)["attempts"], spared=own)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> bool:
    request = _request(session.config)
    collected = {plain_id(item.nodeid): item for item in session.items}
    if (wanted := request["tests"][-1]) not in collected:
        pytest.exit(f"{wanted} was not collected. A test's id must be the same in every run.")
    collected[wanted].stash[GIVEN_SEED] = request["seed"]
    items = [collected[nodeid] for nodeid in request["tests"] if nodeid in collected]
    for item, nextitem in zip_longest(items, items[1:]):
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
    return True


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool:
    result = _attempts.run_once(item, nextitem)
    if nextitem is None:
        attempt = result.attempt()
        if leftover := item.config.stash[_LEFTOVERS].first:
            attempt["leftover"] = leftover
        answer = attempt, result.report.longreprtext
        (item.config.option.leeway_child / "result").write_text(json.dumps(answer))
    return True
