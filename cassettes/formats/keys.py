"""Infers an agent's API key variables, which HAR files and vcrpy cassettes do not name."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from retape.cassettes import placeholders
from retape.cassettes.model import Exchange

# Each provider's SDK refuses to start without its variable.
_BY_HOST = {
    "api.anthropic.com": "ANTHROPIC_API_KEY",
    "api.openai.com": "OPENAI_API_KEY",
    "generativelanguage.googleapis.com": "GEMINI_API_KEY",
}


def variables(exchanges: Iterable[Exchange]) -> tuple[str, ...]:
    names = set()
    for request in (exchange.request for exchange in exchanges):
        names.add(_BY_HOST.get(urlsplit(request.url).hostname or "", ""))
        # In retape's exports, a placeholder is named after either its header or a variable.
        for header, value in request.headers:
            found = set(placeholders.SUPPLIED.findall(value)) - {placeholders.supplied(header)}
            names |= {text.removeprefix(placeholders.MARK).strip("_") for text in found}
    return tuple(sorted(names - {""}))
