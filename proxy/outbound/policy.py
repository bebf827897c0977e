"""The user's own proxy, which whatever leaves retape goes through."""

import base64
from collections.abc import Mapping
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from retape.cassettes.errors import RetapeError


class OutboundPolicy:
    def __init__(self, environ: Mapping[str, str]) -> None:
        def variable(name: str) -> str:
            return environ.get(name) or environ.get(name.upper()) or ""

        self._bypass = {"no": variable("no_proxy")}
        self.proxies = {
            scheme: _parse(value)
            for scheme in ("http", "https")
            if (value := variable(f"{scheme}_proxy") or variable("all_proxy"))
        }

    def proxy(self, scheme: str, host: str, port: int) -> SplitResult | None:
        proxy, bare = self.proxies.get(scheme), host.strip("[]")
        spellings = f"{bare}:{port}", f"[{bare}]:{port}", bare
        if proxy and any(proxy_bypass_environment(name, self._bypass) for name in spellings):
            return None
        return proxy


def location(proxy: SplitResult) -> tuple[str, int]:
    return proxy.hostname or "", proxy.port or (443 if proxy.scheme == "https" else 80)


def credentials(proxy: SplitResult) -> list[tuple[bytes, bytes]]:
    """The header that signs in to `proxy`, if it needs one."""
    if not proxy.username:
        return []
    pair = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair))]


def _parse(value: str) -> SplitResult:
    try:
        proxy = urlsplit(value if "://" in value else f"http://{value}")
        if proxy.scheme in ("http", "https") and proxy.hostname and proxy.port != 0:
            return proxy
    except ValueError:
        pass
    raise RetapeError(
        "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http:// or https:// URL, and retape can "
        "chain to no other kind. Correct it or unset it."
    )
