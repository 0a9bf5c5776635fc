"""Finding the op whose gradient is NaN."""

from __future__ import annotations

from ferrule._modes import modes


class detect_anomaly:
    """In a `with` block, an op whose gradient has a NaN raises, and says where it was called.

    It is slow, and covers this thread. `check_nan=False` leaves out the check.
    """

    def __init__(self, check_nan: bool = True) -> None:
        self._mode = bool(check_nan)

    def __enter__(self) -> None:
        self._before, modes.detects_anomalies = modes.detects_anomalies, self._mode

    def __exit__(self, *error: object) -> None:
        modes.detects_anomalies = self._before


class set_detect_anomaly(detect_anomaly):
    """Turns `detect_anomaly` on or off at once: for good, or until the end of a `with` block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        super().__init__(mode and check_nan)
        super().__enter__()

    def __enter__(self) -> None:
        pass
