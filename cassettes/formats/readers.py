"""Chooses the reader for a file of traffic."""

from pathlib import Path

from retape.cassettes import outline, reader
from retape.cassettes.model import Exchange


def exchanges(path: Path) -> list[Exchange]:
    """The file's exchanges in order, redacted only if it is a cassette. Raises RetapeError."""
    if path.suffix.lower() == ".jsonl" or (path.is_file() and outline.is_cassette(path)):
        return list(reader.read(path).exchanges)
    from retape.cassettes.formats import vcr

    return vcr.read(path)
