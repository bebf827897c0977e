"""Finds what the first release took for secrets. Cassettes depend on these rules: never edit."""

import re
import string
from collections.abc import Iterator
from urllib.parse import unquote

from retape.cassettes.redaction.finder import Finder, SecretSpan
from retape.cassettes.redaction.names import Names
from retape.cassettes.redaction.v1_names import NAME_ENDINGS, looks_generated, scheme_length
from retape.cassettes.redaction.values import looks_random
from retape.cassettes.settings import Redact
from retape.startup import lazy_pattern

# Each pattern starts with a literal, which makes the search fast.
# Group 1, if there is one, is the secret.
_SHAPES = tuple(
    (name, re.compile(pattern))
    for name, pattern in (
        ("api_key", rb"sk-(?:ant-|proj-|svcacct-|or-|admin-)[\w-]{16,}|sk-[\w-]{20,}"),
        ("api_key", rb"k_(?:live|test)_[A-Za-z0-9]{16,}"),
        ("api_key", rb"AIza[\w-]{35}(?![\w+/-])"),
        ("api_key", rb"gsk_[A-Za-z0-9]{40,}"),
        ("api_key", rb"hf_[A-Za-z0-9]{30,}"),
        ("api_key", rb"xai-[A-Za-z0-9]{40,}"),
        ("access_token", rb"ya29\.[\w.-]{20,}"),
        ("aws_access_key_id", rb"A[KS]IA[A-Z0-9]{16}(?![\w+/])"),
        ("github_token", rb"g(?:h[pousr]_[A-Za-z0-9]{30,}|ithub_pat_\w{40,})"),
        ("gitlab_token", rb"glpat-[\w-]{20,}"),
        ("slack_token", rb"xox[abeprs]-[\w-]{10,}"),
        ("slack_webhook", rb"hooks\.slack\.com/services/\w+/\w+/(\w{20,})"),
        ("discord_webhook", rb"/api/webhooks/\d{10,}/([\w-]{30,})"),
        ("telegram_token", rb"/bot(\d{6,}:[\w-]{30,})"),
        ("oauth_code", rb"authorization_code&(?:[^\s&\"]{1,512}&){0,4}?code=([\w.~%/-]{16,})"),
        ("oauth_code", rb"\?code=([\w.~%/-]{16,})&state="),
        ("jwt", rb"eyJ[\w-]{8,4096}+\.eyJ[\w-]{8,}+\.[\w-]*"),
        ("bearer", rb"Bearer ((?=[\w.~+/-]{0,64}\d)[\w.~+/-]{16,}=*)"),
        ("password", rb"://[^\s/:@\"'\\]{0,128}:([^\s/@\"'\\]{1,256})@"),
        ("password", rb"://((?=[\w-]{0,64}\d)[\w-]{20,256})@"),
        (
            "private_key",
            rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w\s+/=\\:,-]{16,8192}?KEY-----",
        ),
    )
)
# Matches inside a word. The last character of an escape, such as \n or %20, is not part of a word.
_WORD_BEFORE = lazy_pattern(rb"(?<=[A-Za-z0-9_-])(?<!\\[nrt])(?<!%[0-9A-F]{2})")
_NAME_CHARACTERS = f"{string.ascii_letters}{string.digits}_.-".encode()
_BARE_VALUE = lazy_pattern(rb"[^\s&\"'<>\\#;]{1,8192}")
_ASSIGNED_VALUE = lazy_pattern(rb"(?i:(?:bearer|basic|token) +)?([\w.~+/=%|-]{16,8192})(?<!\.)")
_ELEMENT_VALUE = lazy_pattern(rb"([^\s<>\"\\]{1,8192})</")
_NAME_VALUE_OBJECT = lazy_pattern(
    rb'(?:ame|ey)\\*": ?\\*"([\w.-]{1,64})\\*",\s*\\*"[Vv]alue\\*": ?\\*"([^"]{16,8192})'
)
_FLAG_VALUE = lazy_pattern(rb"--([a-z][a-z-]{2,32}) ([^\s\"]{16,8192})")
_NAMED_LIST = lazy_pattern(rb'": ?\[(\s*\\*"[^\]{]{16,8192})')
_MULTIPART_VALUE = lazy_pattern(rb"[^\r]{1,8192}")
_NUMBER = lazy_pattern(rb"[\d.]+(?=\s{0,64}[,}])")
# What follows a string in JSON: a closing bracket, or a comma and the next string.
_AFTER_STRING = lazy_pattern(rb'\s{0,64}(?:[}\]]|,(?:\s|\\+n){0,64}\\*")')
_QUOTE = lazy_pattern(rb"(?<!\\)(\\*+)([\"'\n])")


