"""Replaces the secrets of one run with placeholders.

A secret is found by its place or shape, and from then on by its value wherever it recurs. An
exchange redacted before a value was known may still hold it, so `settle` prepares a second pass.

A secret is "issued" when a response gave it to the agent, and "supplied" when the agent had it.
"""

import base64
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import attrs

from retape.cassettes import jsons, placeholders
from retape.cassettes.http import fragments, intake
from retape.cassettes.http.pieces import Rewriter, map_strings
from retape.cassettes.kinds import function, kind_of
from retape.cassettes.model import Exchange, Headers, Json, Request, Response
from retape.cassettes.redaction import commands, leftovers, shapes
from retape.cassettes.redaction.finder import Finder
from retape.cassettes.redaction.layouts import KEY_LINE_NAME
from retape.cassettes.redaction.names import Kind, Names, kind_of_name, looks_random, scheme_length
from retape.cassettes.redaction.values import is_words
from retape.cassettes.redaction.vault import MIN_SECRET_LENGTH, Vault
from retape.cassettes.settings import Redact
from retape.startup import lazy_pattern

_COOKIE = lazy_pattern(r"([^=;\s]+)=([^;]+)")
_SCHEME = lazy_pattern(r"([A-Za-z][\w-]{1,20} +)?(.*)", re.DOTALL)
_MARKS = placeholders.BASE64_MARK.encode(), placeholders.HEX_MARK.encode()
# A field with such a name holds a secret itself, never the name of one.
_STRONG_NAME = lazy_pattern(
    r"(?i)pass|pwd|auth|bearer|(?:api|access|client|private|secret)[-_]?[kts]"
)
_PLACEHOLDER = lazy_pattern(placeholders.ANY.pattern.encode())


