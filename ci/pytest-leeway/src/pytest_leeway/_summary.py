"""The terminal summary: a view of the JSON report."""

from collections.abc import Iterator

from ._arrays import Tolerance
from ._close import format_ratio
from ._document import Record
from ._verdict import format_rate

_SHOWN = 5
_KINDS = {
    "unlucky-input": "unlucky input",
    "nondeterministic": "nondeterministic (the same seed then passed)",
}


def lines(document: Record, *, survey: bool, verbose: bool) -> Iterator[str]:
    for test in document["tests"]:
        if "kind" in test:
            yield from _flaky(test)
        elif "rate" in test:
            yield from _surveyed(test)
    if survey:
        left = sum("rate" not in t and t["verdict"] != "skipped" for t in document["tests"])
        if left:
            yield f"Not surveyed, as they cannot be run again or failed in setup: {left}"
        return
    for title, checks in (
        ("Closest to failing", document["closest"]),
        ("Far too loose", document["loosest"]),
    ):
        if checks:
            yield f"{title}:"
            yield from map(_check, checks if verbose else checks[:_SHOWN])
            if not verbose and len(checks) > _SHOWN:
                yield f"  and {len(checks) - _SHOWN} more (-v lists all)"


def _flaky(test: Record) -> Iterator[str]:
    ratio = format_ratio(test["attempts"][0]["ratio"])
    yield f"FLAKY {test['id']}"
    yield f"  {_KINDS[test['kind']]}: ratio {ratio} on seed {test['seed']}"
    yield f"  {format_rate(test['rate'])}"
    yield f"  {test['reproduce']}"


def _surveyed(test: Record) -> Iterator[str]:
    yield f"SURVEY {test['id']}"
    yield f"  {format_rate(test['rate'])}"
    yield from map(_check, test["checks"])


def _check(check: Record) -> str:
    tolerance = Tolerance(check["rtol"], check["atol"])
    line = f"  {check['location']}: ratio {format_ratio(check['ratio'])} with {tolerance}"
    return f"{line}; try {Tolerance(**check['proposal'])}" if "proposal" in check else line
