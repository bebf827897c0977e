"""The canonical form of a request: the same for any two ways to write the same request."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import SplitResult, parse_qsl, quote, unquote_to_bytes, urlsplit

import attrs

from retape.cassettes import jsons, placeholders
from retape.cassettes.http import jsonrpc, multipart, signatures
from retape.cassettes.http.pieces import Memo, Rewriter, extends, is_history
from retape.cassettes.model import FORM, Json, Request, header, media_type
from retape.cassettes.settings import Match
from retape.startup import lazy_pattern

# Values that SDKs generate by themselves, and that differ from run to run.
_NOISY_FIELDS = frozenset({"prompt_cache_key"})
_NOISY_QUERY = frozenset({"X-Amz-Date", "X-Goog-Date"})
_INVENTED_CALL_ID = lazy_pattern(r"pyd_ai_[0-9a-f]{32}")

_COUNTED_HEADERS = frozenset({"range", "x-amz-target"})
_SUPPLIED = lazy_pattern(placeholders.SUPPLIED.pattern.encode())


@attrs.frozen
class Call:
    """A request in canonical form."""

    tool: str
    """Method, host and path."""
    args: dict[str, Json]
    """The body's fields. Query names stand alone when there is no body, and else as "?name"."""
    form: str
    """The scheme and the kind of body. Both must match, although `args` does not show them."""
    sha: str

    @property
    def key(self) -> tuple[str, str]:
        return self.form, self.sha


class Canonicalizer:
    """Gives requests their canonical form. Equal pieces of their bodies become one object."""

    def __init__(self, settings: Match, exact_numbers: bool = True) -> None:
        self._settings, self._exact_numbers = settings, exact_numbers
        self._interned: dict[str, Json] = {}
        self._pieces = Rewriter(self._piece)
        self._encoded: dict[str, Memo[bytes]] = defaultdict(lambda: Memo(jsons.dumps))
        self._hash_states: dict[tuple[bytes, int], tuple[list[Json], hashlib._Hash]] = {}
        self._parts_of_url = lru_cache(256)(_parts_of_url)
        self._calls = Memo(self.call)

    def cached_call(self, request: Request) -> Call:
        """The same as `call`, remembered for as long as this object lives."""
        return self._calls(request)

    def call(self, request: Request) -> Call:
        scheme, place, query = self._parts_of_url(request.url)
        tool = f"{request.method} {place}"
        kind, args = self._body(request)
        extra = {f"?{name}" if kind else name: value for name, value in query.items()}
        counted: dict[str, list[str]] = {}
        for name, value in request.headers:
            if is_canonical_header(name := name.lower(), self._settings):
                counted.setdefault(name, []).append(value)
        for name in sorted(counted):
            extra[f"header:{name}"] = _without_generated_values(", ".join(counted[name]))
        if extra.keys() & args.keys():
            kind, args = f"nested {kind}", {"body": args}
        args |= extra
        form = " ".join((scheme, kind, *sorted(extra if kind else ()))).strip()
        return Call(tool, args, form, self.sha(tool, args))

    def sha(self, tool: str, args: dict[str, Json]) -> str:
        """`jsons.sha({"args": args, "tool": tool})`, without hashing a history twice."""
        if not any(map(is_history, args.values())):
            return jsons.sha({"args": args, "tool": tool})
        state = hashlib.sha256(b'{"args":')
        for index, key in enumerate(sorted(args)):
            state.update((b"," if index else b"{") + jsons.dumps(key) + b":")
            if is_history(args[key]):
                state = self._hash_history(state, key, args[key])
            else:
                state.update(jsons.dumps(args[key]))
        state.update(b'},"tool":' + jsons.dumps(tool) + b"}")
        return state.hexdigest()

    def _hash_history(self, state: "hashlib._Hash", key: str, items: list[Json]) -> "hashlib._Hash":
        """`state` after hashing `items`, resumed from an earlier history that `items` extends."""
        before, done = state.digest(), 0
        for item in reversed(items[-64:]):
            known = self._hash_states.get((before, id(item)))
            if known and extends(items, known[0]):
                done, state = len(known[0]), known[1].copy()
                break
        if done < len(items):
            encoded = self._encoded[key].each(items[done:])
            state.update((b"," if done else b"[") + b",".join(encoded))
            if len(items) > 8:  # Shorter lists cost less to hash than to remember.
                self._hash_states[before, id(items[-1])] = (items, state.copy())
        state.update(b"]")
        return state

    def _body(self, request: Request) -> tuple[str, dict[str, Json]]:
        body = request.body
        if isinstance(body, dict):
            fields = {key: value for key, value in body.items() if key not in _NOISY_FIELDS}
            return "json", self._pieces(jsonrpc.without_ids(fields))
        if isinstance(body, list):
            return "array", {"body": self._pieces([jsonrpc.without_ids(item) for item in body])}
        if not body:
            return "", {}
        body = _SUPPLIED.sub(placeholders.ANONYMOUS.encode(), body)
        kind = media_type(request.headers)
        if kind.startswith("multipart/") and (parts := _multipart(request, body)):
            return "multipart", parts
        content = readable(body)
        is_form = kind == FORM and isinstance(content, str)
        if is_form and re.match(r"[^\s={\"]+=", content):
            return "form", _parse_form(content)
        return "bytes", {"body": content}

    def _piece(self, _: str, piece: Json) -> Json:
        text = signatures.masked_in_text(_without_generated_values(jsons.spell(piece)))
        if text not in self._interned:
            exact = self._exact_numbers and jsons.holds_exact_number(piece)
            self._interned[text] = jsons.loads(text, exact)
        return self._interned[text]


