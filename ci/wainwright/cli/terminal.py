"""The consoles that every command prints to. Text is never read as markup."""

import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from wainwright.util.errors import WainwrightError
from wainwright.util.text import PROGRESS, without_credentials

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


@functools.cache
def note(message: str) -> None:
    """Once, however many jobs have the same to say."""
    out.print(Text.assemble(("note: ", "yellow"), message))


def show_message(level: int, text: str, job: str = "") -> None:
    """A warning is a note, and the lowest level has the commands that --verbose shows."""
    if level >= logging.WARNING:
        note(text)
    elif level < logging.INFO:
        (out if out.is_terminal else err).print(f"{job}  {text}".lstrip(), style="dim")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == PROGRESS:
            err.print(record.getMessage(), style="dim")
        show_message(record.levelno, record.getMessage())


def show_logging() -> None:
    logger = logging.getLogger("wainwright")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)


def show_error(error: WainwrightError) -> None:
    err.print(Text.assemble(("error: ", "bold red"), without_credentials(str(error))))
    if error.tip:
        err.print(Text.assemble(("tip: ", "cyan"), without_credentials(error.tip)))


def print_table(rows: Sequence[Mapping[str, Text]], right: Sequence[str] = ()) -> None:
    """Leaves out empty columns. A log has no width to fit, so nothing in it is folded."""
    headings = [name for name in rows[0] if any(row[name] for row in rows)]
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(row[name] for name in headings))
    if not out.is_terminal:
        table.width = out.measure(table, options=out.options.update_width(1000)).maximum
    out.print(table)


def short(path: Path) -> Path:
    """The path from the current folder, if it is inside it."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def show_commands(commands: dict[str, str]) -> None:
    for what, command in commands.items():
        out.print(f"\nTo install {what}:", style="bold")
        out.print(f"  {command}")
