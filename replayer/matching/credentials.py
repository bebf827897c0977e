"""Decides whether two requests are made in the same name, from the placeholders in their headers.

An issued credential is known by its placeholder, in whichever header or cookie it stands. A
supplied one may have any value, so it differs only where it is another of the recording's own.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

import attrs

from retape.cassettes import jsons, placeholders
from retape.cassettes.http.header_roles import cookie_role, role
from retape.cassettes.model import Cassette, Exchange, Headers
from retape.startup import lazy_pattern

type Weight = Literal["certain", "counts", "minor"]
"""A certain change counts in any cassette. Other changes count only in one with header evidence."""

FEATURE = "headers"
"""A cassette with this feature has its request headers unfiltered, and notes what made them vary:
generated ids, and the issued credentials inside other credentials."""

_LOGIN = lazy_pattern(r"(?i)log-?[io]n|sign-?in|auth|session|token|sso|callback|switch|impersonat")


class Place(NamedTuple):
    header: str
    cookie: str = ""


@attrs.frozen
class Sent:
    """The credentials in the headers of one message."""

    issued: dict[str, Place]
    """By placeholder."""
    supplied: dict[Place, str]

    @property
    def places(self) -> set[Place]:
        return {*self.issued.values(), *self.supplied}


def sent(headers: Headers) -> Sent:
    """A response's Set-Cookie is read as the Cookie that it asks for."""
    found = Sent({}, {})
    for name, value in headers:
        if not placeholders.holds(value):
            continue
        for place, text in _places(name.lower(), value):
            for match in placeholders.ANY.finditer(text):
                if placeholders.ISSUED.fullmatch(match[0]):
                    found.issued[match[0]] = place
                elif role(place.header) != "chatter" and not _is_unknown_cookie(place):
                    found.supplied[place] = match[0]
    return found


def _places(name: str, value: str) -> Iterator[tuple[Place, str]]:
    if name in ("cookie", "set-cookie"):
        for pair in value.split(";")[: 1 if name == "set-cookie" else None]:
            cookie, _, text = pair.strip().partition("=")
            if cookie_role(cookie) != "chatter":
                yield Place("cookie", cookie), text
    elif name != "referer":
        yield Place(name), value


def _is_unknown_cookie(place: Place) -> bool:
    return bool(place.cookie) and cookie_role(place.cookie) == "other"


class _Issue(NamedTuple):
    identity: str
    """The first placeholder among those that stand for the same login."""
    read: int | None = None
    """The position of the exchange that issued the credential, if that is a plain read."""
    expires: bool = False
    """Whether it is a cookie with an end date, which may have passed on the client's clock."""


