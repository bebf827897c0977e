"""Wraps vcrpy's matchers to tolerate a cassette's placeholders and re-serialised JSON."""

import functools
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from retape.cassettes import placeholders
from retape.cassettes.errors import LimitError
from retape.cassettes.formats import vcr_messages
from retape.cassettes.http.pieces import Parser
from retape.cassettes.model import FORM, Json, Request, media_type

type Matcher = Callable[[Any, Any], Any]

# What a placeholder may stand for inside longer text: a PEM block, or one token.
_SECRET = r"(?:-----BEGIN.+?-----END[A-Z ]*-----|[^\s&]+)"


def request(sent: Any) -> Request:
    """vcrpy's request as a cassette would hold it, before redaction. Raises ValueError."""
    body = sent.body
    if hasattr(body, "read"):
        body = body.read()
    elif hasattr(body, "__next__"):
        body = b"".join(part.encode() if isinstance(part, str) else bytes(part) for part in body)
    elif isinstance(body, bytearray | memoryview):
        body = bytes(body)
    message = {"method": sent.method, "uri": sent.uri, "headers": dict(sent.headers), "body": body}
    return vcr_messages.request(Parser(), message)


def _body(sent: Any) -> Json:
    stored = request(sent)
    if not isinstance(stored.body, bytes):
        return stored.body
    text = stored.body.decode("latin-1")
    if media_type(stored.headers) == FORM:
        return sorted(parse_qsl(text, keep_blank_values=True, encoding="latin-1"))
    return text


def _url(sent: Any) -> Json:
    bare = {"method": sent.method, "uri": sent.uri}
    path, _, query = vcr_messages.request(Parser(), bare).url.partition("?")
    return [path.split("/"), query]


COMPARED_PARTS: dict[str, Callable[[Any], Json]] = {
    "uri": _url,
    "url": _url,
    "path": lambda sent: sent.path.split("/"),
    "query": lambda sent: sent.query,
    "headers": lambda sent: {name.lower(): value for name, value in request(sent).headers},
    "body": _body,
    "raw_body": _body,
}
"""For each of vcrpy's matchers, by name, the part of a request that the matcher compares."""


def lenient(name: str, strict: Matcher) -> Matcher:
    """Wraps `strict` to also accept a request that equals the recorded one once it is stored."""

    def matches(live: Any, recorded: Any) -> bool:
        with suppress(ValueError, LimitError):
            return _matches(COMPARED_PARTS[name](live), COMPARED_PARTS[name](recorded))
        return False

    @functools.wraps(strict)
    def matcher(live: Any, recorded: Any) -> Any:
        return matches(live, recorded) or strict(live, recorded)

    return matcher


def _matches(live: Json, recorded: Json) -> bool:
    """Whether the values are equal, with each placeholder in `recorded` matching any secret."""
    if isinstance(recorded, dict):
        same_keys = isinstance(live, dict) and live.keys() == recorded.keys()
        return same_keys and all(_matches(live[key], value) for key, value in recorded.items())
    if isinstance(recorded, list | tuple):
        same_length = isinstance(live, list | tuple) and len(live) == len(recorded)
        return same_length and all(map(_matches, live, recorded))
    if live == recorded or not isinstance(recorded, str) or placeholders.MARK not in recorded:
        return bool(live == recorded)
    if type(live) not in (str, int, float):
        return False
    # A placeholder that a replayed response gave to the client must come back unchanged.
    issued = set(placeholders.ANY.findall(str(live))) - set(
        placeholders.SUPPLIED.findall(str(live))
    )
    if not all(placeholder in recorded for placeholder in issued):
        return False
    literals = placeholders.ANY.split(recorded)
    pattern = _SECRET.join(map(re.escape, literals))
    return literals == ["", ""] or bool(re.fullmatch(pattern, str(live), re.DOTALL))
