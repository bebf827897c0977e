"""Reads JSON Lines files. Its imports are few, since it runs before the agent starts."""

from collections.abc import Iterator
from pathlib import Path

from retape.cassettes.errors import LimitError, RetapeError, file_errors
from retape.cassettes.limits import LINE_BYTES, MIB


def numbered(path: Path) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, with their numbers."""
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
