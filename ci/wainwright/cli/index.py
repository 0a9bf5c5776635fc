"""The commands that write, serve and check the site."""

import typer

app = typer.Typer()
