"""Parses a request or response of a vcrpy cassette, whichever client or serialiser wrote it.

Each function raises ValueError, saying what is wrong, for a message that cannot be read.
`url_field` and `status_field` are the names that such an error gives to those two fields.
"""

import json
import re
from typing import Any
from urllib.parse import quote, unquote, urlencode

from vcr.migration import PARTS, build_uri
from vcr.request import Request as VcrRequest

from retape.cassettes.http import intake, sse
from retape.cassettes.http.inflate import inflate
from retape.cassettes.http.pieces import Parser
from retape.cassettes.model import FORM, Headers, Request, Response, header, media_type, without

type Message = dict[Any, Any]

SCRUBBED_URL = "https://scrubbed.invalid/"

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]+")
_SCRUBBED = re.compile(r"\W*(redacted|scrubbed|filtered|x{3,})\W*", re.IGNORECASE)
_SCRUBBED_PART = re.compile(r"(?<=[/=])[^\w/=&]*(REDACTED|SCRUBBED|FILTERED|X{3,})\W*?(?=[/?&.]|$)")
_SCHEMES = {"http": "http", "https": "https", "ws": "http", "wss": "https"}
_ENCODING_BY_MAGIC = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f": "zstd"}
_SNIFFED = {
    re.compile(rb"\s*[{\[]"): "application/json",
    re.compile(rb"(data|event):"): sse.MEDIA_TYPE,
}


def request(parser: Parser, message: Message, url_field: str = "uri") -> Request:
    method = _text(message.get("method"))
    if not intake.TOKEN.fullmatch(method):
        raise ValueError("the request has no valid `method`")
    headers = _headers(message.get("headers"))
    headers, body = _decode_body(headers, _request_body(message, headers))
    return intake.request(parser, method, _url(method, message, url_field), headers, body)


def response(method: str, message: Message, status_field: str = "status.code") -> Response:
    status: Any = message.get("status", message.get("status_code"))
    reason = ""
    if isinstance(status, dict):
        status, reason = status.get("code"), _line(status.get("message"))
    if not re.fullmatch(r"[1-9][0-9][0-9]", _text(status)):
        raise ValueError(f"the response has no three-digit `{status_field}`")
    code = int(status)
    headers, body = _headers(message.get("headers")), b""
    if intake.has_body(method, code):
        headers, body = _decode_body(headers, _response_body(message))
    elif not header(headers, "content-length").isdecimal():
        headers = without(headers, frozenset({"content-length"}))
    return intake.response(method, code, reason, headers, intake.whole(body))


def is_scrubbed(url: str) -> bool:
    """Whether a recorder blanked the URL or a part of it."""
    return url == SCRUBBED_URL or bool(_SCRUBBED_PART.search(unquote(url)))


def _url(method: str, message: Message, url_field: str) -> str:
    """The URL as a client would put it on the wire."""
    uri = _text(message.get("uri") or message.get("url"))
    if _SCRUBBED.fullmatch(uri):
        return SCRUBBED_URL
    try:
        uri = uri or build_uri(**{part: message[part] for part in PARTS})
        model = VcrRequest(method, uri, None, {})
        scheme = _SCHEMES[model.scheme]
        if not model.host or model.port == 0:
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise ValueError(
            f"the request has no `{url_field}` that is a whole http or https URL"
        ) from None
    parts = model.parsed_uri
    host = parts.netloc.rpartition("@")[2].removesuffix(":443" if scheme == "https" else ":80")
    target = parts._replace(scheme=scheme, netloc=host, path=parts.path or "/", fragment="")
    return re.sub(r"[^!-~]+", lambda match: quote(match[0]), target.geturl())


def _headers(stored: Any) -> Headers:
    """The headers that HTTP can carry, one pair for each value."""
    if isinstance(stored, dict) and isinstance(stored.get("_store"), dict):
        stored = list(stored["_store"].values())  # A pickled CaseInsensitiveDict.
    if not isinstance(stored, dict | list | None):
        raise ValueError("`headers` is not a mapping or a list")
    pairs = []
    for entry in stored.items() if isinstance(stored, dict) else stored or ():
        match entry.split(":", 1) if isinstance(entry, str) else entry:
            case [name, list(values)]:
                pairs += [(name, value) for value in values]
            case [name, value]:
                pairs.append((name, value))
            case [str()]:
                pass  # Raw header lines include the status line and a blank line.
            case _:
                raise ValueError("a header is not a name with a value")
    return tuple(
        (_line(name), _line(value))
        for name, value in pairs
        if value is not None and intake.TOKEN.fullmatch(_line(name))
    )


def _request_body(message: Message, headers: Headers) -> bytes:
    if message.get("parsed_body") is not None:
        return _json(message["parsed_body"])
    body = message.get("body")
    if isinstance(body, list) and all(isinstance(chunk, bytes) for chunk in body):
        return b"".join(body)
    if isinstance(body, dict | list) and media_type(headers) == FORM:
        try:
            return urlencode(body if isinstance(body, dict) else [*map(tuple, body)], True).encode()
        except (TypeError, ValueError):
            raise ValueError("the request's form is not a list of names and values") from None
    return _bytes(body)


def _response_body(message: Message) -> bytes:
    if message.get("parsed_body") is not None:
        return _json(message["parsed_body"])
    body = message.get("body", message.get("content"))
    if isinstance(body, dict) and "body" in message:
        if body and "string" not in body:
            raise ValueError("the response's `body` has no `string`")
        body = body.get("string")
    if isinstance(body, list) and all(isinstance(chunk, str | bytes) for chunk in body):
        return b"".join(map(_bytes, body))
    return _bytes(body)


def _decode_body(headers: Headers, body: bytes) -> tuple[Headers, bytes]:
    """The decoded body, with headers that describe it correctly.

    Recorders decode, re-serialise or scrub a body without updating its headers, or the reverse.
    """
    kind, encoding = media_type(headers), header(headers, "content-encoding")
    if _SCRUBBED.fullmatch(encoding) or (not encoding and kind.endswith(("json", sse.MEDIA_TYPE))):
        encoding = _ENCODING_BY_MAGIC.get(body[:3], "")
    # Deflate and brotli have no signature, so their decoders may accept plain text by mistake.
    if encoding and not _is_text(body):
        try:
            (body,) = inflate(encoding, [body])
        except ValueError:
            if _ENCODING_BY_MAGIC.get(body[:3]) == encoding:
                return headers, body  # The body is damaged. The client must fail as under vcrpy.
    if _SCRUBBED.fullmatch(kind):
        headers = without(headers, frozenset({"content-type"}))
        headers += tuple(("Content-Type", name) for s, name in _SNIFFED.items() if s.match(body))
    # `intake` removes this header, and with it the checksum headers, which may be out of date.
    headers = without(headers, frozenset({"content-encoding"}))
    return (*headers, ("Content-Encoding", "identity")), body


def _is_text(body: bytes) -> bool:
    try:
        return not re.search(r"[\x00-\x08]", body.decode())
    except UnicodeDecodeError:
        return False


def _bytes(value: Any) -> bytes:
    if isinstance(value, str):
        # Surrogate pairs are joined. A lone surrogate becomes its JSON escape.
        joined = value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return joined.encode(errors="backslashreplace")
    if isinstance(value, bytes):
        return value
    return b"" if value is None else _json(value)


def _json(value: Any) -> bytes:
    """A parsed body as bytes, formatted as the serialisers that store parsed bodies replay it."""
    try:
        return json.dumps(value, default=_text).encode()
    except TypeError:
        raise ValueError("a body has a key that JSON cannot hold") from None


def _text(value: Any) -> str:
    return _bytes(value).decode(errors="replace")


def _line(value: Any) -> str:
    return _CONTROL_CHARACTERS.sub(" ", _text(value)).strip()