class V1Finder(Finder):
    def __init__(self, settings: Redact, names: Names) -> None:
        self._names = names
        self._shapes = [(name, shape) for name, shape in _SHAPES if not names.kept(name)]
        self._patterns = [re.compile(pattern.encode()) for pattern in settings.patterns]
        custom = ("[-_]?".join(re.findall(r"[^\W_]", field.lower())) for field in settings.fields)
        # A secret field's name, then a separator (group 1), which is one of: `": "` in JSON that
        # may be nested in JSON strings (2: the backslashes, 3: the quote); the end of a multipart
        # header; `":` before a number (4); the end of an XML tag (5); an assignment in YAML or
        # source code (6); a bare `=`.
        self._pairs = re.compile(
            rf"(?:{'|'.join(filter(None, (NAME_ENDINGS, *custom)))})"
            r"""(\\{0,15}["']\s{0,8}:\s{0,8}(\\{0,15})(["'])|"\r\n\r\n"""
            r"""|(\\{0,15}"):\s{0,8}(?=\d)|((?: \w{1,20}=[^<>]{0,200})?>)"""
            r"""|( {0,8}[:=] {0,8}\\{0,15}["']| {0,8}[:=] {1,8})|=)""".encode()
        )

    def find(self, data: bytes) -> Iterator[SecretSpan]:
        yield from self._named_values(data)
        yield from self.find_labelled(data)
        for name, shape in self._shapes:
            for match in shape.finditer(data):
                start, end = match.span(match.lastindex or 0)
                if data[start : start + 2] == b"k_":  # Stripe's sk_ and rk_, but not pk_.
                    start -= 1
                    if data[start : start + 1] not in (b"s", b"r"):
                        continue
                if match.lastindex or not _WORD_BEFORE.match(data, start):
                    yield SecretSpan(start, end, name)
        for pattern in self._patterns:
            for match in pattern.finditer(data):
                start, end = match.span(1 if pattern.groups else 0)
                if end > start:
                    yield SecretSpan(start, end, "secret")

    def find_labelled(self, data: bytes) -> Iterator[SecretSpan]:
        """Generated values in `{"name": …, "value": …}`, after a flag, or in a named list."""
        places = [
            (match[1].decode(), *match.span(2))
            for pattern, literal in ((_NAME_VALUE_OBJECT, b"alue"), (_FLAG_VALUE, b"--"))
            if literal in data  # This test is much faster than the pattern.
            for match in pattern.finditer(data)
        ]
        for match in _NAMED_LIST.finditer(data):
            before = data[max(0, match.start() - 64) : match.start()].rstrip(b"\\")
            name = before[len(before.rstrip(_NAME_CHARACTERS)) :].decode()
            # A list has a plural name. "tokens" stays plural: a model's tokens are not secret.
            places.append((name if name == "tokens" else name.removesuffix("s"), *match.span(1)))
        for name, start, end in places:
            for value_match in _ASSIGNED_VALUE.finditer(data, start, end):
                text = value_match[1].decode()
                if self._names.field(name, text) and looks_generated(text):
                    yield SecretSpan(*value_match.span(1), name)

    def _named_values(self, data: bytes) -> Iterator[SecretSpan]:
        for pair in self._pairs.finditer(data.lower()):
            name_end, start = pair.span(1)
            before = data[max(0, name_end - 64) : name_end]
            name_start = name_end - len(before) + len(before.rstrip(_NAME_CHARACTERS))
            name = data[name_start:name_end].decode()
            opener = data[max(0, name_start - 1) : name_start]
            in_url = False
            if pair[4]:
                number = _NUMBER.match(data, start)
                if number and self._names.field(name, number[0].decode()):
                    yield SecretSpan(start, number.end(), name, pair[4])
                continue
            if pair[5] or pair[6]:
                value_match = (_ELEMENT_VALUE if pair[5] else _ASSIGNED_VALUE).match(data, start)
                text = value_match[1].decode(errors="replace") if value_match else ""
                plausible = opener in (b"<", b":") if pair[5] else looks_generated(text)
                if value_match and plausible and self._names.field(name, text):
                    yield SecretSpan(*value_match.span(1), name)
                continue
            if pair[3]:
                # A streamed fragment may stop after the name. The next quote then closes the
                # fragment, and opens no value.
                quotes_differ = not pair[1].startswith(pair[2] + pair[3])
                if quotes_differ and pair[3] == b'"' and _AFTER_STRING.match(data, start):
                    continue
                end = _closing_quote(data, start, len(pair[2]), pair[3])
            else:
                value = (_BARE_VALUE if pair[1] == b"=" else _MULTIPART_VALUE).match(data, start)
                end = value.end() if value else start
                in_url = opener in (b"", b"?", b"&", b"#", b";") or name.startswith("u0026")
                name = name.removeprefix("u0026")
            text = data[start:end].decode(errors="replace")
            if pair[1] == b"=" and not in_url and (not looks_random(text, 8) or "." in text[:12]):
                continue  # Source code, as in `Client(api_key=settings.key)`.
            if self._names.field(name, unquote(text) if in_url else text, in_url):
                yield SecretSpan(start + scheme_length(name, text), end, name)


def _closing_quote(data: bytes, start: int, escapes: int, quote: bytes) -> int:
    """The end of the string at `start`, or `start`. Its quotes follow `escapes` backslashes."""
    for match in _QUOTE.finditer(data, start, start + 16384):
        slashes = len(match[1])
        if match[2] == quote and slashes % (2 * escapes + 2) == escapes:
            return match.start(2) - escapes
        if match[2] == b"\n" or (match[2] == b'"' and slashes < max(escapes, quote == b"'")):
            break  # The enclosing line or string ended first.
        if match[2] == b'"' != quote and _AFTER_STRING.match(data, match.end()):
            break
    return start
