"""Values that one answer gives and a later request sends back: ids, cursors, links and tokens."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache

import attrs

from retape.cassettes import identifiers, jsons, placeholders
from retape.cassettes.model import Exchange, Json, Request
from retape.refresh import values

type Places = Mapping[jsons.Path, Json]

_MORE = re.compile(r"(?i)(x-)?next.*|.*cursor|has_?(more|next.*)")
_TELLING_HEADER = re.compile(r"etag|location|link|last-modified|.*(cursor|next|token).*|x-.*-id")


@attrs.frozen
class Link:
    producer: int
    path: jsons.Path
    text: str

    @property
    def secret(self) -> bool:
        return bool(placeholders.ANY.fullmatch(self.text))

    def follow(self, new: Places) -> Json:
        """What a new answer gives in place of this value, or None."""
        if self.secret:
            return self.text if any(self.text in str(value) for value in new.values()) else None
        value = new.get(self.path)
        if values.as_text(value) == self.text or self.text in _column(new, self.path):
            return self.text
        return value if values.as_text(value) else None


class Chains:
    def __init__(self, exchanges: Iterable[Exchange], models: Collection[int]) -> None:
        """`models` are the positions of the model calls, which take no part."""
        self.needs: dict[int, list[Link]] = defaultdict(list)
        self.gives: dict[int, dict[Link, list[int]]] = defaultdict(dict)
        """By producer, each link with the requests that send it."""
        self._offered: dict[str, Link] = {}
        own: set[str] = set()
        for index, exchange in enumerate(exchanges):
            if index in models:
                continue
            sent = self._link(index, exchange.request)
            own |= sent - self._offered.keys()
            for path, value in reversed(values.places(exchange.response).items()):
                text = values.as_text(value)
                for offer in {*placeholders.ANY.findall(text), *[text] * _is_telling(path, text)}:
                    if offer not in own and offer not in sent:
                        self._offered[offer] = Link(index, path, offer)

    def _link(self, index: int, request: Request) -> set[str]:
        sent: set[str] = set()
        links: dict[Link, None] = {}

        def look(key: str, text: str) -> None:
            sent.add(text)
            if (link := self._offered.get(text)) and _fits(link, key):
                links[link] = None

        def look_for_secrets(_: str, text: str) -> str:
            for placeholder in placeholders.ANY.findall(text):
                look("", placeholder)
            return text

        values.swapped(request, look)
        values.with_text(request, look_for_secrets)
        for link in links:
            self.needs[index].append(link)
            self.gives[link.producer].setdefault(link, []).append(index)
        return sent

    def doubt(self, index: int, old: Places, new: Places) -> str | None:
        """Why, given the new answer, only the agent can tell which requests would follow."""
        links = self.gives[index]
        used = {link.text for link in links}
        columns = cache(lambda path: (_column(old, path), _column(new, path)))
        for link in links:
            before, after = columns(tuple(0 if type(part) is int else part for part in link.path))
            if link.follow(new) is None:
                return "it no longer gives a value that a later request sends"
            moved = link.text in after and values.as_text(new.get(link.path)) != link.text
            walked = len(before) > 1 and used.issuperset(before)
            if not link.secret and (len(before) != len(after) if walked else moved):
                return "later requests go by a list in it, which has changed"
        for path, value in new.items():
            goes_on = value and path and _MORE.fullmatch(str(path[-1]))
            if goes_on and not old.get(path, path[0] != values.HEADER):
                return "it now has a further page"
        return None


def carried(request: Request, news: Mapping[Link, Json]) -> Request:
    """`request` with each link's new value."""
    by_text = {link.text: link for link in news}

    def swap(key: str, text: str) -> Json:
        link = by_text.get(text)
        return news[link] if link and _fits(link, key) else None

    return values.swapped(request, swap) if news else request


def _column(places: Places, path: jsons.Path) -> list[str]:
    """The values at `path` in every item of the lists on the way to it."""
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


def _is_telling(path: jsons.Path, text: str) -> bool:
    """Whether a request that holds this value is likely to have taken it from here."""
    if path[:1] == (values.HEADER,):
        return bool(text and _TELLING_HEADER.fullmatch(str(path[1])))
    named = identifiers.may_name_reference(_field(path))
    return 0 < len(text) <= 4000 and " " not in text and bool(named or _is_token(text))


def _fits(link: Link, key: str) -> bool:
    """A short value counts only where an id could stand: an id of 10 is not the `limit`."""
    if _is_token(link.text) or not key or identifiers.may_name_reference(key):
        return True
    shared = set(placeholders.words(key)) & set(placeholders.words(_field(link.path)))
    return bool(shared) or key.lower().startswith("if-")
