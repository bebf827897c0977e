"""The values in a response and in a request, each by its place."""

import re
from collections.abc import Callable, Iterator
from urllib.parse import quote, quote_plus, unquote, unquote_plus

import attrs

from retape.cassettes import jsons
from retape.cassettes.http import jsonrpc
from retape.cassettes.http.pieces import map_strings
from retape.cassettes.model import Body, Json, Request, Response, media_type
from retape.cassettes.traces import outputs

type Swap = Callable[[str, str], Json]
"""Given a field's name and its value as text, the value to put there, or None to leave it."""

HEADER = "header:"
FORM = "application/x-www-form-urlencoded"

_LINK = re.compile(r'<([^<>]*)>[^<>]*?rel="?([\w ]+)')
_PAIR = re.compile(r"(?<![^&])([^&=]*)=([^&]*)")
_URL = re.compile(r"([^/]*//[^/?#]*)?([^?]*)(\??)(.*)", re.DOTALL)
_WORD = re.compile(r"[\w+=-]{6,}")
_CARRYING_HEADER = re.compile(r"(?i)if-.*|x-.*|.*cursor.*")


def places(response: Response | None) -> dict[jsons.Path, Json]:
    """Each scalar of the body, JSON inside strings included, and each header."""
    if response is None:
        return {}
    found = dict(_leaves(outputs.content(response), ()))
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
    """A string or number as a query would spell it, and "" for anything else."""
    return str(value) if type(value) in (str, int, float) else ""


def swapped(request: Request, swap: Swap) -> Request:
    """`request` with `swap` applied to each value. What it leaves keeps its spelling."""
    headers = tuple(
        (name, as_text(swap(name, value)) or value if _CARRYING_HEADER.fullmatch(name) else value)
        for name, value in request.headers
    )
    body: Json = request.body
    if jsonrpc.is_call(body):
        body = {k: _json(k, v, swap) if k == "params" else v for k, v in body.items()}
    elif not isinstance(body, bytes):
        body = _json("", body, swap)
    elif media_type(request.headers) == FORM:
        body = _decoded(body, lambda text: _query(text, swap))
    else:
        body = _decoded(body, lambda text: _words(text, swap))
    return Request(request.method, _url(request.url, swap), headers, body)


def with_text(request: Request, rewrite: Callable[[str, str], str]) -> Request:
    """`request` with `rewrite(place, text)` for its URL, its headers and the text of its body.

    The place is "url" where text is percent-encoded, and else "header" or "body".
    """
    body: Body = request.body
    place = "url" if media_type(request.headers) == FORM else "body"
    if isinstance(body, bytes):
        body = _decoded(body, lambda text: rewrite(place, text))
    else:
        body = map_strings(body, lambda _, text: rewrite("body", text))
    headers = tuple((name, rewrite("header", value)) for name, value in request.headers)
    return attrs.evolve(request, url=rewrite("url", request.url), headers=headers, body=body)


def _decoded(data: bytes, rewrite: Callable[[str], str]) -> bytes:
    return rewrite(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _url(url: str, swap: Swap) -> str:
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
    return f"{origin}{'/'.join(segments)}{mark}{_query(query, swap)}"


def _query(query: str, swap: Swap) -> str:
    def pair(match: re.Match[str]) -> str:
        new = as_text(swap(unquote_plus(match[1]), unquote_plus(match[2])))
        return f"{match[1]}={quote_plus(new)}" if new else match[0]

    return _PAIR.sub(pair, query)


def _json(key: str, value: Json, swap: Swap) -> Json:
    if isinstance(value, dict):
        return {name: _json(name, child, swap) for name, child in value.items()}
    if isinstance(value, list):
        return [_json(key, child, swap) for child in value]
    new = swap(key, as_text(value)) if as_text(value) else None
    if isinstance(value, str):
        return as_text(new) or _words(value, swap)
    return value if new is None else new


def _words(text: str, swap: Swap) -> str:
    """For a value inside other text, as in a GraphQL query."""
    return _WORD.sub(lambda word: as_text(swap("text", word[0])) or word[0], text)
