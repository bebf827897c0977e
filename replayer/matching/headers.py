"""Compares the headers of a request with those of a recording.

Headers stay out of the canonical form, because whether one counts depends on both requests, on the
recorded response and on the cassette.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

import attrs

from retape.cassettes import generated_ids, placeholders
from retape.cassettes.http import header_roles, mcp
from retape.cassettes.http.canonical import is_canonical_header
from retape.cassettes.http.header_roles import role
from retape.cassettes.model import Cassette, Request, header, media_type
from retape.cassettes.settings import Match
from retape.replayer.json_changes import ABSENT, Change
from retape.replayer.matching import credentials
from retape.replayer.matching.credentials import FEATURE, Credentials, Weight
from retape.replayer.noise.classifier import NoiseChanges, NoiseClassifier
from retape.replayer.noise.rules import Applicable
from retape.startup import lazy_pattern

_PREFIX = "header:"
_CAPABILITIES = "mcp-client-capabilities"
"""Stands for the capabilities in an MCP request's `_meta`, which count only when one is lost."""
_SCRUBBED = lazy_pattern(r"(?i)redacted|filtered|scrubbed|dummy|masked|hidden|xxx|\*\*\*|^<.*>$|^$")
_RANDOM_ID = lazy_pattern(r"(?i)[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_MAX_FULL_COMPARISONS = 8
"""How many of the recordings with the fewest differing headers are searched for noise."""


@attrs.frozen
class RequestHeaders:
    """A request's headers, in the form in which they are compared."""

    values: dict[str, str]
    """By name in lower case, without chatter."""
    credentials: credentials.Sent


@attrs.frozen
class HeaderChanges:
    counted: list[Change] = attrs.Factory(list)
    """The changes that make the request another request."""
    minor: list[Change] = attrs.Factory(list)
    noise: NoiseChanges = attrs.Factory(dict)
    """The noise in headers that count."""

    @property
    def size(self) -> tuple[int, int]:
        return len(self.counted), len(self.minor)


UNCHANGED = HeaderChanges()


class HeaderComparison:
    """Recordings are named by their position in the cassette."""

    def __init__(
        self,
        cassette: Cassette,
        settings: Match,
        noise: NoiseClassifier,
        rules_for: Callable[[int, dict[str, str], dict[str, str]], Applicable],
        variables: Mapping[str, str],
        was_played: Callable[[int], bool],
    ) -> None:
        self._exchanges, self._settings = cassette.exchanges, settings
        self._noise, self._rules_for = noise, rules_for
        self._has_evidence = FEATURE in cassette.header.features
        self._credentials = Credentials(cassette, variables, was_played)
        self._recorded: dict[int, RequestHeaders] = {}

    def read(self, request: Request) -> RequestHeaders:
        # One recorded MCP listing answers any number of requests, from any of the sessions.
        headers = () if mcp.method(request.body) in mcp.LISTINGS else request.headers
        values: dict[str, str] = {}
        for name, value in headers:
            name = name.lower()
            if role(name) != "chatter" and not is_canonical_header(name, self._settings):
                values[name] = f"{values[name]}, {value}" if name in values else value
        if values.pop("content-type", "") and request.body:
            values["content-type"] = media_type(headers)
        able = mcp.client_capabilities(request.body)
        if able is not None and mcp.method(request.body) not in mcp.LISTINGS:
            values[_CAPABILITIES] = ",".join(able) or "none"
        return RequestHeaders(values, credentials.sent(headers))

    def recorded(self, index: int) -> RequestHeaders:
        if index not in self._recorded:
            self._recorded[index] = self.read(self._exchanges[index].request)
        return self._recorded[index]

    def best(self, indexes: Iterable[int], new: RequestHeaders) -> tuple[int, HeaderChanges] | None:
        """The recording whose headers are closest to `new`. The first wins a tie."""
        differing = []
        for index in indexes:
            if (found := self._differences(index, new)) is UNCHANGED:
                return index, found
            differing.append((index, found))
        differing.sort(key=lambda pair: pair[1].size)
        compared = (
            (index, self._without_noise(index, new, found))
            for index, found in differing[:_MAX_FULL_COMPARISONS]
        )
        return min(compared, key=lambda pair: pair[1].size, default=None)

    def changes(self, index: int, new: RequestHeaders) -> HeaderChanges:
        return self._without_noise(index, new, self._differences(index, new))

    def accept(self, index: int, new: RequestHeaders) -> None:
        self._credentials.accept(self.recorded(index).credentials, new.credentials)

    def _differences(self, index: int, new: RequestHeaders) -> HeaderChanges:
        old = self.recorded(index)
        weights = list(self._credentials.changes(old.credentials, new.credentials))
        for name in old.values | new.values if old.values != new.values else ():
            if weight := self._weight(index, name, old.values.get(name), new.values.get(name)):
                weights.append((name, weight))
        counting = ("certain", "counts") if self._has_evidence else ("certain",)
        counted = {name for name, weight in weights if weight in counting}
        found = HeaderChanges()
        for name in dict(weights):
            # Another recorder may have filtered the header out.
            if self._has_evidence or name in old.values:
                change = Change((_PREFIX + name,), _shown(old, name), _shown(new, name))
                (found.counted if name in counted else found.minor).append(change)
        return found if any(found.size) else UNCHANGED

    def _weight(self, index: int, name: str, old: str | None, new: str | None) -> Weight | None:
        if name == _CAPABILITIES:
            lost = old and new and set(old.split(",")) - {"none", *new.split(",")}
            return "counts" if lost else None
        kind = role(name)
        if kind == "credential" or _normalised(name, old) == _normalised(name, new):
            return None
        if placeholders.holds(f"{old} {new}"):
            return None
        if not self._has_evidence and _SCRUBBED.search(old or ""):
            return None
        if kind == "idempotency":
            keys = filter(None, (old, new))
            return None if all(map(generated_ids.is_labelled_uuid, keys)) else "counts"
        if kind in ("selector", "version"):
            return "minor" if not (old and new) and header_roles.is_optional(name) else "counts"
        exchange = self._exchanges[index]
        varies_by = header(exchange.response.headers, "vary") if exchange.response else ""
        if name in varies_by.lower().replace(",", " ").split():
            return "counts"
        if kind == "negotiation":
            known = self._negotiated.get((exchange.request.url, name), ())
            return "counts" if _normalised(name, new) in known else "minor"
        is_new_run = header_roles.names_a_run(name) and _differ_in_random_ids(old, new)
        return None if is_new_run and not self._was_issued(old or "") else "minor"

    def _was_issued(self, value: str) -> bool:
        return any(found.lower() in self._issued_ids for found in _RANDOM_ID.findall(value))

    @cached_property
    def _issued_ids(self) -> set[str]:
        """The ids that a response gave before any request's header held them."""
        issued: set[str] = set()
        own: set[str] = set()
        for exchange in self._exchanges:
            own.update(_RANDOM_ID.findall(str(exchange.request.headers).lower()))
            if response := exchange.response:
                text = f"{response.headers}{response.body.decode(errors='replace')}".lower()
                issued |= set(_RANDOM_ID.findall(text)) - own
        return issued

    @cached_property
    def _negotiated(self) -> dict[tuple[str, str], set[str]]:
        """By URL and header, the forms of answer that the recording asked for."""
        found: dict[tuple[str, str], set[str]] = {}
        for index, exchange in enumerate(self._exchanges):
            for name, value in self.recorded(index).values.items():
                if role(name) == "negotiation" and (form := _normalised(name, value)):
                    found.setdefault((exchange.request.url, name), set()).add(form)
        return found

    def _without_noise(
        self, index: int, new: RequestHeaders, found: HeaderChanges
    ) -> HeaderChanges:
        if found is UNCHANGED:
            return found
        sides = (self.recorded(index), new)
        old_args, new_args = ({_PREFIX + k: v for k, v in s.values.items()} for s in sides)
        rules = self._rules_for(index, old_args, new_args)
        counted, noise = self._noise.split(found.counted, rules)
        # A rule may excuse a credential, but must not bind one placeholder to another.
        noise = {c: swaps for c, swaps in noise.items() if not placeholders.holds(str(c.old))}
        return HeaderChanges(counted, self._noise.split(found.minor, rules)[0], noise)


def _shown(headers: RequestHeaders, name: str) -> object:
    if name in headers.values:
        return headers.values[name]
    issued = (text for text, place in headers.credentials.issued.items() if place.header == name)
    return next(issued, ABSENT)


def _normalised(name: str, value: str | None) -> str:
    """Equal for two spellings of one value. A header that accepts anything equals an absent one."""
    items = [item.strip() for item in (value or "").split(",")]
    if role(name) == "negotiation":
        items = [item.replace(" ", "").lower() for item in items if item not in ("*", "*/*")]
    return ",".join(sorted(items) if name.endswith("-beta") else items)


def _differ_in_random_ids(old: str | None, new: str | None) -> bool:
    return bool(old and new and _RANDOM_ID.split(old) == _RANDOM_ID.split(new))
