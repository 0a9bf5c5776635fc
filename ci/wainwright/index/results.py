"""Boils a wheel's record down to what the pages show of its tests."""

from wainwright import files
from wainwright.index.manifest import Run
from wainwright.index.text import one_line
from wainwright.record import WheelRecord


def runs_of(record: WheelRecord) -> tuple[Run, ...]:
    name = files.fingerprint(record.model_dump_json())
    return tuple(
        Run(cell=one_line(cell), result=tests.result, record=name)
        for cell, tests in sorted(record.tests.items())
    )


def merged(stored: tuple[Run, ...], offered: tuple[Run, ...]) -> tuple[Run, ...]:
    """Takes a run only where it brings news, so that repeating a release changes nothing."""
    runs = {run.cell: run for run in stored}
    for run in offered:
        known = runs.get(run.cell)
        if known is None or run.result not in (known.result, "skipped"):
            runs[run.cell] = run
    return tuple(runs[cell] for cell in sorted(runs))
