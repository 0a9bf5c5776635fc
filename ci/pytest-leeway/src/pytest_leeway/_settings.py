"""The flags, ini keys and marker, checked and resolved."""

import argparse
import math
import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from . import _seeds


class Seed(NamedTuple):
    run: int
    pinned: int | None = None
    """A seed for every selected test, in place of the one derived from its id."""


def _whole(text: str, low: int, limit: float, wanted: str) -> int:
    if not (text.isascii() and text.isdigit() and low <= int(text) < limit):
        raise argparse.ArgumentTypeError(f"expected {wanted}, got {text!r}")
    return int(text)


def _one_seed(text: str) -> int:
    return _whole(text, 0, _seeds.LIMIT, f"a seed from 0 to {_seeds.LIMIT - 1}")


def _seed(text: str) -> Seed:
    return Seed(*map(_one_seed, text.split(":", 1)))


def _budget(text: str) -> int:
    return _whole(text, 0, math.inf, "a number of retries, 0 or more")


def _survey(text: str) -> int:
    return _whole(text, 2, math.inf, "a number of seeds, 2 or more")


def _max_ratio(text: str) -> float:
    try:
        if 1 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a finite ratio of 1 or more, got {text!r}")


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("leeway", "leeway: seeds, and retries of small tolerance misses")

    def option(name: str, text: str, *, ini: bool = False, **kwargs: Any) -> None:
        flag = "--" + name.replace("_", "-")
        group.addoption(flag, dest=name, default=None, help=text, **kwargs)
        if ini:
            parser.addini(name, text, type="bool" if "action" in kwargs else "string")

    option(
        "leeway",
        "Seed every test and retry small tolerance misses. Any --leeway-* flag implies it.",
        ini=True,
        action="store_true",
    )
    option(
        "leeway_seed",
        "The run's seed (default: $LEEWAY_SEED, else random). RUN:TEST also pins the tests' seed.",
        type=_seed,
        metavar="RUN[:TEST]",
    )
    option("leeway_strict", "Fail flaky tests.", ini=True, action="store_true")
    option(
        "leeway_max_ratio",
        "The largest miss that is retried, in multiples of the tolerance (default: 5).",
        ini=True,
        type=_max_ratio,
        metavar="RATIO",
    )
    option(
        "leeway_budget",
        "Retries allowed in the whole run (default: 45, plus one for every four tests).",
        ini=True,
        type=_budget,
        metavar="N",
    )
    option("leeway_report", "Write a JSON report.", type=Path, metavar="FILE")


def is_enabled(config: pytest.Config) -> bool:
    return _ini_flag(config, "leeway") or any(
        value is not None
        for name, value in vars(config.option).items()
        if name.partition("_")[0] == "leeway"
    )


def _ini_flag(config: pytest.Config, name: str) -> bool:
    try:
        return bool(config.getini(name))
    except (TypeError, ValueError) as error:
        raise pytest.UsageError(f"{name}: expected true or false ({error})") from None


def _parse(source: str, parse: Callable[[str], Any], value: object) -> Any:
    try:
        return parse(str(value))
    except argparse.ArgumentTypeError as error:
        raise pytest.UsageError(f"{source}: {error}") from None


def _flag_or_ini(config: pytest.Config, name: str, parse: Callable[[str], Any]) -> Any:
    if (value := config.getoption(name)) is not None:
        return value
    text = config.getini(name)
    return _parse(name, parse, text) if text != "" else None


def requested_seed(config: pytest.Config) -> Seed | None:
    seed: Seed | None = config.getoption("leeway_seed")
    if seed is None and (text := os.environ.get("LEEWAY_SEED")):
        seed = _parse("LEEWAY_SEED", _seed, text)
    return seed


@dataclass(frozen=True, kw_only=True)
class Settings:
    seed: Seed
    strict: bool
    max_ratio: float
    budget: int | None
    report: Path | None

    @classmethod
    def of(cls, config: pytest.Config, run_seed: int | None) -> "Settings":
        """`run_seed` is the one that the xdist controller chose, in a worker."""
        seed = requested_seed(config) or Seed(secrets.randbelow(_seeds.LIMIT))
        report = config.getoption("leeway_report")
        return cls(
            seed=seed if run_seed is None else seed._replace(run=run_seed),
            strict=config.getoption("leeway_strict") or _ini_flag(config, "leeway_strict"),
            max_ratio=_flag_or_ini(config, "leeway_max_ratio", _max_ratio) or 5.0,
            budget=_flag_or_ini(config, "leeway_budget", _budget),
            report=report and config.invocation_params.dir / report.expanduser(),
        )


MARKER = (
    "leeway(seed=None, max_ratio=None): pin this test's seed, or set the largest tolerance miss "
    "that is retried (1 turns retries off)."
)
_MARKER_ARGUMENTS = {"seed": _one_seed, "max_ratio": _max_ratio}


def marker_arguments(item: pytest.Item) -> dict[str, Any]:
    """The arguments of the item's `leeway` markers. The nearest marker wins."""
    found: dict[str, Any] = {}
    for mark in item.iter_markers("leeway"):
        source = f"{item.nodeid}: the leeway marker"
        if mark.args or not mark.kwargs.keys() <= _MARKER_ARGUMENTS.keys():
            raise pytest.UsageError(f"{source} takes only the keywords seed and max_ratio")
        for name, value in mark.kwargs.items():
            if value is not None:
                found.setdefault(name, _parse(f"{source}'s {name}", _MARKER_ARGUMENTS[name], value))
    return found


def seed_for(nodeid: str, seed: Seed, marked: int | None = None) -> int:
    """The seed of a test's first attempt."""
    if seed.pinned is not None:
        return seed.pinned
    return _seeds.derive(seed.run, _seeds.plain_id(nodeid)) if marked is None else marked
