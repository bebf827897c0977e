"""Finds a cassette and reads only what starting the agent needs, without loading the engine."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from retape import startup
from retape.cassettes.errors import RetapeError
from retape.cassettes.files import lines

FORMAT = "retape-cassette"
VERSION = 1

RESTORE = "Restore it from version control, or record it again."
_PARSED_BYTES = 1024 * 1024


class Outline(NamedTuple):
    header: dict[str, Any]
    placeholders: set[str]
    outcome: dict[str, Any]


def locate(name: str) -> Path:
    """The path of the cassette called `name`, which need not exist."""
    if not name.strip() or name == "last":
        reason = "it stands for the latest run" if name == "last" else "it is empty"
        raise RetapeError(f"{name!r} cannot name a cassette: {reason}. Give another name.")
    return Path(name) if name.lower().endswith(".jsonl") else Path("cassettes", f"{name}.jsonl")


def existing(name: str) -> Path:
    path = locate(name)
    if os.path.isfile(path):
        return path
    if os.path.exists(name) and Path(name).is_fifo():
        raise RetapeError(
            f"{name} is a pipe, and this command needs a file. Save it as NAME.jsonl."
        )
    names = [other.stem for other in path.parent.glob("*.jsonl")]
    close = startup.difflib.get_close_matches(path.stem, names, n=1, cutoff=0.5)
    guess = f"Did you mean {name.removesuffix(path.name).removesuffix(path.stem)}" if close else ""
    if close:
        guess += f"{close[0]}{path.suffix if name == str(path) else ''}? "
    raise RetapeError(f"{path} not found. {guess}To make it, run: retape record {name} -- COMMAND")


def outline(path: Path) -> Outline:
    """Refuses a file that is empty, not a cassette, too new, cut off, or damaged near the start."""
    header = None
    placeholders: set[bytes] = set()
    number, line, size, ended = 0, b"", 0, False
    for number, line in lines.numbered(path):
        size += len(line)
        if header is None:
            header = _header(path, number, line)
        elif ended:
            raise damaged(path, number, "it follows the outcome, which should be the last line")
        elif size < _PARSED_BYTES:
            ended = "outcome" in _parse(path, number, line)
        if b"__REDACTED" in line:
            placeholders.update(re.findall(rb"__REDACTED(?:_[A-Z0-9]+)+__", line))
    if header is None:
        raise RetapeError(f"{path} is empty: line 1 should be a cassette's header. {RESTORE}")
    if "outcome" not in (last := _parse(path, number, line)):
        raise RetapeError(f"{path} is cut off after line {number}: it has no outcome. {RESTORE}")
    outcome = last["outcome"] if isinstance(last["outcome"], dict) else {}
    return Outline(header, {placeholder.decode() for placeholder in placeholders}, outcome)


def is_cassette(path: Path) -> bool:
    """Whether the file starts with a cassette header, whole or damaged."""
    _, line = next(lines.numbered(path), (0, b""))
    try:
        return bool(json.loads(line).get("format") == FORMAT)
    except (ValueError, RecursionError, AttributeError):
        return FORMAT.encode() in line[:200]


def _header(path: Path, number: int, line: bytes) -> dict[str, Any]:
    # A line with a brace at only one end may be a damaged header, which `_parse` reports.
    if FORMAT.encode() not in line and line.rstrip().endswith(b"}") == line.startswith(b"{"):
        raise RetapeError(
            f"{path}, line {number}: not a retape cassette's header. Record one with `retape "
            "record`, or convert this file with `retape import`."
        )
    header = _parse(path, number, line)
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise RetapeError(f"{path}, line {number}: the header has no valid version. {RESTORE}")
    if version > VERSION:
        raise RetapeError(
            f"{path}, line {number}: the format is version {version}, newer than this retape "
            f"reads ({VERSION}). Upgrade retape."
        )
    if "outcome" in header:
        raise damaged(path, number, "the outcome should be on a line of its own")
    return header


def _parse(path: Path, number: int, line: bytes) -> dict[str, Any]:
    try:
        data = json.loads(line)
    except (ValueError, RecursionError):
        if not line.endswith(b"\n"):
            raise RetapeError(f"{path} is cut off in line {number}. {RESTORE}") from None
        data = None
    if not isinstance(data, dict):
        raise damaged(path, number, "it is not a JSON object")
    return data


def damaged(path: Path, number: int, reason: str) -> RetapeError:
    return RetapeError(f"{path}, line {number} is damaged: {reason}. {RESTORE}")
