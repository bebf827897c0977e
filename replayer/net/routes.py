"""Chooses the route of a connection or a request, the same way when recording and replaying."""

import ipaddress
from collections.abc import Callable
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

import attrs

from retape.cassettes.errors import RetapeError
from retape.cassettes.http.intake import DEFAULT_PORTS
from retape.cassettes.model import Cassette, Headers
from retape.cassettes.settings import Network, matches_glob
from retape.replayer.net import telemetry
from retape.startup import lazy_pattern

type Route = Literal["cassette", "own", "passthrough", "ignore"]
type PortOwner = Literal["agent", "other", "nobody"]
"""Who listens on a loopback port."""

_ENTRY = lazy_pattern(r"(\[[0-9a-fA-F:.]+\]|[\w.*-]+)(?::([0-9*]+))?(/[^\s?#]*)?")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def loopback(self) -> bool:
        return _is_loopback(self.host)


@lru_cache(1024)
def _is_loopback(host: str) -> bool:
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
    return ip.is_loopback or ip.is_unspecified


@lru_cache(1024)
def address(url: str) -> Address:
    """The host and port of `url`. The host is empty if `url` is invalid."""
    try:
        parts = urlsplit(url)
        port = parts.port or DEFAULT_PORTS.get(parts.scheme, 0)
    except ValueError:
        return Address("", 0)
    return Address((parts.hostname or "").removesuffix("."), port)


class _Entry(NamedTuple):
    host: str
    port: str
    path: str

    def covers(self, target: Address, path: str | None) -> bool:
        """Whether the entry matches `path` at `target`; with no `path`, every request there."""
        if not (target.host and matches_glob(self.host, target.host)):
            return False
        if not matches_glob(self.port, str(target.port)):
            return False
        if not self.path:
            return True
        # The server would resolve "..", and so leave the folder that the entry names.
        if path is None or ".." in unquote(path).split("/"):
            return False
        return matches_glob(self.path, path) or matches_glob(f"{self.path}/*", path)


def _entries(key: str, texts: tuple[str, ...]) -> list[_Entry]:
    entries = []
    for text in texts:
        if not (match := _ENTRY.fullmatch(text)):
            raise RetapeError(
                f"{text!r} in the setting network.{key} should read host[:port][/path], with no "
                'scheme or query, like "db.example.com:8443".'
            )
        host, port, path = match.groups("")
        entries.append(_Entry(host.strip("[]").lower(), port or "*", path.rstrip("/")))
    return entries


class Routes:
    def __init__(
        self, network: Network, holder: Callable[[int], PortOwner] = lambda _: "other"
    ) -> None:
        self._passthrough = _entries("passthrough", network.passthrough)
        self._ignore = _entries("ignore", network.ignore)
        self._record = _entries("record", network.record)
        self._holder = holder
        self._own_ports: set[int] = set()

    def tunnel(self, target: Address) -> Route:
        """The route of a whole connection. With "cassette", each request is routed separately."""
        route = self._configured_route(target, None)
        if route == "ignore" and any(
            e._replace(path="").covers(target, None) for e in self._passthrough
        ):
            return "cassette"
        return route

    def request(self, method: str, url: str, headers: Headers) -> Route:
        target = address(url)
        path = urlsplit(url).path if target.host else ""
        route = self._configured_route(target, path)
        if route == "cassette" and telemetry.is_upload(method, target.host, path, headers):
            return route if any(e.covers(target, path) for e in self._record) else "ignore"
        return route

    def playable(self, cassette: Cassette) -> Cassette:
        """`cassette` without calls routed elsewhere, left by an import or by older settings."""
        kept = tuple(
            exchange
            for exchange in cassette.exchanges
            if self.request(exchange.request.method, exchange.request.url, exchange.request.headers)
            == "cassette"
        )
        return attrs.evolve(cassette, exchanges=kept)

    def owns(self, target: Address) -> bool:
        """Whether the agent listens at `target` now."""
        if not (target.loopback and self._holder(target.port) == "agent"):
            return False
        self._own_ports.add(target.port)
        return True

    def may_be_starting(self, target: Address) -> bool:
        """Whether a call may be the agent's poll of a server that it is still starting."""
        return target.loopback and self._holder(target.port) != "other"

    def has_owned(self, target: Address) -> bool:
        """Whether the agent was found listening at `target` at any time."""
        return target.loopback and target.port in self._own_ports

    def _configured_route(self, target: Address, path: str | None) -> Route:
        if self.owns(target):
            return "own"
        if any(entry.covers(target, path) for entry in self._passthrough):
            return "passthrough"
        if any(entry.covers(target, path) for entry in self._ignore):
            return "ignore"
        return "cassette"
