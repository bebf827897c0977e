"""Protects a server that has no token against DNS rebinding."""

from retape.replayer.net.access import is_loopback
from retape.replayer.net.routes import address


def is_loopback_host(header: str | None) -> bool:
    """Whether a Host header names loopback.

    A site that points its own name at 127.0.0.1 reaches the port, but the browser sends that name.
    """
    return header is not None and "@" not in header and is_loopback(address(f"//{header}").host)
