"""Reads a cassette."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from retape.cassettes import exact_numbers, jsons
from retape.cassettes.convert import structure
from retape.cassettes.files import lines
from retape.cassettes.files.codec import Decoder
from retape.cassettes.files.outline import damaged, outline
from retape.cassettes.limits import NESTING
from retape.cassettes.model import Cassette, Exchange, Header, Outcome


def read(path: Path, outlined: bool = False) -> Cassette:
    """Pass `outlined` when `outline` has already accepted the file."""
    if not outlined:
        outline(path)
    header, *exchanges, outcome = entries(path)
    assert isinstance(header, Header) and isinstance(outcome, Outcome)
    in_order = sorted((e for e in exchanges if isinstance(e, Exchange)), key=lambda e: e.order)
    return Cassette(header, tuple(in_order), outcome)


def entries(path: Path) -> Iterator[Header | Exchange | Outcome]:
    """The decoded lines, in the file's order."""
    decoder = Decoder()
    started = ended = False
    for number, line in lines.numbered(path):
        try:
            data = exact_numbers.decode_object(line)
            if line.count(b"[") + line.count(b"{") > NESTING and jsons.too_deep(data, 2 * NESTING):
                raise ValueError("it is nested too deeply")
            if ended:
                raise ValueError("it follows the outcome, which should be the last line")
            if not started:
                started = True
                yield structure(data, Header)
            elif "outcome" in data:
                ended = True
                yield structure(data["outcome"], Outcome)
            else:
                yield decoder.exchange(data)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise damaged(path, number, str(error)) from None
