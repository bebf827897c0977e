"""Replaces the secrets of one run with placeholders.

A secret is found by its place or shape, and from then on by its value wherever it recurs. An
exchange redacted before a value was known may still hold it, so `settle` prepares a second pass.

A secret is "issued" when a response gave it to the agent, and "supplied" when the agent had it.
"""

import base64
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

import attrs

from retape.cassettes import jsons, placeholders
from retape.cassettes.http import fragments, intake
from retape.cassettes.http.pieces import Rewriter, map_strings
from retape.cassettes.kinds import kind_of
from retape.cassettes.model import Exchange, Headers, Json, Request, Response
from retape.cassettes.redaction.finder import Finder
from retape.cassettes.redaction.names import Names, looks_random, scheme_length
from retape.cassettes.redaction.vault import MIN_SECRET_LENGTH, Secret, Vault
from retape.cassettes.settings import Redact

_COOKIE = re.compile(r"([^=;\s]+)=([^;]+)")
_SCHEME = re.compile(r"([A-Za-z][\w-]{1,20} +)?(.*)", re.DOTALL)
_MARK = placeholders.MARK.encode()
_PLACEHOLDER = re.compile(placeholders.ANY.pattern.encode())


class Redactor:
    def __init__(self, settings: Redact, environ: Mapping[str, str]) -> None:
        self._names = Names(settings)
        self._finder = Finder(settings, self._names)
        self._vault = Vault()
        self._renamed: dict[bytes, bytes] = {}
        self._heads: dict[tuple[str, str], str] = {}
        self._learned_when_cached = 0
        self._has_user_rules = bool(settings.fields or settings.patterns)
        self._pieces = Rewriter(self._piece)
        self.variables = self._names.variables(environ)
        for name, value in sorted(self.variables.items()):
            if len(value) >= 12 and placeholders.MARK not in value and not self._vault.get(value):
                self._vault.add(value, name, issued=False).from_environment = True

    @property
    def learned(self) -> int:
        """How many secret values are known."""
        return len(self._vault.secrets)

    def learn(self, value: str, name: str = "secret") -> None:
        self._placeholder(value, name, issued=False)

    def exchange(self, exchange: Exchange) -> Exchange:
        request = self.request(exchange.request)
        response = exchange.response and self.response(exchange.response)
        error = exchange.error
        messages = kind_of(exchange).redact_across_messages(
            exchange, lambda data: self._spans(data, issued=True)
        )
        return attrs.evolve(
            exchange,
            request=request,
            response=response,
            error=error and attrs.evolve(error, message=self.text(error.message)),
            messages=tuple(
                attrs.evolve(message, data=self.data(message.data, message.sender == "server"))
                for message in messages
            ),
        )

    def request(self, request: Request) -> Request:
        headers = self._redact_headers(request.headers, issued=False)
        url = self._header_or_url("", request.url, issued=False)
        body = request.body
        if isinstance(body, dict) and isinstance(value := body.get("value"), str):
            label = body.get("name") or body.get("key")
            self._learn_beside_names(jsons.dumps({"name": label, "value": value}))
        body = self.data(body) if isinstance(body, bytes) else self._pieces(body)
        return Request(request.method, url, headers, body)

    def response(self, response: Response) -> Response:
        headers = self._redact_headers(response.headers, issued=True)
        if response.trailers:
            trailers = self._redact_headers(response.trailers, issued=True)
            response = attrs.evolve(response, trailers=trailers)
        parts = [chunk.data for chunk in response.chunks]
        parts = fragments.replace(parts, lambda data: self._spans(data, issued=True))
        return intake.rewritten(attrs.evolve(response, headers=headers), parts)

    def command(self, words: Sequence[str]) -> tuple[str, ...]:
        words = [word.encode(errors="replace").decode() for word in words]
        redacted = []
        for flag, word in pairwise(["", *words]):
            head, value = "", word
            if word.startswith("-") and "=" in word:
                flag, value = word.split("=", 1)
                head = f"{flag}="
            elif flag in ("-H", "--header") and ":" in word:
                name, value = word.split(":", 1)
                head, value = f"{name}: ", self._header(name, value.strip(), issued=False)
            elif flag in ("-u", "--user") and ":" in word:
                user, value = word.split(":", 1)
                head, flag = f"{user}:", "--password"
            if flag.startswith("-") and "=" not in flag and self._names.field(flag, value, True):
                value = self._placeholder(value, flag, issued=False)
            redacted.append(head + value)
        return tuple(self.text(word) for word in redacted)

    def value(self, value: Json) -> Json:
        """Any JSON value, redacted."""
        return self._piece("", value)

    def text(self, text: str, issued: bool = False) -> str:
        data = text.encode(errors="replace")
        return self.data(data, issued).decode(errors="replace")

    def data(self, data: bytes, issued: bool = False) -> bytes:
        return fragments.replace([data], lambda data: self._spans(data, issued))[0]

    def settle(self, exchanges: Iterable[Exchange]) -> bool:
        """Prepares the second pass over `exchanges`, which this redactor has redacted in order.

        The first place where a secret is still readable decides whether the secret counts as
        supplied or as issued. Returns whether any secret is still readable.
        """
        first_was_issued: dict[Secret, bool] = {}

        def note_secrets(data: bytes, issued: bool) -> list[fragments.Span]:
            for _, _, secret in self._vault.occurrences(data):
                first_was_issued.setdefault(secret, issued)
            return []

        pieces = Rewriter(lambda _, piece: note_secrets(jsons.dumps(piece), False) or piece)
        for exchange in exchanges:
            request, response = exchange.request, exchange.response or Response(0)
            note_secrets(jsons.dumps([request.url, request.headers]), False)
            if isinstance(request.body, bytes):
                note_secrets(request.body, False)
            else:
                pieces(request.body)
            note_secrets(
                jsons.dumps([response.headers, exchange.error and exchange.error.message]), True
            )
            if response.trailers:
                note_secrets(jsons.dumps(response.trailers), True)
            fragments.replace(
                [c.data for c in response.chunks], lambda data: note_secrets(data, True)
            )
            for message in exchange.messages:
                note_secrets(message.data, message.sender == "server")

        for secret, issued in first_was_issued.items():
            was_supplied = bool(placeholders.SUPPLIED.match(secret.placeholder))
            if issued == was_supplied and not secret.from_environment:
                old = secret.placeholder
                secret.placeholder = self._vault.placeholder(secret.name, issued)
                self._renamed[old.encode()] = secret.placeholder.encode()
        self._pieces = Rewriter(self._piece)
        self._heads.clear()
        return bool(first_was_issued)

    def _piece(self, key: str, piece: Json) -> Json:
        # Most pieces hold no secret, which one search of their whole text shows.
        text = jsons.dumps({key: piece})
        may_hold_secret = any(self._finder.find(text)) or any(self._vault.occurrences(text))
        if may_hold_secret or self._renamed or self._has_user_rules:
            self._learn_beside_names(text)
            redacted = map_strings(self._secret_numbers_as_text(key, piece), self._string, key)
            return piece if redacted == piece else redacted
        return piece

    def _learn_beside_names(self, text: bytes) -> None:
        """Learns the secrets that a neighbouring field names, as in {"name": …, "value": …}.

        A parsed body is redacted string by string, which would not see the neighbouring field.
        """
        for found in self._finder.find_labelled(text):
            self.learn(text[found.start : found.end].decode(), found.name)

    def _secret_numbers_as_text(self, key: str, piece: Json) -> Json:
        """`piece` with the numbers under secret fields turned into text."""
        if isinstance(piece, dict):
            return {
                name: self._secret_numbers_as_text(name, value) for name, value in piece.items()
            }
        if isinstance(piece, list):
            return [self._secret_numbers_as_text("", item) for item in piece]
        secret = type(piece) in (int, float) and self._names.field(key, str(piece))
        return str(piece) if secret else piece

    def _string(self, key: str, text: str) -> str:
        if self._names.field(key, text):
            cut = scheme_length(key, text)
            text = text[:cut] + self._placeholder(text[cut:], key, issued=False)
        return self.text(text)

    def _redact_headers(self, headers: Headers, issued: bool) -> Headers:
        return tuple((name, self._header_or_url(name, value, issued)) for name, value in headers)

    def _header_or_url(self, name: str, value: str, issued: bool) -> str:
        """Redacts a header's value or, with no name, the URL. Cached, because most recur."""
        if self._learned_when_cached != self.learned or len(self._heads) > 1000:
            self._heads.clear()
            self._learned_when_cached = self.learned
        if (name, value) not in self._heads:
            self._heads[name, value] = self.text(self._header(name, value, issued), issued)
        return self._heads[name, value]

    def _header(self, name: str, value: str, issued: bool) -> str:
        kind = name.lower()
        if kind in ("cookie", "set-cookie") and not self._names.kept(name):

            def cookie(match: re.Match[str]) -> str:
                if self._names.kept(match[1]):
                    return match[0]
                # A cookie such as a time zone is hidden in the header, but not elsewhere.
                recurs = looks_random(match[2].strip('"'))
                return f"{match[1]}={self._placeholder(match[2], match[1], issued, recurs)}"

            return _COOKIE.sub(cookie, value, count=1 if kind == "set-cookie" else 0)
        match = _SCHEME.fullmatch(value)
        if not (value and match and self._names.header(name)):
            return value
        scheme, credential = (match[1] or "", match[2]) if "auth" in kind else ("", value)
        decoded = credential.encode()
        if scheme.lower().strip() == "basic":
            with suppress(ValueError):
                decoded = base64.b64decode(credential, validate=True)
                self.learn(decoded.partition(b":")[2].decode(), "password")
        # The placeholder names the variable in the credential, so a replay knows which were sent.
        for _, _, secret in self._vault.occurrences(decoded):
            if secret.from_environment:
                self.learn(credential, name)
                return scheme + secret.placeholder
        return scheme + self._placeholder(credential, name, issued)

    def _spans(self, data: bytes, issued: bool) -> list[fragments.Span]:
        existing = [match.span() for match in _PLACEHOLDER.finditer(data)] if _MARK in data else []
        spans = [
            (start, end, self._renamed.get(data[start:end], data[start:end]))
            for start, end in existing
        ]
        for start, end, name, quote in list(self._finder.find(data)):
            value = data[start:end].decode(errors="replace")
            if end > start and placeholders.MARK not in value:
                placeholder = self._placeholder(value, name, issued).encode()
                spans.append((start, end, quote + placeholder + quote))
        spans += [
            (s, e, secret.placeholder.encode()) for s, e, secret in self._vault.occurrences(data)
        ]
        return [span for span in fragments.apart(spans) if data[span[0] : span[1]] != span[2]]

    def _placeholder(self, value: str, name: str, issued: bool, recurs: bool = True) -> str:
        if placeholders.ANY.fullmatch(value):
            return value
        if secret := self._vault.get(value):
            return secret.placeholder
        # A short word, such as the password "postgres", is hidden only in its place: replacing
        # it everywhere would wreck the text around it.
        distinct = len(value) >= 12 or looks_random(value, MIN_SECRET_LENGTH)
        if recurs and distinct and placeholders.MARK not in value:
            return self._vault.add(value, name, issued).placeholder
        variable = next((key for key, held in self.variables.items() if held == value), None)
        return placeholders.supplied(variable or name)
