"""The flags, ini keys and marker, checked and resolved."""

import argparse
import math
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pytest

from . import _seeds

SEED = pytest.StashKey[int]()
"""On an item: the seed of the attempt in progress."""
GIVEN_SEED = pytest.StashKey[int]()
"""On an item: the seed of its first attempt, where another process has chosen it."""


class Seed(NamedTuple):
    run: int
    pinned: int | None = None
    """A seed for every selected test, in place of the one derived from its id."""

    def __str__(self) -> str:
        return str(self.run) if self.pinned is None else f"{self.run}:{self.pinned}"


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


def _seconds(text: str) -> int:
    return _whole(text, 0, math.inf, "a number of seconds, 0 or more")


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("leeway", "leeway: seeds, and retries of small tolerance misses")

    def option(
        name: str, text: str, ini: Literal["bool", "int", "float"] | None = None, **kwargs: Any
    ) -> None:
        group.addoption(f"--{name.replace('_', '-')}", dest=name, default=None, help=text, **kwargs)
        if ini:
            parser.addini(name, text, type=ini, default=None)

    option(
        "leeway",
        "Seed every test and retry small tolerance misses. Any --leeway-* flag implies it.",
        ini="bool",
        action="store_true",
    )
    option(
        "leeway_seed",
        "The run's seed (default: $LEEWAY_SEED, else random). RUN:TEST also pins the tests' seed.",
        type=_seed,
        metavar="RUN[:TEST]",
    )
    option("leeway_strict", "Fail flaky tests.", ini="bool", action="store_true")
    option(
        "leeway_max_ratio",
        "The largest miss that is retried, in multiples of the tolerance (default: 5).",
        ini="float",
        type=_max_ratio,
        metavar="RATIO",
    )
    option(
        "leeway_budget",
        "Retries allowed in the whole run, counting the first 8 of each test (default: 45, plus "
        "one for every four tests).",
        ini="int",
        type=_budget,
        metavar="N",
    )
    option(
        "leeway_retry_time",
        "How long a test is retried before a shorter series settles it (default: 30).",
        ini="int",
        type=_seconds,
        metavar="SECONDS",
    )
    option(
        "leeway_survey",
        "Run each selected test on N seeds, give its failure rate and propose tolerances.",
        type=_survey,
        metavar="N",
    )
    option("leeway_report", "Write a JSON report.", type=Path, metavar="FILE")


def is_enabled(config: pytest.Config) -> bool:
    """Also right before the conftest files are loaded, when `config.option` is not yet filled."""
    flags = vars(config.known_args_namespace), vars(config.option)
    return any(
        value is not None and name.partition("_")[0] == "leeway"
        for given in flags
        for name, value in given.items()
    ) or bool(_flag_or_ini(config, "leeway"))


def _flag_or_ini(
    config: pytest.Config, name: str, parse: Callable[[str], Any] | None = None
) -> Any:
    if (value := config.getoption(name, None)) is not None:
        return value
    try:
        value = config.getini(name)
        return parse(str(value)) if parse and value is not None else value
    except (argparse.ArgumentTypeError, TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"{name}: {error}") from None


def requested_seed(config: pytest.Config) -> Seed | None:
    seed: Seed | None = config.getoption("leeway_seed")
    if seed is None and (text := os.environ.get("LEEWAY_SEED")):
        try:
            return _seed(text)
        except argparse.ArgumentTypeError as error:
            raise pytest.UsageError(f"LEEWAY_SEED: {error}") from None
    return seed


@dataclass(frozen=True, kw_only=True)
class Settings:
    seed: Seed
    strict: bool
    max_ratio: float
    budget: int | None
    retry_time: int
    survey: int | None
    report: Path | None

    @classmethod
    def of(cls, config: pytest.Config, run_seed: int | None) -> "Settings":
        """`run_seed` is the one that the xdist controller chose, in a worker."""
        seed = requested_seed(config) or Seed(int.from_bytes(os.urandom(4)))
        report = config.getoption("leeway_report")
        retry_time = _flag_or_ini(config, "leeway_retry_time", _seconds)
        return cls(
            seed=seed if run_seed is None else seed._replace(run=run_seed),
            strict=bool(_flag_or_ini(config, "leeway_strict")),
            max_ratio=_flag_or_ini(config, "leeway_max_ratio", _max_ratio) or 5.0,
            budget=_flag_or_ini(config, "leeway_budget", _budget),
            retry_time=30 if retry_time is None else retry_time,
            survey=config.getoption("leeway_survey"),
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
        if mark.args or not mark.kwargs.keys() <= _MARKER_ARGUMENTS.keys():
            pytest.fail("The leeway marker takes only seed= and max_ratio=", pytrace=False)
        for name, value in mark.kwargs.items():
            if value is None:
                continue
            try:
                found.setdefault(name, _MARKER_ARGUMENTS[name](str(value)))
            except argparse.ArgumentTypeError as error:
                message = f"The leeway marker's {name}: {error}"
                raise pytest.fail.Exception(message, pytrace=False) from None
    return found


def seed_for(nodeid: str, seed: Seed, marked: int | None = None) -> int:
    """The seed of a test's first attempt."""
    if seed.pinned is not None:
        return seed.pinned
    return _seeds.derive(seed.run, _seeds.plain_id(nodeid)) if marked is None else marked


def reproduce_command(config: pytest.Config, tests: list[tuple[Path, str]], seed: Seed) -> str:
    """A shell command that runs tests, given by file and id, from where this run began."""
    folder, ini = config.invocation_params.dir, config.getoption("inifilename")
    words = ["pytest", *(("-c", str(ini)) if ini else ())]
    for path, nodeid in tests:
        file = path.relative_to(folder) if path.is_relative_to(folder) else path
        _, separator, name = _seeds.plain_id(nodeid).partition("::")
        words.append(f"{file}{separator}{name}")
    return shlex.join([*words, f"--leeway-seed={seed}"])


def arguments_with(config: pytest.Config, *flags: str) -> list[str]:
    """This run's arguments, with `flags` overriding them."""
    given = config.invocation_params.args
    end = given.index("--") if "--" in given else len(given)
    return [*given[:end], *flags, *given[end:]]
