"""The mitmproxy addon: watches each flow, and hands it on as an exchange when it ends."""

import string
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal, Protocol
from urllib.parse import quote, urlsplit

from mitmproxy import http
from mitmproxy.net.http.url import hostport

from retape.cassettes import intake
from retape.cassettes.errors import LimitError, RetapeError
from retape.cassettes.limits import BODY_BYTES, MIB
from retape.cassettes.model import (
    Chunk,
    Exchange,
    Failure,
    Headers,
    Message,
    Request,
    Sender,
)
from retape.cassettes.writer import Writer

_TOO_LARGE = f"body is past the limit of {BODY_BYTES // MIB} MiB, and was left out."


class Runs(Protocol):
    """Gives each call the writer of its run, and hears when the call is over."""

    def take(self, label: str) -> Writer: ...

    def release(self, writer: Writer) -> None: ...


class OneRun:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def take(self, label: str) -> Writer:
        return self._writer

    def release(self, writer: Writer) -> None:
        pass


class _Open:
    """A flow that has not ended."""

    def __init__(self, flow: http.HTTPFlow, writer: Writer) -> None:
        self.flow = flow
        self.head: Request = flow.metadata["head"]
        self.writer = writer
        self.order = writer.next_order()
        self.started = datetime.now(UTC)
        self.chunks: list[Chunk] = []
        self.messages: list[Message] = []
        self.size = 0
        self._clock = time.monotonic()

    def elapsed_ms(self) -> int:
        return round(1000 * (time.monotonic() - self._clock))


class Recorder:
    """Nothing that goes wrong in here may reach the agent; it becomes a warning."""

    def __init__(self, runs: Runs, warn: Callable[[str], None]) -> None:
        """Records the flows whose metadata has the route "cassette"."""
        self._runs = runs
        self._warn = warn
        self._open: dict[str, _Open] = {}

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        # Taken now, since a later addon may readdress the request to the user's own proxy.
        sent = flow.request
        flow.metadata["head"] = Request(sent.method, url_of(sent), headers_of(sent.headers))

    def request(self, flow: http.HTTPFlow) -> None:
        if flow.metadata.get("route") == "cassette":
            try:
                self._open[flow.id] = _Open(flow, self._runs.take(flow.metadata.get("label", "")))
            except RetapeError as error:
                self._warn(f"a call was not recorded: {error}")

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        assert flow.response
        length = flow.response.headers.get("content-length")

        def passing(data: bytes) -> list[bytes]:
            if (call := self._open.get(flow.id)) and data:
                call.size += len(data)
                call.chunks.append(Chunk(data, call.elapsed_ms()))
                if call.size > BODY_BYTES:
                    self._end(flow, Failure("omitted", f"its response's {_TOO_LARGE}"))
                elif str(call.size) == length:
                    # Written before the agent has its last byte, so that no crash loses a call
                    # which the agent saw finish.
                    self._end(flow)
            return [data] if data else []

        flow.response.stream = passing

    def response(self, flow: http.HTTPFlow) -> None:
        if flow.websocket is None:
            self._end(flow)

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        assert flow.websocket
        message = flow.websocket.messages.pop()  # mitmproxy would keep them all.
        if call := self._open.get(flow.id):
            call.size += len(message.content)
            sender: Sender = "client" if message.from_client else "server"
            kind: Literal["text", "binary"] = "text" if message.is_text else "binary"
            call.messages.append(Message(sender, message.content, kind, call.elapsed_ms()))
            if call.size > BODY_BYTES:
                call.messages.clear()
                self._end(flow, Failure("omitted", f"its conversation's {_TOO_LARGE}"))

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        ended = flow.websocket
        if ended and (call := self._open.get(flow.id)):
            sender: Sender = "client" if ended.closed_by_client else "server"
            data = f"{ended.close_code} {ended.close_reason or ''}".encode()
            call.messages.append(Message(sender, data, "close", call.elapsed_ms()))
            self._end(flow)

    def error(self, flow: http.HTTPFlow) -> None:
        message = flow.error.msg if flow.error else ""
        if flow.client_conn.connected and "client disconnected" not in message.lower():
            self._end(flow, Failure("disconnect", message))
        else:
            self._end(flow, Failure("abandoned", "the agent stopped waiting"))
        # mitmproxy would answer 502, which the origin never said.
        if flow.killable:
            flow.kill()  # type: ignore[no-untyped-call]

    def close(self) -> None:
        """Ends the flows that are still open, such as an endless stream."""
        for call in list(self._open.values()):
            self._end(call.flow, Failure("abandoned", "still open when the run ended"))

    def _drop(self, call: _Open) -> None:
        del self._open[call.flow.id]
        self._runs.release(call.writer)

    def _end(self, flow: http.HTTPFlow, error: Failure | None = None) -> None:
        call = self._open.get(flow.id)
        if call is None:
            return
        target = f"{flow.request.method} {urlsplit(call.head.url).hostname}"
        try:
            exchange = self._exchange(call, error)
            call.writer.add(exchange)
        except Exception as fault:
            self._warn(f"{target} was not recorded, for an internal error: {type(fault).__name__}.")
            return
        finally:
            self._drop(call)
        if exchange.error and exchange.error.kind != "abandoned":
            self._warn(f"{target}: {exchange.error.message}")

    def _exchange(self, call: _Open, error: Failure | None) -> Exchange:
        sent, received = call.flow.request, call.flow.response
        url, headers = call.head.url, call.head.headers
        request, response = call.head, None
        try:
            if sent.raw_content is None:
                raise LimitError(f"its request's {_TOO_LARGE.removesuffix('.')}")
            request = call.writer.request(sent.method, url, headers, sent.raw_content)
            if received and not (error and error.kind == "omitted"):
                status, reason = received.status_code, received.reason
                response = intake.response(
                    sent.method, status, reason, headers_of(received.headers), call.chunks
                )
        except LimitError as limit:
            error = Failure("omitted", f"{limit}.")
        if error and error.kind == "abandoned" and response and intake.is_whole(response):
            error = None
        return Exchange(
            request,
            response,
            error,
            call.order,
            call.started,
            call.elapsed_ms(),
            tuple(call.messages),
        )


def url_of(request: http.Request) -> str:
    """In ASCII, as the replay server reads it; mitmproxy's own has an IDN host decoded."""
    host = request.host.encode("idna").decode()
    authority = hostport(request.scheme, f"[{host}]" if ":" in host else host, request.port)
    path = quote(request.data.path, safe=string.punctuation)
    return f"{request.scheme}://{authority}{'' if path == '*' else path}"


def headers_of(headers: http.Headers) -> Headers:
    return tuple(
        (k.decode(errors="replace"), v.decode(errors="replace")) for k, v in headers.fields
    )
