"""Work on a request body piece by piece, doing each piece once.

An agent resends its history on every turn. A piece is a top-level field of a JSON body or, where
that field is a list of objects, one of its items. The parser gives equal pieces as one object, so
every later stage can remember its result by identity, and processes only what a turn adds.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, count
from operator import is_, is_not
from typing import NamedTuple

import msgspec

from retape.cassettes import jsons
from retape.cassettes.model import Body, Json

_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_KNOWN = b'["the items that are known"'
"""Replaces the start of a history, so that the rest of the text is still checked as JSON."""


def is_history(value: Json) -> bool:
    """Whether `value` is a list whose items are pieces."""
    return type(value) is list and bool(value) and type(value[0]) is dict


def extends(items: list[Json], prefix: list[Json]) -> bool:
    """Whether `items` starts with the very objects in `prefix`."""
    return len(prefix) <= len(items) and all(map(is_, prefix, items))


def unshared(old: Iterable[Json], new: Iterable[Json]) -> Iterator[int]:
    """The positions at which two lists hold different objects, up to the end of the shorter."""
    return compress(count(), map(is_not, old, new))


class _History(NamedTuple):
    opening: memoryview
    """The list as it was sent, without its closing bracket."""
    items: list[Json]

    def is_at(self, data: bytes, start: int) -> bool:
        """Whether the list that begins at `start` in `data` begins with these items."""
        end = start + len(self.opening)
        return data.startswith(self.opening, start) and data[end : end + 1] in (b",", b"]")


class Parser:
    """Parses the request bodies of one run."""

    _RECENT = 8
    _LONG_BYTES = 16 * 1024

    def __init__(self) -> None:
        self._pieces: dict[bytes, Json] = {}
        self._recent: dict[str, list[_History]] = {}
        self._long_fields: deque[str] = deque(maxlen=self._RECENT)

    def parse(self, data: bytes) -> Body:
        """A JSON object or array parsed, and any other body as it is."""
        start = data[:64].lstrip()[:1]
        try:
            if start == b"{":
                return self._resumed(data) or {
                    key: self._field(key, raw) for key, raw in _FIELDS.decode(data).items()
                }
            if start == b"[":
                items: list[Json] = self._field("", data.strip())
                return items
        except (ValueError, msgspec.DecodeError, RecursionError):
            pass
        return data

    def _resumed(self, data: bytes) -> dict[str, Json] | None:
        """The object in `data`, if it continues the longest of the latest histories. Only the
        text around that history is scanned."""
        if not self._long_fields:
            return None
        key = max(self._long_fields, key=lambda key: len(self._recent[key][0].opening))
        known = self._recent[key][0]
        start = data.find(known.opening[:64])
        if start < 0 or not known.is_at(data, start):
            return None
        shortened = data[:start] + _KNOWN + data[start + len(known.opening) :]
        try:
            fields = _FIELDS.decode(shortened)
        except msgspec.DecodeError:
            return None
        rest = bytes(fields.get(key, b""))
        if shortened.count(_KNOWN) > 1 or not rest.startswith(_KNOWN):
            return None  # The history's text was found in some other place than its field.
        end = start + len(known.opening) + len(rest) - len(_KNOWN)
        items = known.items + self._items(rest, skip=1)
        self._recent[key][0] = _History(memoryview(data)[start : end - 1], items)
        return {k: items if k == key else self._field(k, raw) for k, raw in fields.items()}

    def _field(self, key: str, raw: msgspec.Raw | bytes) -> Json:
        data = bytes(raw)
        if not (data[:1] == b"[" and data[1:64].lstrip()[:1] == b"{"):
            return self._piece(data)
        recent = self._recent.setdefault(key, [])
        for index, known in enumerate(recent):
            if known.is_at(data, 0):
                added = self._items(_KNOWN + data[len(known.opening) :], skip=1)
                items = known.items + added if added else known.items
                del recent[index]
                break
        else:
            items = self._items(data, skip=0)
        recent.insert(0, _History(memoryview(data)[:-1], items))
        del recent[self._RECENT :]
        if len(data) > self._LONG_BYTES and key not in self._long_fields:
            self._long_fields.append(key)
        return items

    def _items(self, data: bytes, skip: int) -> list[Json]:
        return [self._piece(bytes(item)) for item in _ITEMS.decode(data)[skip:]]

    def _piece(self, data: bytes) -> Json:
        piece = self._pieces.get(data)
        if piece is None:
            piece = self._pieces[data] = jsons.loads(data, exact=True)
        return piece


class Memo[T]:
    """Remembers a function's result by the identity of its argument."""

    def __init__(self, function: Callable[[Json], T]) -> None:
        self._function = function
        self._results: dict[int, T] = {}
        self._held: list[Json] = []  # An id is unique only while its object lives.
        self._last: tuple[list[Json], list[T]] = ([], [])

    def __call__(self, value: Json) -> T:
        key = id(value)
        if key not in self._results:
            self._results[key] = self._function(value)
            self._held.append(value)
        return self._results[key]

    def each(self, values: list[Json]) -> list[T]:
        before, results = self._last
        results = results[: len(values)]
        # An agent may rewrite an early item in each turn, such as a prompt that tells the time.
        for at in unshared(before, values):
            results[at] = self(values[at])
        results += map(self, values[len(before) :])
        self._last = (values, results)
        return results


class Rewriter:
    """Applies `rewrite(field name, piece)` to each piece of a body, once for each piece."""

    def __init__(self, rewrite: Callable[[str, Json], Json]) -> None:
        self._rewrite = rewrite
        self._memos: dict[str, Memo[Json]] = {}

    def __call__(self, body: dict[str, Json] | list[Json]) -> Json:
        if isinstance(body, list):
            return self._field("", body)
        return {key: self._field(key, value) for key, value in body.items()}

    def _field(self, key: str, value: Json) -> Json:
        if key not in self._memos:
            self._memos[key] = Memo(lambda piece: self._rewrite(key, piece))
        if not is_history(value):
            return self._memos[key](value)
        items = self._memos[key].each(value)
        return value if extends(items, value) else items


def map_strings(value: Json, rewrite: Callable[[str, str], str], key: str = "") -> Json:
    """`value` with `rewrite(field name, string)` for each string, and for each key.

    What does not change stays the same object.
    """
    if type(value) is str:
        text = rewrite(key, value)
        return value if text == value else text
    if jsons.is_vector(value) and {float, int}.issuperset(map(type, value)):
        return value
    if type(value) is list:
        items = [map_strings(item, rewrite) for item in value]
        return value if extends(items, value) else items
    if type(value) is dict:
        fields = {rewrite("", name): map_strings(v, rewrite, name) for name, v in value.items()}
        unchanged = fields.keys() == value.keys() and all(map(is_, fields.values(), value.values()))
        return value if unchanged else fields
    return value