def is_canonical_header(name: str, settings: Match) -> bool:
    """Whether the header `name`, in lower case, is one of a call's arguments."""
    listed = name in _COUNTED_HEADERS or name in map(str.lower, settings.headers)
    return listed or name.startswith("if-")


def readable(data: bytes) -> Json:
    """`data` as text, or else its size and hash."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def _without_generated_values(text: str) -> str:
    if placeholders.MARK in text:
        text = placeholders.SUPPLIED.sub(placeholders.ANONYMOUS, text)
    return _INVENTED_CALL_ID.sub("pyd_ai_", text) if "pyd_ai_" in text else text


def _parts_of_url(text: str) -> tuple[str, str, dict[str, Json]]:
    """The scheme, the host with the path, and the query, each in canonical form."""
    url = _split_url(_without_generated_values(text))
    host = url.netloc.rpartition("@")[2].lower()
    host = host.removesuffix({"http": ":80", "https": ":443"}.get(url.scheme, ""))
    query = {k: v for k, v in _parse_form(url.query).items() if k not in _NOISY_QUERY}
    return url.scheme, host + _normalised_path(url.path), query


def _split_url(url: str) -> SplitResult:
    """A client may send any text as a URL, and its miss still has to be traced."""
    try:
        return urlsplit(url)
    except ValueError:
        return SplitResult("", "", url, "", "")


def _normalised_path(path: str) -> str:
    # Segment by segment, because an escaped slash is not a separator.
    if "%" not in path and path.isascii() and re.fullmatch(r"[\w/.~:@-]+", path):
        return path
    return (
        "/".join(quote(unquote_to_bytes(p), safe=":@!$&'()*+,;=") for p in path.split("/")) or "/"
    )


def _parse_form(text: str) -> dict[str, Json]:
    pairs = parse_qsl(text, keep_blank_values=True, errors="backslashreplace")
    return signatures.masked(_group_by_name((k, signatures.masked_in_text(v)) for k, v in pairs))


def _group_by_name(pairs: Iterable[tuple[str, Json]]) -> dict[str, Json]:
    groups: dict[str, list[Json]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in groups.items()}


def _multipart(request: Request, body: bytes) -> dict[str, Json]:
    """The parts by name, or nothing when the body is not well formed."""
    pairs = []
    for head, content in multipart.parts(header(request.headers, "content-type"), body):
        text = head.decode(errors="backslashreplace")
        attributes = {
            k.lower(): v for k, v in re.findall(r'(?i)\b(name|filename\*?)="?([^"\r]*)', text)
        }
        attributes |= {
            name.lower(): value
            for name, value in re.findall(r"\r\n([\w-]+): *([^\r]*)", text)
            if name.lower() not in ("content-disposition", "content-length")
        }
        name = attributes.pop("name", "parts")
        pairs.append(
            (name, attributes | {"content": readable(content)} if attributes else readable(content))
        )
    return signatures.masked(_group_by_name(pairs))
