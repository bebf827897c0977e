"""Writes a cassette as HAR 1.2."""

import base64
from datetime import datetime
from urllib.parse import parse_qsl

import msgspec

from retape.cassettes import jsons
from retape.cassettes.convert import timestamp
from retape.cassettes.formats import har
from retape.cassettes.formats.losses import Losses
from retape.cassettes.formats.vcr_export import body_bytes
from retape.cassettes.kinds import kind_of
from retape.cassettes.model import Cassette, Exchange, Headers, Json, Request, Response, header


def encode(cassette: Cassette, version: str, losses: Losses) -> bytes:
    """The cassette as a HAR file. `version` is retape's version, for the `creator` field."""
    entries = []
    for exchange in cassette.exchanges:
        if (kind := kind_of(exchange)).is_http:
            entries.append(_entry(exchange, cassette.header.recorded_at, losses))
        else:
            losses.add(f"HAR holds only HTTP: left out {kind.description}")
    if cassette.header.command:
        losses.add("HAR does not hold the agent's command and exit status", "run")
    creator = {"name": har.CREATOR, "version": version}
    log = {"log": {"version": "1.2", "creator": creator, "entries": entries}}
    return msgspec.json.format(jsons.encode(log)) + b"\n"


def _entry(exchange: Exchange, default: datetime, losses: Losses) -> Json:
    started, time = exchange.started or default, max(0, exchange.latency_ms)
    response = exchange.response or Response(0)
    wait = (
        min(time, max(0, response.chunks[0].at_ms))
        if response.streamed and response.chunks
        else time
    )
    if response.streamed and any(chunk.at_ms for chunk in response.chunks):
        losses.add("HAR holds a stream as one body, without the timing of its events")
    entry: dict[str, Json] = {
        "startedDateTime": timestamp(started),
        "time": time,
        "request": _request(exchange.request, losses),
        "response": _response(response),
        "cache": {},
        "timings": {"send": 0, "wait": wait, "receive": time - wait},
    }
    if error := exchange.error:
        losses.add("HAR has no field for a failure: it is in `_error`, which readers may ignore")
        entry["response"] |= {"_error": error.message, "_failure": error.kind}
    if kind_of(exchange).has_messages:
        losses.add("WebSocket messages are in `_webSocketMessages`, which readers may ignore")
        entry["_resourceType"] = "websocket"
        entry["_webSocketMessages"] = [
            {
                "type": "send" if message.sender == "client" else "receive",
                "time": started.timestamp() + message.at_ms / 1000,
                "opcode": har.OPCODES[message.kind],
                "data": base64.b64encode(message.data).decode()
                if message.kind == "binary"
                else message.data.decode(errors="replace"),
            }
            for message in exchange.messages
        ]
    return entry


def _request(request: Request, losses: Losses) -> Json:
    body = body_bytes(request)
    query = parse_qsl(request.url.partition("?")[2], keep_blank_values=True)
    message: dict[str, Json] = {
        "method": request.method,
        "url": request.url,
        **_common_fields(request.headers, body),
        "queryString": _name_value_list(tuple(query)),
    }
    if body:
        message["postData"] = _content(request.headers, body, "_encoding")
        if "_encoding" in message["postData"]:
            losses.add("HAR has no binary request body: it is base64, marked by `_encoding`")
    return message


def _response(response: Response) -> Json:
    body = response.body
    return {
        "status": response.status,
        "statusText": response.reason,
        **_common_fields(response.headers, body),
        "content": {"size": len(body), **_content(response.headers, body, "encoding")},
        "redirectURL": header(response.headers, "location"),
    }


def _common_fields(headers: Headers, body: bytes) -> dict[str, Json]:
    return {
        "httpVersion": "HTTP/1.1",
        "cookies": [],  # Cookie values are placeholders, which the headers already hold.
        "headers": _name_value_list(headers),
        "headersSize": -1,
        "bodySize": len(body),
    }


def _name_value_list(pairs: Headers) -> Json:
    return [{"name": name, "value": value} for name, value in pairs]


def _content(headers: Headers, body: bytes, encoding_field: str) -> dict[str, Json]:
    kind = header(headers, "content-type")
    content = {"mimeType": kind or "x-unknown"}
    try:
        text = body.decode(har.charset(kind))
        if text.encode(har.charset(kind)) == body and text.encode().find(0) < 0:
            return content | {"text": text}
    except (LookupError, ValueError):
        pass
    return content | {"text": base64.b64encode(body).decode(), encoding_field: "base64"}
