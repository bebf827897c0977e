"""An MCP message and the server's answer. http/mcp.py says how both transports are stored."""

from retape.cassettes import jsons
from retape.cassettes.http import jsonrpc, mcp
from retape.cassettes.http.canonical import Call
from retape.cassettes.kinds.base import ExchangeKind, StepFields
from retape.cassettes.model import Effect, Exchange, Json, Request

API = "mcp"

# A field of the agent's reply tells what the server asked. The server's request itself may have
# come on a stream that is not a step.
_METHOD_BY_REPLY_FIELD = {
    "role": "sampling/createMessage",
    "action": "elicitation/create",
    "roots": "roots/list",
}
_BOOKKEEPING = frozenset({"_meta", "requestState", "resultType", "ttlMs", "cacheScope", "isError"})


class Mcp(ExchangeKind):
    description = "MCP over HTTP"

    def recognises(self, exchange: Exchange) -> bool:
        return mcp.is_mcp(exchange.request)

    def is_session_upkeep(self, request: Request) -> bool:
        return mcp.is_session_upkeep(request)

    def step(self, exchange: Exchange, call: Call, output: Json, missed: bool) -> StepFields:
        step = super().step(exchange, call, output, missed)
        step.api, step.effect = API, "read"
        step.server = call.tool.partition(" ")[2].removesuffix("/")
        if jsonrpc.is_reply(exchange.request.body):
            _read_reply(step, missed)
        else:
            _read_call(step, call.args)
            _read_answer(step, mcp.method(call.args), exchange)
        return step

    def is_refreshed(self, request: Request) -> bool:
        # A refresh opens sessions of its own, and only the agent can reply to a server.
        return mcp.method(request.body) not in ("", "initialize")

    def is_listing(self, request: Request) -> bool:
        return mcp.method(request.body) in mcp.LISTINGS and not mcp.is_session_upkeep(request)

    def renewal_obstacle(self, exchange: Exchange) -> str | None:
        result = (mcp.answer(exchange) or {}).get("result")
        if isinstance(result, dict) and (result.get("resultType") == "task" or "task" in result):
            return "an MCP call that runs as a task"
        return super().renewal_obstacle(exchange)

    def is_unfinished(self, exchange: Exchange) -> bool:
        # Clients hang up on any other stream as soon as it has brought the answer.
        return mcp.method(exchange.request.body) == mcp.LISTEN

    def sending_obstacle(self, exchange: Exchange) -> str | None:
        if any(jsonrpc.is_call(message) and "id" in message for message in mcp.messages(exchange)):
            return "an MCP call in which the server asks the agent something"
        return None

    def tool_name(self, request: Request) -> str | None:
        if mcp.method(request.body) == "tools/call":
            return str(jsonrpc.params(request.body).get("name"))
        return None

    def supports_tools(self, request: Request) -> bool:
        return mcp.method(request.body) != "tools/call"


class StdioLine(ExchangeKind):
    """Any line sent to a stdio server. A line that is not one MCP message is traced as HTTP."""

    description = "MCP over stdio"
    is_http = False

    def recognises(self, exchange: Exchange) -> bool:
        return exchange.request.url.startswith(mcp.STDIO)

    def sending_obstacle(self, exchange: Exchange) -> str | None:
        return "a call to a stdio MCP server, which only the agent starts"


class McpOverStdio(StdioLine, Mcp):
    def recognises(self, exchange: Exchange) -> bool:
        return super().recognises(exchange) and mcp.is_mcp(exchange.request)


def _read_reply(step: StepFields, missed: bool) -> None:
    """Fills in the step of the agent's reply to a request from the server."""
    result = step.args.get("result")
    step.args = result if isinstance(result, dict) else {"error": step.args.get("error")}
    methods = (method for field, method in _METHOD_BY_REPLY_FIELD.items() if field in step.args)
    step.tool = f"{next(methods, 'reply')} {step.server}"
    step.output, step.status = None, "error" if missed else "ok"


def _read_call(step: StepFields, message: Json) -> None:
    method = mcp.method(message)
    # The server seals `requestState` anew each time, so it differs between any two runs.
    params = {key: value for key, value in jsonrpc.params(message).items() if key != "requestState"}
    step.tool, step.args = f"{method} {step.server}", params
    if method == "tools/call" and isinstance(params.get("name"), str):
        arguments = params.get("arguments")
        extra = {f"mcp:{k}": v for k, v in params.items() if k not in ("name", "arguments")}
        step.is_tool, step.tool, step.effect = True, params["name"], "unknown"
        step.args = (arguments if isinstance(arguments, dict) else {}) | extra


def _read_answer(step: StepFields, method: str, exchange: Exchange) -> None:
    answer = mcp.answer(exchange)
    if method == mcp.LISTEN and not (answer and "error" in answer):
        # A subscription has no end, so the events that were recorded depend on timing.
        step.output, step.status = None, "ok"
    elif answer is None:
        step.status = exchange.error.kind if exchange.error else step.status
    elif not isinstance(result := answer.get("result"), dict):
        step.output, step.status = answer, "error" if "error" in answer else "ok"
    else:
        step.status = "error" if result.get("isError") else "ok"
        step.output = {key: value for key, value in result.items() if key not in _BOOKKEEPING}
        if step.is_tool:
            step.output = tool_result(step.output)
        elif method == "tools/list" and isinstance(result.get("tools"), list):
            tools = {str(t.get("name")): t for t in result["tools"] if isinstance(t, dict)}
            step.output["tools"], step.declared_effects = tools, _hinted_effects(tools)


def _hinted_effects(tools: dict[str, Json]) -> dict[str, Effect]:
    effects: dict[str, Effect] = {}
    for name, tool in tools.items():
        hints = tool.get("annotations")
        if not isinstance(hints, dict):
            continue
        # The protocol gives `destructiveHint` a meaning only for a tool that is not read-only.
        if isinstance(read_only := hints.get("readOnlyHint"), bool):
            effects[name] = "read" if read_only else "write"
        elif hints.get("destructiveHint") is True:
            effects[name] = "write"
    return effects


def tool_result(result: dict[str, Json]) -> Json:
    """The structured content if there is any; else the content, with text that is JSON parsed."""
    if result.get("structuredContent") is not None:
        return result["structuredContent"]
    if not isinstance(content := result.get("content"), list):
        return result
    parts = [
        jsons.parsed(part["text"])
        if isinstance(part, dict) and isinstance(part.get("text"), str)
        else part
        for part in content
    ]
    return parts[0] if len(parts) == 1 else parts
