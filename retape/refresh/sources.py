"""Where new answers come from: the real services, or a file of newer traffic."""

import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path

import attrs

from retape import config, startup
from retape.cassettes import jsons, placeholders
from retape.cassettes.errors import LimitError
from retape.cassettes.http import intake, jsonrpc, mcp
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.model import Exchange, Request, Response, header, without
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Settings
from retape.proxy.outbound.client import Client, OutboundError
from retape.proxy.outbound.policy import OutboundPolicy
from retape.refresh import values
from retape.refresh.credentials import Host
from retape.refresh.plan import Failed, Skipped

SESSION = "mcp-session-id"

_TRIES = 3
_LONGEST_WAIT_S = 60
# `host` and `x-forwarded-host` could send a request and its credential to an unchecked host.
_NOT_SENT = frozenset(
    {"host", "x-forwarded-host", "accept-encoding", "connection", "content-length", "expect"}
    | {"proxy-authorization", "transfer-encoding"}
)


class Services:
    """The real services. Thread-safe."""

    def __init__(self, environ: Mapping[str, str], timeout_s: float) -> None:
        certificates = config.client_certificates()
        self._client = Client(OutboundPolicy(environ, certificates=certificates))
        # Plain HTTP to this machine may hold a credential, which must not reach a proxy.
        self._direct = Client(
            OutboundPolicy({**environ, "no_proxy": "*"}, certificates=certificates)
        )
        self._timeout_s = timeout_s
        self._not_before: dict[Host, float] = defaultdict(float)
        self._failures_in_a_row: Counter[Host] = Counter()

    def gave_up_on(self, host: Host) -> bool:
        return self._failures_in_a_row[host] >= _TRIES

    def send(self, request: Request, repeatable: bool = True) -> Response:
        """Waits as long as Retry-After says, for every call to that host. Raises Failed."""
        host = Host.of(request.url)
        for _ in range(_TRIES):
            while (wait := self._not_before[host] - time.monotonic()) > 0:
                if wait > _LONGEST_WAIT_S:
                    raise Failed(f"{host} asks for a wait of more than {_LONGEST_WAIT_S} s")
                time.sleep(wait)
            response = self._send_once(request, host)
            wait = _retry_after(response)
            if math.isnan(wait):
                break
            self._not_before[host] = max(self._not_before[host], time.monotonic() + wait)
            if not (repeatable or response.status == 429):
                break
        return response

    def _send_once(self, request: Request, host: Host) -> Response:
        if self.gave_up_on(host):
            raise Failed(f"{host} has stopped answering")
        client = self._direct if host.scheme == "http" and host.is_loopback else self._client
        body = request.body
        try:
            raw = client.send(
                request.method,
                request.url,
                without(request.headers, _NOT_SENT),
                body if isinstance(body, bytes) else jsons.encode(body),
                timeout_s=self._timeout_s,
            )
            self._failures_in_a_row[host] = 0
            return intake.response(request.method, raw.status, raw.reason, raw.headers, raw.chunks)
        except (OutboundError, LimitError) as error:
            self._failures_in_a_row[host] += isinstance(error, OutboundError)
            raise Failed(str(error)) from None


def _retry_after(response: Response) -> float:
    """Seconds, or NaN when the response asks for no wait."""
    text = header(response.headers, "retry-after")
    if response.status in (429, 503):
        with suppress(ValueError):
            return float(text)
        with suppress(ValueError, OverflowError):
            return parsedate_to_datetime(text).timestamp() - time.time()
    return math.nan


class McpSessions:
    """Opens a fresh session for each recorded one, as the recording opened it. Thread-safe."""

    def __init__(self, exchanges: Sequence[Exchange], send: Callable[[Request], Response]) -> None:
        self._send = send
        self._lock = threading.Lock()
        self._new_session_ids: dict[tuple[str, str], str] = {}
        self._initialize_requests = {
            (e.request.url, header(e.response.headers, SESSION)): e.request
            for e in exchanges
            if e.response and mcp.method(e.request.body) == "initialize"
        }

    def joined(self, request: Request) -> Request:
        """`request` in the fresh session that replaces its recorded one."""
        key = request.url, header(request.headers, SESSION)
        if not key[1]:
            return request
        if key not in self._initialize_requests:
            raise Skipped("the cassette does not hold the start of its MCP session")
        with self._lock:
            if key not in self._new_session_ids:
                opened = self._send(self._initialize_requests[key])
                if opened.status >= 300:
                    raise Failed(f"a new MCP session was refused with status {opened.status}")
                session = header(opened.headers, SESSION)
                ready = {"jsonrpc": "2.0", "method": "notifications/initialized"}
                self._send(attrs.evolve(_in_session(request, session), body=ready))
                self._new_session_ids[key] = session
        return _in_session(request, self._new_session_ids[key])


def _in_session(request: Request, session: str) -> Request:
    others = without(request.headers, frozenset({SESSION}))
    return attrs.evolve(request, headers=(*others, *[(SESSION, session)] * bool(session)))


class Traffic:
    """The exchanges of a file, redacted, by canonical request."""

    def __init__(self, path: Path, settings: Settings, environ: Mapping[str, str]) -> None:
        self.path = path
        self._canonicalizer = Canonicalizer(settings.match)
        redactor = Redactor(settings.redact, environ)
        exchanges = [redactor.exchange(exchange) for exchange in startup.readers.exchanges(path)]
        if redactor.settle(exchanges):
            exchanges = [redactor.exchange(exchange) for exchange in exchanges]
        self._by_key: dict[tuple[str, str], list[Exchange]] = defaultdict(list)
        for exchange in exchanges:
            self._by_key[self.key(exchange.request)].append(exchange)

    def key(self, request: Request) -> tuple[str, str]:
        """Two recordings number their tokens differently, so tokens count only by their place."""
        unnumbered = placeholders.supplied("secret")
        masked = values.with_text(request, lambda _, text: placeholders.ANY.sub(unnumbered, text))
        return self._canonicalizer.call(masked).key

    def times(self, request: Request) -> int:
        """How often the file holds the request."""
        return len(self._by_key.get(self.key(request), ()))

    def answer(self, request: Request, turn: int | None) -> Response:
        """The answer to repeat number `turn` of the request or, for None, the latest good one."""
        found = self._by_key.get(self.key(request))
        if not found:
            raise Skipped(f"{self.path} holds no such request")
        answered = [e for e in (found if turn is None else found[turn : turn + 1]) if not e.error]
        good = [e for e in answered if e.response and not e.response.is_passing_trouble]
        if not answered:
            raise Failed(f"it got no whole answer in {self.path}")
        return _with_request_id((good or answered)[-1], request)


def _with_request_id(exchange: Exchange, request: Request) -> Response:
    """The response, with the JSON-RPC id of `request` if it has one."""
    response = exchange.response
    assert response
    in_file, in_cassette = exchange.request.body, request.body
    if not (
        isinstance(in_file, dict) and isinstance(in_cassette, dict) and jsonrpc.is_call(in_cassette)
    ):
        return response
    if in_file.get("id") == in_cassette.get("id"):
        return response
    parts = []
    for chunk in response.chunks:
        message = mcp.carried(chunk) if response.streamed else mcp.messages(exchange)[0]
        data = chunk.data
        if jsonrpc.is_reply(message):
            data = jsons.encode(message | {"id": in_cassette.get("id")})
            data = mcp.event(data).data if response.streamed else data
        parts.append(data)
    return intake.rewritten(response, parts)
