"""Detects, from a client's first bytes, a protocol that cannot be recorded."""

import re

from retape.replayer.net import client_hello
from retape.replayer.net.routes import Address
from retape.startup import lazy_pattern

TLS_HANDSHAKE = b"\x16"
BAD_REQUEST = "a request was cut off or is not HTTP/1.1, and got no answer."

# The names of protocols, as `warning` prints them.
_HTTP2 = "gRPC or HTTP/2 alone"
SERVER_FIRST = "a protocol in which the server speaks first, such as SMTP"
_OTHER = "a protocol other than HTTP"
# Matches an HTTP/1 request line, or the start of one whose end has not arrived yet.
_REQUEST_LINE = lazy_pattern(
    rb"[\r\n]*[\w-]*( [^\r\n]*)?|[\r\n]*[\w-]+ [^\r\n]+ HTTP/1\.\d\r?(\n.*)?", re.S
)


def unsupported(first_bytes: bytes) -> str | None:
    """The unsupported protocol's name; None if the bytes may be HTTP/1, with or without TLS."""
    if first_bytes.startswith(TLS_HANDSHAKE):
        offered = client_hello.alpn_protocols(first_bytes)
        if not offered or any(name.startswith(b"http/1") for name in offered):
            return None
        return _HTTP2 if b"h2" in offered else _OTHER
    if first_bytes.startswith(b"PRI * HTTP/2"):
        return _HTTP2
    return None if _REQUEST_LINE.fullmatch(first_bytes) else _OTHER


def not_a_response(first_bytes: bytes) -> str | None:
    """What an origin sent in place of an HTTP/1 response; None if the bytes may start one."""
    if b"HTTP/".startswith(first_bytes[:5]):
        return None
    if first_bytes[:2] in (b"\x15\x03", b"\x16\x03"):
        return "the origin answered plain HTTP with TLS. Use https://"
    if first_bytes[:1] == b"\0" and first_bytes[3:4] in (b"\x04", b"\x07"):  # SETTINGS or GOAWAY.
        return "the origin speaks HTTP/2 alone, which retape cannot record"
    return f"the origin's answer is not HTTP: it starts with {first_bytes[:8]!r}"


def upgraded(protocol: str) -> str:
    return (
        f"the connection was upgraded to {protocol[:40]!r}, and retape records no upgrade but "
        "WebSocket. Add the host to passthrough under [network]."
    )


def warning(target: Address, protocol: str, replaying: bool) -> str:
    outcome = "was refused" if replaying else "went through unrecorded, and a replay will refuse it"
    return (
        f"{target} was spoken to in {protocol}, which retape cannot record. The connection "
        f'{outcome}. Use the client\'s HTTP transport, or add "{target}" to passthrough '
        "under [network]."
    )
