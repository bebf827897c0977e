"""Puts this run's folders and generated values into a recorded response."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache

import attrs

from retape.cassettes.http import fragments, framing, intake
from retape.cassettes.http.pieces import map_strings
from retape.cassettes.identifiers import REQUEST_ID_NAME
from retape.cassettes.model import Headers, Json, Request, Response
from retape.replayer.noise import folders
from retape.replayer.noise.substitutions import Substitution, is_distinctive
from retape.startup import lazy_pattern

type Translations = Sequence[Mapping[str, Sequence[str]]]

# A short id, such as 17, is replaced only after a field name such as "request_id".
_AFTER_ID_NAME = lazy_pattern(rf"(?i)(?:{REQUEST_ID_NAME})\\*\"?: ?\\*\"?\Z".encode())
_INSIDE_WORD = lazy_pattern(rb"(?<=[0-9A-Za-z])(?<!\\[nrt])(?<!%[0-9A-F]{2})")
_BEFORE_NUMBER = lazy_pattern(rb'(?:": ?|[\[,.])\Z')
# Each value first becomes a numbered mark, so that no new value is taken for an old one.
_MARK = b"\x01" + os.urandom(8).hex().encode() + b"%d\x01"
_MARKED = lazy_pattern(_MARK.replace(b"%d", rb"(\d+)"))


def rewritten(
    response: Response, values: Iterable[Substitution], translations: Translations = ()
) -> Response:
    """`translations` are those of `Folders`."""
    rewriter = _Rewriter(values, translations)
    if not rewriter.searches:
        return response
    headers, trailers = rewriter.fields(response.headers), rewriter.fields(response.trailers)
    parts = framing.rewrite([chunk.data for chunk in response.chunks], rewriter.replace)
    return intake.rewritten(attrs.evolve(response, headers=headers, trailers=trailers), parts)


def translated(text: str, translations: Translations) -> str:
    """`text` with this run's folders."""
    return _Rewriter((), translations).replace([text.encode(errors="replace")])[0].decode()


def text_rewriter(
    values: Iterable[Substitution], translations: Translations = ()
) -> Callable[[str], str]:
    """A function that does to a text what `rewritten` does to a response."""
    rewriter = _Rewriter(values, translations)

    @cache
    def rewrite(text: str) -> str:
        data = text.encode(errors="surrogatepass")
        return rewriter.replace([data])[0].decode(errors="surrogatepass")

    return rewrite


def rewritten_request(
    request: Request,
    rewrite: Callable[[str], str],
    rewrite_json: Callable[[Json], Json] | None = None,
) -> Request:
    """`request` with each text rewritten. `rewrite_json` may do so faster for a JSON body."""
    body = request.body
    if isinstance(body, bytes):
        with suppress(UnicodeError):
            body = rewrite(body.decode()).encode()
    elif rewrite_json:
        body = rewrite_json(body)
    else:
        body = map_strings(body, lambda _, text: rewrite(text))
    headers = tuple((name, rewrite(value)) for name, value in request.headers)
    return Request(request.method, rewrite(request.url), headers, body)


class _Rewriter:
    def __init__(self, values: Iterable[Substitution], translations: Translations) -> None:
        self._replacements: list[bytes] = []
        # A value with a slash may hold a folder, and a folder may hold any other value.
        values = [value for value in values if value.old]
        paths = [value for value in values if "/" in value.old]
        others = [value for value in values if "/" not in value.old]
        self.searches = [
            *([self._value_search(paths)] if paths else ()),
            *map(self._folder_search, translations),
            *([self._value_search(others)] if others else ()),
        ]

    def replace(self, parts: list[bytes]) -> list[bytes]:
        for search in self.searches:
            parts = fragments.replace(parts, search)
        if not self._replacements:
            return parts
        return [_MARKED.sub(lambda mark: self._replacements[int(mark[1])], part) for part in parts]

    def fields(self, fields: Headers) -> Headers:
        if not fields:
            return fields
        lines = self.replace([f"{name}: {value}\n".encode() for name, value in fields])
        return tuple(
            (name, line.decode().partition(": ")[2][:-1])
            for (name, _), line in zip(fields, lines, strict=True)
        )

    def _mark(self, new: bytes) -> bytes:
        self._replacements.append(new)
        return _MARK % (len(self._replacements) - 1)

    def _value_search(self, values: list[Substitution]) -> fragments.Search:
        def search(data: bytes) -> list[fragments.Span]:
            marks = {at for mark in _MARKED.finditer(data) for at in range(*mark.span())}
            return fragments.apart(
                (start, end, self._mark(_escaped(value.new)))
                for value in values
                if (old := _escaped(value.old)) in data
                for start, end in _find_all(old, data)
                if start not in marks and _stands_for(value, data, start, end)
            )

        return search

    def _folder_search(self, spellings: Mapping[str, Sequence[str]]) -> fragments.Search:
        def search(data: bytes) -> list[fragments.Span]:
            return fragments.apart(
                (start, end, self._mark(news[0].encode(errors="replace")))
                for old, news in spellings.items()
                for start, end in _find_all(old.encode(), data)
                if folders.is_whole(
                    old,
                    data[max(0, start - folders.CONTEXT_CHARS) : start].decode(errors="ignore"),
                    data[end : end + folders.CONTEXT_CHARS].decode(errors="ignore"),
                )
            )

        return search


@lru_cache(65536)
def _escaped(text: str) -> bytes:
    """`text` as it is written inside a JSON string."""
    return json.dumps(text, ensure_ascii=False)[1:-1].encode()


def _find_all(value: bytes, data: bytes) -> Iterator[tuple[int, int]]:
    start = data.find(value)
    while start >= 0:
        yield start, start + len(value)
        start = data.find(value, start + len(value))


def _stands_for(value: Substitution, data: bytes, start: int, end: int) -> bool:
    """Whether `data[start:end]` is the old value, and not equal to it by chance."""
    before, after = data[max(0, start - 40) : start], data[end : end + 1]
    if value.kind == "generated":
        if not value.old.isdecimal():
            return is_distinctive(value.old) or not (before[-1:].isdigit() or after.isalnum())
        # Letters in place of a number would break a JSON document.
        breaks_json = not value.new.isdecimal() and _BEFORE_NUMBER.search(before)
        return not (breaks_json or before[-1:].isdigit() or after.isdigit())
    # A "T" may follow, as it does after the date in an ISO 8601 time.
    inside_word = (data[start : start + 1].isalnum() and _INSIDE_WORD.match(data, start)) or (
        after.isalnum() and after != b"T"
    )
    return not inside_word and (is_distinctive(value.old) or bool(_AFTER_ID_NAME.search(before)))
