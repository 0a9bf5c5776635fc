"""The commands that set a project up and show where things stand."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.text import Text

from wainwright.cli import options
from wainwright.cli.options import buildable, current_project, flag, option
from wainwright.cli.terminal import err, out, short
from wainwright.util.errors import UsageError, WainwrightError

app = typer.Typer()
cache = typer.Typer(help="Show or trim the cache.", invoke_without_command=True)


@app.command()
def init() -> None:
    """Write a commented wainwright.toml for the project in this folder."""
    from wainwright.cli.starter import write_starter

    out.print(f"Wrote {short(write_starter(Path.cwd()))}. Next: `wainwright release`.")


@app.command()
def doctor() -> None:
    """Say what is missing on this machine or in this project, and how to get it."""
    from wainwright.cli.doctor import examine

    styles = {"ok": "green", "warning": "yellow", "missing": "bold red"}
    findings = list(examine(Path.cwd()))
    for finding in findings:
        out.print(Text.assemble((f"{finding.state:<9}", styles[finding.state]), finding.text))
        if finding.remedy:
            out.print(f"{'':<9}{finding.remedy}", style="cyan")
    if missing := sum(finding.state == "missing" for finding in findings):
        raise WainwrightError(f"{missing} of these will stop a build")


@app.command()
def matrix(
    python: list[str] | None = options.PYTHON,
    variant: list[str] | None = options.VARIANT,
    torch: list[str] | None = options.TORCH,
    as_json: bool = options.JSON,
) -> None:
    """List the cells."""
    from wainwright.config.matrix import absent_cells, select_cells

    project = current_project()
    cells = select_cells(project, python or (), variant or (), torch or (), every_platform=True)
    if not as_json:
        out.print("\n".join(cell.name for cell in cells))
        for reason in dict.fromkeys(absent_cells(project).values()):
            err.print(f"Left out: {reason}.", style="dim")
        return
    rows = [
        {"name": c.name, "python": str(c.python), "variant": c.variant.name, "platform": c.platform}
        | ({"torch": str(c.torch)} if c.torch else {})
        for c in cells
    ]
    out.print(json.dumps(rows, indent=2))


@app.command()
def lock(
    upgrade: bool = flag("--upgrade", "Move every pin to the newest version."),
    check: bool = flag("--check", "Write nothing, and fail if the lock would change."),
    builder: options.Builder = options.BUILDER,
    workers: int | None = options.WORKERS,
) -> None:
    """Pin the toolchains and the build and test requirements by version and hash."""
    from wainwright.cli.job_report import require_success, run_and_show
    from wainwright.config.matrix import select_cells
    from wainwright.formats.lock import read_lock, write_lock
    from wainwright.jobs.context import Options, open_context
    from wainwright.jobs.locking import lock_jobs, updated_lock

    project = current_project()
    path = project.root / project.config.lock
    asked = Options(builder=builder, workers=workers, relock="upgrade" if upgrade else "keep")
    with open_context(project, asked) as context:
        jobs = lock_jobs(project.config, buildable(context, select_cells(project)))
        attempts = run_and_show(context, jobs, jobs.names)
    require_success(attempts, ", so the lock is unchanged")
    old = read_lock(path)
    new = updated_lock(old, context.toolchain.platform, attempts)
    out.print()
    if old and old.text() == new.text():
        out.print(f"{short(path)} is up to date.")
    elif check:
        raise WainwrightError(f"{short(path)} is out of date", tip="Run `wainwright lock`.")
    else:
        write_lock(path, new)
        count = len({name for entry in new.pinned for name in entry.files})
        out.print(f"Wrote {short(path)}, which pins {count} files.")


@app.command()
def shell(
    cell: Annotated[str, typer.Argument(help="Such as cp312-cpu.")],
    builder: options.Builder = options.BUILDER,
) -> None:
    """Open a shell in a cell's failed build, or else in a fresh one."""
    from wainwright.config.matrix import find_cell
    from wainwright.jobs.context import Options, open_context

    project = current_project()
    chosen = find_cell(project, cell)
    with open_context(project, Options(builder=builder)) as context:
        code = context.builder(chosen).shell()
    raise typer.Exit(code)


@app.command()
def image(
    tag: str | None = option("--tag", "By default PROJECT:VERSION-CELL."),
    python: str | None = option("--python VERSION", "By default the running one."),
    variant: str = option("--variant NAME", "", "cpu"),
    torch: str | None = option("--torch SERIES", "By default the newest."),
    site: str | None = option("--from SITE", "By default where releases go."),
    channel: Literal["stable", "dev"] = "stable",
) -> None:
    """Build a runtime image with the newest published wheel installed."""
    from wainwright.config.matrix import nearest_cell, select_cells
    from wainwright.index.runtime_image import build_runtime_image
    from wainwright.jobs.context import Options, open_context

    project = current_project()
    cells = select_cells(project, [python] if python else (), [variant], [torch] if torch else ())
    cell = nearest_cell(cells)
    with open_context(project, Options(builder="docker", site=site)) as context:
        made = build_runtime_image(project, context.environment(cell), context.site, channel, tag)
    gpus = " --gpus all" if cell.variant.cuda else ""
    out.print(f"Built {made}. Try: docker run --rm -it{gpus} {made}")


@cache.callback()
def show_cache(context: typer.Context) -> None:
    """Show where the cache is and what fills it."""
    from collections import Counter

    from rich import filesize

    from wainwright.util.cache import Cache

    if context.invoked_subcommand:
        return
    store, sizes = Cache(), Counter[str]()
    for item in store.items():
        sizes[item.kind] += item.size
    out.print(str(store.root.parent))
    for kind, size in [*sizes.most_common(), ("total", sizes.total())]:
        out.print(f"  {kind:<14}{filesize.decimal(size):>10}")


@cache.command()
def trim(keep: str = option("--keep SIZE", "Such as 5GB. 0 empties the cache.", "10GB")) -> None:
    """Remove what failed runs left, then the least recently used entries."""
    from pydantic import ByteSize, TypeAdapter, ValidationError
    from rich import filesize

    from wainwright.util.cache import Cache

    try:
        size = TypeAdapter(ByteSize).validate_python(keep)
    except ValidationError:
        size = None
    if size is None or (size and keep.strip()[-1].isdigit()):
        raise UsageError(f"{keep!r} is not a size with a unit, such as 5GB")
    out.print(f"Freed {filesize.decimal(Cache().trim(size))}.")
