"""The `wainwright` command. Each command imports what it needs, so that start-up stays quick."""

import sys

import typer

from wainwright.cli import index
from wainwright.cli.terminal import show_error
from wainwright.errors import WainwrightError

app = typer.Typer(
    help="Build, test and publish wheels for Python packages with C++ and CUDA inside.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(index.app)


def main() -> None:
    try:
        app(prog_name="wainwright")
    except WainwrightError as error:
        show_error(error)
        sys.exit(error.exit_code)
