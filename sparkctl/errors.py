"""The errors that users see, and the exit code that each stands for."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    REFUSED = 1
    """Or rolled back, or a check failed: no host needs a person."""
    USAGE = 2
    NEEDS_PERSON = 3
    BUG = 70
    INTERRUPTED = 130


class SparkctlError(Exception):
    """A failure with a known cause. `hint` says what to do next."""

    exit_code = Exit.REFUSED

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class Refused(SparkctlError):
    """The request was understood and can't be done; nothing was changed."""


class BadInput(SparkctlError):
    """Bad usage or a bad file, found before any host was contacted."""

    exit_code = Exit.USAGE
