"""Rewrites a cassette so that its diff shows what changed and nothing else."""

import os
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import attrs
import msgspec

from retape.cassettes import jsons
from retape.cassettes.convert import converter, structure
from retape.cassettes.errors import file_errors
from retape.cassettes.files import lines, reader, stored
from retape.cassettes.files.codec import Encoder
from retape.cassettes.files.outline import FORMAT, VERSION, outline
from retape.cassettes.model import Exchange, Header, Outcome, Request


@attrs.frozen(eq=False)
class _Line:
    place: int
    data: bytes
    exchange: Exchange
    id: str
    request: stored.Request
    base: "_Line | None"


def revise(path: Path, exchanges: Sequence[Exchange], header: Header, outcome: Outcome) -> int:
    """Makes the cassette hold these exchanges, which are redacted. Returns how many lines differ.

    What the file has already keeps its line and its place, unless the request that the line builds
    on is gone. An unchanged request keeps its id. If no line differs, the file is not touched.
    """
    outline(path)
    before = [data for _, data in lines.numbered(path)]
    old_header, *old_exchanges, old_outcome = reader.entries(path)
    old = list(_lines(before[1:-1], [e for e in old_exchanges if isinstance(e, Exchange)]))
    ending = b"\r\n" if before[0].endswith(b"\r\n") else b"\n"

    def spelled(**fields: object) -> bytes:
        return msgspec.json.encode(fields) + ending

    first = spelled(format=FORMAT, version=VERSION, **converter.unstructure(header))
    last = spelled(outcome=converter.unstructure(outcome))
    after = [
        before[0] if header == old_header else first,
        *_encoded(old, exchanges, ending),
        before[-1] if outcome == old_outcome else last,
    ]
    had, has = Counter(before), Counter(after)
    differing = max((had - has).total(), (has - had).total())
    if differing:
        with file_errors("write", path):
            _replace(path.resolve(), after)
    return differing


def _lines(data: list[bytes], exchanges: list[Exchange]) -> Iterator[_Line]:
    named: dict[str | None, _Line] = {}
    for place, (line, exchange) in enumerate(zip(data, exchanges, strict=True)):
        fields = msgspec.json.decode(line)
        name, request = fields["id"], structure(fields["request"], stored.Request)
        named[name] = _Line(place, line, exchange, name, request, named.get(request.base))
        yield named[name]


def _encoded(old: list[_Line], exchanges: Sequence[Exchange], ending: bytes) -> Iterator[bytes]:
    heirs = _heirs(old, exchanges)
    encoder = Encoder(line.id for line in old)
    present: dict[str, _Line] = {}
    for index in _in_place(old, exchanges, heirs):
        exchange, line = exchanges[index], heirs.get(index)
        if line is None:
            yield encoder.line(exchange)[:-1] + ending
            continue
        stands = line.base is None or present.get(line.base.id) is line.base
        present[line.id] = line
        if stands and _same_answer(exchange, line.exchange):
            encoder.holds(line.id, exchange.request)
            yield line.data
        else:
            yield encoder.line(exchange, line.id, line.request if stands else None)[:-1] + ending


def _heirs(old: list[_Line], exchanges: Sequence[Exchange]) -> dict[int, _Line]:
    """By an exchange's position, the line that has its request. The closest claims go first."""
    keys: tuple[Callable[[Exchange], object], ...] = (
        lambda e: (e.order, e.started, e.response),
        lambda e: e.order,
        lambda e: e.response,
        lambda e: None,
    )
    heirs: dict[int, _Line] = {}
    for key in keys:
        claimed = set(heirs.values())
        free: dict[object, list[_Line]] = defaultdict(list)
        for line in old:
            if line not in claimed:
                free[line.exchange.request.url, key(line.exchange)].append(line)
        for index, exchange in enumerate(exchanges):
            rivals = [] if index in heirs else free[exchange.request.url, key(exchange)]
            for line in rivals:
                if _same_request(line.exchange.request, exchange.request):
                    heirs[index] = line
                    rivals.remove(line)
                    break
    return heirs


def _in_place(
    old: list[_Line], exchanges: Sequence[Exchange], heirs: dict[int, _Line]
) -> list[int]:
    """A new request stands where the one that it replaces did, or else after those before it."""
    claimed = set(heirs.values())
    vacant = {line.exchange.order: line.place for line in old if line not in claimed}
    places, furthest = {}, -1
    for index in sorted(range(len(exchanges)), key=lambda index: exchanges[index].order):
        place = heirs[index].place if index in heirs else vacant.get(exchanges[index].order)
        places[index] = (furthest, 1) if place is None else (place, 0)
        furthest = max(furthest, places[index][0])
    return sorted(places, key=places.__getitem__)


def _same_request(old: Request, new: Request) -> bool:
    # Python holds 1 and true to be equal.
    return old == new and (isinstance(old.body, bytes) or jsons.same(old.body, new.body))


def _same_answer(old: Exchange, new: Exchange) -> bool:
    return attrs.evolve(old, request=new.request) == new


def _replace(path: Path, data: list[bytes]) -> None:
    descriptor, beside = tempfile.mkstemp(".tmp", f".{path.name[:100]}.", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.writelines(data)
            file.flush()
            os.fsync(descriptor)
        shutil.copymode(path, beside)
        os.replace(beside, path)
    finally:
        Path(beside).unlink(missing_ok=True)
