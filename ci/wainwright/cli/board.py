"""Shows progress: a live line per cell on a terminal, and a line per event anywhere else."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from wainwright.cli import terminal
from wainwright.diagnose import read_log
from wainwright.matrix import Cell


@dataclass(frozen=True, kw_only=True)
class _Line:
    text: str
    mark: Text | None = None
    """None while the cell is busy."""
    since: float = 0
    log: Path | None = None


class Board:
    def __init__(self) -> None:
        self._lines: dict[Cell, _Line] = {}
        self._spinner = Spinner("dots", style="cyan")
        self._start = time.monotonic()
        self._width = 0

    @contextlib.contextmanager
    def showing(self, cells: Sequence[Cell]) -> Iterator[None]:
        self._lines = {cell: _Line(text="waiting", mark=Text(" ")) for cell in cells}
        self._width = max(len(cell.name) for cell in cells)
        if not terminal.out.is_terminal:
            yield
            return
        with Live(get_renderable=self._render, console=terminal.out, transient=True):
            yield

    def note(self, message: str) -> None:
        terminal.note(message)

    def begin(self, cell: Cell, activity: str, log: Path | None = None) -> None:
        self._lines[cell] = _Line(text=activity, since=time.monotonic(), log=log)
        if log:
            self._print(cell, f"{activity}, logging to {terminal.short(log)}")

    def end(self, cell: Cell, summary: str, *, failed: bool = False) -> None:
        mark = Text("✗", "red") if failed else Text("✓", "green")
        self._lines[cell] = _Line(text=summary, mark=mark)
        self._print(cell, summary)

    def _print(self, cell: Cell, text: str) -> None:
        if not terminal.out.is_terminal:
            elapsed = _clock(time.monotonic() - self._start)
            terminal.out.print(f"{elapsed:>6}  {cell.name:<{self._width}}  {text}")

    def _render(self) -> Table:
        table = Table.grid(padding=(0, 2), expand=True)
        for _ in range(3):
            table.add_column(no_wrap=True)
        table.add_column(no_wrap=True, overflow="ellipsis", style="dim", ratio=1)
        for cell, line in list(self._lines.items()):
            if line.mark is not None:
                table.add_row(line.mark, cell.name, Text(line.text), "")
            else:
                busy = Text(f"{line.text} {_clock(time.monotonic() - line.since)}", "cyan")
                table.add_row(self._spinner, cell.name, busy, Text(_last_line(line.log)))
        return table


def _clock(seconds: float) -> str:
    return f"{seconds // 60:.0f}:{int(seconds) % 60:02}"


def _last_line(log: Path | None) -> str:
    with contextlib.suppress(FileNotFoundError):
        if log and (lines := read_log(log, 4096)):
            return lines[-1].strip()
    return ""
