"""Forwards or stubs the replay traffic that the cassette does not answer, and reports it."""

import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Protocol
from urllib.parse import urlsplit

import h11

from retape import startup
from retape.cassettes.diagnostics import Diagnostics
from retape.cassettes.model import Exchange, Headers, Json, Request
from retape.cassettes.settings import Network, Rule
from retape.replayer.net import telemetry
from retape.replayer.net.routes import Address, PortOwner, Route, Routes, address
from retape.replayer.noise.rules import Scope, spans
from retape.replayer.server.connection import ClientConnection

_MAX_NOTES = 10


class Forwarder(Protocol):
    """Makes outbound connections. Each method raises OSError if the far end cannot be reached."""

    def forward_tunnel(self, client: socket.socket, target: Address, own: bool) -> None: ...

    def forward(self, client: ClientConnection, head: h11.Request, url: str, own: bool) -> bool: ...


class Passthrough:
    def __init__(
        self,
        network: Network,
        recorded: Iterable[Exchange],
        holder: Callable[[int], PortOwner],
        forwarder: Callable[[], Forwarder],
        diagnostics: Diagnostics,
        isolated: bool = False,
        rules: Sequence[Rule] = (),
    ) -> None:
        """`forwarder` is called on first use. If `isolated`, nothing passes through."""
        self.routes = Routes(network, self._holder)
        self._diagnostics = diagnostics
        self._find_holder = holder
        self._load_forwarder = forwarder
        self._isolated = isolated
        self._lock = threading.Lock()
        self._sent: Counter[tuple[str, str]] = Counter()
        self._deferred: list[tuple[Address, Callable[[], object]]] = []
        self._answered: dict[int, bool] = {}
        """For each loopback port in the recording, whether any call to it got a response."""
        self._rules = [rule for rule in rules if rule.pattern and not rule.path]
        self._movable = set[tuple[str, str, str]]()
        """The recorded loopback calls whose port does not count, by `_without_port`."""
        self._recorded: dict[tuple[str, str], Exchange] = {}
        for exchange in recorded:
            if exchange.response and not exchange.error:
                self._recorded.setdefault((exchange.request.method, exchange.request.url), exchange)
            if (target := address(exchange.request.url)).loopback:
                answered = exchange.response is not None
                self._answered[target.port] = answered or self._answered.get(target.port, False)
                if answered and self._rule_covers_port(exchange.request):
                    self._movable.add(_without_port(exchange.request))

    def _rule_covers_port(self, request: Request) -> bool:
        target = address(request.url)
        origin = f"{request.method} {target}"
        name, port_start = origin + urlsplit(request.url).path, origin.rindex(":") + 1
        return any(
            start < len(origin) and end > port_start
            for rule in self._rules
            if Scope({name}, str(target)).admits(rule)
            for start, end in spans(rule.pattern or "", name)
        )

    def _holder(self, port: int) -> PortOwner:
        """A port that answered in the recording is replayed, whoever listens on it now."""
        holder = "other" if self._answered.get(port) else self._find_holder(port)
        return "other" if holder == "nobody" and port in self._answered else holder

    @cached_property
    def _forwarder(self) -> Forwarder:
        return self._load_forwarder()

    def forward_tunnel(self, route: Route, client: socket.socket, target: Address) -> None:
        if self._admits(route, target, "CONNECT", str(target)):
            self._attempt(route, target, partial(self._forwarder.forward_tunnel, client, target))
        else:
            client.sendall(b"HTTP/1.1 403 Isolated by retape\r\nContent-Length: 0\r\n\r\n")

    def forward(self, route: Route, client: ClientConnection, head: h11.Request, url: str) -> bool:
        """Returns whether the client's connection stays open."""
        target, parts = address(url), urlsplit(url)
        shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        if not self._admits(route, target, head.method.decode(), shown):
            return False
        return self._attempt(route, target, partial(self._forwarder.forward, client, head, url))

    def stub(self, method: str, url: str, headers: Headers) -> Exchange:
        """The answer for an ignored call. An imported cassette may have the real answer."""
        self._diagnostics.debug(f"{method} {url.partition('?')[0]}: ignore, not compared")
        stub = Exchange(Request(method, url), telemetry.stub_response(url, headers))
        return self._recorded.get((method, url), stub)

    def defer_miss(
        self, target: Address, miss: Callable[[], object], request: Request | None = None
    ) -> bool:
        """Defers `miss` and returns True if the agent may still be starting `target`'s server.

        A request is not deferred if it is for a recorded server whose port does not count.
        """
        if request and target.loopback and _without_port(request) in self._movable:
            return False
        if deferring := self.routes.may_be_starting(target):
            self._deferred.append((target, miss))
        return deferring

    def count_deferred_misses(self) -> None:
        """Counts each deferred miss, unless the agent has since listened on its port."""
        deferred, self._deferred = self._deferred, []
        for target, miss in deferred:
            if not self.routes.has_owned(target):
                miss()

    def add_to_report(self, report: "startup.report.Report", redact: Callable[[str], str]) -> None:
        with self._lock:
            sent = [(method, redact(url), n) for (method, url), n in sorted(self._sent.items())]
        if not sent:
            return
        rows: list[Json] = [{"method": m, "url": url, "count": n} for m, url, n in sent]
        report.extra["passthrough"] = rows
        for method, url, n in sent[:_MAX_NOTES]:
            report.notes.append(f"passed through, live: {method} {url}" + f" ({n} times)" * (n > 1))
        if len(sent) > _MAX_NOTES:
            report.notes.append(f"… and {len(sent) - _MAX_NOTES:,} more passed through")

    def _admits(self, route: Route, target: Address, method: str, url: str) -> bool:
        self._diagnostics.debug(f"{method} {url}: {route}, not from the cassette")
        if route == "own":
            return True
        if self._isolated:
            self._diagnostics.warn(
                f"{target} is set to pass through, but was refused: with --isolate nothing but "
                "the replayer is reachable."
            )
            return False
        with self._lock:
            self._sent[method, url] += 1
        return True

    def _attempt(self, route: Route, target: Address, work: Callable[[bool], bool | None]) -> bool:
        try:
            return bool(work(route == "own"))
        except OSError as error:
            if route != "own":
                self._diagnostics.warn(
                    f"could not pass through to {target}: {error.strerror or error}."
                )
            return False


def _without_port(request: Request) -> tuple[str, str, str]:
    """The method, the host and the path's first segment. Later segments often hold ids."""
    segment = urlsplit(request.url).path.lstrip("/").partition("/")[0]
    return request.method, address(request.url).host, segment
