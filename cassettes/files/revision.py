"""Rewrites a cassette so that its diff shows what changed and nothing else."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import attrs

from retape.cassettes import atomic, exact_numbers, jsons
from retape.cassettes.errors import file_errors
from retape.cassettes.files import lines, reader, stored
from retape.cassettes.files.codec import Encoder, header_line, outcome_line, request_of
from retape.cassettes.files.outline import outline
from retape.cassettes.model import Exchange, Header, Outcome, Request


@attrs.frozen(eq=False)
class _Line:
    position: int
    data: bytes
    exchange: Exchange
    id: str
    request: stored.Request
    base: "_Line | None"
    accepted: bool | None


def revise(path: Path, exchanges: Sequence[Exchange], header: Header, outcome: Outcome) -> int:
    """Rewrites the cassette with these redacted exchanges. Returns how many lines changed.

    An unchanged exchange keeps its line and its position, unless its base request is gone. An
    unchanged request keeps its id, and so does an accepted one. A line that builds on an accepted
    request stays if its edits still give its own request. If no line changes, the file is not
    touched.
    """
    outline(path)
    before = [data for _, data in lines.numbered(path)]
    old_header, *old_exchanges, old_outcome = reader.entries(path)
    old = list(_lines(before[1:-1], [e for e in old_exchanges if isinstance(e, Exchange)]))
    ending = b"\r\n" if before[0].endswith(b"\r\n") else b"\n"
    after = [
        before[0] if header == old_header else header_line(header)[:-1] + ending,
        *_encoded(old, exchanges, ending),
        before[-1] if outcome == old_outcome else outcome_line(outcome)[:-1] + ending,
    ]
    old_lines, new_lines = Counter(before), Counter(after)
    differing = max((old_lines - new_lines).total(), (new_lines - old_lines).total())
    if differing:
        with file_errors("write", path):
            atomic.write(path, after)
    return differing


def _lines(data: list[bytes], exchanges: list[Exchange]) -> Iterator[_Line]:
    by_id: dict[str | None, _Line] = {}
    for position, (line, exchange) in enumerate(zip(data, exchanges, strict=True)):
        fields = exact_numbers.decode_object(line)
        name, request = fields["id"], stored.checked(fields["request"], stored.Request)
        base, accepted = by_id.get(request.base), fields.get("accepted")
        by_id[name] = _Line(position, line, exchange, name, request, base, accepted)
        yield by_id[name]


def _encoded(old: list[_Line], exchanges: Sequence[Exchange], ending: bytes) -> Iterator[bytes]:
    matched = _match_lines(old, exchanges)
    encoder = Encoder(line.id for line in old)
    written: dict[_Line, Exchange] = {}
    for index in _file_order(old, exchanges, matched):
        exchange, line = exchanges[index], matched.get(index)
        if line is None:
            yield encoder.line(exchange)[:-1] + ending
            continue
        base = written.get(line.base) if line.base else None
        fits = _still_gives(line, base, exchange.request)
        written[line] = exchange
        accepted = bool(base and base.accepted) if line.accepted is None else line.accepted
        as_stored = attrs.evolve(line.exchange, request=exchange.request, accepted=accepted)
        if fits and as_stored == exchange:
            encoder.holds(line.id, exchange)
            yield line.data
        else:
            yield encoder.line(exchange, line.id, line.request if fits else None)[:-1] + ending


def _still_gives(line: _Line, base: Exchange | None, request: Request) -> bool:
    """Whether the request stored on `line` is `request`, now that its base line holds `base`."""
    if line.base is None or (base and base.request is line.base.exchange.request):
        return _same_request(line.exchange.request, request)
    try:
        return _same_request(request_of(line.request, base.request if base else None), request)
    except ValueError:
        return False


def _match_lines(old: list[_Line], exchanges: Sequence[Exchange]) -> dict[int, _Line]:
    """For each exchange's index, the old line with its request, or with its accepted answer."""
    keys: tuple[Callable[[Exchange], object], ...] = (
        lambda e: (e.order, e.started, e.response),
        lambda e: e.order,
        lambda e: e.response,
        lambda e: None,
    )
    matched: dict[int, _Line] = {}
    for key in keys:
        claimed = set(matched.values())
        free: dict[object, list[_Line]] = defaultdict(list)
        for line in old:
            if line not in claimed:
                free[line.exchange.request.url, key(line.exchange)].append(line)
        for index, exchange in enumerate(exchanges):
            candidates = [] if index in matched else free[exchange.request.url, key(exchange)]
            for line in candidates:
                if _same_request(line.exchange.request, exchange.request):
                    matched[index] = line
                    candidates.remove(line)
                    break
    claimed = set(matched.values())
    rest = {(x.exchange.order, x.exchange.response): x for x in old if x not in claimed}
    for index, exchange in enumerate(exchanges):
        is_new = exchange.accepted and index not in matched
        if is_new and (found := rest.pop((exchange.order, exchange.response), None)):
            matched[index] = found
    return matched


def _file_order(
    old: list[_Line], exchanges: Sequence[Exchange], matched: dict[int, _Line]
) -> list[int]:
    """Indexes in writing order. A new request replaces a line, or follows the earlier requests."""
    claimed = set(matched.values())
    vacant = {line.exchange.order: line.position for line in old if line not in claimed}
    positions, furthest = {}, -1
    for index in sorted(range(len(exchanges)), key=lambda index: exchanges[index].order):
        position = (
            matched[index].position if index in matched else vacant.get(exchanges[index].order)
        )
        positions[index] = (furthest, 1) if position is None else (position, 0)
        furthest = max(furthest, positions[index][0])
    return sorted(positions, key=positions.__getitem__)


def _same_request(old: Request, new: Request) -> bool:
    # `==` alone treats 1 and true as equal.
    return old == new and (isinstance(old.body, bytes) or jsons.same(old.body, new.body))
