"""Turns exchanges into the lines of a cassette, and back.

A request is written as edits to an earlier one when that is much shorter. The earlier request's id
comes from that request alone, so a line stays valid when responses change or other lines move.
"""

import base64
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from datetime import datetime
from urllib.parse import urlsplit

import msgspec

from retape.cassettes import jsons
from retape.cassettes.convert import converter, moment, timestamp
from retape.cassettes.files import edits, stored
from retape.cassettes.files.outline import FORMAT, VERSION
from retape.cassettes.http.intake import whole
from retape.cassettes.http.pieces import is_history
from retape.cassettes.model import (
    Body,
    Chunk,
    Exchange,
    Failure,
    Header,
    Json,
    Message,
    Outcome,
    Request,
    Response,
)

_MIN_BYTES_FOR_EDITS = 512
"""A body with fewer bytes is written whole, because edits would only make it harder to read."""


class _WrittenRequest(msgspec.Struct, frozen=True):
    id: str
    request: Request
    value: Json
    """What edits apply to: the parsed body or its text. None for any other body."""


class Encoder:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        """No request is given one of the ids in `taken`."""
        self._taken = frozenset(taken)
        self._ids: Counter[str] = Counter()
        self._accepted: set[str] = set()
        self._by_last_item: dict[int, _WrittenRequest] = {}
        self._by_endpoint: dict[str, deque[_WrittenRequest]] = defaultdict(lambda: deque(maxlen=4))

    def line(
        self, exchange: Exchange, name: str | None = None, written: stored.Request | None = None
    ) -> bytes:
        """`name` and `written` are the id and the stored request to keep from an earlier file."""
        request, error = exchange.request, exchange.error
        value = _editable(request.body)
        if written is None:
            body = self._as_edits(request, value)
            body = body or {"headers": list(request.headers), **body_fields(request)}
            written = stored.Request(method=request.method, url=request.url, **body)
            name = name or self._new_id([request.method, request.url, {**body, "headers": None}])
        assert name is not None
        inherited = written.base in self._accepted
        self._remember(name, exchange, value)
        line = stored.Exchange(
            id=name,
            order=exchange.order,
            started=timestamp(exchange.started) if exchange.started else None,
            latency_ms=exchange.latency_ms,
            caller=exchange.caller,
            accepted=None if exchange.accepted == inherited else exchange.accepted,
            request=written,
            response=_stored_response(exchange.response) if exchange.response else None,
            error=stored.Failure(kind=error.kind, message=error.message) if error else None,
            messages=[
                stored.Message(
                    sender=m.sender, kind=m.kind, at_ms=m.at_ms, **stored.content(m.data)
                )
                for m in exchange.messages
            ],
        )
        return jsons.encode(line) + b"\n"

    def holds(self, name: str, exchange: Exchange) -> None:
        """Lets later lines build on a line that is in the file already."""
        self._remember(name, exchange, _editable(exchange.request.body))

    def _new_id(self, content: Json) -> str:
        stem = jsons.sha(content)[:10]
        while True:
            self._ids[stem] += 1
            name = stem if self._ids[stem] == 1 else f"{stem}-{self._ids[stem]}"
            if name not in self._taken:
                return name

    def _remember(self, name: str, exchange: Exchange, value: Json) -> None:
        request = exchange.request
        if exchange.accepted:
            self._accepted.add(name)
        if value is not None:
            entry = _WrittenRequest(name, request, value)
            self._by_endpoint[_endpoint(request)].appendleft(entry)
            if history := _history(value):
                self._by_last_item[id(history[-1])] = entry

    def _as_edits(self, request: Request, value: Json) -> dict[str, Json] | None:
        """The stored request as edits to the closest earlier one, or None if edits do not pay."""
        if value is None:
            return None
        history = _history(value)
        continued = next(
            filter(None, map(self._by_last_item.get, map(id, reversed(history)))), None
        )
        options: list[tuple[int, _WrittenRequest, list[edits.Edit]]] = []
        for base in filter(None, [continued, *self._by_endpoint[_endpoint(request)]]):
            if type(base.value) is type(value) and (base is not continued or not options):
                changes = list(edits.between(base.value, value))
                options.append((len(jsons.encode(changes)), base, changes))
                if base is continued and len(changes) <= 1:
                    break
        if not options:
            return None
        size, base, changes = min(options, key=lambda option: option[0])
        if len(history) < 16:  # Edits always pay for a longer history, which is slow to encode.
            whole_size = len(jsons.encode(value))
            if whole_size < _MIN_BYTES_FOR_EDITS or size > 0.8 * whole_size:
                return None
        headers = None if request.headers == base.request.headers else list(request.headers)
        return {"headers": headers, "base": base.id, "edits": changes}


