"""The record of the checks that one attempt at a test makes, passing or not."""

import sys
from types import FrameType
from typing import TypedDict

from ._arrays import Tolerance
from ._measure import Measure

_PACKAGE = __name__.rpartition(".")[0]


class Check(TypedDict):
    """The worst of all the calls from one line with one tolerance."""

    file: str
    line: int
    rtol: float
    atol: float
    widened: bool
    """Whether the tolerance is wider than the dtype's default."""
    calls: int
    ratio: float
    error: float
    scale: float


CheckKey = tuple[str, int, float, float]


def merge(into: dict[CheckKey, Check], check: Check) -> None:
    key = (check["file"], check["line"], check["rtol"], check["atol"])
    if (known := into.get(key)) is None:
        into[key] = check.copy()
        return
    known["calls"] += check["calls"]
    known["ratio"] = max(known["ratio"], check["ratio"])
    known["error"] = max(known["error"], check["error"])
    known["scale"] = max(known["scale"], check["scale"])


class Recorder:
    """Collects the checks made while it is `active`, from any thread."""

    def __init__(self, test_file: str) -> None:
        self.test_file = test_file
        self.checks: dict[CheckKey, Check] = {}

    def site(self, frame: FrameType | None) -> tuple[str, int]:
        """The nearest line of the test's own file, else the line that made the check."""
        caller = None
        while frame is not None:
            if frame.f_code.co_filename == self.test_file:
                return self.test_file, frame.f_lineno
            if caller is None and _PACKAGE not in frame.f_code.co_filename:
                caller = frame.f_code.co_filename, frame.f_lineno
            frame = frame.f_back
        return caller or (self.test_file, 0)


active: Recorder | None = None


def record(result: Measure, tolerance: Tolerance, default: Tolerance) -> None:
    if (recorder := active) is None:
        return
    file, line = recorder.site(sys._getframe(2))
    check: Check = {
        "file": file,
        "line": line,
        "rtol": tolerance.rtol,
        "atol": tolerance.atol,
        "widened": tolerance.rtol > default.rtol or tolerance.atol > default.atol,
        "calls": 1,
        "ratio": result.ratio,
        "error": result.error,
        "scale": result.scale,
    }
    merge(recorder.checks, check)


def missed(error: AssertionError, ratio: float) -> AssertionError:
    """Mark `error` as a tolerance miss. It counts as one only if it goes on to fail the test."""
    error.__dict__["_leeway_ratio"] = ratio
    return error


def ratio_of(error: BaseException) -> float | None:
    """The ratio of a tolerance miss, or None for any other error."""
    ratio: float | None = error.__dict__.get("_leeway_ratio")
    return ratio
