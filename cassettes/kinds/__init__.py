"""The kinds of exchange. A new kind is one file in this folder and one line in `KINDS`."""

from retape.cassettes.kinds import function, mcp, websocket
from retape.cassettes.kinds.base import ExchangeKind
from retape.cassettes.model import Exchange, Request

HTTP = ExchangeKind()

KINDS: tuple[ExchangeKind, ...] = (
    function.Function(),
    websocket.WebSocket(),
    mcp.McpOverStdio(),
    mcp.StdioLine(),
    mcp.Mcp(),
    HTTP,
)
"""An exchange belongs to the first kind that recognises it. HTTP recognises every exchange."""


def kind_of(subject: Exchange | Request) -> ExchangeKind:
    """A WebSocket handshake counts as plain HTTP until a response accepts it."""
    exchange = subject if isinstance(subject, Exchange) else Exchange(subject)
    return next(kind for kind in KINDS if kind.recognises(exchange))
