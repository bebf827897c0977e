"""Builds a replay's responses: a recorded response adapted to the new request, or an error."""

import json
import re

from retape import startup
from retape.cassettes import jsons
from retape.cassettes.http import intake, jsonrpc, multipart, sse
from retape.cassettes.model import Json, Request, Response, media_type
from retape.replayer.matching.matcher import Miss
from retape.startup import lazy_pattern

_MAX_SHOWN_CHANGES = 6
# The consecutive `data:` lines of one server-sent event.
_DATA_LINES = lazy_pattern(rb"(?<![^\r\n])data:[^\r\n]*(?:(?:\r\n|\n|\r)data:[^\r\n]*)*")
_OLLAMA_URL = lazy_pattern(r"/api/(?:chat|generate|embed|embeddings)$")


def changed_ids(recorded: Request, request: Request) -> dict[str, Json]:
    """Maps each recorded JSON-RPC id that has changed, as JSON text, to the new id."""
    ids = zip(jsonrpc.ids(recorded.body), jsonrpc.ids(request.body), strict=False)
    return {jsons.spell(old): new for old, new in ids if not jsons.same(old, new)}


def with_request_ids(response: Response, recorded: Request, request: Request) -> Response:
    """`response` with the JSON-RPC ids or Content-IDs of `request`, which a client looks for."""
    response = multipart.with_content_ids(response, recorded, request)
    new_ids = changed_ids(recorded, request)
    old_token, token = jsonrpc.progress_token(recorded.body), jsonrpc.progress_token(request.body)
    if not new_ids and jsons.same(old_token, token):
        return response

    def fit(message: Json) -> Json:
        if isinstance(message, list):
            return [fit(item) for item in message]
        if not isinstance(message, dict):
            return message
        if "method" not in message and jsons.spell(message.get("id")) in new_ids:
            return message | {"id": new_ids[jsons.spell(message["id"])]}
        params = message.get("params")
        if isinstance(params, dict) and "progressToken" in params:
            return message | {"params": params | {"progressToken": token}}
        return message

    def fit_bytes(data: bytes) -> bytes:
        try:
            message = json.loads(data)
        except (ValueError, RecursionError):
            return data
        new = fit(message)
        return data if new == message else json.dumps(new, separators=(",", ":")).encode()

    def fit_event(match: re.Match[bytes]) -> bytes:
        data = b"\n".join(line.removeprefix(b"data:") for line in match[0].splitlines())
        new = fit_bytes(data)
        return match[0] if new == data else b"data: " + new

    parts = [chunk.data for chunk in response.chunks]
    if media_type(response.headers) == sse.MEDIA_TYPE:
        parts = [_DATA_LINES.sub(fit_event, part) for part in parts]
    elif (body := fit_bytes(response.body)) != response.body:
        # A client can parse a JSON document only when complete, so the last chunk holds it all.
        parts = [b""] * (len(parts) - 1) + [body]
    else:
        parts = [re.sub(rb"[^\r\n]+", lambda line: fit_bytes(line[0]), part) for part in parts]
    return intake.rewritten(response, parts)


def short_difference(miss: Miss) -> str:
    """Gives "at PATH: old -> new" for the first few changes of `miss`, or "" if it has none."""
    shown = "; ".join(map(str, miss.changes[:_MAX_SHOWN_CHANGES]))
    more = len(miss.changes) - _MAX_SHOWN_CHANGES
    return shown and f"at {shown}" + (f"; and {more} more" if more > 0 else "")


def explain(miss: Miss, tool: str, cassette: str) -> str:
    if miss.times_played:
        times = "once" if miss.times_played == 1 else f"{miss.times_played} times"
        text = f"{tool} was already played: {cassette} holds this request {times}."
    else:
        text = f"{tool} is not in {cassette}."
    if miss.nearest and miss.changes:
        nearest = miss.nearest.call.tool
        text += f" The nearest recording, {nearest}, differs {short_difference(miss)}."
    text += f" {startup.shapes.LEARN_HINT}" * startup.shapes.looks_like_noise(miss.changes)
    return f"retape: {text} If that is intended, record again."


def error_response(request: Request, message: str, status: int = 400) -> Response:
    """An error in the protocol's own shape, which SDKs print and do not retry."""
    body: Json = {
        "type": "error",
        "message": message,
        "error": {"type": "replay_miss", "code": "replay_miss", "message": message},
    }
    if _OLLAMA_URL.search(request.url):
        body["error"] = message  # Ollama's clients expect text here.
    if ids := jsonrpc.ids(request.body):
        # MCP clients lose the message of a 400, or crash on it.
        error = {"code": -32000, "message": message}
        body = [{"jsonrpc": "2.0", "id": number, "error": error} for number in ids]
        status, body = 200, body if isinstance(request.body, list) else body[0]
    headers = (("Content-Type", "application/json"), ("X-Should-Retry", "false"))
    return Response(status, "", headers, intake.whole(jsons.dumps(body)))
