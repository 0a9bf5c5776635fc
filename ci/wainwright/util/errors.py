"""Failures that a user can act on. The command line turns each into a message and an exit code."""


class WainwrightError(Exception):
    """A failed check or a refusal. `tip` says what to try next."""

    exit_code = 1

    def __init__(self, message: str, *, tip: str | None = None) -> None:
        super().__init__(message)
        self.tip = tip


class UsageError(WainwrightError):
    """The arguments or the configuration are wrong."""

    exit_code = 2


class BadWheelError(WainwrightError):
    """A file cannot be read as a wheel."""


class CommandError(WainwrightError):
    """A command of the project's failed. The reason is in the job's log, where its output went."""

    def __init__(
        self, message: str, table: str, *, tip: str | None = None, source: str | None = None
    ) -> None:
        """`table` configures the command, and `source` is the copy of the project that it saw."""
        super().__init__(message, tip=tip)
        self.table = table
        self.source = source


class ForgeError(WainwrightError):
    """The forge refused, and would refuse again."""

    def __init__(self, message: str, status: int, *, tip: str | None = None) -> None:
        super().__init__(message, tip=tip)
        self.status = status


class TryLaterError(WainwrightError):
    """The forge is down, or has asked for a pause of `seconds`."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds
