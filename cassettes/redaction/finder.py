"""Finds secrets in text: beside a name, by a vendor's shape, or by the layout around them.

The text may be JSON, or JSON inside JSON strings. A span never holds part of an escape, nor a quote
that closes a string, so the text keeps its structure when the span is replaced.
"""

import re
import string
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple
from urllib.parse import unquote

from retape.cassettes.redaction import layouts, number_runs, values, vendor_tokens
from retape.cassettes.redaction.names import NAME_PARTS, Names, Place, scheme_length
from retape.cassettes.settings import Redact
from retape.startup import lazy_pattern


class SecretSpan(NamedTuple):
    start: int
    end: int
    name: str
    quote: bytes = b""
    """The quote to put around the placeholder, when the secret is a JSON number."""


_ESCAPED_SPACES = tuple(
    (escape, space * len(escape))
    for letter, space in ((b"n", b"\n"), (b"r", b"\n"), (b"t", b" "), (b"u2192", b" "))
    for escape in (b"\\" * count + letter for count in (4, 2, 1))
)
_NAME_CHARACTERS = f"{string.ascii_letters}{string.digits}_.-".encode()
# What may stand between a name and its value. The name may close a string or an index first.
_SEPARATOR = (
    r"""(?P<multipart>"\r\n\r\n|"\n{4,16}+)"""
    r"""|(?P<closer>\\{0,15}+["'])?+\]?+(?P<index>%5d)?+(?:"""
    r"""(?:: ?&?(?:str|string|final(?:\[str\])?)| string|\[\])?"""
    r"""(?P<sign> (?:is|was|to):? | \d: """
    r"""| {0,32}+(?:=>|[:?]=|[:=](?![=:])|\)? ?(?:\|\||\?\?|or(?= ))) {0,32}+)"""
    r"""|(?P<tag>(?: \w{1,20}=[^<>]{0,200})?>(?:<!\[cdata\[)?)|(?P<gap>[,(] ?| {1,32}+))"""
    r"""(?:(?:[bru@]|\n {0,32})?(?P<slashes>\\{0,15}+)(?P<quote>["'`]))?"""
)
_QUERY_VALUE = lazy_pattern(rb"(?:[^\s&\"'<>\\#;]|\\++/){1,8192}+")
_BARE_VALUE = lazy_pattern(rb"(?:[^\s\"'`\\]++|\\++(?:/|u00[23][0-9a-fA-F]))++")
_SCHEME = lazy_pattern(rb"(?i:bearer|basic|token|bot|api-?key|ssws|key) +(?=[\w$<{])")
_NEXT_PAIR = lazy_pattern(rb"[;&,](?=[A-Za-z_][A-Za-z_ ]{1,30}(?:=|\Z))|</|[;,]\Z")
_ELEMENT_VALUE = lazy_pattern(rb"([^\s<>\"\\]{1,8192}?)(?:\]\]>)?<\\*/")
_MULTIPART_VALUE = lazy_pattern(rb"[^\r\n\"\\]{1,8192}")
_BLOCK_VALUE = lazy_pattern(
    rb"[|>][-+]?\s{1,64}+(?:[^\s\"\\]{1,90}+[ \t]{1,64}+)?([^\s\"'\\]{16,8192})"
)
_LINE_START = lazy_pattern(
    rb"(?:\A|[\n\"]|\d[:|-]|\xe2\x86\x92)[\s\d+#<>*-]*(?:(?:export|ENV|ARG|set) +)?\Z"
)
_LINE_END = lazy_pattern(rb" {0,64}(?:[\n\"\\]|\Z| #)")
_CONNECTION_STRING = lazy_pattern(rb"=[^;\s]{0,64}; ?\Z")
_COOKIE = lazy_pattern(rb"(?:; ?|\A)([\w.-]{1,64})=([^\s;\"'\\]{12,4096})")
_COOKIE_LINE = lazy_pattern(rb"[^\n\"'\\]{1,8192}")
# Commands and files in which only spaces stand between a name and its value.
_SPACED_NAME = lazy_pattern(rb"(?:\bENV|\bsetx?(?: -\w+)?|setenv) \Z")
# A name in one field and its value in the next, in JSON, YAML, XML attributes or a plist.
_LABELLED_VALUE = lazy_pattern(
    rb"""(?:ame|ey)(?:\\*")? {0,8}[:=>] ?(?:\\*["'])?([\w.:-]{1,64}+)(?:\\*["']|</\w{3,4}>)?,?"""
    rb"""\s{1,64}+(?:[\w./:-]{0,80}?\d{1,6}+(?:[:|-]|\xe2\x86\x92)?\s{0,64}+)?\+? {0,64}+"""
    rb"""(?:\\*"|<)?(?:Parameter)?[Vv]alue(?:\\*")? {0,8}[:=>] ?(?:\\*["'])?([^\s"'\\<]{1,8192})"""
    rb"""|(?:ame|ey)\\*":\\*"([\w.:-]{1,64}+)\\*",\\*"(?:Parameter)?[Vv]alue\\*":\\*"([^\s"\\]{1,8192})"""
)
_NAMED_LIST = lazy_pattern(rb'": ?\[(\s*\\*"[^\]{]{16,8192})')
_LIST_ITEM = lazy_pattern(rb"(?i:(?:bearer|basic|token) +)?([\w.~+/=%|-]{16,8192})(?<!\.)")
_NUMBER = lazy_pattern(rb"[\d.]{1,64}+(?=\s{0,64}[,}])")
# What follows a string in JSON: a closing bracket, or a comma and the next string.
_AFTER_STRING = lazy_pattern(rb'\s{0,64}(?:[}\]]|,(?:\s|\\+n){0,64}\\*")')
_QUOTE = lazy_pattern(rb"(?<!\\)(\\*+)([\"'`\n])")
_WORDS_BEFORE_KEY = (b"api ", b"secret ", b"access ", b"license ", b"private ", b"unseal ")
_MAX_VALUE_BYTES = 16384
_JUDGED_BYTES = 256
"""How much of an unquoted value is read to judge it. Only a secret is read to its end."""


