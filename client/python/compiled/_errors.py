import enum


class Code(enum.IntEnum):
    """`compiled_code` in compiled.h, which explains each."""

    OK = 0
    INPUT = 1
    USAGE = 2
    UNAVAILABLE = 3
    BUSY = 4
    LIMIT = 5
    CANCELLED = 6
    TIMEOUT = 7
    CRASHED = 8
    VERSION = 9
    FORKED = 10
    NOT_FOUND = 11
    SYSTEM = 12
    CACHE = 13


class Error(RuntimeError):
    """A failure of the daemon or of a job."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class IndexOutOfRangeError(Error, IndexError):
    """Eager raises an IndexError for this in some ops, and a RuntimeError in others."""


class ExportError(Error):
    """A call cannot be recorded faithfully, or is not like the one that was recorded."""


class FallbackError(RuntimeError):
    """The backend would have left work to PyTorch, but it is strict."""


def as_in_eager(error: Error) -> Error:
    """For a failed run: an error that the same `except` catches."""
    is_of_index = error.message.endswith("index out of range")
    return IndexOutOfRangeError(error.code, error.message) if is_of_index else error


def error_from_c(code: int, message: bytes) -> Error:
    return Error(Code(code), message.decode(errors="replace"))
