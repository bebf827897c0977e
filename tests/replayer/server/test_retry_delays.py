from datetime import UTC, datetime, timedelta

import pytest

from retape.cassettes.model import Response
from retape.replayer.server.retry_delays import without_delays

NOW = datetime(2026, 3, 2, 12, tzinfo=UTC)
EPOCH = int(NOW.timestamp())


def rewritten(headers, status=429):
    response = Response(status, "", tuple(headers.items()))
    return dict(without_delays(response, NOW, NOW + timedelta(seconds=5)).headers)


@pytest.mark.parametrize(
    ("name", "recorded", "sent"),
    [
        ("retry-after-ms", "4500.5", "1"),
        ("x-ratelimit-reset-tokens", "0m4.2s", "1ms"),
        ("RateLimit-Reset", "5", "0"),
        ("X-RateLimit-Reset", str(EPOCH + 5), str(EPOCH - 86400)),
        ("X-RateLimit-Reset", f"{EPOCH + 5}000", f"{EPOCH - 86400}000"),
        ("anthropic-ratelimit-tokens-reset", "2026-03-02T12:00:05Z", "2026-03-01T12:00:00Z"),
    ],
)
def test_a_wait_is_removed_in_the_headers_own_notation(name, recorded, sent):
    assert rewritten({name: recorded}) == {name: sent}


@pytest.mark.parametrize(
    ("recorded", "sent"),
    [("5", "0"), ("Mon, 02 Mar 2026 12:00:05 GMT", "Sun, 01 Mar 2026 12:00:00 GMT")],
)
def test_retry_after_gains_the_headers_that_keep_clients_from_backing_off(recorded, sent):
    added = {"retry-after-ms": "1", "Retape-Wait": "skipped"}
    assert rewritten({"Retry-After": recorded}) == {"Retry-After": sent, **added}


@pytest.mark.parametrize("value", ["3600", "soon", "", "-1", "9" * 400, "0001-01-01T00:00+23:00"])
def test_a_wait_that_was_not_sat_through_or_cannot_be_read_is_kept(value):
    assert rewritten({"Retry-After": value}) == {"Retry-After": value}


@pytest.mark.parametrize(("remaining", "sent"), [("7", "2s"), ("0", "1ms")])
def test_a_successful_answers_reset_changes_only_when_nothing_remains(remaining, sent):
    headers = {"x-ratelimit-remaining-requests": remaining, "x-ratelimit-reset-requests": "2s"}
    assert rewritten(headers, 200)["x-ratelimit-reset-requests"] == sent
