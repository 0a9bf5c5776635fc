"""The commands that publish what the required jobs have passed."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import typer

from wainwright.cli import options
from wainwright.cli.options import buildable, current_project, flag, option
from wainwright.cli.terminal import note, out, show_commands
from wainwright.util.errors import UsageError, WainwrightError

if TYPE_CHECKING:
    from wainwright.config.cells import Cell
    from wainwright.formats.attempt import Attempt

app = typer.Typer()


@app.command()
def release(
    everything: bool = flag("--all", "The whole matrix, as a stable release has by default."),
    python: list[str] | None = options.PYTHON,
    variant: list[str] | None = options.VARIANT,
    torch: list[str] | None = options.TORCH,
    builder: options.Builder = options.BUILDER,
    to: str | None = option("--to SITE", options.DESTINATIONS),
    files: str | None = options.FILES,
    conda: bool = options.CONDA,
    workers: int | None = options.WORKERS,
    accept: str | None = option(
        "--accept REASON",
        "Publish in spite of a slower, larger, missing or noisy benchmark. The reason is kept.",
        envvar="WAINWRIGHT_ACCEPT",
    ),
) -> None:
    """Run the required jobs and publish, then install from what was published."""
    from wainwright.bench.gate import check_reason
    from wainwright.build.versions import may_be_stable
    from wainwright.cli.job_report import run_and_show
    from wainwright.config.matrix import select_cells
    from wainwright.jobs import listing, subgraphs
    from wainwright.jobs.context import Options, open_context
    from wainwright.jobs.releasing import check_destinations

    if everything and python:
        raise UsageError("--all and --python contradict each other")
    check_reason(accept)
    project = current_project()
    whole, named = (
        listing.list_jobs(project),
        select_cells(project, python or (), variant or (), torch or (), every_platform=True),
    )
    asked = Options(
        builder=builder,
        workers=workers,
        reuse=True,
        accept=accept,
        site=to,
        files=files,
        conda=conda,
    )
    with open_context(project, asked) as context:
        is_stable = may_be_stable(project, context.commit)
        channel: Literal["stable", "dev"] = "stable" if is_stable else "dev"
        required = subgraphs.built_cells(whole, whole.required(channel))
        cells: Sequence[Cell] = [cell for cell in named if cell in required]
        if all(cell.target for cell in cells):
            raise UsageError(
                f"no job of these cells is required for {channel}, so there is nothing to release",
                tip="See `required` under [jobs].",
            )
        if not (everything or python or is_stable):
            cells = _for_running_python(cells)
        cells = cells if is_stable else options.on_this_machine(whole, cells)
        cells = cells if variant else buildable(context, cells)
        check_destinations(context, cells, channel)
        matrix = select_cells(project, every_platform=True)
        missing = [cell.name for cell in matrix if is_stable and cell not in cells]
        if missing:
            note(
                f"This stable release lacks {', '.join(missing)}. `verify` fails until it has them."
            )
        attempts = run_and_show(
            context, *subgraphs.for_release(project.config, whole, cells, channel)
        )
    _conclude(attempts)


def _for_running_python(cells: Sequence["Cell"]) -> list["Cell"]:
    from wainwright.config.matrix import nearest_cell
    from wainwright.config.names import running_python

    own = [cell for cell in cells if cell.python == running_python() and not cell.target]
    chosen = nearest_cell(own or cells).python
    if not own:
        note(f"Python {running_python()} is not in the matrix, so {chosen} is used.")
    return [cell for cell in cells if cell.python == chosen]


@app.command()
def promote(
    channel: options.Channel = option(
        "--channel", "Publish only to this one. By default the commit's tags decide."
    ),
    to: str | None = option("--to SITE", options.DESTINATIONS),
    files: str | None = options.FILES,
    conda: bool = options.CONDA,
    needs_from: Path | None = options.NEEDS_FROM,
) -> None:
    """Publish what earlier runs built and tested, then install from what was published."""
    from wainwright.cli.job_report import run_and_show
    from wainwright.jobs import artifacts, listing, subgraphs
    from wainwright.jobs.context import Options, open_context

    project = current_project()
    jobs = listing.list_jobs(project)
    with open_context(
        project, Options(site=to, files=files, conda=conda, channel=channel)
    ) as context:
        if not (commit := context.commit) or commit.dirty:
            changes = f": {', '.join(commit.changes[:3])} changed" if commit else ""
            raise WainwrightError(
                f"only a clean git commit can be promoted{changes}",
                tip="`wainwright release` publishes any tree.",
            )
        if needs_from:
            done = artifacts.imported(needs_from.resolve(), jobs.names)
        else:
            done = context.history.all_latest(jobs.names)
        attempts = run_and_show(context, *subgraphs.for_promotion(project.config, jobs), done)
    _conclude(attempts)


def _conclude(attempts: Sequence["Attempt"]) -> None:
    from wainwright.cli.bench_report import show_comparison
    from wainwright.cli.job_report import require_success
    from wainwright.formats.attempt import BENCH_REPORT
    from wainwright.formats.comparison import read_comparison
    from wainwright.jobs import graph, releasing

    for attempt in attempts:
        if attempt.job.startswith("bench-") and (attempt.folder / BENCH_REPORT).exists():
            show_comparison(read_comparison(attempt.folder / BENCH_REPORT))
    (published,) = (attempt for attempt in attempts if attempt.job == graph.PUBLISH)
    if published.state != "passed":
        require_success(attempts)
    receipt = releasing.read_receipt(published)
    require_success(attempts, ". The wheels are published: see `wainwright yank`")
    out.print(f"\n{receipt.message}", style="green")
    if receipt.offers:
        out.print("pip installed each variant from it over HTTP.", style="green")
    if receipt.offers and not receipt.commands:
        out.print("Set `url` under [publish], and the commands to install it are printed here.")
    show_commands(receipt.commands)
