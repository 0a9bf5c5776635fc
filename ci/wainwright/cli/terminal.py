"""The consoles that every command prints to. Text is never read as markup."""

from pathlib import Path

from rich.console import Console
from rich.text import Text

from wainwright.errors import WainwrightError

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def note(message: str) -> None:
    out.print(Text.assemble(("note: ", "yellow"), message))


def show_error(error: WainwrightError) -> None:
    err.print(Text.assemble(("error: ", "bold red"), str(error)))
    if error.tip:
        err.print(Text.assemble(("tip: ", "cyan"), error.tip))


def short(path: Path) -> Path:
    """The path from the current folder, if it is inside it."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
