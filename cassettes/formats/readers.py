"""Reads recorded traffic from a cassette, a vcrpy cassette or a HAR file."""

from pathlib import Path

from retape.cassettes.files import outline, reader
from retape.cassettes.formats import documents, har, vcr
from retape.cassettes.formats.losses import Losses
from retape.cassettes.model import Exchange


def exchanges(path: Path) -> list[Exchange]:
    """The file's exchanges in order. Only a retape cassette's are redacted. Raises RetapeError."""
    if path.suffix.lower() == ".jsonl" or (path.is_file() and outline.is_cassette(path)):
        return list(reader.read(path).exchanges)
    return read_foreign(path)[0]


def read_foreign(path: Path) -> tuple[list[Exchange], list[str]]:
    """The unredacted exchanges of a vcrpy cassette or HAR file, and warnings about lost data.

    The format is detected from the content, or from a .har suffix. Raises RetapeError.
    """
    document, losses = documents.load(path), Losses()
    if (isinstance(document, dict) and "log" in document) or path.suffix.lower() == ".har":
        found = har.exchanges_in(path, document, losses)
    else:
        found = vcr.exchanges_in(path, document)
    return found, losses.warnings()