class Credentials:
    def __init__(
        self, cassette: Cassette, variables: Mapping[str, str], was_played: Callable[[int], bool]
    ) -> None:
        """`variables` are the secret environment variables of the new run."""
        self._cassette, self._variables, self._was_played = cassette, variables, was_played
        self._paired: dict[str, str] = {}
        """For each recorded supplied credential, the first one that was sent in its place."""
        self._paired_new: set[str] = set()

    def changes(self, old: Sent, new: Sent) -> Iterator[tuple[str, Weight]]:
        """The name of each header whose credential differs."""
        if old.issued.keys() != new.issued.keys():
            yield from self._issued_changes(old, new)
        for place, before in old.supplied.items():
            if place in new.supplied and self._is_another(before, new.supplied[place]):
                yield place.header, "counts"
        if not (new.issued or new.supplied):
            yield from ((place.header, "minor") for place in old.supplied if not place.cookie)

    def accept(self, old: Sent, new: Sent) -> None:
        """Notes which supplied credentials stood for each other in a match."""
        for place, before in old.supplied.items():
            after = new.supplied.get(place)
            if after and before not in self._paired and after not in self._paired_new:
                self._paired[before] = after
                self._paired_new.add(after)

    def _is_another(self, old: str, new: str) -> bool:
        if old != new and old in self._named and new in self._named:
            return True
        # Any other placeholder is numbered as it appears, so only a crossed pair is evidence.
        return new in self._paired_new and self._paired.get(old, new) != new

    @cached_property
    def _named(self) -> set[str]:
        """The placeholders of the environment variables that the recording sent. Left out are
        those that now share a value, such as a dummy key, and so cannot be told apart."""
        values = list(self._variables.values())
        names = self._cassette.header.secrets
        distinct = (name for name in names if values.count(self._variables.get(name, "")) < 2)
        requests = (exchange.request for exchange in self._cassette.exchanges)
        used = {text for request in requests for text in sent(request.headers).supplied.values()}
        return used & set(map(placeholders.supplied, distinct))

    def _issued_changes(self, old: Sent, new: Sent) -> Iterator[tuple[str, Weight]]:
        before, after = ({self._issue(text).identity for text in s.issued} for s in (old, new))
        for text, place in old.issued.items():
            if (issue := self._issue(text)).identity in after:
                continue
            not_issued_yet = issue.read is not None and not self._was_played(issue.read)
            is_incidental = _is_unknown_cookie(place) and not all(
                map(_is_unknown_cookie, old.places)
            )
            if is_incidental or (place not in new.places and (issue.expires or not_issued_yet)):
                yield place.header, "minor"
            elif place in new.supplied and place not in new.issued.values():
                yield place.header, "counts"
            else:
                yield place.header, "certain"
        for text, place in new.issued.items():
            # An older recorder stored Basic auth as a supplied credential, whatever it held.
            may_be_hidden = place in old.supplied and FEATURE not in self._cassette.header.features
            if self._issue(text).identity not in before and not may_be_hidden:
                # A cookie jar adds what it has, which depends on the order of the answers.
                by_jar = place.cookie and place not in old.supplied
                yield place.header, "minor" if by_jar else "counts"

    def _issue(self, placeholder: str) -> _Issue:
        return self._issues.get(placeholder) or _Issue(placeholder)

    @cached_property
    def _issues(self) -> dict[str, _Issue]:
        issues: dict[str, _Issue] = {}
        latest: dict[bytes, tuple[Exchange, list[str]]] = {}
        for index, exchange in enumerate(self._cassette.exchanges):
            request, response = exchange.request, exchange.response
            if response is None:
                continue
            text = f"{response.headers}{response.body.decode(errors='replace')}"
            found = dict.fromkeys(match[0] for match in placeholders.ISSUED.finditer(text))
            fresh = [p for p in found if p not in issues]
            if not fresh:
                continue
            carried, given = sent(request.headers), sent(response.headers).issued
            path = request.url.split("/", 3)[-1]
            is_read = request.method in ("GET", "HEAD") and not _LOGIN.search(path)
            # A service may renew a session on every read. It is still the same session.
            renewed = {place: p for p, place in carried.issued.items()} if is_read else {}
            # Equal logins that overlapped may get each other's answers in a replay.
            key = jsons.dumps([request.url, repr(request.body), repr(carried)])
            other, its = latest.get(key, (None, []))
            twins = dict(zip(fresh, its, strict=False)) if _overlap(other, exchange) else {}
            latest[key] = exchange, fresh
            for placeholder in fresh:
                place = given.get(placeholder)
                same = (place and renewed.get(place)) or twins.get(placeholder) or placeholder
                issues[placeholder] = _Issue(
                    issues[same].identity if same in issues else same,
                    index if is_read and place else None,
                    _has_end_date(response.headers, placeholder),
                )
        return issues


def _overlap(earlier: Exchange | None, later: Exchange) -> bool:
    if not (earlier and earlier.started and later.started):
        return False
    # Times are rounded to milliseconds, so calls in a row may seem to overlap by one.
    return 1000 * (later.started - earlier.started).total_seconds() < earlier.latency_ms - 2


def _has_end_date(headers: Headers, placeholder: str) -> bool:
    cookies = (v.lower() for k, v in headers if k.lower() == "set-cookie" and placeholder in v)
    return any("expires=" in cookie and "max-age=" not in cookie for cookie in cookies)
