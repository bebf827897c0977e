"""Reads a run's MCP exchanges as steps."""

from retape.cassettes import jsons
from retape.cassettes.http import jsonrpc, mcp
from retape.cassettes.model import Effect, Json
from retape.cassettes.traces.nodes import Node
from retape.cassettes.traces.steps import Step

API = "mcp"

_HOUSEKEEPING = mcp.LISTINGS | {"initialize", "server/discover", "roots/list", mcp.LISTEN}
# By a field of the reply, since the request may have come on a stream that is no step.
_REPLIES = {"role": "sampling/createMessage", "action": "elicitation/create", "roots": "roots/list"}
_BOOKKEEPING = frozenset({"_meta", "requestState", "resultType", "ttlMs", "cacheScope", "isError"})


def is_housekeeping(step: Node | Step) -> bool:
    """Whether an SDK makes this call by itself, at a moment of its own choosing."""
    return step.api == API and step.kind == "http" and step.tool.split(" ")[0] in _HOUSEKEEPING


def is_optional(step: Step) -> bool:
    """Servers ask for roots in the background, and a quick agent ends before it has replied."""
    return step.api == API and step.tool.startswith("roots/list ")


def lists_tools(step: Step) -> bool:
    return step.api == API and step.tool.startswith("tools/list ")


class McpSteps:
    def __init__(self) -> None:
        self._effects: dict[tuple[str, str], Effect] = {}
        self._calls: list[tuple[str, Node]] = []
        self._known: dict[str, Json] = {}

    def interpret(self, node: Node) -> bool:
        """Rewrites the plain step of an MCP exchange. Returns whether it is a step at all."""
        request = node.exchange.request
        if mcp.is_plumbing(request):
            return False
        server = node.tool.partition(" ")[2].removesuffix("/")
        node.api, node.effect = API, "read"
        if jsonrpc.is_reply(request.body):
            self._reply(node, server)
        else:
            self._call(node, server)
        node.whole_args = node.args
        node.args_sha = jsons.sha({"args": node.args, "tool": node.tool})
        wanted = True
        if is_housekeeping(node):
            # Parallel calls each list the tools until the first list is in.
            wanted = self._known.get(node.args_sha) != (node.status, node.output)
            self._known[node.args_sha] = node.status, node.output
        return wanted or node.source == "miss"

    def settle(self) -> None:
        """Gives each tool its effect. SDKs may list the tools only after calling one."""
        for server, node in self._calls:
            node.effect = self._effects.get((server, node.tool), "unknown")

    def _reply(self, node: Node, server: str) -> None:
        result = node.args.get("result")
        node.args = result if isinstance(result, dict) else {"error": node.args.get("error")}
        asked = next((method for field, method in _REPLIES.items() if field in node.args), "reply")
        node.tool = f"{asked} {server}"
        node.output, node.status = None, "error" if node.source == "miss" else "ok"

    def _call(self, node: Node, server: str) -> None:
        method, params = mcp.method(node.args), jsonrpc.params(node.args)
        # The state is sealed anew by the server each time, so it differs between any two runs.
        params = {key: value for key, value in params.items() if key != "requestState"}
        node.tool, node.args = f"{method} {server}", params
        if method == "tools/call" and isinstance(params.get("name"), str):
            arguments = params.get("arguments")
            extra = {f"mcp:{k}": v for k, v in params.items() if k not in ("name", "arguments")}
            node.kind, node.tool = "tool", params["name"]
            node.args = (arguments if isinstance(arguments, dict) else {}) | extra
            self._calls.append((server, node))

        answer = mcp.answer(node.exchange)
        if method == mcp.LISTEN and not (answer and "error" in answer):
            node.output, node.status = None, "ok"  # It has no end, so what it holds is timing.
        elif answer is None:
            error = node.exchange.error
            node.status = error.kind if error else node.status
        elif not isinstance(result := answer.get("result"), dict):
            node.output, node.status = answer, "error" if "error" in answer else "ok"
        else:
            node.status = "error" if result.get("isError") else "ok"
            node.output = {key: value for key, value in result.items() if key not in _BOOKKEEPING}
            if node.kind == "tool":
                node.output = _tool_result(node.output)
            elif method == "tools/list" and isinstance(result.get("tools"), list):
                node.output["tools"] = self._by_name(server, result["tools"])

    def _by_name(self, server: str, tools: list[Json]) -> dict[str, Json]:
        named = {str(tool.get("name")): tool for tool in tools if isinstance(tool, dict)}
        for name, tool in named.items():
            hints = tool.get("annotations")
            if isinstance(hints, dict) and isinstance(hint := hints.get("readOnlyHint"), bool):
                self._effects[server, name] = "read" if hint else "write"
        return named


def _tool_result(result: dict[str, Json]) -> Json:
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
