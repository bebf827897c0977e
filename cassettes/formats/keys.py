"""Infers which key variables an agent had, since no other format names them."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from retape.cassettes import placeholders
from retape.cassettes.model import Exchange

# The makers' SDKs do not start without these.
_BY_HOST = {
    "api.anthropic.com": "ANTHROPIC_API_KEY",
    "api.openai.com": "OPENAI_API_KEY",
    "generativelanguage.googleapis.com": "GEMINI_API_KEY",
}


def variables(exchanges: Iterable[Exchange]) -> tuple[str, ...]:
    names = set()
    for request in (exchange.request for exchange in exchanges):
        names.add(_BY_HOST.get(urlsplit(request.url).hostname or "", ""))
        # In our own exports, a placeholder that is not named for its header is for a variable.
        for header, value in request.headers:
            found = set(placeholders.SUPPLIED.findall(value)) - {placeholders.supplied(header)}
            names |= {text.removeprefix(placeholders.MARK).strip("_") for text in found}
    return tuple(sorted(names - {""}))
