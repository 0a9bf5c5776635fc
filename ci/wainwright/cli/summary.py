"""What is printed when a run ends."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import filesize
from rich.table import Table
from rich.text import Text

from wainwright.bench.run import Benchmarked
from wainwright.cli.terminal import out, short, show_error
from wainwright.errors import WainwrightError
from wainwright.pipeline import Pipeline, Result, build_summary, test_summary

if TYPE_CHECKING:
    from wainwright.release import Released


def _table(*headings: str, right: Sequence[str] = ()) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    return table


def _print_whole(table: Table) -> None:
    """A log has no width to fit, so nothing in it is folded."""
    out.print()
    if out.is_terminal:
        out.print(table)
    else:
        table.width = out.measure(table, options=out.options.update_width(1000)).maximum
        out.print(table)


def show_cells(pipeline: Pipeline) -> None:
    rows = [_row(result) for result in pipeline.results.values()]
    headings = [name for name in rows[0] if any(row[name] for row in rows)]
    table = _table(*headings, right=["size"])
    for row in rows:
        table.add_row(*(row[name] for name in headings))
    _print_whole(table)


def _row(result: Result) -> dict[str, Text]:
    outcome = Text(f"{result.failed_stage} failed", "red") if result.error else Text("ok", "green")
    return {
        "cell": Text(result.cell.name),
        "result": outcome,
        "build": Text(build_summary(result) if result.built else ""),
        "size": Text(filesize.decimal(result.wheel.stat().st_size) if result.wheel else ""),
        "tests": Text(test_summary(result.test) if result.test else ""),
    }


def show_benchmarks(measured: Benchmarked) -> None:
    numbers = ("median", "spread", "rounds")
    table = _table(f"benchmark on {measured.cell.name}", *numbers, right=numbers)
    for timing in measured.timings:
        times = (_duration(timing.median), _duration(timing.spread))
        table.add_row(Text(timing.name), *times, str(timing.rounds))
    _print_whole(table)
    out.print(f"All figures are in {short(measured.results)}.", style="dim")


def _duration(seconds: float) -> str:
    units = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))
    unit, size = next(((u, size) for u, size in units if seconds >= size), ("ns", 1e-9))
    return f"{seconds / size:.3g} {unit}"


def raise_failures(pipeline: Pipeline, consequence: str = "") -> None:
    """Shows each distinct failure once, since one mistake usually breaks many cells alike."""
    if not pipeline.failed:
        return
    alike: dict[str, list[Result]] = {}
    for result in pipeline.failed:
        alike.setdefault(_gist(result), []).append(result)
    for first, *others in alike.values():
        assert first.error
        out.print()
        show_error(first.error)
        if others:
            out.print(f"The same in: {', '.join(result.cell.name for result in others)}")
    out.print()
    count = f"{len(pipeline.failed)} of {len(pipeline.results)} cells failed"
    raise WainwrightError(f"{count}{consequence}")


def _gist(result: Result) -> str:
    return str(result.error).replace(result.cell.name, "")


def show_release(released: "Released", site: str) -> None:
    edition = released.edition
    out.print(
        f"\nPublished {edition.project} {edition.version} to the {edition.channel} channel of"
        f" {site} ({released.added} new, {released.unchanged} unchanged)."
        "\npip installed each variant from it over HTTP.",
        style="green",
    )
    for variant, command in released.commands.items():
        out.print(f"\nTo install it for {variant}:", style="bold")
        out.print(f"  {command}")
    if not released.commands:
        out.print("Set `url` under [publish], and the commands to install it are printed here.")
