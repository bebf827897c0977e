"""Makes the responses that a replay gives: a recording fitted to its new request, or an error."""

import json
import re

from retape.cassettes import jsons
from retape.cassettes.http import intake, jsonrpc, sse
from retape.cassettes.model import Json, Request, Response, media_type
from retape.replayer.matching.matcher import Miss
from retape.replayer.noise.shapes import LEARN, looks_like_noise

_MOST_CHANGES = 3
_DATA_LINES = re.compile(rb"(?<![^\r\n])data:[^\r\n]*(?:(?:\r\n|\n|\r)data:[^\r\n]*)*")


def renumbered(recorded: Request, request: Request) -> dict[str, Json]:
    """The new JSON-RPC id for each recorded one, spelled as JSON, that has changed."""
    ids = zip(jsonrpc.ids(recorded.body), jsonrpc.ids(request.body), strict=False)
    return {jsons.spell(old): new for old, new in ids if not jsons.same(old, new)}


def fitted(response: Response, recorded: Request, request: Request) -> Response:
    """`response` with the JSON-RPC ids of `request`, since a client ignores any other."""
    renamed = renumbered(recorded, request)
    old_token, token = jsonrpc.progress_token(recorded.body), jsonrpc.progress_token(request.body)
    if not renamed and jsons.same(old_token, token):
        return response

    def fit(message: Json) -> Json:
        if isinstance(message, list):
            return [fit(item) for item in message]
        if not isinstance(message, dict):
            return message
        if "method" not in message and jsons.spell(message.get("id")) in renamed:
            return message | {"id": renamed[jsons.spell(message["id"])]}
        params = message.get("params")
        if isinstance(params, dict) and "progressToken" in params:
            return message | {"params": params | {"progressToken": token}}
        return message

    def respell(data: bytes) -> bytes:
        try:
            message = json.loads(data)
        except (ValueError, RecursionError):
            return data
        new = fit(message)
        return data if new == message else json.dumps(new, separators=(",", ":")).encode()

    def respell_event(match: re.Match[bytes]) -> bytes:
        data = b"\n".join(line.removeprefix(b"data:") for line in match[0].splitlines())
        new = respell(data)
        return match[0] if new == data else b"data: " + new

    parts = [chunk.data for chunk in response.chunks]
    if media_type(response.headers) == sse.MEDIA_TYPE:
        parts = [_DATA_LINES.sub(respell_event, part) for part in parts]
    elif (body := respell(response.body)) != response.body:
        # One document, in however many parts it came, is of use only once the last is in.
        parts = [b""] * (len(parts) - 1) + [body]
    else:
        parts = [re.sub(rb"[^\r\n]+", lambda line: respell(line[0]), part) for part in parts]
    return intake.rewritten(response, parts)


def explain(miss: Miss, tool: str, cassette: str) -> str:
    if miss.times_played:
        times = "once" if miss.times_played == 1 else f"{miss.times_played} times"
        text = f"{tool} was already played: {cassette} holds this request {times}."
    else:
        text = f"{tool} is not in {cassette}."
    if miss.nearest and miss.changes:
        shown = "; ".join(map(str, miss.changes[:_MOST_CHANGES]))
        more = len(miss.changes) - _MOST_CHANGES
        text += f" The nearest recording, {miss.nearest.call.tool}, differs at {shown}"
        text += f"; and {more} more." if more > 0 else "."
    text += f" {LEARN}" * looks_like_noise(miss.changes)
    return f"retape: {text} If that is intended, record again."


def refusal(request: Request, message: str, status: int = 400) -> Response:
    """An error in the protocol's own shape, which SDKs print and do not retry."""
    body: Json = {
        "type": "error",
        "message": message,
        "error": {"type": "replay_miss", "code": "replay_miss", "message": message},
    }
    if ids := jsonrpc.ids(request.body):
        # MCP clients lose the message of a 400, or crash on it.
        error = {"code": -32000, "message": message}
        body = [{"jsonrpc": "2.0", "id": number, "error": error} for number in ids]
        status, body = 200, body if isinstance(request.body, list) else body[0]
    headers = (("Content-Type", "application/json"), ("X-Should-Retry", "false"))
    return Response(status, "", headers, intake.whole(jsons.dumps(body)))
