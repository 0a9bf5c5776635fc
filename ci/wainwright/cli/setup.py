"""The commands that set a project up and show where things stand."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.text import Text

from wainwright.cli.options import (
    BuilderChoice,
    Jobs,
    Pythons,
    Variants,
    current_project,
    open_pipeline,
)
from wainwright.cli.terminal import out, short
from wainwright.errors import UsageError, WainwrightError

app = typer.Typer()
cache = typer.Typer(help="Show or trim the cache.", invoke_without_command=True)


@app.command()
def init() -> None:
    """Write a commented wainwright.toml for the project in this folder."""
    from wainwright.starter import write_starter

    out.print(f"Wrote {short(write_starter(Path.cwd()))}. Next: `wainwright release`.")


@app.command()
def doctor() -> None:
    """Say what is missing on this machine or in this project, and how to get it."""
    from wainwright.doctor import examine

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
    python: Pythons = None,
    variant: Variants = None,
    as_json: Annotated[bool, typer.Option("--json", help="A list of objects.")] = False,
) -> None:
    """List the cells."""
    from wainwright.matrix import select_cells

    cells = select_cells(current_project(), python or (), variant or ())
    if not as_json:
        out.print("\n".join(cell.name for cell in cells))
        return
    rows = [
        {"name": c.name, "python": str(c.python), "variant": c.variant.name, "platform": c.platform}
        for c in cells
    ]
    out.print(json.dumps(rows, indent=2))


@app.command()
def lock(
    upgrade: Annotated[
        bool, typer.Option("--upgrade", help="Move every pin to the newest version.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and fail if the lock would change.")
    ] = False,
    builder: BuilderChoice = None,
    jobs: Jobs = None,
) -> None:
    """Pin the toolchains and the build and test requirements by version and hash."""
    from wainwright.cli.summary import raise_failures
    from wainwright.locking import pin_everything, updated_lock
    from wainwright.matrix import select_cells
    from wainwright.toolchain.lock import read_lock, write_lock

    project = current_project()
    path = project.root / project.config.lock
    with open_pipeline(
        project,
        select_cells(project),
        builder,
        jobs=jobs,
        skip_missing_cuda=True,
        relock="upgrade" if upgrade else "keep",
    ) as (pipeline, cell_builder):
        pin_everything(pipeline, cell_builder)
    raise_failures(pipeline, ", so the lock is unchanged")
    old, new = read_lock(path), updated_lock(pipeline, path)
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
    cell: Annotated[str, typer.Argument(help="Such as cp312-cpu.")], builder: BuilderChoice = None
) -> None:
    """Open a shell in a cell's failed build, or else in a fresh one."""
    from wainwright.matrix import find_cell

    project = current_project()
    chosen = find_cell(project, cell)
    with open_pipeline(project, [chosen], builder, live=False) as (_, cell_builder):
        code = cell_builder.shell(chosen)
    raise typer.Exit(code)


@app.command()
def image(
    tag: Annotated[str | None, typer.Option(help="By default PROJECT:VERSION-CELL.")] = None,
    python: Annotated[
        str | None, typer.Option(metavar="VERSION", help="By default the running one.")
    ] = None,
    variant: Annotated[str, typer.Option(metavar="NAME")] = "cpu",
    site: Annotated[
        str | None, typer.Option("--from", metavar="SITE", help="By default where releases go.")
    ] = None,
    channel: Literal["stable", "dev"] = "stable",
) -> None:
    """Build a runtime image with the newest published wheel installed."""
    from wainwright.matrix import for_running_python, select_cells
    from wainwright.runtime import build_runtime_image

    project = current_project()
    (cell,) = for_running_python(select_cells(project, [python] if python else (), [variant]))
    with open_pipeline(project, [cell], "docker") as (pipeline, _):
        site = site or project.site
        made = build_runtime_image(pipeline.session, cell, site, channel, tag)
    gpus = " --gpus all" if cell.variant.cuda else ""
    out.print(f"Built {made}. Try: docker run --rm -it{gpus} {made}")


@cache.callback()
def show_cache(context: typer.Context) -> None:
    """Show where the cache is and what fills it."""
    from collections import Counter

    from rich import filesize

    from wainwright.cache import Cache

    if context.invoked_subcommand:
        return
    store, sizes = Cache(), Counter[str]()
    for item in store.items():
        sizes[item.kind] += item.size
    out.print(str(store.root.parent))
    for kind, size in [*sizes.most_common(), ("total", sizes.total())]:
        out.print(f"  {kind:<14}{filesize.decimal(size):>10}")


@cache.command()
def trim(
    keep: Annotated[
        str, typer.Option(metavar="SIZE", help="Such as 5GB. 0 empties the cache.")
    ] = "10GB",
) -> None:
    """Remove what failed runs left, then the least recently used entries."""
    from pydantic import ByteSize, TypeAdapter, ValidationError
    from rich import filesize

    from wainwright.cache import Cache

    try:
        size = TypeAdapter(ByteSize).validate_python(keep)
    except ValidationError:
        size = None
    if size is None or (size and keep.strip()[-1].isdigit()):
        raise UsageError(f"{keep!r} is not a size with a unit, such as 5GB")
    out.print(f"Freed {filesize.decimal(Cache().trim(size))}.")
