"""Turns exchanges into vcrpy's requests and responses, and those into its file."""

import json
import re
from collections.abc import Iterable
from typing import Any

from vcr.request import Request as VcrRequest
from vcr.serialize import serialize
from vcr.serializers import jsonserializer, yamlserializer

from retape.cassettes import jsons, placeholders
from retape.cassettes.errors import RetapeError
from retape.cassettes.formats.losses import Losses
from retape.cassettes.http import intake
from retape.cassettes.kinds import kind_of
from retape.cassettes.model import Cassette, Exchange, Headers, Request, header, media_type

type Interaction = tuple[Any, dict[str, Any]]

_SPACED_JSON_CLIENTS = re.compile(r"python-requests|python-urllib|aiohttp|boto", re.IGNORECASE)
"""The clients that spell JSON as `json.dumps` does by default. Others leave the spaces out."""


def encode(cassette: Cassette, as_json: bool, losses: Losses) -> bytes:
    """Raises RetapeError for a binary body in JSON."""
    exported = []
    for exchange in cassette.exchanges:
        if reason := unheld(exchange):
            losses.add(f"vcrpy cannot hold {reason}: left out")
        else:
            exported.append(exchange)
            for loss in _losses(exchange):
                losses.add(loss)
    if cassette.header.command:
        losses.add("vcrpy does not hold the agent's command and exit status", "run")
    pairs = [interaction(exchange) for exchange in exported]
    data = {"requests": [pair[0] for pair in pairs], "responses": [pair[1] for pair in pairs]}
    try:
        return str(serialize(data, jsonserializer if as_json else yamlserializer)).encode()
    except TypeError:
        raise RetapeError("vcrpy's JSON cannot hold a binary body. Name a .yaml file.") from None


def unheld(exchange: Exchange) -> str | None:
    """A description of the exchange if vcrpy cannot serve it, and otherwise None."""
    response, error = exchange.response, exchange.error
    kind = kind_of(exchange)
    if kind.has_messages or not kind.is_http:
        return kind.description
    # A stream that the agent stopped reading is served as far as it was read.
    if response is None or (error and error.kind != "abandoned"):
        return "a call that got no whole response"
    return None


def interaction(exchange: Exchange) -> Interaction:
    """vcrpy's request and response for an exchange that vcrpy can serve."""
    request, response = exchange.request, exchange.response
    assert response is not None
    request_headers = {
        name: ("; " if name.lower() == "cookie" else ", ").join(values)
        for name, values in _grouped(request.headers).items()
    }
    body, headers = response.body, response.headers
    if intake.has_body(request.method, response.status) and not response.streamed:
        headers += (("Content-Length", str(len(body))),)
    # vcrpy's httpx stub refuses a reason phrase that is not ASCII.
    reason = response.reason.encode("ascii", errors="replace").decode()
    return VcrRequest(request.method, request.url, body_bytes(request) or None, request_headers), {
        "status": {"code": response.status, "message": reason},
        "headers": _grouped(headers),
        "body": {"string": body},
    }


def body_bytes(request: Request) -> bytes:
    """The body as bytes. A cassette stores JSON parsed, so the client's spacing is inferred."""
    if isinstance(request.body, bytes):
        return request.body
    if jsons.holds_exact_number(request.body):
        return jsons.encode(request.body)
    if _SPACED_JSON_CLIENTS.search(header(request.headers, "user-agent")):
        return json.dumps(request.body).encode()
    return json.dumps(request.body, separators=(",", ":"), ensure_ascii=False).encode()


def _grouped(headers: Headers) -> dict[str, list[str]]:
    names: dict[str, str] = {}
    groups: dict[str, list[str]] = {}
    for name, value in headers:
        groups.setdefault(names.setdefault(name.lower(), name), []).append(value)
    return groups


def _losses(exchange: Exchange) -> Iterable[str]:
    request = exchange.request
    if exchange.latency_ms:
        yield "vcrpy holds no timing, and serves a stream at once"
    for part, text in (("URL", request.url), ("body", body_bytes(request).decode("latin-1"))):
        if placeholders.SUPPLIED.search(text):
            yield (
                f"a secret in a request's {part} is a placeholder, which vcrpy matches only after "
                "retape.Persister.install(vcr), or with that field filtered"
            )
    if not isinstance(request.body, bytes) and media_type(request.headers) != "application/json":
        yield "JSON not sent as application/json is respelled, so vcrpy's body matcher may miss it"
