"""Work on a request body piece by piece, doing each piece once.

An agent resends its history on every turn. A piece is a top-level field of a JSON body or, where
that field is a list of objects, one of its items. The parser gives equal pieces as one object, so
every later stage can remember its result by identity, and processes only what a turn adds.
"""

from collections.abc import Callable
from operator import is_

import msgspec

from retape.cassettes import jsons
from retape.cassettes.model import Body, Json

_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])


def is_history(value: Json) -> bool:
    """Whether `value` is a list whose items are pieces."""
    return type(value) is list and bool(value) and type(value[0]) is dict


def extends(items: list[Json], prefix: list[Json]) -> bool:
    """Whether `items` starts with the very objects in `prefix`."""
    return len(prefix) <= len(items) and all(map(is_, prefix, items))


class Parser:
    """Parses the request bodies of one run."""

    _RECENT = 8

    def __init__(self) -> None:
        self._pieces: dict[bytes, Json] = {}
        self._recent: dict[str, list[tuple[memoryview, list[Json]]]] = {}

    def parse(self, data: bytes) -> Body:
        """A JSON object or array parsed, and any other body as it is."""
        start = data[:64].lstrip()[:1]
        try:
            if start == b"{":
                return {key: self._field(key, raw) for key, raw in _FIELDS.decode(data).items()}
            if start == b"[":
                items: list[Json] = self._field("", data.strip())
                return items
        except (ValueError, msgspec.DecodeError, RecursionError):
            pass
        return data

    def _field(self, key: str, raw: msgspec.Raw | bytes) -> Json:
        data = bytes(raw)
        if not (data[:1] == b"[" and data[1:64].lstrip()[:1] == b"{"):
            return self._piece(data)
        recent = self._recent.setdefault(key, [])
        known: list[Json] = []
        rest = data
        for index, (opening, items) in enumerate(recent):
            if data.startswith(opening) and data[len(opening) : len(opening) + 1] in (b",", b"]"):
                # The 0 stands for the known items, so that the rest is checked as JSON in place.
                known, rest = items, b"[0" + data[len(opening) :]
                del recent[index]
                break
        added = _ITEMS.decode(rest)[bool(known) :]
        items = known + [self._piece(bytes(item)) for item in added] if added else known
        recent.insert(0, (memoryview(data)[:-1], items))
        del recent[self._RECENT :]
        return items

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
        if not extends(values, before):
            before, results = [], []
        results = results + [self(value) for value in values[len(before) :]]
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
    if type(value) is list:
        items = [map_strings(item, rewrite) for item in value]
        return value if extends(items, value) else items
    if type(value) is dict:
        fields = {rewrite("", name): map_strings(v, rewrite, name) for name, v in value.items()}
        unchanged = fields.keys() == value.keys() and all(map(is_, fields.values(), value.values()))
        return value if unchanged else fields
    return value
