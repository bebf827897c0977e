"""Remembers the secret values seen so far in a run, and finds them again in other text."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote, quote_plus, unquote

import msgspec

from retape.cassettes import placeholders
from retape.startup import lazy_pattern

MIN_SECRET_LENGTH = 8
_MAX_LINEAR_SEARCH = 100
"""Up to this many spellings are searched for one by one. Beyond it, an index is used."""
_BEFORE_JSON_STRING = lazy_pattern(rb"[{\[:,]\s*\\*\Z")
_AFTER_JSON_STRING = lazy_pattern(rb"\s*[}\]:,]")


class Secret(msgspec.Struct, eq=False):
    value: str
    name: str
    placeholder: str
    from_environment: bool = False
    was_seen: bool = False
    """Whether the value occurred in any text that was searched."""


class Vault:
    def __init__(self) -> None:
        self.secrets: list[Secret] = []
        self._spellings: dict[bytes, Secret] = {}
        """Each secret under every encoding in which it may appear: plain, URL-quoted, JSON."""
        self._by_ngram: dict[bytes, list[bytes]] = {}
        self._placeholder_counts: dict[str, int] = {}
        self._reserved: set[str] = set()

    def get(self, value: str) -> Secret | None:
        return self._spellings.get(value.encode(errors="surrogateescape"))

    def add(self, value: str, name: str, issued: bool, placeholder: str | None = None) -> Secret:
        """Remembers `value`, which has at least MIN_SECRET_LENGTH characters.

        `issued` means that a service sent the secret in a response; otherwise the user supplied it.
        """
        secret = Secret(value, name, placeholder or self.placeholder(name, issued))
        self.secrets.append(secret)
        for spelling in _spellings(value):
            if len(spelling) >= MIN_SECRET_LENGTH and spelling not in self._spellings:
                self._spellings[spelling] = secret
                for offset in range(-MIN_SECRET_LENGTH, -4):
                    self._by_ngram.setdefault(spelling[offset:][:5], []).append(spelling)
        return secret

    def placeholder(self, name: str, issued: bool) -> str:
        """A new placeholder, which no other secret has."""
        plain = placeholders.supplied(name)
        key = f"{issued}{plain}"
        while True:
            number = self._placeholder_counts[key] = self._placeholder_counts.get(key, 0) + 1
            supplied = plain if number == 1 else f"{plain[:-1]}{number}__"
            placeholder = placeholders.issued(name, number) if issued else supplied
            if placeholder not in self._reserved:
                return placeholder

    def reserve(self, placeholder: str) -> None:
        """Keeps a placeholder that is already in use from being given to a new secret."""
        self._reserved.add(placeholders.plain(placeholder))

    def occurrences(self, data: bytes) -> Iterator[tuple[int, int, Secret]]:
        """The start, end and secret of each place in `data` that holds a known secret."""
        for spelling in self._candidates(data):
            start = data.find(spelling)
            while start >= 0:
                end = start + len(spelling)
                left, right = _within_string(data, start, end)
                if right - left >= MIN_SECRET_LENGTH:
                    self._spellings[spelling].was_seen = True
                    yield left, right, self._spellings[spelling]
                start = data.find(spelling, end)

    def _candidates(self, data: bytes) -> Iterable[bytes]:
        if len(self._spellings) <= _MAX_LINEAR_SEARCH:
            return tuple(self._spellings)  # A copy, since another thread may add a secret.
        # A service may set a new cookie on every call, so the cost must not grow with the number
        # of secrets. `add` indexes the 5-grams of each secret's last 8 bytes, and wherever the
        # secret occurs in `data`, one of those 5-grams starts at a multiple of 4.
        index = self._by_ngram
        return {s for at in range(0, len(data), 4) for s in index.get(data[at : at + 5], ())}


def _within_string(data: bytes, start: int, end: int) -> tuple[int, int]:
    """Narrows a span to leave out quotes that delimit a JSON string. A secret that has quotes of
    its own, such as a cookie value, would otherwise match those delimiters too."""
    found = data[start:end]
    opened = found.lstrip(b"\\")
    if opened.startswith(b'"') and _BEFORE_JSON_STRING.search(data, max(0, start - 256), start):
        start = end - len(opened) + 1
    if found.endswith(b'"') and _AFTER_JSON_STRING.match(data, end):
        end -= len(found) - len(found[:-1].rstrip(b"\\"))
    return start, end


def _spellings(value: str) -> set[bytes]:
    """`value` as it may be written in a URL, in JSON, or in JSON inside JSON."""
    plain = {value, unquote(value), value.strip('"')}
    with suppress(ValueError):
        plain.add(json.loads(f'"{value}"'))
    spellings = set(plain)
    for text in plain:
        raw = text.encode(errors="replace")
        escaped = json.dumps(text)[1:-1]
        spellings |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
        spellings |= {quote(raw, safe="/+"), quote(raw, safe="/=")}
        spellings |= {escaped, escaped.replace("/", r"\/"), json.dumps(escaped)[1:-1]}
        spellings.add(json.dumps(text, ensure_ascii=False)[1:-1])
    return {spelling.encode(errors="replace") for spelling in spellings}
