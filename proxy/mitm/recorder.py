"""The addon that writes each finished flow as an exchange."""

import errno
import os
import string
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Literal
from urllib.parse import quote, urlsplit

from mitmproxy import http
from mitmproxy.net.http.url import hostport

from retape.cassettes.diagnostics import Diagnostics
from retape.cassettes.errors import LimitError, RetapeError
from retape.cassettes.files.writer import Writer
from retape.cassettes.limits import BODY_BYTES, MIB
from retape.cassettes.model import (
    STILL_OPEN,
    STOPPED_WAITING,
    Chunk,
    Exchange,
    Failure,
    Headers,
    Message,
    Request,
    Response,
    Sender,
)
from retape.proxy.outbound.responses import assemble
from retape.proxy.writers import Writers
from retape.replayer.net import protocols

_TOO_LARGE = f"body is past the limit of {BODY_BYTES // MIB} MiB, and was left out."
_SLOW_BYTES = 4 * MIB
"""Larger calls are redacted in the background, so that the agent does not wait."""


class _Call:
    def __init__(self, flow: http.HTTPFlow, writer: Writer, caller: str) -> None:
        self.flow = flow
        self.caller = caller
        self.head: Request = flow.metadata["head"]
        self.writer = writer
        self.order = writer.next_order()
        self.started = datetime.now(UTC)
        self.chunks: list[Chunk] = []
        self.messages: list[Message] = []
        self.size = 0
        self.latency_ms: int | None = None
        self._clock = time.monotonic()

    def elapsed_ms(self) -> int:
        return round(1000 * (time.monotonic() - self._clock))


