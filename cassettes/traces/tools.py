"""Gives a plain HTTP call its tool name, and its effect: read, write or unknown."""

import re
from collections.abc import Mapping

from retape.cassettes.http.canonical import Call
from retape.cassettes.model import Effect, Json
from retape.cassettes.settings import Tool, matches_glob
from retape.startup import lazy_pattern

_BY_METHOD: Mapping[str, Effect] = {
    **dict.fromkeys(("GET", "HEAD", "OPTIONS"), "read"),
    **dict.fromkeys(("PUT", "PATCH", "DELETE"), "write"),
}
_GRAPHQL_STRINGS_AND_COMMENTS = lazy_pattern(r'"""[\s\S]*?"""|"(?:[^"\\\n]|\\.)*"?|#[^\n]*')
_GRAPHQL_OPERATION = lazy_pattern(
    r"(?:^|\})\s*(?:(query|mutation|subscription)\b\s*(\w*)[^{]{0,4000})?\{"
)


class Tools:
    def __init__(self, settings: Mapping[str, Tool]) -> None:
        self._settings = settings
        self._endpoints = [
            (name, *_compile_endpoint(tool.endpoint))
            for name, tool in settings.items()
            if tool.endpoint
        ]

    def named(self, call: Call) -> tuple[str, dict[str, Json]] | None:
        """The name and arguments of the tool whose endpoint in the settings matches the call."""
        for name, pattern, variables in self._endpoints:
            if match := pattern.fullmatch(call.tool):
                found = dict(zip(variables, match.groups(), strict=True))
                return name, call.args | {
                    f"path:{key}" if key in call.args else key: value
                    for key, value in found.items()
                }
        return None

    def stated_effect(self, tool: str) -> Effect | None:
        if not self._settings:
            return None
        stated = (
            t.effect for name, t in self._settings.items() if t.effect and matches_glob(name, tool)
        )
        exact = self._settings.get(tool)
        return (exact and exact.effect) or next(stated, None)


def evident_effect(call: Call) -> Effect:
    """The effect that the call's GraphQL operation shows, or else its HTTP method."""
    method = call.tool.partition(" ")[0]
    batch = call.args.get("body")
    if method == "POST":
        effects = set(map(_graphql_effect, batch if isinstance(batch, list) else [call.args]))
        return "write" if "write" in effects else "read" if effects == {"read"} else "unknown"
    return _BY_METHOD.get(method, "unknown")


def _graphql_effect(body: Json) -> Effect:
    query = body.get("query") if isinstance(body, dict) else None
    if not (isinstance(query, str) and "{" in query):
        return "unknown"
    operations = _GRAPHQL_OPERATION.findall(_GRAPHQL_STRINGS_AND_COMMENTS.sub("", query))
    chosen = [op for op in operations if op[1] == body.get("operationName")] or operations
    if not chosen:
        return "unknown"
    return "write" if any(kind == "mutation" for kind, _ in chosen) else "read"


def _compile_endpoint(endpoint: str) -> tuple[re.Pattern[str], list[str]]:
    """`[METHOD ][host]/path`, in which `{name}` is one segment and `*` is any text."""
    method, _, place = endpoint.strip().rpartition(" ")
    host, _, path = re.sub(r"^\w+://", "", place).partition("/")
    pattern = re.escape(method.strip().upper()) or r"\w+"
    pattern += " " + (re.escape(host.lower()).replace(r"\*", "[^/]*") or "[^/]+") + r"(?::\d+)?/"
    variables: list[str] = []
    for part in re.split(r"(\{\w+\}|\*)", path):
        if part == "*" or re.fullmatch(r"\{\w+\}", part):
            variables.append(part[1:-1] or f"path{len(variables) or ''}")
            pattern += "(.*)" if part == "*" else "([^/]+)"
        else:
            pattern += re.escape(part)
    return re.compile(pattern), variables
