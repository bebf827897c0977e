"""A call of a Python function that the settings list, with its result or exception.

The request is `CALL function:NAME`, and its body holds the arguments by name. A response with
status 200 holds the result, and one with status 500 the exception. The exchange's caller is a label
of the call's own, from which the labels of the calls made inside the function descend.
"""

import json
from collections.abc import Iterable, Sequence
from urllib.parse import quote, unquote

from retape.cassettes.http import intake
from retape.cassettes.http.canonical import Call
from retape.cassettes.kinds.base import ExchangeKind, StepFields
from retape.cassettes.model import STOPPED_WAITING, Exchange, Failure, Json, Request, Response

API = "function"
METHOD = "CALL"
HEADERS = (("Content-Type", "application/json"),)
RETURNED, RAISED = 200, 500
_SCHEME = "function:"


class Function(ExchangeKind):
    description = "a call of a Python function"
    is_http = False

    def recognises(self, exchange: Exchange) -> bool:
        return name_of(exchange.request) is not None

    def step(self, exchange: Exchange, call: Call, output: Json, missed: bool) -> StepFields:
        step = super().step(exchange, call, output, missed)
        step.tool, step.is_tool = name_of(exchange.request) or "", True
        step.api, step.effect = API, "unknown"
        if isinstance(step.status, int):
            step.status = "ok" if step.status == RETURNED else "error"
        return step

    def sending_obstacle(self, exchange: Exchange) -> str | None:
        return "a call of a Python function, which only the agent runs"

    def tool_name(self, request: Request) -> str | None:
        return name_of(request)


def url(name: str) -> str:
    return _SCHEME + quote(name, safe="")


def name_of(request: Request) -> str | None:
    """The function's name in the settings. None for a request of another kind."""
    is_function = request.method == METHOD and request.url.startswith(_SCHEME)
    return unquote(request.url.removeprefix(_SCHEME)) if is_function else None


def names(exchanges: Iterable[Exchange]) -> set[str]:
    return {name for exchange in exchanges if (name := name_of(exchange.request))}


def ending(message: dict[str, Json] | None) -> tuple[Response | None, Failure | None]:
    """How a call ended, from the shim's last message. None means that the shim sent none."""
    if message is None:
        return None, STOPPED_WAITING
    if "problem" in message:
        return None, Failure("omitted", message["problem"])
    status, key = (RETURNED, "result") if "result" in message else (RAISED, "exception")
    # Not canonical JSON: the agent can see the order of keys, and whether a number is 1 or 1.0.
    body = json.dumps(message[key], ensure_ascii=False).encode()
    return Response(status, "", HEADERS, intake.whole(body)), None


def enclosing_calls(exchanges: Sequence[Exchange]) -> dict[int, int]:
    """For the position of each call made inside a function, that of the innermost such function."""
    latest: dict[str, int] = {}
    enclosing: dict[int, int] = {}
    for index, exchange in enumerate(exchanges):
        label, is_function = exchange.caller, name_of(exchange.request) is not None
        if is_function:
            latest[label], label = index, label.rpartition("/")[0]
        while latest and label and label not in latest:
            label = label.rpartition("/")[0]
        if label and label in latest:
            enclosing[index] = latest[label]
    return enclosing
