"""Lets an httpx client load its CA certificates once, as it does without retape.

httpx makes a transport for each proxy variable, and each loads the public roots again, which takes
longer than many replayed calls. The transports for retape's proxy share the client's own context.
"""

from __future__ import annotations

from .http_clients import proxy_address
from .imports import on_import

TYPE_CHECKING = False  # Importing `typing` would slow every Python process of the agent.
if TYPE_CHECKING:
    from typing import Any


def _share_context(client_class: Any) -> None:
    original = client_class._init_proxy_transport

    def init_proxy_transport(self: Any, proxy: Any, *args: Any, **options: Any) -> Any:
        is_default = options.get("verify") is True and not options.get("cert")
        if is_default and (proxy.url.host, proxy.url.port) == proxy_address():
            pool = getattr(getattr(self, "_transport", None), "_pool", None)
            options["verify"] = getattr(pool, "_ssl_context", None) or True
        return original(self, proxy, *args, **options)

    client_class._init_proxy_transport = init_proxy_transport


def _httpx(module: Any) -> None:
    _share_context(module.Client)
    _share_context(module.AsyncClient)


def install() -> None:
    for name in ("httpx._client", "httpx2._client"):
        on_import(name, _httpx, "its clients start more slowly.")
