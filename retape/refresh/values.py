"""Lists the values in a response by path, and replaces the values in a request."""

import re
from collections.abc import Callable, Iterator
from urllib.parse import quote, quote_plus, unquote, unquote_plus

import attrs

from retape.cassettes import jsons
from retape.cassettes.http import bodies, jsonrpc
from retape.cassettes.http.pieces import map_strings
from retape.cassettes.model import FORM, Body, Json, Request, Response, media_type

type Swap = Callable[[str, str], Json]
"""Takes a field's name and its value as text. Returns the new value, or None for no change."""

HEADER = "header:"
"""The first part of a header's path, which sets headers apart from the body's fields."""

_LINK = re.compile(r'<([^<>]*)>[^<>]*?rel="?([\w ]+)')
_PAIR = re.compile(r"(?<![^&])([^&=]*)=([^&]*)")
_URL = re.compile(r"([^/]*//[^/?#]*)?([^?]*)(\??)(.*)", re.DOTALL)
_WORD = re.compile(r"[\w+=-]{6,}")
_SWAPPABLE_HEADER = re.compile(r"(?i)if-.*|x-.*|.*cursor.*")


def by_path(response: Response | None) -> dict[jsons.Path, Json]:
    """Each header and each scalar of the body, by path. JSON inside strings is parsed too."""
    if response is None:
        return {}
    found = dict(_leaves(bodies.content(response), ()))
    for name, value in response.headers:
        name = name.lower()
        if name == "link":
            found |= {(HEADER, name, relation): url for url, relation in _LINK.findall(value)}
        elif name == "set-cookie":
            cookie, _, rest = value.partition("=")
            found[HEADER, name, cookie] = rest.partition(";")[0]
        else:
            found[HEADER, name] = value
    return found


def _leaves(value: Json, path: jsons.Path) -> Iterator[tuple[jsons.Path, Json]]:
    value = jsons.parsed(value) if isinstance(value, str) and len(path) < 32 else value
    if isinstance(value, dict):
        for key, child in value.items():
            if not ("jsonrpc" in value and key in ("id", "jsonrpc")):
                yield from _leaves(child, (*path, key))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from _leaves(child, (*path, index))
    else:
        yield path, value


def as_text(value: Json) -> str:
    """A string or number as text, and "" for any other value."""
    return str(value) if type(value) in (str, int, float) else ""


def swapped(request: Request, swap: Swap) -> Request:
    """`request` with `swap` applied to each value. Unchanged values keep their exact encoding."""
    headers = tuple(
        (name, as_text(swap(name, value)) or value if _SWAPPABLE_HEADER.fullmatch(name) else value)
        for name, value in request.headers
    )
    body: Json = request.body
    if jsonrpc.is_call(body):
        body = {k: _swap_json(k, v, swap) if k == "params" else v for k, v in body.items()}
    elif not isinstance(body, bytes):
        body = _swap_json("", body, swap)
    elif media_type(request.headers) == FORM:
        body = _rewrite_bytes(body, lambda text: _swap_query(text, swap))
    else:
        body = _rewrite_bytes(body, lambda text: _swap_words(text, swap))
    return Request(request.method, _swap_url(request.url, swap), headers, body)


def with_text(request: Request, rewrite: Callable[[str, str], str]) -> Request:
    """`request` with `rewrite(place, text)` for its URL, its headers and the text of its body.

    The place is "url" where text is percent-encoded, and else "header" or "body".
    """
    body: Body = request.body
    place = "url" if media_type(request.headers) == FORM else "body"
    if isinstance(body, bytes):
        body = _rewrite_bytes(body, lambda text: rewrite(place, text))
    else:
        body = map_strings(body, lambda _, text: rewrite("body", text))
    headers = tuple((name, rewrite("header", value)) for name, value in request.headers)
    return attrs.evolve(request, url=rewrite("url", request.url), headers=headers, body=body)


def _rewrite_bytes(data: bytes, rewrite: Callable[[str], str]) -> bytes:
    return rewrite(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _swap_url(url: str, swap: Swap) -> str:
    match = _URL.fullmatch(url)
    assert match
    origin, path, mark, query = match.groups("")
    for head in ("", origin):
        if whole := as_text(swap("", url.removeprefix(head))):
            return head + whole
    segments = (
        quote(as_text(swap("", unquote(segment))), safe=":@=,+") or segment
        for segment in path.split("/")
    )
    return f"{origin}{'/'.join(segments)}{mark}{_swap_query(query, swap)}"


def _swap_query(query: str, swap: Swap) -> str:
    def pair(match: re.Match[str]) -> str:
        new = as_text(swap(unquote_plus(match[1]), unquote_plus(match[2])))
        return f"{match[1]}={quote_plus(new)}" if new else match[0]

    return _PAIR.sub(pair, query)


def _swap_json(key: str, value: Json, swap: Swap) -> Json:
    if isinstance(value, dict):
        return {name: _swap_json(name, child, swap) for name, child in value.items()}
    if isinstance(value, list):
        return [_swap_json(key, child, swap) for child in value]
    new = swap(key, as_text(value)) if as_text(value) else None
    if isinstance(value, str):
        return as_text(new) or _swap_words(value, swap)
    return value if new is None else new


def _swap_words(text: str, swap: Swap) -> str:
    """Swaps values that stand inside longer text, such as a GraphQL query."""
    return _WORD.sub(lambda word: as_text(swap("text", word[0])) or word[0], text)
