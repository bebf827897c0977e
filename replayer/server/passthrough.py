"""The part of a replay's traffic that the cassette does not answer, and the account of it."""

import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Protocol
from urllib.parse import urlsplit

import h11

from retape.cassettes.diagnostics import Diagnostics
from retape.cassettes.model import Exchange, Headers, Json, Request
from retape.cassettes.settings import Network
from retape.replayer.net import telemetry
from retape.replayer.net.routes import Address, Holder, Route, Routes, address
from retape.replayer.report import Report
from retape.replayer.server.connection import ClientConnection

_MOST_NOTES = 10


class Carrier(Protocol):
    """What can dial out. Each method raises OSError if the far end cannot be reached."""

    def carry(self, client: socket.socket, target: Address, own: bool) -> None: ...

    def forward(self, wire: ClientConnection, head: h11.Request, url: str, own: bool) -> bool: ...


class Passthrough:
    def __init__(
        self,
        network: Network,
        recorded: Iterable[Exchange],
        holder: Callable[[int], Holder],
        carrier: Callable[[], Carrier],
        diagnostics: Diagnostics,
        isolated: bool = False,
    ) -> None:
        """`carrier` is called when it is first needed. If `isolated`, nothing passes through."""
        self.routes = Routes(network, self._holder)
        self._diagnostics = diagnostics
        self._ask = holder
        self._load = carrier
        self._isolated = isolated
        self._lock = threading.Lock()
        self._sent: Counter[tuple[str, str]] = Counter()
        self._held: list[tuple[Address, Callable[[], object]]] = []
        self._answered: dict[int, bool] = {}
        self._receipts: dict[tuple[str, str], Exchange] = {}
        for exchange in recorded:
            if exchange.response and not exchange.error:
                self._receipts.setdefault((exchange.request.method, exchange.request.url), exchange)
            if (target := address(exchange.request.url)).loopback:
                answered = exchange.response is not None
                self._answered[target.port] = answered or self._answered.get(target.port, False)

    def _holder(self, port: int) -> Holder:
        """A port that answered in the recording is the cassette's, whoever has it now."""
        holder = "other" if self._answered.get(port) else self._ask(port)
        return "other" if holder == "nobody" and port in self._answered else holder

    @cached_property
    def _carrier(self) -> Carrier:
        return self._load()

    def carry(self, route: Route, client: socket.socket, target: Address) -> None:
        if self._admits(route, target, "CONNECT", str(target)):
            self._attempt(route, target, partial(self._carrier.carry, client, target))
        else:
            client.sendall(b"HTTP/1.1 403 Isolated by retape\r\nContent-Length: 0\r\n\r\n")

    def forward(self, route: Route, wire: ClientConnection, head: h11.Request, url: str) -> bool:
        """Returns whether the client's connection lives on."""
        target, parts = address(url), urlsplit(url)
        shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        if not self._admits(route, target, head.method.decode(), shown):
            return False
        return self._attempt(route, target, partial(self._carrier.forward, wire, head, url))

    def receipt(self, method: str, url: str, headers: Headers) -> Exchange:
        """The answer for an ignored call. An imported cassette may hold the real one."""
        self._diagnostics.debug(f"{method} {url.partition('?')[0]}: ignore, not compared")
        made_up = Exchange(Request(method, url), telemetry.receipt(url, headers))
        return self._receipts.get((method, url), made_up)

    def hold(self, target: Address, miss: Callable[[], object]) -> bool:
        """Puts `miss` off if `target` may be a server that the agent is still starting."""
        if holding := self.routes.may_come_to_own(target):
            self._held.append((target, miss))
        return holding

    def settle(self) -> None:
        """Counts the calls held for ports that never became the agent's as the misses they are."""
        held, self._held = self._held, []
        for target, miss in held:
            if not self.routes.has_owned(target):
                miss()

    def account(self, report: Report, redact: Callable[[str], str]) -> None:
        with self._lock:
            sent = [(method, redact(url), n) for (method, url), n in sorted(self._sent.items())]
        if not sent:
            return
        rows: list[Json] = [{"method": m, "url": url, "count": n} for m, url, n in sent]
        report.extra["passthrough"] = rows
        for method, url, n in sent[:_MOST_NOTES]:
            report.notes.append(f"passed through, live: {method} {url}" + f" ({n} times)" * (n > 1))
        if len(sent) > _MOST_NOTES:
            report.notes.append(f"… and {len(sent) - _MOST_NOTES:,} more passed through")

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