class Finder:
    def __init__(self, settings: Redact, names: Names) -> None:
        self._names = names
        self._patterns = [re.compile(pattern.encode()) for pattern in settings.patterns]
        custom = ("[-_]?".join(re.findall(r"[^\W_]", field.lower())) for field in settings.fields)
        parts = "|".join(filter(None, (NAME_PARTS, *custom)))
        self._pairs = re.compile(rf"(?:{parts})[\w-]{{0,32}}+(?=({_SEPARATOR}))".encode())

    def find(self, data: bytes) -> Iterator[SecretSpan]:
        yield from self._outside_numbers(data)
        for pattern in self._patterns:
            for match in pattern.finditer(data):
                start, end = match.span(1 if pattern.groups else 0)
                if end > start:
                    yield SecretSpan(start, end, "secret")

    def find_labelled(self, data: bytes) -> Iterator[SecretSpan]:
        """Generated values in `{"name": …, "value": …}` or in a named list."""
        for span in self._labelled(_with_plain_spaces(data)):
            value = data[span.start : span.end]
            if value.isascii() and not values.is_name(value.decode()):
                yield span

    def find_in_command(self, words: Sequence[str]) -> Iterator[tuple[str, str]]:
        """The value and the name of each secret that the words around it mark."""
        line = " ".join(words).encode()
        for start, end, name, _ in self.find(line):
            value = line[start:end].decode(errors="replace")
            if any(word.endswith(value) for word in words):
                yield value, name

    def _outside_numbers(self, data: bytes) -> Iterable[SecretSpan]:
        """What the built-in rules find in `data`, which they read without its vectors."""
        if len(data) < number_runs.MIN_BYTES:
            return self._built_in(data)
        short, found = number_runs.Shortened(data), []
        for start, end, name, quote in self._built_in(short.text):
            span = short.original(start, end)
            if span is None:  # The secret runs into the numbers, so all of them are read.
                return self._built_in(data)
            found.append(SecretSpan(*span, name, quote))
        return found

    def _built_in(self, data: bytes) -> Iterator[SecretSpan]:
        text = _with_plain_spaces(data)
        yield from self._after_names(data, text)
        yield from self._labelled(text)
        for start, end, name in chain(vendor_tokens.find(text), layouts.find(text)):
            if not self._names.kept(name):
                yield SecretSpan(start, end, name)

    def _labelled(self, text: bytes) -> Iterator[SecretSpan]:
        if b"alue" in text:  # This test is much faster than the pattern.
            for match in _LABELLED_VALUE.finditer(text):
                group = 2 if match[2] else 4
                name, value = match[group - 1].decode(), match[group].decode(errors="replace")
                is_prose = text[match.end() : match.end() + 1] == b" " and values.is_name(value)
                if not is_prose and self._names.is_secret(name, value, Place.LITERAL):
                    yield SecretSpan(*match.span(group), name)
        for match in _NAMED_LIST.finditer(text):
            before = text[max(0, match.start() - 64) : match.start()].rstrip(b"\\")
            name = before[len(before.rstrip(_NAME_CHARACTERS)) :].decode()
            # A list has a plural name. "tokens" stays plural: a model's tokens are not secret.
            name = name if name == "tokens" else name.removesuffix("s")
            if self._names.may_be_secret(name):
                for item in _LIST_ITEM.finditer(text, *match.span(1)):
                    value = item[1].decode()
                    if self._names.field(name, value) and values.looks_generated(value):
                        yield SecretSpan(*item.span(1), name)

    def _after_names(self, data: bytes, text: bytes) -> Iterator[SecretSpan]:
        done = cookies_done = 0
        for pair in self._pairs.finditer(text.lower()):
            if pair.start() < done:
                continue
            head = text[max(0, pair.end() - 128) : pair.end()]
            before = head.rstrip(_NAME_CHARACTERS)
            name = head[len(before) :].decode()
            if before.endswith(b"%") or name.startswith("u0026"):
                cut = 2 if before.endswith(b"%") else 5
                before, name = b"&", name[cut:]
            elif name.lower() == "key" and before.lower().endswith(_WORDS_BEFORE_KEY):
                name = "api_key"
            if not self._names.may_be_secret(name):
                continue
            is_cookie = name.lower().endswith("cookie") and not self._names.kept(name)
            if is_cookie and pair["sign"] and pair.start() >= cookies_done:
                line = _COOKIE_LINE.match(text, pair.end(1))
                cookies_done = line.end() if line else 0
                yield from self._cookies(line[0] if line else b"", pair.end(1))
            if (
                pair["closer"]
                and not pair["quote"]
                and (number := _NUMBER.match(data, pair.end(1)))
            ):
                is_json = pair["closer"].endswith(b'"') and b":" in (pair["sign"] or b"")
                if is_json and self._names.field(name, number[0].decode()):
                    yield SecretSpan(*number.span(), name, pair["closer"])
                continue
            if pair["quote"]:
                found = _quoted_value(data, pair, before, name)
            else:
                found = _bare_value(text, pair, before, name, _JUDGED_BYTES)
            if found:
                start, end, place = found
                value = data[start:end].decode(errors="replace")
                plain = unquote(value) if place is Place.URL else value
                if self._names.is_secret(name, plain, place):
                    if not pair["quote"] and end - start > _JUDGED_BYTES // 2:
                        end = (_bare_value(text, pair, before, name, _MAX_VALUE_BYTES) or found)[1]
                    done = end
                    yield SecretSpan(start + scheme_length(name, value), end, name)

    def _cookies(self, line: bytes, start: int) -> Iterator[SecretSpan]:
        for cookie in _COOKIE.finditer(line):
            name, value = cookie[1].decode(), cookie[2].decode(errors="replace")
            if values.looks_generated(value, 12) and not self._names.kept(name):
                yield SecretSpan(start + cookie.start(2), start + cookie.end(2), name)


type _Value = tuple[int, int, Place] | None
"""The start, the end and the place of the value that follows a name."""


def _quoted_value(data: bytes, pair: re.Match[bytes], before: bytes, name: str) -> _Value:
    start, quote, closer = pair.end(1), pair["quote"], pair["closer"]
    opener = pair["slashes"] + quote
    if pair["tag"] or (quote == b"`" and b"=" not in (pair["sign"] or b"")):
        return None
    # A streamed fragment may stop after the name. The next quote then closes the fragment, and
    # opens no value.
    if closer != opener and quote == b'"' and _AFTER_STRING.match(data, start):
        return None
    end = _closing_quote(data, start, len(pair["slashes"]), quote)
    if not pair["gap"]:
        is_field = closer and pair["sign"].strip() == b":"
        return start, end, Place.FIELD if is_field else Place.LITERAL
    if pair["gap"].startswith(b","):
        # Two arguments, as in define("DB_PASSWORD", "…"), or two items of a list.
        is_call = before.rstrip(b"\"'\\").endswith(b"(") or name.startswith("--")
        return (start, end, Place.INLINE) if closer and is_call else None
    if closer:
        return None
    return start, end, Place.LITERAL if name.startswith("-") else Place.INLINE


def _bare_value(text: bytes, pair: re.Match[bytes], before: bytes, name: str, limit: int) -> _Value:
    start, sign = pair.end(1), pair["sign"] or b""
    if pair["multipart"]:
        value = _MULTIPART_VALUE.match(text, start)
        return (*value.span(), Place.FIELD) if value and before.endswith((b'"', b"[")) else None
    if pair["tag"]:
        value = _ELEMENT_VALUE.match(text, start)
        names_element = pair["closer"] or before.endswith((b"<", b":"))
        return (*value.span(1), Place.FIELD) if value and names_element else None
    if pair["gap"] and (pair["closer"] or pair["gap"].strip()):
        return None
    if sign == b":" and not pair["closer"] and before.endswith((b":", b"/")):
        return None  # Part of an ARN or a path.
    if name == "PASS" and b":" in sign:
        return None  # A test runner's verdict.
    if sign.strip() in (b"||", b"??", b"or") or sign.startswith(b")"):
        return None
    if block := _BLOCK_VALUE.match(text, start):
        return *block.span(1), Place.INLINE
    if scheme := _SCHEME.match(text, start):
        start = scheme.end()
    value = _BARE_VALUE.match(text, start, start + limit)
    if not value:
        return None
    is_variable = sign == b"=" and name.isupper()
    if sign == b"=" and not is_variable:
        starts_form = not before or before.endswith((b'"', b"'"))
        in_query = before.endswith((b"?", b"&", b"#", b"[", b"&amp;"))
        if in_query or (starts_form and _NEXT_PAIR.search(value[0].replace(b",", b""))):
            query = _QUERY_VALUE.match(text, start, start + limit)
            return (*query.span(), Place.URL) if query else None
    end = value.end()
    is_alone = not sign[1:2].isalpha() and bool(
        _LINE_START.search(before[-48:]) and _LINE_END.match(text, end)
    )
    if is_alone and (is_variable or value[0][-1:] not in b",;"):
        if is_variable or (sign == b"=" and not before):
            return start, end, Place.LITERAL
        return start, end, Place.LINE if sign or name.startswith("require") else Place.INLINE
    if next_pair := _NEXT_PAIR.search(value[0]):
        end = start + next_pair.start()
    end = start + len(_without_closers(text[start:end]))
    if sign == b"=" and (is_variable or name[0] == "-" or _CONNECTION_STRING.search(before)):
        return start, end, Place.LITERAL
    # In prose, a word follows "password" or "token" all the time.
    is_prose = pair["gap"] and not (name.startswith("-") or _SPACED_NAME.search(before))
    if is_prose and not values.looks_generated(text[start:end].decode(errors="replace")):
        return None
    return start, end, Place.INLINE


def _without_closers(value: bytes) -> bytes:
    """`value` without the punctuation that ends the sentence or the brackets around it."""
    value = value.rstrip(b".:")
    return value if re.search(rb"[(\[{<]", value) else value.rstrip(b")]}>")


def _with_plain_spaces(data: bytes) -> bytes:
    """`data` at the same length, with white space in place of the escapes that stand for it."""
    if b"\\" in data:
        for escape, spaces in _ESCAPED_SPACES:
            data = data.replace(escape, spaces)
    return data


def _closing_quote(data: bytes, start: int, escapes: int, quote: bytes) -> int:
    """The end of the string at `start`, or `start`. Its quotes follow `escapes` backslashes."""
    for match in _QUOTE.finditer(data, start, start + _MAX_VALUE_BYTES):
        slashes = len(match[1])
        if match[2] == quote and slashes % (2 * escapes + 2) == escapes:
            return match.start(2) - escapes
        if match[2] == b"\n" or (match[2] == b'"' and slashes < max(escapes, quote != b'"')):
            break  # The enclosing line or string ended first.
        if match[2] == b'"' != quote and _AFTER_STRING.match(data, match.end()):
            break
    return start
