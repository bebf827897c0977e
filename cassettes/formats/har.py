"""Reads HAR 1.2, with the extensions and gaps of browsers and proxies."""

import base64
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import attrs
import urllib3
from urllib3.fields import RequestField

from retape.cassettes.errors import LimitError, RetapeError
from retape.cassettes.formats import vcr_messages
from retape.cassettes.formats.documents import REPAIR, SHRINK
from retape.cassettes.formats.losses import Losses
from retape.cassettes.http import intake
from retape.cassettes.http.pieces import Parser
from retape.cassettes.limits import BODY_BYTES, MIB
from retape.cassettes.model import Exchange, Failure, Message, Request, Response

type _Object = dict[str, Any]
type _Pairs = list[tuple[str, Any]]

CREATOR = "retape"
OPCODES: dict[Any, int] = {"text": 1, "binary": 2, "close": 8}

_NON_HTTP_URL = re.compile(r"(?!https?:|wss?:)[a-z][a-z0-9+.-]*:(?!\d)", re.IGNORECASE)
_COMPRESSION_MAGIC = (b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd")


def exchanges_in(path: Path, document: Any, losses: Losses) -> list[Exchange]:
    """The document's exchanges in start order, unredacted. Raises RetapeError."""
    log = document.get("log") if isinstance(document, dict) else None
    if not isinstance(log, dict) or not isinstance(log.get("entries"), list):
        raise RetapeError(f"{path} is not a HAR file: it has no list at `log.entries`. {REPAIR}")
    parser, found, size = Parser(), [], 0
    for number, entry in enumerate(log["entries"], 1):
        try:
            if not isinstance(entry, dict) or not _object(entry, "request"):
                raise ValueError("it has no `request`")
            if _NON_HTTP_URL.match(_text(entry["request"], "url")):
                losses.add("left out data:, blob: and other URLs that are not HTTP")
                continue
            found.append(_exchange(parser, entry, losses))
            size += len(found[-1].request.body) + len((found[-1].response or Response(0)).body)
            if size > 2 * BODY_BYTES:
                raise LimitError(f"the bodies pass the limit of {2 * BODY_BYTES // MIB} MiB in all")
        except LimitError as error:
            raise LimitError(f"{path}, entry {number}: {error}. {SHRINK}") from None
        except (ValueError, OverflowError, RecursionError) as error:
            raise RetapeError(f"{path}, entry {number}: {error}. {REPAIR}") from None
    # Other tools may list entries by end time. retape's exports are already in order, even where
    # their timestamps are not.
    creator = log.get("creator")
    is_own_export = isinstance(creator, dict) and creator.get("name") == CREATOR
    if not is_own_export and all(exchange.started for exchange in found):
        found.sort(key=lambda exchange: exchange.started or datetime.min)
    return [attrs.evolve(exchange, order=number) for number, exchange in enumerate(found, 1)]


def charset(content_type: str) -> str:
    match = re.search(r"""charset=["']?([\w.:-]+)""", content_type, re.IGNORECASE)
    return match[1].lower() if match else "utf-8"


def _exchange(parser: Parser, entry: _Object, losses: Losses) -> Exchange:
    request = _request(parser, entry["request"], losses)
    response, error = _response(request.method, _object(entry, "response"), losses)
    started = _started(entry, losses)
    messages = tuple(
        _message(item, started)
        for item in _objects(entry, "_webSocketMessages")
        if _number(item, "opcode") not in (9, 10)  # Pings and pongs.
    )
    if response and response.status == 101 and "_webSocketMessages" not in entry:
        losses.add("a WebSocket was saved without its messages")
    latency_ms = max(0, round(_number(entry, "time")))
    return Exchange(request, response, error, 0, started, latency_ms, messages)


def _request(parser: Parser, message: _Object, losses: Losses) -> Request:
    headers, post = _headers(message), _object(message, "postData")
    if cookies := _cookies(message):
        _set_default_header(headers, "Cookie", ["; ".join(cookies)])
    if (post.get("text") or post.get("params")) and post.get("mimeType") != "x-unknown":
        _set_default_header(headers, "Content-Type", [_text(post, "mimeType")])
    body = _content(post, headers) or _form(_objects(post, "params"), headers, losses)
    stripped = post.get("mimeType") and post.get("text") is None
    if not body and (stripped or _number(message, "bodySize") > 0):
        losses.add("a request was saved without its body, so it matches only an empty one")
    parts = {"method": _text(message, "method"), "uri": _text(message, "url")}
    return vcr_messages.request(parser, parts | _payload(headers, body), url_field="url")


def _response(
    method: str, message: _Object, losses: Losses
) -> tuple[Response | None, Failure | None]:
    status = round(_number(message, "status"))
    reason = str(message.get("_error") or message.get("_failureText") or "")
    kind: Any = message.get("_failure")
    if kind not in ("disconnect", "abandoned", "omitted"):
        cancelled = re.search("ABORT|CANCEL", reason, re.IGNORECASE)
        kind = "abandoned" if cancelled else "disconnect"
    if status <= 0:
        return None, Failure(kind, reason or "no response was saved")
    error = Failure(kind, reason) if reason or "_failure" in message else None
    headers, content = _headers(message), _object(message, "content")
    _set_default_header(headers, "Set-Cookie", _cookies(message))
    if content.get("text") and _text(content, "mimeType") != "x-unknown":
        _set_default_header(headers, "Content-Type", [_text(content, "mimeType")])
    body = _content(content, headers)
    size = _number(content, "size") if content else _number(message, "bodySize")
    # A redirect's missing body is no loss: clients do not read it, so browsers do not save it.
    if not body and size > 0 and intake.has_body(method, status) and not 300 <= status < 400:
        losses.add("a response was saved without its body, so its request is a miss in a replay")
        error = error or Failure("omitted", "the HAR file did not hold its response's body.")
    head = {"status": {"code": status, "message": _text(message, "statusText")}}
    stored = head | _payload(headers, body)
    return vcr_messages.response(method, stored, status_field="status"), error


def _payload(headers: _Pairs, body: bytes | str) -> _Object:
    # HAR stores decoded bodies but keeps the original Content-Encoding header. A few proxies store
    # the body still compressed.
    if body and not (isinstance(body, bytes) and body.startswith(_COMPRESSION_MAGIC)):
        headers = [pair for pair in headers if pair[0].lower() != "content-encoding"]
    return {"headers": headers, "body": body}


def _headers(message: _Object) -> _Pairs:
    stored = message.get("headers")
    if isinstance(stored, list) and all(isinstance(h, list) and len(h) == 2 for h in stored):
        return [(str(name), value) for name, value in stored]
    pairs: _Pairs = []
    for item in _objects(message, "headers"):
        name, value = _text(item, "name"), item.get("value")
        # Firefox and Safari put the cookies of a response in one header, a line each.
        is_cookie_list = name.lower() == "set-cookie" and isinstance(value, str)
        pairs += [(name, part) for part in (str(value).split("\n") if is_cookie_list else [value])]
    return pairs


def _cookies(message: _Object) -> list[str]:
    return [f"{_text(c, 'name')}={_text(c, 'value')}" for c in _objects(message, "cookies")]


def _header_value(headers: _Pairs, name: str) -> str:
    return next((str(value) for key, value in headers if key.lower() == name.lower()), "")


def _set_default_header(headers: _Pairs, name: str, values: list[str]) -> None:
    if not _header_value(headers, name):
        headers += [(name, value) for value in values if value]


def _content(content: _Object, headers: _Pairs) -> bytes | str:
    text = _text(content, "text")
    if "base64" in (_text(content, "encoding").lower(), content.get("_encoding")):
        return _base64(text)
    # HAR holds text as Unicode, and a client decodes the body by its stated charset.
    with suppress(LookupError, ValueError):
        return text.encode(charset(_header_value(headers, "content-type")))
    return text


def _form(params: list[_Object], headers: _Pairs, losses: Losses) -> bytes | str:
    """The body for `postData.params`. A multipart body also sets the boundary in `headers`."""
    kind = _header_value(headers, "content-type")
    if not params or not kind.lower().startswith("multipart/"):
        return urlencode([(_text(p, "name"), _text(p, "value")) for p in params])
    fields = []
    for param in params:
        file = _text(param, "fileName") or None
        if file and not param.get("value"):
            losses.add("an upload was saved without its file, so it matches only an empty one")
        fields.append(RequestField(_text(param, "name"), _text(param, "value"), file))
        fields[-1].make_multipart(content_type=_text(param, "contentType") or None)
    boundary = re.search(r'boundary="?([^";]+)', kind)
    body, kind = urllib3.encode_multipart_formdata(fields, boundary[1] if boundary else "boundary")
    headers[:] = [(k, kind if k.lower() == "content-type" else v) for k, v in headers]
    return body


def _message(item: _Object, started: datetime | None) -> Message:
    kinds = {opcode: kind for kind, opcode in OPCODES.items()}
    kind, text = kinds.get(round(_number(item, "opcode")), "text"), _text(item, "data")
    at_ms = round((_number(item, "time") - started.timestamp()) * 1000) if started else 0
    return Message(
        "client" if item.get("type") == "send" else "server",
        _base64(text) if kind == "binary" else text.encode(errors="replace"),
        kind,
        max(0, at_ms),
    )


def _started(entry: _Object, losses: Losses) -> datetime | None:
    try:
        moment = datetime.fromisoformat(_text(entry, "startedDateTime").strip().upper())
        if moment.tzinfo is None:
            losses.add("a time with no offset was read as this machine's local time")
        return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        losses.add("`startedDateTime` is not an ISO 8601 time, so the file's order is kept")
        return None


def _base64(text: str) -> bytes:
    text = "".join(text.split()).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
    except ValueError:
        raise ValueError("a body that is marked as base64 is not base64") from None


def _object(parent: _Object, key: str) -> _Object:
    if not isinstance(value := parent.get(key) or {}, dict):
        raise ValueError(f"`{key}` is not an object")
    return value


def _objects(parent: _Object, key: str) -> list[_Object]:
    value = parent.get(key) or []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(f"`{key}` is not a list of objects")
    return value


def _text(parent: _Object, key: str) -> str:
    if isinstance(value := parent.get(key), dict | list):
        raise ValueError(f"`{key}` is not text")
    return "" if value is None else str(value)


def _number(parent: _Object, key: str) -> float:
    with suppress(TypeError, ValueError):
        if abs(value := float(parent.get(key) or 0)) < 2**53:
            return value
    raise ValueError(f"`{key}` is not a number")
