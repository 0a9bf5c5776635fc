"""The record of the checks that a test makes, passing or not."""

import sys
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple, TypedDict

if TYPE_CHECKING:
    from ._arrays import Tolerance
    from ._measure import Measure

_PACKAGE_FOLDER = str(Path(__file__).parent)


class Check(TypedDict):
    """The worst of all the comparisons that one line makes with one tolerance."""

    file: str
    line: int
    rtol: float
    atol: float
    default_rtol: float
    default_atol: float
    count: int
    ratio: float
    error: float
    scale: float


class Tally(dict[tuple[str, int, float, float], Check]):
    """Checks, merged by line and tolerance, so that a loop of them takes no more room than one."""

    def add(self, checks: Iterable[Check]) -> None:
        for check in checks:
            key = (check["file"], check["line"], check["rtol"], check["atol"])
            if (known := self.get(key)) is None:
                self[key] = check.copy()
                continue
            known["count"] += check["count"]
            for name in ("default_rtol", "default_atol", "ratio", "error", "scale"):
                known[name] = max(known[name], check[name])


class Recorder(NamedTuple):
    test_file: str
    tally: Tally


active: Recorder | None = None
"""Set while a test's body runs. It is no context variable, so that the test's threads see it."""


def make(result: "Measure", tolerance: "Tolerance", default: "Tolerance") -> Check:
    file, line = _site(recorder.test_file) if (recorder := active) else ("", 0)
    return {
        "file": file,
        "line": line,
        "rtol": tolerance.rtol,
        "atol": tolerance.atol,
        "default_rtol": default.rtol,
        "default_atol": default.atol,
        "count": 1,
        "ratio": result.ratio,
        "error": result.error,
        "scale": result.scale,
    }


def _site(test_file: str) -> tuple[str, int]:
    """The nearest calling line in the test's own file, else the nearest outside this package."""
    frame: FrameType | None = sys._getframe(3)
    caller = None
    while frame is not None:
        file = frame.f_code.co_filename
        if file == test_file:
            return file, frame.f_lineno
        if caller is None and not file.startswith(_PACKAGE_FOLDER):
            caller = file, frame.f_lineno
        frame = frame.f_back
    return caller or (test_file, 0)


def passed(checks: list[Check]) -> None:
    if recorder := active:
        recorder.tally.add(checks)


class Miss(NamedTuple):
    checks: list[Check]
    description: str
    """What the error's own message leaves out."""

    @property
    def ratio(self) -> float:
        return max(check["ratio"] for check in self.checks)


def missed(error: AssertionError, checks: list[Check], description: str = "") -> AssertionError:
    """Mark `error` as a tolerance miss, which counts only if it goes on to fail the test."""
    vars(error)["_leeway_miss"] = Miss(checks, description)
    return error


def miss_of(error: BaseException) -> Miss | None:
    return vars(error).get("_leeway_miss")
