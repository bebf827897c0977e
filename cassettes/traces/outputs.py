"""Shortens the large values of a step, and fingerprints the shape of its output."""

from functools import cache

from retape.cassettes import jsons
from retape.cassettes.exact_numbers import ExactNumber
from retape.cassettes.http.pieces import map_strings
from retape.cassettes.model import Json, Response

LARGE = 256 * 1024
"""A trace holds only a summary of a value whose JSON has more bytes than this limit."""

_VERSION_HEADERS = (
    "api-version",
    "openai-version",
    "stripe-version",
    "x-api-version",
    "x-github-api-version-selected",
)


def summarised(value: Json, encoded: bytes) -> Json:
    """`value` or, when its JSON (`encoded`) is large, the size and start of that JSON."""
    if len(encoded) <= LARGE:
        return value
    return {"bytes": len(encoded), "starts": encoded[:200].decode(errors="ignore")}


def is_summary(value: Json) -> bool:
    """Whether `value` is what `summarised` makes of a large one."""
    return isinstance(value, dict) and value.keys() == {"bytes", "starts"}


def abridged(args: Json) -> Json:
    """`args` with each very long text, such as an upload, as its size and hash."""

    def abridge(_: str, text: str) -> str:
        if len(text) <= LARGE:
            return text
        return f"{text[:200]}… ({len(text)} characters, SHA-256 {jsons.sha(text)})"

    return map_strings(args, abridge) if len(jsons.encode(args)) > LARGE else args


def schema(value: Json) -> str:
    """A hash of the shape of `value`."""
    return jsons.sha(shape(value))[:12]


def api_version(response: Response | None) -> str:
    """The version of the API that the response names, or ""."""
    headers = response.headers if response else ()
    return next((v for k, v in headers if k.lower() in _VERSION_HEADERS), "")


def json_type(value: Json) -> str:
    """The name of the value's JSON type."""
    return _JSON_TYPES.get(type(value), "null")


_JSON_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    ExactNumber: "number",
}


def shape(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: shape(child) for key, child in value.items()}
    if isinstance(value, list):
        return sorted({_shape_sha(item) for item in value[:20]})
    return json_type(value)


def _shape_sha(value: Json) -> str:
    return (
        jsons.sha(shape(value)) if isinstance(value, dict | list) else _type_sha(json_type(value))
    )


_type_sha = cache(jsons.sha)
