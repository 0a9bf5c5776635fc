"""How times and ratios are written, in the terminal, in Markdown and on the site."""

from collections import Counter
from collections.abc import Iterable

from wainwright.formats.comparison import Finding
from wainwright.util.text import counted

_TIMES = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
_SIZES = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1.0))


def duration(seconds: float | None) -> str:
    return "" if seconds is None else _in_units(seconds, _TIMES)


def size(count: float) -> str:
    return _in_units(count, _SIZES)


def _in_units(value: float, units: tuple[tuple[str, float], ...]) -> str:
    rounded = float(f"{value:.3g}")
    name, unit = next((each for each in units if rounded >= each[1]), units[-1])
    return f"{rounded / unit:g} {name}" if value else "0"


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Each name without its file, where that leaves it unique."""
    short = {name: name.partition("::")[2] or name for name in names}
    counts = Counter(short.values())
    return {name: each if counts[each] == 1 else name for name, each in short.items()}


def ratio(finding: Finding) -> str:
    return "" if finding.ratio is None else f"{finding.ratio:.3f}"


def interval(finding: Finding) -> str:
    if finding.low is None or finding.high is None:
        return ""
    return f"{finding.low:.3f} to {finding.high:.3f}"


def change(finding: Finding) -> str:
    """Such as `51% slower (48% to 55%)`, as a share of the earlier time."""
    if finding.ratio is None:
        return ""
    sign, word = (1, "slower") if finding.ratio >= 1 else (-1, "faster")
    ends = sorted(sign * (end - 1) for end in (finding.low, finding.high) if end)
    spread = f" ({ends[0]:.0%} to {ends[1]:.0%})" if len(ends) == 2 else ""
    return f"{abs(finding.ratio - 1):.0%} {word}{spread}"


def memory(finding: Finding) -> str:
    """Base's peak and head's."""
    return " to ".join(size(peak) for peak in (finding.base_bytes, finding.head_bytes) if peak)


def import_time(finding: Finding) -> str:
    spread = f" ({interval(finding)})" if finding.high else ""
    return f"The import takes {duration(finding.head_seconds)}, a ratio of {ratio(finding)}{spread}"


def percent(share: float) -> str:
    return f"{share * 100:g}%"


def explanation(finding: Finding) -> str:
    """What a reader needs beside the verdict. Empty where the figures say it all."""
    limit = percent(finding.threshold)
    if finding.verdict == "slower" and finding.ratio:
        said = f"takes {finding.ratio - 1:.1%} longer, and its threshold is {limit}"
        return "; ".join(filter(None, [said, finding.note]))
    if finding.verdict == "noisy":
        left = f"a slowdown of {finding.high - 1:.0%}" if finding.high else "any slowdown"
        return f"{counted(finding.pairs, 'pair')} did not rule out {left}"
    if finding.verdict == "inconclusive":
        return finding.note or f"{finding.pairs} pairs did not rule out a change of {limit}"
    return finding.note
