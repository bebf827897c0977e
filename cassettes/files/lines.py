"""Reads JSON Lines files. Its imports are few, since it runs before the agent starts."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from retape.cassettes.errors import LimitError, RetapeError, file_errors
from retape.cassettes.limits import LINE_BYTES, MIB


class _Pipe(Path):
    """A path that can be read only once, and so keeps its lines."""

    @cached_property
    def lines(self) -> list[tuple[int, bytes]]:
        return list(_read(self))


def rereadable(path: Path) -> Path:
    """`path` in a form that `numbered` can read many times, even if it is a pipe."""
    # On macOS, opening /dev/stdin again does not rewind a file that is redirected to it.
    return path if path.is_file() and not path.is_relative_to("/dev") else _Pipe(path)


def numbered(path: Path) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, with their numbers."""
    return iter(path.lines) if isinstance(path, _Pipe) else _read(path)


def _read(path: Path) -> Iterator[tuple[int, bytes]]:
    with file_errors("read", path), path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(LINE_BYTES + 1), b""), 1):
            if len(line) > LINE_BYTES:
                raise LimitError(
                    f"{path}, line {number}: longer than the limit of {LINE_BYTES // MIB} MiB. "
                    "Check that this is the right file."
                )
            if number == 1 and b"}\r{" in line:
                raise RetapeError(f"{path} ends its lines with CR alone. Save it with LF or CRLF.")
            line = line.removeprefix(b"\xef\xbb\xbf")
            if line and not line.isspace():
                yield number, line
