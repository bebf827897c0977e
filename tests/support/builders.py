"""Builders and strategies for test data."""

import json
from datetime import UTC, datetime

from hypothesis import strategies as st

from retape.cassettes.diagnostics import Diagnostics
from retape.cassettes.files import reader
from retape.cassettes.files.writer import Writer
from retape.cassettes.http import intake
from retape.cassettes.http.pieces import Parser
from retape.cassettes.model import Cassette, Chunk, Exchange, Header, Outcome
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact, Settings
from retape.replayer.server.player import Player

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
URL = "https://api.test/v1/things"

scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
values = st.recursive(
    scalars | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)
objects = st.dictionaries(st.text("abc?", max_size=2), values, max_size=4)


def _bytes(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def request(body=b"", url=URL, method="POST", headers=None, parser=None):
    pairs = tuple((headers or {}).items())
    return intake.request(parser or Parser(), method, url, pairs, _bytes(body))


def response(body=b"", status=200, headers=None):
    return intake.response("GET", status, "", tuple((headers or {}).items()), [Chunk(_bytes(body))])


def stream(*parts):
    chunks = [Chunk(part, 20 * index) for index, part in enumerate(parts)]
    return intake.response("GET", 200, "", (("content-type", "text/event-stream"),), chunks)


def exchanges(pairs):
    return [Exchange(*pair, order=n, started=NOON) for n, pair in enumerate(pairs, 1)]


def cassette(pairs, run_id="run", exit_code=0):
    return Cassette(Header(run_id, NOON), tuple(exchanges(pairs)), Outcome(exit_code, NOON))


def playing(recorded, settings=None, now=NOON, **options):
    settings = settings or Settings()
    redactor = Redactor(settings.redact, {})
    return Player(recorded, "c", settings, redactor, lambda: now, Diagnostics(), **options)


def written(path, items, environ=None, settings=None, command=()):
    """Writes exchanges as a recording does, and reads them back."""
    redactor = Redactor(settings or Redact(), environ or {})
    writer = Writer(path, Header("run", NOON, command), redactor)
    for exchange in items:
        writer.add(exchange)
    writer.finish(Outcome(0, NOON), force=True)
    return reader.read(path)
