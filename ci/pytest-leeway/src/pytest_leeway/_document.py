"""The JSON report, built from the tests' records. docs/leeway-report.md describes its format."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import _advice
from ._checks import Check, Tally
from ._settings import Settings

Record = dict[str, Any]

_VERDICTS = ("passed", "flaky", "failed", "skipped")


def build(records: Sequence[Record], settings: Settings, root: Path, *, finished: bool) -> Record:
    everywhere, passing = Tally(), Tally()
    for record in records:
        everywhere.add(record["checks"])
        if record["verdict"] == "passed":
            passing.add(record["checks"])
    names = {file: _relative(Path(file), root) for file in {key[0] for key in everywhere}}

    def public(check: Check, *, surveyed: bool = False) -> Record:
        entry: Record = {"location": f"{names[check['file']]}:{check['line']}"}
        entry.update((name, check[name]) for name in ("ratio", "rtol", "atol", "count"))
        if surveyed and (proposal := _advice.propose(check)):
            entry["proposal"] = proposal._asdict()
        return entry

    def test(record: Record) -> Record:
        surveyed = settings.survey is not None and "rate" in record
        return {**record, "checks": [public(c, surveyed=surveyed) for c in record["checks"]]}

    verdicts = [record["verdict"] for record in records]
    return {
        "version": 1,
        "seed": settings.seed.run,
        "finished": finished,
        "summary": {verdict: verdicts.count(verdict) for verdict in _VERDICTS},
        "closest": [public(check) for check in _advice.closest(passing.values())],
        "loosest": [public(check) for check in _advice.loosest(everywhere.values())],
        "tests": [test(record) for record in records],
    }


def _relative(path: Path, root: Path) -> str:
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def to_json(value: object) -> str:
    """Strict JSON in ASCII, with null for an infinite ratio."""
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return json.dumps(_finite(value))


def _finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
