"""Finds which of a run's folders and generated values its traffic holds, for its cassette."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs

from retape.cassettes import jsons
from retape.cassettes.http import fragments
from retape.cassettes.model import Exchange, Outcome
from retape.replayer.noise import folders, generated
from retape.startup import lazy_pattern

_ENCODED_DATA = lazy_pattern(r"[\w+/=-]{1000,}", re.ASCII)
_ESCAPE = lazy_pattern(r"\\+(?:u[0-9a-f]{4}|[nrtbf])|%[0-9A-F]{2}")
_WORD = lazy_pattern(r"[\w-]{4,}", re.ASCII)
_HEX_DIGITS = lazy_pattern(r"[0-9a-fA-F-]{4}")


def noted(
    outcome: Outcome, exchanges: Sequence[Exchange], own: Mapping[str, str], values: Sequence[str]
) -> Outcome:
    """`outcome` with the folders in `own`, and the parts of `values`, that the run holds.

    The exchanges and the outcome must be redacted, so that nothing that redaction hid is noted.
    """
    if not (own or values):
        return outcome
    printed = outcome.output.text if outcome.output else ""
    raised = outcome.crash.message if outcome.crash else ""
    sent = "\n".join([_joined(_sent(exchanges)), printed, raised])
    held = _held_folders(folders.valid(own), f"{sent}\n{_joined(_received(exchanges))}")
    return attrs.evolve(outcome, folders=held, generated=tuple(sorted(_sent_parts(values, sent))))


def _joined(pieces: Iterable[bytes]) -> str:
    return b"\n".join(dict.fromkeys(pieces)).decode(errors="replace")


def _sent(exchanges: Sequence[Exchange]) -> Iterator[bytes]:
    seen: set[int] = set()  # The requests of a conversation share their history as objects.
    for exchange in exchanges:
        request = exchange.request
        yield request.url.encode(errors="replace")
        yield from (value.encode(errors="replace") for _, value in request.headers)
        yield from (message.data for message in exchange.messages if message.sender == "client")
        if isinstance(request.body, bytes):
            yield request.body
            continue
        fields = request.body if isinstance(request.body, dict) else {"": request.body}
        for name, field in fields.items():
            yield jsons.dumps(name)
            for piece in field if isinstance(field, list) else (field,):
                if id(piece) not in seen:
                    seen.add(id(piece))
                    yield jsons.dumps(piece)


def _received(exchanges: Sequence[Exchange]) -> Iterator[bytes]:
    streamed: list[bytes] = []

    def collect(text: bytes) -> list[fragments.Span]:
        streamed.append(text)
        return []

    for exchange in exchanges:
        fragments.replace([m.data for m in exchange.messages if m.sender == "server"], collect)
        if response := exchange.response:
            yield from (value.encode(errors="replace") for _, value in response.headers)
            fragments.replace([chunk.data for chunk in response.chunks], collect)
    yield from streamed


def _held_folders(own: dict[str, str], text: str) -> dict[str, str]:
    def holds(path: str | None) -> bool:
        spellings = dict.fromkeys(folders.spellings(path)) if path else ()
        return any(True for spelled in spellings for _ in folders.occurrences(spelled, text))

    held = set(filter(holds, set(own.values())))
    for role, path in own.items():
        if role.startswith(("cwd", "repository")) and holds(folders.from_home(path, own)):
            held |= {path, *(home for home in own.values() if path.startswith(f"{home}/"))}
    return {role: path for role, path in own.items() if path in held}


def _sent_parts(values: Sequence[str], text: str) -> Iterator[str]:
    if not values:
        return
    words = set(_WORD.findall(_ESCAPE.sub(" ", _ENCODED_DATA.sub(" ", text))))
    uuids = [value for value in values if generated.UUID.fullmatch(value)]
    names = [value for value in values if not generated.UUID.fullmatch(value)]
    found = set(_parts_in(filter(_HEX_DIGITS.search, words), uuids, len(values)))
    yield from found.union(_parts_in(words, names, len(values)))


def _parts_in(words: Iterable[str], values: list[str], value_count: int) -> Iterator[str]:
    # Among many values a short part is no evidence, so the index can use longer keys.
    size = generated.SHORTEST_PART + sum(value_count > limit for limit in (5_000, 160_000))
    places: dict[str, list[tuple[str, int]]] = {}
    for form in {form for value in values for form in generated.forms(value)}:
        for at in range(len(form) - size + 1):
            places.setdefault(form[at : at + size], []).append((form, at))
    for word in words if places else ():
        start = 0
        while start <= len(word) - size:
            candidates = places.get(word[start : start + size], ())
            parts = (_part_at(word, start, form, at, value_count) for form, at in candidates)
            part = max(parts, key=len, default="") if candidates else ""
            if part:
                yield part
            start += max(1, len(part) - size)


def _part_at(word: str, start: int, form: str, at: int, value_count: int) -> str:
    """What `word[start:]` shares with `form[at:]`, or "" if chance explains it."""
    if form[at] == "-" or (start and at and word[start - 1] == form[at - 1] != "-"):
        return ""
    length, limit = 0, min(len(word) - start, len(form) - at)
    while length < limit and word[start + length] == form[at + length]:
        length += 1
    part = form[at : at + length].rstrip("-")
    before, after = word[max(0, start - 1) : start], word[start + len(part) :][:1]
    is_glued = after.isalnum() or (before.isalnum() and not (at == 0 and before.isalpha()))
    if is_glued and part != form and len(part) < 8:
        return ""
    return part if generated.is_evidence(part, form, value_count) else ""
