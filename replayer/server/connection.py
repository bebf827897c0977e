"""One client's connection to the replay server: HTTP/1.1 over a blocking socket."""

import select
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from http import HTTPStatus
from itertools import batched, takewhile
from urllib.parse import quote

import h11

from retape.cassettes.errors import LimitError
from retape.cassettes.http import intake
from retape.cassettes.limits import BODY_BYTES, HEAD_BYTES, MIB
from retape.cassettes.model import LONGEST_WAIT_MS, Chunk, Exchange, Headers, Response, without
from retape.replayer.net.protocols import TLS_HANDSHAKE
from retape.replayer.net.sockets import quick_ack
from retape.replayer.server.timing import Timing
from retape.startup import lazy_pattern

ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"

type RawHeaders = list[tuple[bytes, bytes]]

_FRAMING = frozenset({"connection", "content-length", "transfer-encoding"})
_CONTROL = lazy_pattern(r"[\x00-\x08\x0a-\x1f\x7f]")
_NOT_ASCII = lazy_pattern(rb"[\x80-\xff]+")
_READ_BYTES = 64 * 1024
_CHUNKS_PER_WRITE = 4096
_READ_AHEAD_BYTES = 96 * 1024
"""A larger buffer is slower, since the allocator then asks the system for new pages each time."""
_EXTRA_WAIT_S = 30
"""How much longer than in the recording an agent may wait for an answer that never came."""