class Recorder:
    """An error in this addon never reaches the agent: the call goes on, and the run fails."""

    def __init__(self, writers: Writers, diagnostics: Diagnostics) -> None:
        """Records the flows whose metadata has the route "cassette"."""
        self._writers = writers
        self._diagnostics = diagnostics
        self._open: dict[str, _Call] = {}
        self._background = ThreadPoolExecutor(1)
        self._queued: Future[None] | None = None

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        with self._guard(flow):
            # Copied here, because a later addon may readdress the request to the user's proxy.
            sent = flow.request
            head = Request(sent.method, url_of(sent), headers_of(sent.headers))
            flow.metadata["head"] = head
            route = flow.metadata["route"] = self._route(head)
            outcome = "live, recorded" if route == "cassette" else f"{route}, not recorded"
            self._diagnostics.debug(f"{head.method} {head.url.partition('?')[0]}: {outcome}")

    def request(self, flow: http.HTTPFlow) -> None:
        if flow.metadata.get("route") == "cassette":
            with self._guard(flow):
                try:
                    writer = self._writers.take(flow.metadata.get("label", ""))
                except RetapeError as error:
                    self._diagnostics.fail("a call was not recorded", error)
                else:
                    self._open[flow.id] = _Call(flow, writer, flow.metadata.get("caller", ""))

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        assert flow.response
        length = flow.response.headers.get("content-length")

        def on_chunk(data: bytes) -> list[bytes]:
            if (call := self._open.get(flow.id)) and data:
                with self._guard(flow):
                    self._received(call, data, length)
            return [data] if data else []

        flow.response.stream = on_chunk

    def response(self, flow: http.HTTPFlow) -> None:
        assert flow.response
        if flow.response.status_code != 101:
            self._end(flow)
        elif flow.websocket is None:
            protocol = flow.response.headers.get("upgrade", "")
            self._end(flow, Failure("omitted", protocols.upgraded(protocol)))

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        assert flow.websocket
        message = flow.websocket.messages.pop()  # mitmproxy would keep every message.
        if not (call := self._open.get(flow.id)):
            return
        with self._guard(flow):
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
            with self._guard(flow):
                sender: Sender = "client" if ended.closed_by_client else "server"
                data = f"{ended.close_code} {ended.close_reason or ''}".encode()
                call.messages.append(Message(sender, data, "close", call.elapsed_ms()))
                self._end(flow)

    def error(self, flow: http.HTTPFlow) -> None:
        message = flow.error.msg if flow.error else ""
        if "protocol error" in message and flow.request.timestamp_end is None:
            self._diagnostics.warn(protocols.BAD_REQUEST)
        if (reason := os.strerror(errno.EMFILE)) in message:  # The origin is not at fault.
            self._diagnostics.fail("a call was not forwarded", OSError(errno.EMFILE, reason))
        if flow.client_conn.connected and "client disconnected" not in message.lower():
            self._end(flow, Failure("disconnect", message))
        else:
            self._end(flow, STOPPED_WAITING)
        # mitmproxy would answer 502, which the origin never sent.
        if flow.killable:
            flow.kill()  # type: ignore[no-untyped-call]

    def close(self) -> None:
        """Ends the flows that are still open, such as an endless stream, and writes them all."""
        for call in list(self._open.values()):
            self._end(call.flow, STILL_OPEN)
        if self._queued:
            self._queued.result()

    def _route(self, head: Request) -> str:
        return "cassette"

    @contextmanager
    def _guard(self, flow: http.HTTPFlow) -> Iterator[None]:
        """Fails the run on an exception, which mitmproxy would swallow, losing the call."""
        try:
            yield
        except Exception as fault:
            self._report(flow, fault)
            call = self._open.pop(flow.id, None)
            with suppress(RetapeError):
                writer = call.writer if call else self._writers.take(flow.metadata.get("label", ""))
                self._lose(flow, writer, fault)
                self._writers.release(writer)

    def _report(self, flow: http.HTTPFlow, fault: Exception) -> None:
        head = flow.metadata.get("head")
        self._diagnostics.fail(f"{_target(head) if head else 'a call'} was not recorded", fault)

    def _lose(self, flow: http.HTTPFlow, writer: Writer, fault: Exception) -> None:
        reason = f"it was not recorded, for an internal error: {type(fault).__name__}."
        head, error = flow.metadata.get("head"), Failure("omitted", reason)
        writer.lose(head and Exchange(head, None, error, writer.next_order(), datetime.now(UTC)))

    def _received(self, call: _Call, data: bytes, length: str | None) -> None:
        call.size += len(data)
        call.chunks.append(Chunk(data, call.elapsed_ms()))
        if call.size > BODY_BYTES:
            call.chunks.clear()
            self._end(call.flow, Failure("omitted", f"its response's {_TOO_LARGE}"))
        elif str(call.size) == length:
            # Written before the agent gets the last byte, so a crash cannot lose a finished call.
            self._end(call.flow)

    def _drop(self, call: _Call) -> None:
        del self._open[call.flow.id]
        self._writers.release(call.writer)

    def _end(self, flow: http.HTTPFlow, error: Failure | None = None) -> None:
        call = self._open.pop(flow.id, None)
        if call is None:
            return
        call.latency_ms = call.elapsed_ms()
        slow = call.size + len(flow.request.raw_content or b"") > _SLOW_BYTES
        # Calls behind a slow call are queued too, or they would block on the writer.
        if slow or (self._queued and not self._queued.done()):
            self._queued = self._background.submit(self._write, call, error)
        else:
            self._write(call, error)

    def _write(self, call: _Call, error: Failure | None) -> None:
        try:
            written = call.writer.add(self._exchange(call, error))
            if written.error and written.error.kind != "abandoned":
                self._diagnostics.warn(f"{_target(call.head)}: {written.error.message}")
        except Exception as fault:
            self._report(call.flow, fault)
            self._lose(call.flow, call.writer, fault)
        finally:
            self._writers.release(call.writer)
            if call.flow.response:
                # A flow is a reference cycle, and would keep the body until garbage collection.
                call.flow.request.raw_content = b""

    def _exchange(self, call: _Call, error: Failure | None) -> Exchange:
        sent, received = call.flow.request, call.flow.response
        url, headers = call.head.url, call.head.headers + headers_of(sent.trailers)
        request, head = call.head, None
        try:
            if sent.raw_content is None:
                raise LimitError(f"its request's {_TOO_LARGE.removesuffix('.')}")
            request = call.writer.request(sent.method, url, headers, sent.raw_content)
        except LimitError as limit:
            error = Failure("omitted", f"{limit}.")
        if received and not (error and error.kind == "omitted"):
            fields, trailers = headers_of(received.headers), headers_of(received.trailers)
            head = Response(received.status_code, received.reason, fields, trailers=trailers)
        response, error = assemble(sent.method, head, call.chunks, error)
        latency_ms = call.elapsed_ms() if call.latency_ms is None else call.latency_ms
        messages = tuple(call.messages)
        return Exchange(
            request, response, error, call.order, call.started, latency_ms, messages, call.caller
        )


def _target(head: Request) -> str:
    """Leaves out the user, the path and the query, which may hold a secret."""
    return f"{head.method} {urlsplit(head.url).netloc.rpartition('@')[2]}"


def url_of(request: http.Request) -> str:
    """The URL in ASCII, as the replay server reads it. mitmproxy's `url` decodes IDN hosts."""
    host = request.host.encode("idna").decode()
    authority = hostport(request.scheme, f"[{host}]" if ":" in host else host, request.port)
    path = quote(request.data.path, safe=string.punctuation)
    return f"{request.scheme}://{authority}{'' if path == '*' else path}"


def headers_of(headers: http.Headers | None) -> Headers:
    fields = headers.fields if headers else ()
    return tuple((k.decode(errors="replace"), v.decode(errors="replace")) for k, v in fields)
