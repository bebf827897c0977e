"""What the product does with a cassette or a run, for all targets to share."""

import json
from functools import cache
from types import SimpleNamespace

from retape.cassettes.errors import RetapeError
from retape.cassettes.files import reader
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.model import Crash, Header, Outcome, Output
from retape.cassettes.settings import Settings
from retape.cassettes.traces import trace_file
from retape.cassettes.traces.trace import trace
from retape.replayer.findings.checks import check
from retape.replayer.findings.comparison import diff
from retape.replayer.findings.judgement import judge
from retape.replayer.net.routes import Routes
from retape.replayer.report import report as make_report
from retape.replayer.server.connection import ClientConnection
from retape.reports import conversation, files, one_step, terminal, tree
from tests.fuzz import seeds
from tests.support import builders

SETTINGS = Settings()


def jsonl(values):
    return "".join(json.dumps(value) + "\n" for value in values).encode()


def present(run, baseline, folder, formats=(), settings=SETTINGS):
    "\n".join(tree.lines(run)).encode()
    "\n".join(conversation.lines(run)).encode()
    for step in run.steps[:4]:
        "\n".join(one_step.lines(run, step)).encode()
    for line in trace_file.encode(run.steps).splitlines():
        trace_file.decode(line)
    found = [*diff(baseline, run, settings), *diff(run, baseline, settings)]
    for some in (found, check([baseline, run], settings)):
        report = make_report(some, [baseline, run], "fatal", settings.severity)
        "\n".join(terminal.lines(report)).encode()
        for suffix in formats:
            files.write(report, folder / f"report.{suffix}")


@cache
def sample():
    cassette = reader.read(seeds.CASSETTE)
    return cassette, traced(cassette)


def traced(cassette, settings=SETTINGS):
    return trace(cassette, Canonicalizer(settings.match), settings)


def play(cassette, requests, settings=SETTINGS, **options):
    player = builders.playing(Routes(settings.network).playable(cassette), settings, **options)
    for request in requests:
        body = request.body
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        answer = player.answer(request.method, request.url, request.headers, body)
        said = answer.response.body if answer.response else b""
        assert b"internal error" not in said, said[:300]
        _send(answer, request.method)
    judged(player)


def judged(player):
    # The replay ends as the recording did, apart from its text, so that the texts are compared.
    ending = Outcome(1, builders.NOON, output=Output("done"), crash=Crash("KeyError", "'a'"))
    judge(player, Header("replay", builders.NOON), ending)
    assert not player.diagnostics.first_error, player.diagnostics.first_error


def _send(answer, method):
    if answer.error or answer.response.status == 101:
        return  # These wait for the client.
    asked = b"%s / HTTP/1.1\r\nHost: a\r\n\r\n" % method.encode()
    wire = ClientConnection(SimpleNamespace(sendall=len, setsockopt=lambda *_: None), asked)
    wire.body(wire.head())
    wire.play(answer, method, pace=False)


def written(folder, exchanges, environ=None, settings=None):
    """What a recording writes, it must be able to read."""
    try:
        return builders.written(folder / "written.jsonl", exchanges, environ, settings)
    except RetapeError as error:
        assert "is damaged" not in str(error), f"retape wrote what it cannot read: {error}"
        raise
