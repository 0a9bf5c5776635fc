"""The commands that write, serve and check the site."""

import contextlib
import gc
import tempfile
import threading
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from wainwright.cli import options
from wainwright.cli.options import flag, option
from wainwright.cli.terminal import note, out, show_commands
from wainwright.util.errors import UsageError, WainwrightError

if TYPE_CHECKING:
    from wainwright.config.settings import Publish

app = typer.Typer()

_TO = option("--to SITE", f"{options.SITES} By default the project's own.")
_SHOWN_PROBLEMS = 20


class Skip(StrEnum):
    OLD_FILES = "old-files"
    MATRIX = "matrix"
    INSTALL = "install"


def _line(word: str, style: str, text: str) -> None:
    out.print(Text.assemble((f"{word:<10}", style), text))


@app.command()
def publish(
    files: list[Path] | None = typer.Argument(None, metavar="FILE", help="Wheels and sdists."),
    to: str | None = option("--to SITE", f"{options.DESTINATIONS} By default the project's site."),
    files_at: str | None = options.FILES,
    conda: bool = options.CONDA,
    channel: options.Channel = option(
        "--channel", "By default .dev versions go to dev, and all others to stable."
    ),
    docs: Path | None = option("--docs DIR", "A built manual, to replace docs/."),
    url: str | None = option("--url URL", "The site's public address. It is remembered."),
) -> None:
    """Add wheels and sdists to a site, creating it if need be."""
    from wainwright.config.settings import is_pypi
    from wainwright.index import changes

    if to and is_pypi(to):
        if channel or docs or url or conda or not files:
            raise UsageError("PyPI takes files, and no --channel, --conda, --docs or --url")
        _publish_to_pypi(files, to)
        return
    if to is None:
        own = _settings().overridden(files_at, conda=conda)
        files_at, conda, url = own.files, own.conda, url or own.url
    # A large manifest is many objects and no garbage: the default would scan it again and again.
    gc.set_threshold(200_000)
    published = changes.publish(
        files or [],
        _site(to),
        channel=channel,
        docs=docs,
        url=url,
        files_at=files_at,
        conda_names=_settings().conda_names if conda else None,
    )
    for name in (*published.added, *published.unchanged):
        state = ("added", "green") if name in published.added else ("unchanged", "dim")
        _line(*state, ", ".join(filter(None, [name, published.gpu_notes.get(name)])))
    if docs:
        _line("manual", "green", f"docs/ now holds {docs}")
    if url:
        _line("address", "green", url)
    if published.offers and not published.commands:
        note("give --url once, and the install commands are printed here and in the pages")
    show_commands(published.commands)


def _settings() -> "Publish":
    from wainwright.config.project import find_project
    from wainwright.config.settings import Publish

    project = find_project(Path.cwd())
    return project.config.publish if project else Publish()


def _publish_to_pypi(files: list[Path], to: str) -> None:
    from wainwright.index import pypi

    with tempfile.TemporaryDirectory(prefix="wainwright-pypi-") as scratch:
        batch = pypi.prepare(files, to, _settings(), Path(scratch))
        batch.upload()
    for name in batch.left_out:
        _line("left out", "dim", name)
    for path in batch.paths:
        _line("there", "green", f"{path.name} on {batch.place}")


def _site(named: str | None) -> str:
    from wainwright.config.project import find_project

    if named is not None:
        return named
    if project := find_project(Path.cwd()):
        return project.destinations()[0]
    raise UsageError("this folder holds no project, so the site must be named")


@app.command()
def yank(
    project: str,
    version: Annotated[str, typer.Argument(help="Without a label, every variant of it.")],
    to: str | None = _TO,
    reason: str | None = option("--reason TEXT", "What installers and the pages show."),
    variant: str | None = option("--variant NAME", "Only this variant, such as cpu."),
    undo: bool = flag("--undo", "Restore a yanked version."),
) -> None:
    """Withdraw a version. Its files stay, and only an exact pin still installs them."""
    from wainwright.index import changes

    if undo == (reason is not None):
        raise UsageError("give either --reason or --undo")
    for name in changes.yank(_site(to), project, version, reason=reason, variant=variant):
        _line("restored" if undo else "yanked", "yellow", name)


@app.command()
def prune(
    to: str | None = _TO,
    keep: int = option("--keep N", "Dev versions to keep of each project.", ...),
    project: str | None = option("--project NAME", "Only this project."),
    dry_run: bool = flag("--dry-run", "Only list what would go."),
) -> None:
    """Delete old versions from the dev channel. Stable is never touched."""
    from wainwright.index import changes
    from wainwright.util.text import counted

    pruned = changes.prune(_site(to), keep=keep, project=project, dry_run=dry_run)
    for (name, version), count in Counter((f.project, f.release) for f in pruned).items():
        _line(
            "would go" if dry_run else "pruned",
            "yellow",
            f"{name} {version}, {counted(count, 'file')}",
        )
    if not pruned:
        out.print("Nothing to prune.")


@app.command()
def verify(
    site: str | None = typer.Argument(
        None, metavar="URL", help="A live site, or what --to takes. By default the project's own."
    ),
    channel: options.Channel = option("--channel", "Only this channel."),
    skip: list[Skip] | None = option("--skip", "Leave out a check. May be repeated."),
) -> None:
    """Check a site's pages, links, hashes and matrix, and install each variant from it."""
    from wainwright.config.matrix import select_cells
    from wainwright.config.project import find_project
    from wainwright.formats import layout
    from wainwright.index import changes
    from wainwright.index import verify as checks
    from wainwright.index.app import served

    site = _site(site)
    if not (live := site.startswith(("http://", "https://"))):
        changes.require_site(site)
    skipped = skip or []
    project = None if Skip.MATRIX in skipped else find_project(Path.cwd())
    if project is None and Skip.MATRIX not in skipped:
        note("this folder holds no project, so there is no matrix to look for")
    failed = []
    with contextlib.nullcontext(site) if live else served(site) as url:
        for check in checks.verify(
            url,
            logs=Path("build", "logs", "verify"),
            channels=[channel] if channel else layout.CHANNELS,
            matrix=(project.name, select_cells(project, every_platform=True)) if project else None,
            old_files=Skip.OLD_FILES not in skipped,
            install=Skip.INSTALL not in skipped,
        ):
            verdict = ("skipped", "yellow") if check.skipped else ("ok", "green")
            if check.problems:
                verdict = ("failed", "bold red")
                failed.append(check.name)
            _line(*verdict, f"{check.name}: {check.about}")
            for problem in check.problems[:_SHOWN_PROBLEMS]:
                _line("", "", problem)
            if (more := len(check.problems) - _SHOWN_PROBLEMS) > 0:
                _line("", "", f"and {more:,} more")
    if failed:
        raise WainwrightError(f"the site failed these checks: {', '.join(dict.fromkeys(failed))}")


@app.command()
def serve(
    folder: Annotated[Path, typer.Argument(metavar="DIR", exists=True, file_okay=False)],
    host: str = option("--host", "The address to listen on.", "127.0.0.1"),
    port: int = option("--port", "0 takes a free one.", 8000, min=0, max=65535),
) -> None:
    """Serve a site's folder over HTTP until interrupted."""
    from wainwright.index.app import served

    with served(str(folder), host=host, port=port) as url, contextlib.suppress(KeyboardInterrupt):
        out.print(f"Serving {folder} at {url}/ (Ctrl-C stops it)")
        threading.Event().wait()
