"""Puts this run's generated values into a recorded response, in place of the recorded values."""

import json
import re
from collections.abc import Mapping

import attrs

from retape.cassettes.http import fragments, intake
from retape.cassettes.identifiers import REQUEST_ID_NAME
from retape.cassettes.model import Response
from retape.replayer.noise.classifier import is_distinctive

# A short id, such as 17, is replaced only after a field name such as "request_id".
_AFTER_ID_NAME = re.compile(rf"(?i)(?:{REQUEST_ID_NAME})\\*\"?: ?\\*\"?\Z".encode())
_INSIDE_WORD = re.compile(rb"(?<=[0-9A-Za-z])(?<!\\[nrt])(?<!%[0-9A-F]{2})")


def _escaped(text: str) -> bytes:
    """`text` as it is written inside a JSON string."""
    return json.dumps(text, ensure_ascii=False)[1:-1].encode()


def _searcher(values: Mapping[str, str]) -> fragments.Search:
    replacements = {_escaped(old): _escaped(new) for old, new in values.items() if old}

    def search(data: bytes) -> list[fragments.Span]:
        spans = []
        for old, new in replacements.items():
            start = data.find(old)
            while start >= 0:
                end = start + len(old)
                # A "T" may follow, as it does after the date in an ISO 8601 time.
                inside_word = (old[:1].isalnum() and _INSIDE_WORD.match(data, start)) or (
                    data[end : end + 1].isalnum() and data[end : end + 1] != b"T"
                )
                unambiguous = is_distinctive(old.decode()) or _AFTER_ID_NAME.search(
                    data, max(0, start - 40), start
                )
                if unambiguous and not inside_word:
                    spans.append((start, end, new))
                start = data.find(old, end)
        return fragments.apart(spans)

    return search


def rewritten(response: Response, values: Mapping[str, str]) -> Response:
    if not values:
        return response
    search = _searcher(values)
    lines = fragments.replace(
        [f"{name}: {value}\n".encode() for name, value in response.headers], search
    )
    headers = tuple(
        (name, line.decode().partition(": ")[2][:-1])
        for (name, _), line in zip(response.headers, lines, strict=True)
    )
    parts = fragments.replace([chunk.data for chunk in response.chunks], search)
    return intake.rewritten(attrs.evolve(response, headers=headers), parts)
