"""Reads from a reverse proxy's headers how the browser reached the collector.

Any client can send these headers. They grant nothing, and shape only the answer to that client.
"""

import re

from fastapi import Request

_PREFIX = re.compile(r"(/[\w~-][\w.~-]*)*", re.ASCII)


def prefix(request: Request) -> str:
    """The path that the proxy removed, such as `/retape`. Empty unless it is a plain path."""
    given = request.headers.get("x-forwarded-prefix", "").rstrip("/")
    return given if _PREFIX.fullmatch(given) else ""


def is_https(request: Request) -> bool:
    scheme = request.headers.get("x-forwarded-proto", request.scope["scheme"])
    return scheme.partition(",")[0].strip().lower() == "https"
