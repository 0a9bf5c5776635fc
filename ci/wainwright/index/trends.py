"""What the benchmark history says over releases. Nothing is carried from one machine to another."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from wainwright.formats.comparison import Build, Comparison, Finding, Hardware
from wainwright.formats.manifest import File

WINDOW = 40
"""The pages chart this many comparisons of each series."""


@dataclass(frozen=True, kw_only=True)
class Point:
    place: int
    """Which of the series' builds it is."""
    value: float
    low: float | None = None
    high: float | None = None
    follows: "Point | None" = None
    finding: Finding | None = None
    """The paired measurement that it comes from. None where a line starts."""


@dataclass(frozen=True)
class Series:
    """The comparisons of one cell on one kind of hardware."""

    cell: str
    hardware: Hardware
    comparisons: Sequence[Comparison]
    builds: Sequence[Build]
    """Each head, and before it its base if that was measured elsewhere."""

    def benchmarks(self) -> dict[str, list[Point]]:
        """Those of the newest comparison, as time relative to the start of their line.

        Only ratios are multiplied. Times from different days differ more than releases do.
        """
        places = {build.sha256: place for place, build in enumerate(self.builds)}
        lines: dict[str, dict[int, Point]] = defaultdict(dict)
        for comparison in self.comparisons:
            place = places[comparison.head.sha256]
            for finding in comparison.findings:
                line = lines[finding.name]
                if comparison.base and finding.ratio:
                    start = places[comparison.base.sha256]
                    before = line.setdefault(start, Point(place=start, value=1))
                    line[place] = _step(before, place, finding.ratio, finding)
                elif finding.verdict == "new":
                    line[place] = Point(place=place, value=1)
        newest = self.comparisons[-1].findings
        return {each.name: list(lines[each.name].values()) for each in newest if lines[each.name]}

    def sizes(self) -> list[Point]:
        points: list[Point] = []
        for place, build in enumerate(self.builds):
            points.append(
                Point(place=place, value=build.size, follows=points[-1] if place else None)
            )
        return points


def _step(before: Point, place: int, ratio: float, finding: Finding) -> Point:
    return Point(
        place=place,
        value=before.value * ratio,
        low=finding.low and before.value * finding.low,
        high=finding.high and before.value * finding.high,
        follows=before,
        finding=finding,
    )


def series_of(history: Iterable[Comparison], files: Iterable[File]) -> list[Series]:
    """The most recently measured first."""
    published = {file.sha256 for file in files}
    groups: dict[tuple[str, Hardware], list[Comparison]] = {}
    for comparison in history:
        if comparison.head.sha256 in published:
            key = comparison.cell, comparison.hardware
            groups[key] = groups.pop(key, [])
            groups[key].append(comparison)
    return [_series(*key, group[-WINDOW:]) for key, group in reversed(groups.items())]


def _series(cell: str, hardware: Hardware, comparisons: Sequence[Comparison]) -> Series:
    builds: dict[str, Build] = {}
    for comparison in comparisons:
        for build in filter(None, [comparison.base, comparison.head]):
            builds.setdefault(build.sha256, build)
    return Series(cell, hardware, comparisons, list(builds.values()))
