"""Access control for `retape serve`: checks a request's token, and finds its run and its service.

This module touches no socket, so recording and replay can share it.
"""

import base64
import hmac
import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from retape.cassettes.errors import RetapeError
from retape.cassettes.model import Chunk, Headers, Response, header, without
from retape.replayer.net.routes import address
from retape.startup import lazy_pattern

NO_LABEL = "retape"
"""The proxy user name that names no run. Some clients send no password without a name."""

_RETAPE_HEADERS = frozenset({"x-retape-run", "x-retape-token", "proxy-authorization"})
_URL_IN_PATH = lazy_pattern(r"/+(https?)(?::|%3A)(?:/|%2F)+([^/?]*)(.*)", re.IGNORECASE)
_PLAIN_URL = lazy_pattern(r"(https?)://([\w.-]+|\[[0-9a-f:.]+\])(?::(\d{1,5}))?([/?][!-~]*)?", re.I)
_NO_TOKEN = (
    "its token is missing or wrong. Give it as the proxy password, or in a base URL as the "
    "first part of the path or the header X-Retape-Token."
)


class RefusedError(Exception):
    """A request was refused. The message quotes nothing from the request."""

    def __init__(self, status: int, reason: str, miss: str = "") -> None:
        super().__init__(f"a request was refused: {reason}")
        self.status = status
        self.miss = miss
        """The request's path, if the client is authorised but the path identifies no service."""

    @property
    def response(self) -> Response:
        headers: Headers = (("Content-Type", "text/plain"),)
        if self.status == 407:
            headers += (("Proxy-Authenticate", 'Basic realm="retape"'),)
        return Response(self.status, "", headers, (Chunk(f"retape: {self}\n".encode()),))


class Admitted(NamedTuple):
    url: str
    """The URL at the real service."""
    headers: Headers
    """The request's headers, without those meant for retape."""
    label: str


def is_loopback(host: str) -> bool:
    """False for 0.0.0.0 and IPv4-mapped addresses, to which a browser sends no Sec-Fetch-Site."""
    try:
        return host in ("localhost", "::1") or ipaddress.IPv4Address(host).is_loopback
    except ValueError:
        return False


def upstream_url(text: str) -> str:
    url = _normalized(text)
    if not url or "?" in url or "#" in url:
        raise RetapeError(
            "--upstream should be an http:// or https:// URL with no user or query, like "
            "https://api.example.com."
        )
    return url.rstrip("/")


class AccessRules(NamedTuple):
    url: str
    """retape's own URL."""
    token: str = ""
    upstream: str = ""
    """The service to which a request with a bare path goes."""


class AccessControl:
    def __init__(self, rules: AccessRules, recorded: Iterable[str] = ()) -> None:
        """With no upstream, the `recorded` URLs tell which service a bare path is for."""
        self._own = address(rules.url)
        self._token = rules.token
        self._upstream = rules.upstream
        self._origins: dict[str, set[str]] = defaultdict(set)
        for parts in map(urlsplit, filter(None, map(_normalized, recorded))):
            self._origins[parts.path].add(f"{parts.scheme}://{parts.netloc}")

    def connect(self, headers: Headers) -> str:
        """Returns the run label of a forward-proxy request or a tunnel. Raises RefusedError."""
        user, password = _credentials(headers)
        if not self._token_matches(password):
            raise RefusedError(407, _NO_TOKEN)
        return header(headers, "x-retape-run") or user

    def admit(self, target: str, headers: Headers, tunnel: str | None = None) -> Admitted:
        """Checks a request. `target` is a URL, or a path if retape is the client's base URL.

        `tunnel` is the run label of the request's tunnel, if any. Raises RefusedError.
        """
        kept = without(headers, _RETAPE_HEADERS)
        label = header(headers, "x-retape-run")
        if target.startswith("/"):
            self._refuse_web_pages(headers)
            path, admitted = target, self._token_matches(header(headers, "x-retape-token"))
        else:
            inherited = self.connect(headers) if tunnel is None else tunnel
            label = label or inherited
            if not self._is_own(target):
                return Admitted(target, kept, label)
            # The client uses retape both as its proxy and as its base URL.
            self._refuse_web_pages(headers)
            path, admitted = "/" + target.partition("//")[2].partition("/")[2], True
        first = re.split(r"[/?]", path[1:], maxsplit=1)[0]
        if self._token and self._token_matches(unquote(first)):
            path = "/" + path[1 + len(first) :].removeprefix("/")
        elif not admitted:
            raise RefusedError(401, _NO_TOKEN)
        url = _normalized(self._destination(path))
        if not url or self._is_own(url):
            raise RefusedError(400, "its path does not hold the URL of another HTTP service.")
        host = ("Host", urlsplit(url).netloc)
        return Admitted(url, (host, *without(kept, frozenset({"host"}))), label)

    def _token_matches(self, given: str) -> bool:
        return not self._token or hmac.compare_digest(
            given.encode(errors="replace"), self._token.encode()
        )

    def _is_own(self, url: str) -> bool:
        target = address(url)
        return target == self._own or (target.loopback and target.port == self._own.port)

    def _refuse_web_pages(self, headers: Headers) -> None:
        if any(name.lower() in ("origin", "sec-fetch-site") for name, _ in headers):
            raise RefusedError(403, "it has an Origin or Sec-Fetch-Site, as a web page's does.")
        # A web page whose own host name resolves to loopback sends neither header.
        if not (self._token or is_loopback(address(f"//{header(headers, 'host')}").host)):
            raise RefusedError(403, "its Host is not loopback. Use 127.0.0.1, or set a token.")

    def _destination(self, path: str) -> str:
        if match := _URL_IN_PATH.fullmatch(path):
            return f"{match[1]}://{unquote(match[2])}{match[3]}"
        if self._upstream:
            return self._upstream + path
        # A changed path in a cassette of one service is best explained as a miss at that service.
        origins = self._origins.get(path.partition("?")[0]) or set().union(*self._origins.values())
        if len(origins) == 1:
            return min(origins) + path
        raise RefusedError(
            400,
            "its path does not tell which service is meant. Put the service's URL in the base "
            "URL, or start retape with --upstream URL.",
            miss=path,
        )


def _credentials(headers: Headers) -> tuple[str, str]:
    scheme, _, encoded = header(headers, "proxy-authorization").partition(" ")
    try:
        pair = base64.b64decode(encoded) if scheme.lower() == "basic" else b""
    except ValueError:
        pair = b""
    user, _, password = pair.decode(errors="replace").rpartition(":")
    return "" if user == NO_LABEL else user, password


def _normalized(url: str) -> str:
    """`url` as the forward proxy would record it; empty if it is not a plain HTTP URL."""
    match = _PLAIN_URL.fullmatch(url) if url.isascii() else None
    if not match or not address(url).host:
        return ""
    scheme, port, rest = match[1].lower(), int(match[3] or 0), match[4] or ""
    shown = "" if port in (0, 443 if scheme == "https" else 80) else f":{port}"
    return f"{scheme}://{match[2].lower()}{shown}/{rest.removeprefix('/')}"
