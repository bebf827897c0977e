"""Finds the known secrets that are still readable in exchanges that were redacted too early."""

from collections.abc import Iterable
from typing import NamedTuple

from retape.cassettes import jsons
from retape.cassettes.http import fragments
from retape.cassettes.http.pieces import Rewriter
from retape.cassettes.kinds import function
from retape.cassettes.model import Exchange, Response
from retape.cassettes.redaction.vault import Secret, Vault


class Occurrence(NamedTuple):
    issued: bool
    """Whether the secret is in a response."""
    in_function: bool


def first_occurrences(vault: Vault, exchanges: Iterable[Exchange]) -> dict[Secret, Occurrence]:
    first: dict[Secret, Occurrence] = {}
    in_function = False

    def note(data: bytes, issued: bool) -> list[fragments.Span]:
        for _, _, secret in vault.occurrences(data):
            first.setdefault(secret, Occurrence(issued, in_function))
        return []

    pieces = Rewriter(lambda _, piece: note(jsons.dumps(piece), False) or piece)
    for exchange in exchanges:
        request, response = exchange.request, exchange.response or Response(0)
        in_function = request.method == function.METHOD
        note(jsons.dumps([request.url, request.headers]), False)
        if isinstance(request.body, bytes):
            note(request.body, False)
        else:
            pieces(request.body)
        note(jsons.dumps([response.headers, exchange.error and exchange.error.message]), True)
        if response.trailers:
            note(jsons.dumps(response.trailers), True)
        fragments.replace([chunk.data for chunk in response.chunks], lambda data: note(data, True))
        for message in exchange.messages:
            note(message.data, message.sender == "server")
    return first
