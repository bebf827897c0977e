"""Every error that retape reports to its user."""

from collections.abc import Iterator
from contextlib import contextmanager


class RetapeError(Exception):
    """Bad usage or input. The message is one line: what happened, where, and what to do."""


class LimitError(RetapeError):
    """Input exceeds one of the limits in `retape.cassettes.limits`."""


@contextmanager
def file_errors(verb: str, path: object) -> Iterator[None]:
    """Turns a failure to `verb` ("read" or "write") `path` into a RetapeError."""
    try:
        yield
    except OSError as error:
        remedy = "Check the path and its permissions"
        if verb == "write":
            remedy = "Check that the folder is writable and the disk has room"
        raise RetapeError(f"cannot {verb} {path}: {error.strerror or error}. {remedy}.") from error
    except UnicodeDecodeError as error:
        raise RetapeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
