"""The run's allowance of retries, shared among xdist workers."""

import os
import tempfile
from pathlib import Path

# Three tests that each need the longest series of retries, in a suite of any size.
_BASE = 45
_TESTS_PER_RETRY = 4


class Budget:
    """Counts retries. Workers share the count as the length of a file that each appends to."""

    def __init__(self, limit: int | None, ledger: str | None) -> None:
        self._limit = limit
        self._spent = 0
        # A worker on another machine cannot see the file, and counts alone.
        self._ledger = Path(ledger) if ledger and Path(ledger).exists() else None
        self._owns_ledger = False

    def limit(self, tests: int) -> int:
        return _BASE + tests // _TESTS_PER_RETRY if self._limit is None else self._limit

    def take(self, tests: int) -> bool:
        """Spend one retry of a run of `tests` tests, if one is left."""
        self._spent += 1
        if self._ledger is not None:
            with self._ledger.open("ab", buffering=0) as ledger:
                ledger.write(b".")
                self._spent = ledger.tell()
        return self._spent <= self.limit(tests)

    def share(self) -> str:
        """The path that workers need in order to draw on this budget."""
        if self._ledger is None:
            descriptor, path = tempfile.mkstemp(prefix="leeway-budget-")
            os.close(descriptor)
            self._ledger, self._owns_ledger = Path(path), True
        return str(self._ledger)

    def close(self) -> None:
        if self._ledger is not None and self._owns_ledger:
            self._ledger.unlink(missing_ok=True)
