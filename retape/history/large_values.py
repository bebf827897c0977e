"""Stores each large JSON value once, in a file that is named by the hash of its content.

In a stored line, `{"$value":"SHA-256"}` stands for such a value. Only a line that starts with
`trace_file.VALUES_APART` holds references, so recorded data is never taken for one.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from retape import startup
from retape.cassettes.errors import RetapeError
from retape.cassettes.traces.trace_file import VALUES_APART
from retape.history.folder import BASELINES, VALUES

_LARGE_BYTES = 16 * 1024
"""Above most prompts and answers, so that most stored traces hold no reference."""
_REFERENCE = startup.lazy_pattern(rb'\{"\$value":"([0-9a-f]{64})"\}')
_CONTAINER = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw])


def split(lines: bytes) -> tuple[bytes, dict[str, bytes]]:
    """JSON objects, one a line, with references in place of large values; and those by name."""
    values: dict[str, bytes] = {}
    return b"\n".join([_split_line(line, values) for line in lines.split(b"\n")]), values


def _split_line(line: bytes, values: dict[str, bytes]) -> bytes:
    if len(line) < _LARGE_BYTES or b'{"$value":' in line:
        return line
    try:
        shorter = _with_references(line, values)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return line  # msgspec refuses a lone surrogate, which a file's name may hold.
    return VALUES_APART + shorter[1:] if shorter else line


def _with_references(value: bytes, values: dict[str, bytes]) -> bytes | None:
    """The value with its large members replaced, or None if it has no large member.

    The innermost large values are taken, so that an image is shared although its neighbours vary.
    """
    if not value.startswith((b"{", b"[")):
        return None
    members = _CONTAINER.decode(value)
    items = members.items() if isinstance(members, dict) else enumerate(members)
    large = [(key, bytes(member)) for key, member in items if len(member) >= _LARGE_BYTES]
    for key, member in large:
        shorter = _with_references(member, values)
        if shorter is None:
            values[name := _name(member)] = member
            shorter = b'{"$value":"%s"}' % name.encode()
        members[key] = msgspec.Raw(shorter)  # type: ignore[index]
    return msgspec.json.encode(members) if large else None


def restored(line: bytes, path: Path) -> bytes:
    """A line of the file at `path`, with its values. Raises RetapeError if one cannot be read."""
    if not line.startswith(VALUES_APART):
        return line
    runs = path.parent.parent if path.parent.name == BASELINES.name else path.parent
    folder, rest = runs / VALUES.name, line.removeprefix(VALUES_APART)
    return b"{" + _REFERENCE.sub(lambda found: _read(folder / found[1].decode()), rest)


def used_by(path: Path) -> Iterator[str]:
    """The names of the values that the file's lines refer to. Raises OSError."""
    with path.open("rb") as file:
        for line in file:
            # An editor may have put a byte order mark before the line.
            if VALUES_APART in line[: len(VALUES_APART) + 3]:
                yield from map(bytes.decode, _REFERENCE.findall(line))


def _read(path: Path) -> bytes:
    try:
        value = path.read_bytes()
    except OSError as error:
        problem = error.strerror
    else:
        if _name(value) == path.name:
            return value
        problem = "it has been changed"
    raise RetapeError(
        f"cannot read {path}, a large value of a stored run: {problem}. Make the run again. "
        "To copy a run with its values, use `retape show RUN --json`."
    )


def _name(value: bytes) -> str:
    return hashlib.sha256(value).hexdigest()