class ClientConnection:
    def __init__(
        self, connection: socket.socket, received: bytes = b"", timing: Timing | None = None
    ) -> None:
        self._timing = timing
        self.socket = connection
        self.http = h11.Connection(h11.SERVER, max_incomplete_event_size=HEAD_BYTES)
        self._received = received
        self.trailers: RawHeaders = []
        """The trailers of the last request whose body was read."""

    @property
    def port(self) -> int:
        """The client's port, or 0 if the client has left."""
        try:
            return int(self.socket.getpeername()[1])
        except (OSError, IndexError):
            return 0

    def head(self) -> h11.Request | None:
        """The next request, or None when the client has left."""
        if not self.http.trailing_data[0]:
            self.http.receive_data(self._first_bytes())
        event = self._next_event()
        return event if isinstance(event, h11.Request) else None

    def body(self, head: h11.Request) -> bytes:
        fields = dict(head.headers)
        stated = 0 if b"transfer-encoding" in fields else int(fields.get(b"content-length", 0))
        parts: list[bytes] = []
        size = 0
        incoming = self.iter_body(stated)
        while max(size, stated) <= BODY_BYTES:
            if (part := next(incoming, None)) is None:
                return b"".join(parts)
            parts.append(part)
            size += len(part)
        raise LimitError(f"the request's body is past the limit of {BODY_BYTES // MIB} MiB")

    def iter_body(self, size: int = 0) -> Iterator[bytes]:
        """Yields the request's body, with no limit. A known `size` lets it yield larger parts."""
        if self.http.they_are_waiting_for_100_continue:
            self.send(h11.InformationalResponse(status_code=100, headers=[], reason=b"Continue"))
        while True:
            # TLS gives 16 KiB at a time, and parsing each piece in h11 is slower than reading it.
            wanted = min(size, _READ_AHEAD_BYTES) - len(self.http.trailing_data[0])
            while wanted > 0 and (data := self._receive()):
                wanted -= len(data)
            if not isinstance(event := self._next_event(), h11.Data):
                break
            size -= len(event.data)
            yield event.data
        self.trailers = event.headers.raw_items() if isinstance(event, h11.EndOfMessage) else []

    def play(
        self, exchange: Exchange, method: str, pace: bool, chunks: Iterable[Chunk] | None = None
    ) -> bool:
        """Sends a response, or fails as the origin did. Returns whether to keep the connection.

        `chunks`, if given, replaces a streamed response's chunks, and may block.
        """
        with ExitStack() as turn:
            return self._play(exchange, method, pace, chunks, turn)

    def _play(
        self,
        exchange: Exchange,
        method: str,
        pace: bool,
        chunks: Iterable[Chunk] | None,
        turn: ExitStack,
    ) -> bool:
        start = time.monotonic()
        hold = None
        if self._timing:
            exchange, hold = self._timing.plan(exchange, pace)

        def await_turn(at_ms: int | None = None) -> None:
            nonlocal hold
            if hold and (at_ms is None or at_ms >= hold.from_ms):
                turn.enter_context(hold.turn)
                hold = None

        def wait(at_ms: int) -> None:
            if pace:
                time.sleep(max(0, start + min(at_ms, LONGEST_WAIT_MS) / 1000 - time.monotonic()))

        response, error = exchange.response, exchange.error
        if response and response.streamed:
            self.send(_head(response, method, error is None))
            later = (chunks or response.chunks) if intake.has_body(method, response.status) else ()
            if later and not (pace or chunks):
                due = list(takewhile(lambda c: not hold or c.at_ms < hold.from_ms, later))
                self._send_together(due)
                later = response.chunks[len(due) :]
            for chunk in later:
                wait(chunk.at_ms)
                await_turn(chunk.at_ms)
                self.send(h11.Data(chunk.data))
        elif response:
            wait(exchange.latency_ms)
            await_turn()
            body = response.body if intake.has_body(method, response.status) else b""
            self.send(_head(response, method, error is None), h11.Data(body))
        if error:
            if error.kind == "abandoned":
                turn.close()
                timeout_s = min(exchange.latency_ms, LONGEST_WAIT_MS) / 1000 + _EXTRA_WAIT_S
                poll = select.poll()
                poll.register(self.socket, select.POLLIN)
                poll.poll(1000 * max(0, timeout_s))
            else:
                wait(exchange.latency_ms)
                await_turn()
            return False
        await_turn()
        has_body = response and intake.has_body(method, response.status)
        self.end(sendable(without(response.trailers, _FRAMING)) if response and has_body else [])
        return self.next_cycle()

    def _send_together(self, chunks: list[Chunk]) -> None:
        """Sends many chunks in each write. Each stays an HTTP chunk of its own.

        h11 keeps no count of a body without a stated length, so the chunks can bypass it.
        """
        is_chunked = (self.http.their_http_version or b"") >= b"1.1"
        for batch in batched((chunk.data for chunk in chunks if chunk.data), _CHUNKS_PER_WRITE):
            framed = (b"%x\r\n%s\r\n" % (len(data), data) for data in batch)
            self.socket.sendall(b"".join(framed if is_chunked else batch))

    def end(self, trailers: RawHeaders) -> None:
        """Ends a response. An HTTP/1.0 client cannot be sent trailers."""
        self.send(
            h11.EndOfMessage(headers=trailers if self.http.their_http_version == b"1.1" else [])
        )

    def next_cycle(self) -> bool:
        if self.http.our_state is not h11.DONE or self.http.their_state is not h11.DONE:
            return False
        self.http.start_next_cycle()
        return True

    def _first_bytes(self) -> bytes:
        """A request's first bytes. curl leaves a query's UTF-8 unescaped, which h11 refuses."""
        data, self._received = self._received, b""
        while b"\n" not in data and data[:1] != TLS_HANDSHAKE and len(data) <= HEAD_BYTES:
            if not (more := self.socket.recv(_READ_BYTES)):
                break
            data += more
        line, end, rest = data.partition(b"\n")
        return _NOT_ASCII.sub(lambda match: quote(match[0]).encode(), line) + end + rest

    def _next_event(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self._receive()
        return event

    def _receive(self) -> bytes:
        quick_ack(self.socket)
        self.http.receive_data(data := self.socket.recv(_READ_BYTES))
        return data

    def send(self, *events: h11.Event) -> None:
        if data := b"".join(self.http.send(event) or b"" for event in events):
            self.socket.sendall(data)


def sendable(recorded: Headers) -> RawHeaders:
    """A cassette is untrusted: a line break in a header must not start another header."""
    return [
        (name.encode(), _CONTROL.sub(" ", value).strip().encode())
        for name, value in recorded
        if intake.TOKEN.fullmatch(name) and (name.lower() != "content-length" or value.isdecimal())
    ]


def _head(response: Response, method: str, complete: bool) -> h11.Response:
    recorded = response.headers
    if intake.has_body(method, response.status):
        recorded = without(recorded, _FRAMING)
        if complete and not (response.streamed or response.trailers):
            recorded += (("Content-Length", str(sum(len(c.data) for c in response.chunks))),)
    headers = sendable(recorded)
    known = HTTPStatus(response.status).phrase if response.status in HTTPStatus else ""
    reason = _CONTROL.sub(" ", response.reason or known).encode()
    return h11.Response(status_code=max(response.status, 200), headers=headers, reason=reason)
