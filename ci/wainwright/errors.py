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
