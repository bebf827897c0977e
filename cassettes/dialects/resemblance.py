"""Tells whether a request looks like a call to a model, even if no dialect reads it."""

from urllib.parse import unquote

from retape.cassettes.model import Json
from retape.startup import lazy_pattern

_MODEL_FIELDS = frozenset({"model", "modelid", "modelname", "modeluri"})
_PROMPT_FIELDS = frozenset(
    {"messages", "prompt", "prompts", "input", "inputs", "contents", "message", "chathistory"}
)
_SAMPLING_FIELDS = frozenset({"maxtokens", "maxnewtokens", "maxoutputtokens", "npredict", "topp"})
_MODEL_PATH = lazy_pattern(
    r"(?:/(?:chat|fim|v\d\w*|deployments/[^/]+|engines/[^/]+)/completions"
    r"|/model/.+/(?:invoke|converse)(?:-with-response-stream|-stream)?"
    r"|:(?:stream)?(?:generatecontent|rawpredict)|/text/(?:generation|chat)(?:_stream)?"
    r"|/generate_stream|/ai/run/.+)/?$"
)
# These take a model and an input too, but they hold no conversation and ask for no tool.
_OTHER_SERVICE = lazy_pattern(
    r"embed|rerank|moderation|count[-_]?tokens|input_tokens|tokenize|/(?:audio|images|videos)/"
)


def looks_like_model_call(endpoint: str, body: Json) -> bool:
    """`endpoint` is a call's method, host and path, as in "POST example.com/api/chat"."""
    path = "/" + unquote(endpoint.partition("/")[2]).lower()
    if not endpoint.startswith("POST ") or _OTHER_SERVICE.search(path):
        return False
    if _MODEL_PATH.search(path):
        return True
    if not isinstance(body, dict):
        return False
    fields = {name.lower().replace("_", ""): value for name, value in body.items()}
    names_model = any(isinstance(fields.get(name), str) for name in _MODEL_FIELDS)
    nested = fields.get("parameters")
    options = {name.replace("_", "") for name in nested} if isinstance(nested, dict) else set()
    samples = bool(_SAMPLING_FIELDS & (fields.keys() | options))
    return (names_model or samples) and bool(_PROMPT_FIELDS & fields.keys())
