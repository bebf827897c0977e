"""Redacts the responses that `retape refresh` fetches, reusing the cassette's placeholders.

An issued secret is one that a service sent, such as a session token. Its placeholder is numbered.
"""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

import attrs

from retape.cassettes import jsons, placeholders
from retape.cassettes.http import intake
from retape.cassettes.model import Cassette, Response
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.redaction.vault import MIN_SECRET_LENGTH
from retape.cassettes.settings import Redact
from retape.refresh import values


class RenewalRedactor(Redactor):
    """Gives a secret that replaces a recorded one the same placeholder. Any other secret gets a
    placeholder with an unused number."""

    def __init__(self, settings: Redact, environ: Mapping[str, str], cassette: Cassette) -> None:
        super().__init__(settings, environ)
        self._renumbering: dict[str, str] = {}
        for exchange in cassette.exchanges:
            if response := exchange.response:
                recorded = [jsons.dumps(response.headers), response.body]
                self.reserve(b" ".join([*recorded, *(m.data for m in exchange.messages)]))

    def renewed(self, old: Response | None, new: Response) -> tuple[Response, dict[str, str]]:
        """Returns `new` redacted, and the value that `new` has for each placeholder in `old`."""
        found = {}
        for placeholder, value in _counterparts(old, new):
            known = self._vault.get(value)
            inside = self._vault.occurrences(value.encode(errors="replace"))
            if placeholders.ANY.fullmatch(value):
                self._renumbering[value] = placeholder
            # A service that echoes the user's credential has not issued it.
            elif not any(secret.from_environment for _, _, secret in inside):
                found[placeholder] = value
                if len(value) >= MIN_SECRET_LENGTH:
                    (known or self._vault.add(value, "", issued=True)).placeholder = placeholder
        # The cache of redacted headers may hold placeholders that were just reassigned.
        self._heads.clear()
        return self.response(self._renumbered(new)), found

    def _renumbered(self, response: Response) -> Response:
        """Converts placeholders that another recording numbered to this cassette's numbers."""

        def renumber(match: re.Match[str]) -> str:
            if match[0] not in self._renumbering:
                name = placeholders.plain(match[0]).split("_", 4)[4]
                unused = self._vault.placeholder(name, issued=True)
                self._renumbering[match[0]] = placeholders.in_shape_of(match[0], unused)
            return self._renumbering[match[0]]

        headers = tuple(
            (name, placeholders.ISSUED.sub(renumber, value)) for name, value in response.headers
        )
        parts = [
            placeholders.ISSUED.sub(renumber, c.data.decode("latin-1")) for c in response.chunks
        ]
        renamed = attrs.evolve(response, headers=headers)
        return intake.rewritten(renamed, [part.encode("latin-1") for part in parts])


def _counterparts(old: Response | None, new: Response) -> Iterator[tuple[str, str]]:
    """Each placeholder in `old`, with the value at the same place in `new`."""
    new_places = values.by_path(new)
    for path, value in values.by_path(old).items():
        before, after = values.as_text(value), values.as_text(new_places.get(path))
        for match in placeholders.ANY.finditer(before):
            if match[0] == before:
                found = after
            else:
                # Inside longer text, the value is located by the word before it, such as `&sig=`.
                preceding = re.search(
                    r"[\w-]*\W*\Z", before[max(0, match.start() - 40) : match.start()]
                )
                start = re.escape(preceding[0]) if preceding and preceding[0] else "^"
                stop = re.escape(before[match.end() : match.end() + 1])
                located = re.search(rf"{start}([^\s\"'&;<{stop}]+)", after)
                found = located[1] if located else ""
                found = unquote(found) if before.startswith("http") else found
            if found:
                yield match[0], found
