"""Tracks values that a response gives and a later request sends: ids, cursors, URLs and tokens."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache

import attrs

from retape.cassettes import identifiers, jsons, placeholders
from retape.cassettes.model import Exchange, Json, Request
from retape.refresh import values

type Places = Mapping[jsons.Path, Json]

_NEXT_PAGE_FIELD = re.compile(r"(?i)(x-)?next.*|.*cursor|has_?(more|next.*)")
_REFERENCE_HEADER = re.compile(r"etag|location|link|last-modified|.*(cursor|next|token).*|x-.*-id")


@attrs.frozen
class Link:
    """A value at `path` in the response of exchange number `producer`."""

    producer: int
    path: jsons.Path
    text: str

    @property
    def secret(self) -> bool:
        return bool(placeholders.ANY.fullmatch(self.text))

    def new_value(self, new: Places) -> Json:
        """The value that replaces this link's value in the `new` response, or None."""
        if self.secret:
            return self.text if any(self.text in str(value) for value in new.values()) else None
        value = new.get(self.path)
        if values.as_text(value) == self.text or self.text in _column(new, self.path):
            return self.text
        return value if values.as_text(value) else None


class Chains:
    def __init__(self, exchanges: Iterable[Exchange], models: Collection[int]) -> None:
        """`models` are the indexes of the model calls, which are ignored."""
        self.links_sent: dict[int, list[Link]] = defaultdict(list)
        """For each request's index, the links that the request sends."""
        self.links_given: dict[int, dict[Link, list[int]]] = defaultdict(dict)
        """For each response's index, its links and the indexes of the requests that send them."""
        self._offered: dict[str, Link] = {}
        # Values that the agent sent before any response gave them. A response only echoes these.
        agent_values: set[str] = set()
        for index, exchange in enumerate(exchanges):
            if index in models:
                continue
            sent = self._add_request(index, exchange.request)
            agent_values |= sent - self._offered.keys()
            for path, value in reversed(values.by_path(exchange.response).items()):
                text = values.as_text(value)
                for offer in {*placeholders.ANY.findall(text), *[text] * _is_reference(path, text)}:
                    if offer not in agent_values and offer not in sent:
                        self._offered[offer] = Link(index, path, offer)

    def _add_request(self, index: int, request: Request) -> set[str]:
        """Records the links that `request` sends, and returns every value in the request."""
        sent: set[str] = set()
        links: dict[Link, None] = {}

        def visit(key: str, text: str) -> None:
            sent.add(text)
            if (link := self._offered.get(text)) and _may_hold(link, key):
                links[link] = None

        def visit_placeholders(_: str, text: str) -> str:
            for placeholder in placeholders.ANY.findall(text):
                visit("", placeholder)
            return text

        values.swapped(request, visit)
        values.with_text(request, visit_placeholders)
        for link in links:
            self.links_sent[index].append(link)
            self.links_given[link.producer].setdefault(link, []).append(index)
        return sent

    def rerun_reason(self, index: int, old: Places, new: Places) -> str | None:
        """Why the later requests cannot be derived from the `new` response, or None if they can."""
        links = self.links_given[index]
        used = {link.text for link in links}
        columns = cache(lambda path: (_column(old, path), _column(new, path)))
        for link in links:
            before, after = columns(tuple(0 if type(part) is int else part for part in link.path))
            if link.new_value(new) is None:
                return "it no longer gives a value that a later request sends"
            moved = link.text in after and values.as_text(new.get(link.path)) != link.text
            # The agent iterated over the list if later requests use every item.
            iterated = len(before) > 1 and used.issuperset(before)
            if not link.secret and (len(before) != len(after) if iterated else moved):
                return "later requests go by a list in it, which has changed"
        for path, value in new.items():
            has_next_page = value and path and _NEXT_PAGE_FIELD.fullmatch(str(path[-1]))
            # An absent header means "no next page". An absent body field tells nothing.
            if has_next_page and not old.get(path, path[0] != values.HEADER):
                return "it now has a further page"
        return None


def with_new_values(request: Request, new_values: Mapping[Link, Json]) -> Request:
    """`request` with each link's new value."""
    by_text = {link.text: link for link in new_values}

    def swap(key: str, text: str) -> Json:
        link = by_text.get(text)
        return new_values[link] if link and _may_hold(link, key) else None

    return values.swapped(request, swap) if new_values else request


def _column(places: Places, path: jsons.Path) -> list[str]:
    """The values at `path`, with each list index in `path` treated as a wildcard."""
    return [
        values.as_text(value)
        for other, value in places.items()
        if len(other) == len(path)
        if all(a == b or type(a) is type(b) is int for a, b in zip(other, path, strict=True))
    ]


def _field(path: jsons.Path) -> str:
    return next((part for part in reversed(path) if isinstance(part, str)), "")


def _is_token(text: str) -> bool:
    is_link = len(text) >= 6 and ("/" in text or placeholders.MARK in text)
    return is_link or identifiers.looks_like_id(text)


def _is_reference(path: jsons.Path, text: str) -> bool:
    """Whether a request that holds `text` probably took it from this place in a response."""
    if path[:1] == (values.HEADER,):
        return bool(text and _REFERENCE_HEADER.fullmatch(str(path[1])))
    named = identifiers.may_name_reference(_field(path))
    return 0 < len(text) <= 4000 and " " not in text and bool(named or _is_token(text))


def _may_hold(link: Link, key: str) -> bool:
    """Whether the field `key` can hold the link's value: an id of 10 is not a `limit` of 10."""
    if _is_token(link.text) or not key or identifiers.may_name_reference(key):
        return True
    shared = set(placeholders.words(key)) & set(placeholders.words(_field(link.path)))
    return bool(shared) or key.lower().startswith("if-")
