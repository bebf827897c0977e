"""Finds the secrets in a stored cassette by redacting it again, and writes that result back."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import attrs

from retape.cassettes import atomic, exact_numbers, jsons, placeholders
from retape.cassettes.errors import file_errors
from retape.cassettes.files import edits, lines, reader, stored
from retape.cassettes.files.codec import Decoder, Encoder, body_fields
from retape.cassettes.files.outline import outline
from retape.cassettes.http.pieces import map_strings
from retape.cassettes.model import Exchange, Header, Json, Outcome, Request
from retape.cassettes.redaction.redactor import Redactor

_TRAFFIC = ("request", "response", "error", "messages")
# These fields hold names of files and variables as keys, which say nothing about their values.
_OWN_FIELDS = {
    *attrs.fields_dict(Header),
    *attrs.fields_dict(Outcome),
    *stored.Exchange.__struct_fields__,
}


class Place(NamedTuple):
    line: int
    path: str
    """The JSON path within the line."""
    kind: str


class Scan:
    def __init__(self, path: Path, redactor: Redactor) -> None:
        """Reads and scans the cassette. Raises RetapeError."""
        outline(path)
        self._path, self._redactor = path, redactor
        header, *entries, _ = reader.entries(path)
        assert isinstance(header, Header)
        numbers, texts = zip(*lines.numbered(path), strict=True)
        old = [exact_numbers.decode_object(text) for text in texts]
        for text in texts:
            redactor.reserve(text)
        exchanges = [entry for entry in entries if isinstance(entry, Exchange)]

        # As in a recording, the first pass learns the secrets and the second replaces them all.
        command, learned = redactor.command(header.command), redactor.learned
        redacted = [redactor.exchange(exchange) for exchange in exchanges]
        first, last = self._other_fields(old[0]), self._outcome(old[-1])
        if redactor.learned > learned and redactor.settle(redacted):
            redacted = [redactor.exchange(exchange) for exchange in redacted]
        first, last = self._other_fields(first), self._outcome(last)
        if header.command:
            first["command"] = list(redactor.command(command))
        new = [first, *self._exchange_lines(old[1:-1], exchanges, redacted), last]

        self._changed = {
            number: after
            for number, before, after in zip(numbers, old, new, strict=True)
            if before != after
        }
        self.places: list[Place] = []
        for number, before, after in zip(numbers, old, new, strict=True):
            found = dict(_replacements(before, after, ()))
            self.places += [
                Place(number, redactor.text(jsons.jsonpath(at)), kind) for at, kind in found.items()
            ]
        if self._changed and not self.places:
            self.places.append(Place(min(self._changed), "$", "secret"))

    def fix(self) -> None:
        """Rewrites the lines that hold a secret. Every other byte of the file stays."""
        with file_errors("write", self._path):
            with self._path.open("rb") as file:
                content = file.readlines()
            for number, fields in self._changed.items():
                line = content[number - 1]
                start, end = line.index(b"{"), line.rindex(b"}") + 1
                content[number - 1] = line[:start] + jsons.encode(fields) + line[end:]
            atomic.write(self._path, content)

    def _outcome(self, line: dict[str, Json]) -> dict[str, Json]:
        rest = self._other_fields(line, ("outcome",))
        return rest | {"outcome": self._other_fields(line["outcome"])}

    def _other_fields(
        self, fields: dict[str, Json], skipped: tuple[str, ...] = ("command",)
    ) -> dict[str, Json]:
        redacted = {}
        for name, value in fields.items():
            if name in skipped:
                redacted[name] = value
            elif name in _OWN_FIELDS:
                redacted[name] = map_strings(value, self._own_text)
            else:
                redacted |= self._redactor.value({name: value})
        return redacted

    def _own_text(self, key: str, text: str) -> str:
        is_shape = placeholders.for_variable(key, text) != placeholders.supplied(key)
        return text if is_shape else self._redactor.text(text)

    def _exchange_lines(
        self, old: list[dict[str, Json]], exchanges: list[Exchange], redacted: list[Exchange]
    ) -> Iterator[dict[str, Json]]:
        """Each line keeps its id and its base, so that the lines which build on it stay valid."""
        decoder = Decoder()
        requests: dict[str, Request] = {}
        for line, before, after in zip(old, exchanges, redacted, strict=True):
            new = self._other_fields(line, ("id", *_TRAFFIC))
            unsent = attrs.evolve(after, request=Request("", ""))
            if unsent != attrs.evolve(before, request=unsent.request):
                encoded = exact_numbers.decode_object(Encoder().line(unsent))
                for name in _TRAFFIC[1:]:
                    if getattr(before, name) != getattr(after, name):
                        new[name] = encoded[name]
            if reason := (new.get("response") or {}).get("reason"):
                new["response"] = new["response"] | {"reason": self._redactor.text(reason)}
            if _decoded(decoder, new) != after.request:
                base = requests.get(line["request"].get("base"))
                new["request"] = _stored_request(line["request"], after.request, base)
                decoder.exchange(new)
            requests[line["id"]] = after.request
            yield new


def _decoded(decoder: Decoder, line: dict[str, Json]) -> Request | None:
    """The line's request, or None if its edits no longer fit its base."""
    try:
        return decoder.exchange(line).request
    except ValueError:
        return None


def _stored_request(old: dict[str, Json], request: Request, base: Request | None) -> Json:
    new: dict[str, Json] = {"method": request.method, "url": request.url}
    if base is None or request.headers != base.headers or old.get("headers") is not None:
        new["headers"] = [list(pair) for pair in request.headers]
    body = body_fields(request)
    if base is None or "base64" in body:
        return new | body
    before, after = (held.get("json", held.get("text")) for held in (body_fields(base), body))
    return new | {"base": old["base"], "edits": list(edits.between(before, after))}


def _replacements(old: Json, new: Json, path: jsons.Path) -> Iterator[tuple[jsons.Path, str]]:
    """The path of each value in `new` that gained a placeholder, and that placeholder's name."""
    if old == new:
        return
    if isinstance(new, dict):
        for key, value in new.items():
            before = old.get(key) if isinstance(old, dict) else None
            if not isinstance(old, dict) or key not in old:
                yield from _replacements(None, key, (*path, key))
            yield from _replacements(before, value, (*path, key))
    elif isinstance(new, list):
        items = old if isinstance(old, list) else []
        for index, value in enumerate(new):
            before = items[index] if index < len(items) else None
            yield from _replacements(before, value, (*path, index))
    elif isinstance(new, str):
        if path[-1] == "base64" and isinstance(old, str):
            yield path, "secret in binary data"
        find = placeholders.ANY.findall
        gained = Counter(find(new)) - Counter(find(str(old)))
        if kinds := dict.fromkeys(map(_kind, gained)):
            yield path, ", ".join(kinds)


def _kind(placeholder: str) -> str:
    words = placeholders.words(placeholders.plain(placeholder))[1:]
    return "_".join(word for word in words if not word.isdigit()).lower() or "secret"