class Decoder:
    def __init__(self) -> None:
        self._requests: dict[str | None, Request] = {}
        self._accepted: dict[str | None, bool] = {}

    def exchange(self, data: Json) -> Exchange:
        """Raises ValueError for a line that is not an exchange."""
        line = stored.checked(data, stored.Exchange)
        if line.response is None and line.error is None:
            raise ValueError("it has neither a response nor an error")
        request = self._requests[line.id] = request_of(
            line.request, self._requests.get(line.request.base)
        )
        inherited = self._accepted.get(line.request.base, False)
        accepted = self._accepted[line.id] = inherited if line.accepted is None else line.accepted
        return Exchange(
            request,
            _response(line.response) if line.response else None,
            Failure(line.error.kind, line.error.message) if line.error else None,
            line.order,
            None if line.started is None else _started(line.started),
            line.latency_ms,
            tuple(Message(m.sender, stored.to_bytes(m), m.kind, m.at_ms) for m in line.messages),
            line.caller,
            accepted,
        )


def header_line(header: Header) -> bytes:
    fields = {"format": FORMAT, "version": VERSION, **converter.unstructure(header)}
    return jsons.encode(fields) + b"\n"


def outcome_line(outcome: Outcome) -> bytes:
    return jsons.encode({"outcome": converter.unstructure(outcome)}) + b"\n"


def body_fields(request: Request) -> dict[str, Json]:
    """The fields that hold the request's body whole."""
    body = request.body
    return stored.content(body, try_json=False) if isinstance(body, bytes) else {"json": body}


def request_of(line: stored.Request, base: Request | None) -> Request:
    """The request that `line` holds, given the one that it builds on. Raises ValueError."""
    try:
        urlsplit(line.url)
    except ValueError:
        raise ValueError("its request's url is not a URL") from None
    headers = tuple(line.headers or ())
    value = line.json if line.text is None else line.text
    if line.base is not None:
        if base is None:
            raise ValueError(f"it builds on request {line.base}, which no earlier line holds")
        headers = base.headers if line.headers is None else headers
        value = edits.apply(_editable(base.body), line.edits or [])
    if value is None:
        value = base64.b64decode(line.base64 or "", validate=True)
    elif isinstance(value, str):
        value = value.encode()
    elif not isinstance(value, dict | list):
        raise ValueError("its request's json is neither an object nor an array")
    return Request(line.method, line.url, headers, value)


def _started(text: str) -> datetime:
    try:
        return moment(text)
    except ValueError:
        raise ValueError("expected an RFC 3339 time @ $.started") from None


def _editable(body: Body) -> Json:
    return stored.content(body, try_json=False).get("text") if isinstance(body, bytes) else body


def _endpoint(request: Request) -> str:
    return request.url.partition("?")[0]


def _history(value: Json) -> list[Json]:
    """The list in a body that is most likely its conversation."""
    fields = value.items() if isinstance(value, dict) else [("", value)]
    return max((v for k, v in fields if k != "tools" and is_history(v)), key=len, default=[])


def _stored_response(response: Response) -> stored.Response:
    if response.streamed:
        chunks = [stored.Chunk(at_ms=c.at_ms, **stored.content(c.data)) for c in response.chunks]
        body: dict[str, Json] = {"chunks": chunks}
    else:
        body = stored.content(response.body)
    return stored.Response(
        status=response.status,
        reason=response.reason,
        headers=list(response.headers),
        trailers=list(response.trailers),
        **body,
    )


def _response(line: stored.Response) -> Response:
    if line.chunks is None:
        chunks = whole(stored.to_bytes(line))
    else:
        chunks = tuple(Chunk(stored.to_bytes(chunk), chunk.at_ms) for chunk in line.chunks)
    headers, streamed = tuple(line.headers), line.chunks is not None
    return Response(line.status, line.reason, headers, chunks, streamed, tuple(line.trailers))
