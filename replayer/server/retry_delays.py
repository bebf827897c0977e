"""Rewrites the response headers that tell a client to wait, so that a replay does not."""

import re
from datetime import UTC, datetime

import attrs

from retape.cassettes.model import Response, header
from retape.startup import lazy_pattern

_RESET = lazy_pattern(r"rate-?limit.*-reset")
_REMAINING = lazy_pattern(r"rate-?limit.*-remaining")
_NUMBER = lazy_pattern(r"\d{1,16}(\.\d+)?", re.ASCII)
_DURATION_PART = lazy_pattern(r"(\d{1,9}(?:\.\d{1,9})?)(ms|s|m|h)", re.ASCII)
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_HTTP_DATE = "%a, %d %b %Y %H:%M:%S GMT"
_SMALLEST_EPOCH_S = 10**9
_EARLY_S = 1
"""An agent's wait may fall this far short of a date, since the server's clock is not its own."""


def without_delays(response: Response, answered_at: datetime, last_call_at: datetime) -> Response:
    """`response`, asking for no wait. A wait that outlasts the recording is left as it is: the
    agent did not sit through it, and may have given up because of its length."""
    names = [name.lower() for name, _ in response.headers]
    limited = response.status >= 400 or any(
        value == "0" and _REMAINING.search(name.lower()) for name, value in response.headers
    )
    available_s = last_call_at.timestamp() - answered_at.timestamp()
    headers = list(response.headers)
    for at, name in enumerate(names):
        if name in ("retry-after", "retry-after-ms") or (limited and _RESET.search(name)):
            wait_s, no_wait = _read(name, headers[at][1].strip(), answered_at)
            if 0 < wait_s <= available_s + min(_EARLY_S, wait_s / 2):
                headers[at] = headers[at][0], no_wait
    if tuple(headers) == response.headers:
        return response
    if header(tuple(headers), "retry-after") != header(response.headers, "retry-after"):
        # Clients take 0 for no advice, and back off. Model SDKs prefer `retry-after-ms`, and the
        # Python shim reads `Retape-Wait` for urllib3.
        headers += [("retry-after-ms", "1")] * ("retry-after-ms" not in names)
        headers.append(("Retape-Wait", "skipped"))
    return attrs.evolve(response, headers=tuple(headers))


def _read(name: str, value: str, now: datetime) -> tuple[float, str]:
    """The seconds that a header asks for, and a value in the same notation that asks for none."""
    if _NUMBER.fullmatch(value):
        number = float(value)
        if name.endswith("-ms"):
            return number / 1000, "1"
        for per_second in (1000, 1):
            if number >= _SMALLEST_EPOCH_S * per_second:
                return number / per_second - now.timestamp(), str(_before(now) * per_second)
        return number, "0"
    if value and not _DURATION_PART.sub("", value):
        return sum(float(n) * _UNIT_S[unit] for n, unit in _DURATION_PART.findall(value)), "1ms"
    try:
        is_http = value.endswith("GMT")
        date = datetime.strptime(value, _HTTP_DATE) if is_http else datetime.fromisoformat(value)
        past = datetime.fromtimestamp(_before(now), UTC)
        wait_s = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now.timestamp()
    except (ValueError, OverflowError):
        return 0, value
    return wait_s, past.strftime(_HTTP_DATE if is_http else "%Y-%m-%dT%H:%M:%SZ")


def _before(now: datetime) -> int:
    """A time that has passed for the agent, whose clock is behind the recording's in a replay."""
    return int(now.timestamp()) - 24 * 3600