class Redactor:
    def __init__(self, settings: Redact, environ: Mapping[str, str]) -> None:
        self._names = Names(settings)
        self._finder = Finder(settings, self._names)
        self._vault = Vault()
        self._renamed: dict[bytes, bytes] = {}
        self._heads: dict[tuple[str, str], str] = {}
        self._learned_when_cached = 0
        self._user_fields = {placeholders.supplied(name) for name in settings.fields}
        self._has_user_rules = bool(settings.fields or settings.patterns)
        self._pieces = Rewriter(self._piece)
        self._variable_shapes: dict[str, str] = {}
        self.variables = self._names.variables(environ)
        for name, value in sorted(self.variables.items()):
            if (
                _is_searchable(name, value)
                and not placeholders.holds(value)
                and not self._vault.get(value)
            ):
                self._vault.add(value, name, issued=False).from_environment = True

    @property
    def learned(self) -> int:
        """How many secret values are known."""
        return len(self._vault.secrets)

    def learn(self, value: str, name: str = "secret") -> None:
        self._placeholder(value, name, issued=False, recurs=True)

    def reserve(self, data: bytes) -> None:
        """Gives no new secret a placeholder that `data` holds."""
        for match in _existing(data):
            self._vault.reserve(match[0].decode())

    def learn_shapes(self, variable_shapes: Mapping[str, str]) -> None:
        """Learns the values that a replay puts in the secret variables of these shapes."""
        self._variable_shapes |= variable_shapes
        for name, shape in variable_shapes.items():
            value, plain = placeholders.for_variable(name, shape), placeholders.supplied(name)
            if value != plain:
                self._vault.add(value, name, False, plain).from_environment = True

    def variable_shapes(self, names: Iterable[str], urls: Iterable[str]) -> dict[str, str]:
        """The shapes of the secret variables in `names`, after a run that called `urls`."""
        called = {url.partition("://")[2] for url in urls}
        found = {}
        for name in names:
            value = self.variables.get(name, "")
            secret = self._vault.get(value)
            shape = self._variable_shapes.get(name)
            if not shape and secret:
                shape = shapes.of_variable(value, self.value if secret.was_seen else None, called)
            if shape:
                found[name] = shape
        return found

    def exchange(self, exchange: Exchange) -> Exchange:
        request = self.request(exchange.request)
        # A replay runs a function again and compares its result, which new claims would change.
        shaped = request.method != function.METHOD
        response = exchange.response and self.response(exchange.response, shaped)
        error = exchange.error
        messages = kind_of(exchange).redact_across_messages(
            exchange, lambda data: self._spans(data, issued=True, shaped=True)
        )
        return attrs.evolve(
            exchange,
            request=request,
            response=response,
            error=error and attrs.evolve(error, message=self.text(error.message)),
            messages=tuple(
                attrs.evolve(message, data=self._message(message.data, message.sender == "server"))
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

    def response(self, response: Response, shaped: bool = True) -> Response:
        headers = self._redact_headers(response.headers, issued=True)
        if response.trailers:
            trailers = self._redact_headers(response.trailers, issued=True)
            response = attrs.evolve(response, trailers=trailers)
        parts = [chunk.data for chunk in response.chunks]
        parts = fragments.replace(parts, lambda data: self._spans(data, True, shaped))
        return intake.rewritten(attrs.evolve(response, headers=headers), parts)

    def command(self, words: Sequence[str]) -> tuple[str, ...]:
        placeholder = partial(self._placeholder, issued=False)
        header = partial(self._header, issued=False)
        # Every word is searched first, since one word may hold the secret that another marks.
        redacted = list(commands.redacted(words, self._names, self._finder, placeholder, header))
        return tuple(self.text(word) for word in redacted)

    def value(self, value: Json) -> Json:
        """Any JSON value, redacted."""
        return self._piece("", value)

    def text(self, text: str, issued: bool = False) -> str:
        data = text.encode(errors="replace")
        return self.data(data, issued).decode(errors="replace")

    def data(self, data: bytes, issued: bool = False) -> bytes:
        return fragments.replace([data], lambda data: self._spans(data, issued))[0]

    def sent_message(self, data: bytes) -> bytes:
        """A WebSocket message from the agent, redacted for matching."""
        return self.data(data)

    def settle(self, exchanges: Iterable[Exchange]) -> bool:
        """Prepares the second pass over `exchanges`, which this redactor has redacted in order.

        The first place where a secret is still readable decides whether the secret counts as
        supplied or as issued. Returns whether any secret is still readable.
        """
        readable = leftovers.first_occurrences(self._vault, exchanges)
        for secret, (issued, in_function) in readable.items():
            was_supplied = bool(placeholders.SUPPLIED.match(secret.placeholder))
            if issued == was_supplied and not secret.from_environment:
                old = secret.placeholder
                keeps_shape = issued and not in_function
                shaped = self._shaped(secret.value, secret.name) if keeps_shape else None
                secret.placeholder = shaped or self._vault.placeholder(secret.name, issued)
                self._renamed[old.encode()] = secret.placeholder.encode()
        self._pieces = Rewriter(self._piece)
        self._heads.clear()
        return bool(readable)

    def _message(self, data: bytes, issued: bool) -> bytes:
        return fragments.replace([data], lambda data: self._spans(data, issued, issued))[0]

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
            return [
                self._secret_numbers_as_text("", item) if isinstance(item, dict | list) else item
                for item in piece
            ]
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
            data = self._header(name, value, issued).encode(errors="replace")
            self._heads[name, value] = self._message(data, issued).decode(errors="replace")
        return self._heads[name, value]

    def _placeholders_inside(self, name: str, credential: str, decoded: bytes) -> str:
        """For a credential built from others, as in Basic auth, a text that says which they are."""
        known = (secret.placeholder for _, _, secret in self._vault.occurrences(decoded))
        present = [match[0].decode() for match in _PLACEHOLDER.finditer(decoded)]
        issued = sorted({p for p in (*known, *present) if placeholders.ISSUED.fullmatch(p)})
        whole = self._vault.get(credential)
        if credential in present or (whole and whole.placeholder in issued):
            return ""
        if issued:
            return ":".join([placeholders.supplied(name), *issued])
        return next((p for p in present if placeholders.SUPPLIED.match(p)), "")

    def _header(self, name: str, value: str, issued: bool) -> str:
        kind = name.lower()
        if kind in ("cookie", "set-cookie") and not self._names.kept(name):

            def cookie(match: re.Match[str]) -> str:
                if self._names.kept(match[1]):
                    return match[0]
                # A cookie such as a time zone is hidden in the header, but not elsewhere.
                recurs = looks_random(match[2].strip('"'))
                placeholder = self._placeholder(match[2], match[1], issued, recurs, issued)
                return f"{match[1]}={placeholder}"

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
        if not issued and (inner := self._placeholders_inside(name, credential, decoded)):
            self.learn(credential, name)
            return scheme + inner
        # The placeholder names the variable in the credential, so a replay knows which were sent.
        for _, _, secret in self._vault.occurrences(decoded):
            if secret.from_environment:
                self.learn(credential, name)
                return scheme + secret.placeholder
        return scheme + self._placeholder(credential, name, issued, True, issued)

    def _spans(self, data: bytes, issued: bool, shaped: bool = False) -> list[fragments.Span]:
        existing = [(*match.span(), self._current(match[0])) for match in _existing(data)]
        spans = list(existing)
        has_pem = shaped and b"PRIVATE KEY" in data
        for start, end, name, quote in list(self._finder.find(data)):
            value = data[start:end].decode(errors="replace")
            before = bisect_right(existing, start, key=lambda span: span[0])
            is_in_placeholder = before and existing[before - 1][1] >= end
            if end > start and not is_in_placeholder and not placeholders.holds(value):
                # A line of a PEM key is base64, but no client decodes it alone.
                keeps_shape = shaped and not (has_pem and name == "private_key")
                placeholder = self._placeholder(value, name, issued, shaped=keeps_shape).encode()
                spans.append((start, end, quote + placeholder + quote))
        known = [
            (s, e, secret.placeholder.encode()) for s, e, secret in self._vault.occurrences(data)
        ]
        # A variable's shaped value is both known and a placeholder. The first span gives the text.
        spans = known + spans
        return [span for span in fragments.apart(spans) if data[span[0] : span[1]] != span[2]]

    def _current(self, placeholder: bytes) -> bytes:
        """What to write for a placeholder that some text already holds."""
        placeholder = placeholder.replace(b"%3D", b"=").replace(b"%3d", b"=")
        if placeholders.SUPPLIED_KEY.fullmatch(placeholder.decode()):
            return placeholders.supplied("key").encode()
        return self._renamed.get(placeholder, placeholder)

    def _placeholder(
        self, value: str, name: str, issued: bool, recurs: bool | None = None, shaped: bool = False
    ) -> str:
        """`recurs` says whether to replace `value` elsewhere too. By default its name decides."""
        if secret := self._vault.get(value):
            secret.was_seen = True
            return secret.placeholder
        if placeholders.ANY.fullmatch(value):
            return value
        # A short word, such as the password "postgres", is hidden only in its place: replacing
        # it everywhere would wreck the text around it. So is a name, such as "payments-service",
        # under a field that may hold either a secret or a secret's name.
        distinct = len(value) >= 12 or looks_random(value, MIN_SECRET_LENGTH)
        if recurs is None:
            is_strong = (
                _STRONG_NAME.search(name) or placeholders.supplied(name) in self._user_fields
            )
            recurs = bool(is_strong) or not is_words(value)
        if recurs and distinct and not placeholders.holds(value):
            return self._vault.add(
                value, name, issued, self._shaped(value, name) if shaped else None
            ).placeholder
        variable = next((key for key, held in self.variables.items() if held == value), None)
        return placeholders.supplied(variable or name)

    def _shaped(self, value: str, name: str) -> str | None:
        """A new placeholder with the shape of the issued `value`, if clients decode that shape."""
        if unsigned := shapes.unsigned_jwt(value, self.value):
            return placeholders.as_jwt(unsigned, self._vault.placeholder(name, issued=True))
        if "PRIVATE KEY-----" in value or name == KEY_LINE_NAME:
            return self._vault.placeholder("private_key", issued=True)
        # JSON may write a slash as `\\/`, and a plus sign as `\\u002B`.
        key = re.sub(r"(?i)\\+u002b|\\+/|%2[bf]", "A", re.sub(r"(?i)\\+u003d|%3d", "=", value))
        if shapes.names_a_key(name) and (shape := shapes.key(key)):
            number = int(self._vault.placeholder("key", issued=True).split("_")[3])
            return placeholders.as_key(shape, number, is_issued=True)
        return None


def _existing(data: bytes) -> Iterable[re.Match[bytes]]:
    """The placeholders in `data`. The test for their markers is much faster than the pattern."""
    return _PLACEHOLDER.finditer(data) if _MARKS[0] in data or _MARKS[1] in data else ()


def _is_searchable(name: str, value: str) -> bool:
    """Whether a secret variable's value is unlikely to appear in other text by chance."""
    return len(value) >= 12 or (kind_of_name(name) is Kind.PASSWORD and looks_random(value, 10))
