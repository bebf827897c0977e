"""What `retape check --secrets` scans, and what it prints."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from retape.cassettes.errors import RetapeError, file_errors
from retape.cassettes.files import outline, scan
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Settings
from retape.cli import output
from retape.reports.text import count, plain

_HEADER = re.compile(rb'(?m)^\W{0,4}"format": ?"retape-cassette"')
_ROTATE = "Rotate each secret: if the cassette was committed, git history still holds it."


def check_secrets(names: Sequence[str], settings: Settings, fix: bool, as_json: bool) -> int:
    """Returns the exit status. A file that cannot be read does not stop the scan of the others."""
    if not names and not os.path.isdir("cassettes"):
        raise RetapeError("there is no cassettes folder here. Name the cassettes or their folder.")
    paths = {os.path.realpath(p): p for name in names or ["cassettes"] for p in _files(name)}
    finds: list[tuple[Path, scan.Place]] = []
    scanned, skipped, errors = [], [], []
    for path in paths.values():
        redactor = Redactor(settings.redact, os.environ)
        try:
            if not _is_cassette(path):
                skipped.append(str(path))
                continue
            result = scan.Scan(path, redactor)
            finds += [(path, place) for place in result.places]
            if fix and result.places:
                result.fix()
            scanned.append(str(path))
        except RetapeError as error:
            errors.append(redactor.text(str(error)))
    if as_json:
        fixed = set(scanned) if fix else set()
        listed = [{"file": str(p), **at._asdict(), "fixed": str(p) in fixed} for p, at in finds]
        fields = {"finds": listed, "scanned": scanned, "skipped": skipped, "errors": errors}
        click.echo(json.dumps(fields, indent=2))
    else:
        for path, place in finds:
            click.echo(plain(f"{path}:{place.line}: {place.path}: {place.kind}"))
    for message in errors:
        output.say(f"retape: {plain(message)}")
    summary = f"{count(len(scanned), 'cassette')} scanned"
    if skipped:
        summary += f", {count(len(skipped), 'other file')} skipped"
    if not finds:
        output.say(f"{summary}: no secret found.")
    elif fix and not errors:
        output.say(f"{summary}: redacted {count(len(finds), 'place')}. {_ROTATE}")
    else:
        remedy = "" if fix else " Redact them with --fix."
        output.say(f"{summary}: secrets in {count(len(finds), 'place')}.{remedy} {_ROTATE}")
    return 2 if errors else int(bool(finds) and not fix)


def _files(name: str) -> Iterator[Path]:
    """The files that a cassette's name, a file or a folder stands for."""
    if name and os.path.isfile(name) and not os.path.isfile(f"cassettes/{name}.jsonl"):
        yield Path(name)
    elif name and os.path.isdir(name):
        if os.path.isfile(named := Path("cassettes", f"{name}.jsonl")):
            yield named
        for folder, inner, files in Path(name).walk(on_error=_unreadable):
            # Hidden folders hold git's files, virtual environments and recordings in progress.
            inner[:] = sorted(each for each in inner if not each.startswith("."))
            found = (folder / file for file in sorted(files) if file.lower().endswith(".jsonl"))
            yield from filter(os.path.isfile, found)
    else:
        yield outline.existing(name)


def _unreadable(error: OSError) -> None:
    raise RetapeError(f"cannot read {error.filename}: {error.strerror}. Check its permissions.")


def _is_cassette(path: Path) -> bool:
    """A source file may name the format in its first line, as a damaged header does."""
    try:
        if path.suffix.lower() == ".jsonl":
            # A merge conflict's marker may stand before the header.
            with file_errors("read", path), path.open("rb") as file:
                if _HEADER.search(file.read(4096).replace(b"\0", b"")):
                    return True
            return outline.is_cassette(path)
        return outline.is_cassette(path) and bool(outline.outline(path))
    except RetapeError:
        if path.suffix.lower() == ".jsonl":
            raise
        return False
