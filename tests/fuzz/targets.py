"""What is fuzzed. A target is a pair: a maker of damaged input, and its use by the product.

A use may succeed or raise RetapeError. Anything else is a fault.
"""

import json
import socket
import threading
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

import yaml

from retape.cassettes.errors import RetapeError
from retape.cassettes.files import reader
from retape.cassettes.formats import har_export, readers, vcr_export
from retape.cassettes.formats.losses import Losses
from retape.cassettes.http import sse
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.model import Header, Outcome
from retape.cassettes.settings import Network, Settings
from retape.cassettes.traces import trace_file
from retape.cassettes.traces.trace import trace
from retape.history import lookup
from retape.replayer.findings.checks import check
from retape.replayer.findings.comparison import diff
from retape.replayer.findings.judgement import judge
from retape.replayer.net.access import AccessControl, AccessRules
from retape.replayer.net.authority import Authority
from retape.replayer.net.routes import Routes
from retape.replayer.report import report as make_report
from retape.replayer.server.connection import ClientConnection
from retape.replayer.server.http_server import ReplayServer
from retape.replayer.server.passthrough import Passthrough
from retape.reports import files, terminal, tree
from tests.fuzz import mutate, seeds
from tests.support import builders

SETTINGS = Settings()


def _jsonl(values):
    return "".join(json.dumps(value) + "\n" for value in values).encode()


def _present(run, baseline, folder, formats=()):
    "\n".join(tree.lines(run)).encode()
    trace_file.encode(run.steps)
    found = [*diff(baseline, run, SETTINGS), *diff(run, baseline, SETTINGS)]
    for some in (found, check([baseline, run], SETTINGS)):
        report = make_report(some, [baseline, run], "fatal", ())
        "\n".join(terminal.lines(report)).encode()
        for suffix in formats:
            files.write(report, folder / f"report.{suffix}")


@cache
def _sample():
    cassette = reader.read(seeds.CASSETTE)
    return cassette, trace(cassette, Canonicalizer(SETTINGS.match), SETTINGS)


def _play(cassette, requests):
    player = builders.playing(Routes(Network()).playable(cassette))
    for request in requests:
        body = request.body
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        answer = player.answer(request.method, request.url, request.headers, body)
        said = answer.response.body if answer.response else b""
        assert b"internal error" not in said, said[:300]
        _send(answer, request.method)
    _judge(player)


def _judge(player):
    judge(player, Header("replay", builders.NOON), Outcome(0, builders.NOON))


def _send(answer, method):
    if answer.error or answer.response.status == 101:
        return  # These wait for the client.
    asked = b"%s / HTTP/1.1\r\nHost: a\r\n\r\n" % method.encode()
    wire = ClientConnection(SimpleNamespace(sendall=len, setsockopt=lambda *_: None), asked)
    wire.body(wire.head())
    wire.play(answer, method, pace=False)


def make_cassette(random):
    header, *exchanges, outcome = seeds.cassette()
    start = random.randrange(len(exchanges))
    some = exchanges[start : start + 3]
    needed = {line["request"].get("base") for line in some}
    bases = [line for line in exchanges[:start] if line["id"] in needed]
    return mutate.encoded(random, [header, *bases, *some, outcome], _jsonl)


def use_cassette(data, folder):
    (path := folder / "input.jsonl").write_bytes(data)
    original, baseline = _sample()
    _present(lookup.runs(str(path), SETTINGS)[0], baseline, folder)
    cassette = reader.read(path)
    _play(cassette, [e.request for e in original.exchanges if e.request.url.startswith("http")])
    har_export.encode(cassette, "1", Losses())
    vcr_export.encode(cassette, False, Losses())


def use_trace(data, folder):
    (path := folder / "input.jsonl").write_bytes(data)
    runs = lookup.runs(str(path), SETTINGS)
    baseline = runs[0] if len(runs) > 1 else _sample()[1]
    _present(runs[-1], baseline, folder, ("json", "md", "xml", "html"))


def make_stream(random):
    path, events = random.choice(seeds.streams())

    def encode(events):
        return b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events)

    return path.encode() + b"\n" + mutate.encoded(random, events, encode)


def use_stream(data, folder):
    """The first line is the request's path. The stream is tried whole, then as a lone body."""
    path, _, body = data.partition(b"\n")
    assert sse.ends(body)[-1:] == [len(body)] * bool(body)
    asked = {"model": "m", "messages": [], "input": "", "contents": []}
    request = builders.request(asked, f"https://api.test{path.decode()}")
    half = len(body) // 2
    answers = builders.stream(body[:half], body[half:]), builders.response(body[6:])
    cassette = builders.cassette([(request, answer) for answer in answers])
    run = trace(cassette, Canonicalizer(SETTINGS.match), SETTINGS)
    "\n".join(tree.lines(run)).encode()
    for line in trace_file.encode(run.steps).splitlines():
        trace_file.decode(line)


@cache
def _exports():
    cassette = _sample()[0]
    har = json.loads(har_export.encode(cassette, "1", Losses()))
    return har, yaml.safe_load(vcr_export.encode(cassette, False, Losses()))


def make_import(random):
    har, vcr = _exports()
    if random.random() < 0.5:
        document = {"log": har["log"] | {"entries": random.sample(har["log"]["entries"], 2)}}
        return mutate.encoded(random, document, lambda value: json.dumps(value).encode())
    document = vcr | {"interactions": random.sample(vcr["interactions"], 2)}
    return mutate.encoded(random, document, lambda value: yaml.safe_dump(value).encode())


def use_import(data, folder):
    (path := folder / "input").write_bytes(data)
    exchanges, _ = readers.read_foreign(path)
    try:
        cassette = builders.written(folder / "imported.jsonl", exchanges)
    except RetapeError as error:
        assert "is damaged" not in str(error), f"import wrote what it cannot read: {error}"
        raise
    trace_file.encode(trace(cassette, Canonicalizer(SETTINGS.match), SETTINGS).steps)


class _Paired(socket.socket):
    def setsockopt(self, *_):
        """One of a pair has no TCP options, and the server gives up when it cannot set them."""


def _no_forwarder():
    raise AssertionError("the server tried to dial out")


def make_connect(random):
    parts = [b"CONNECT api.test:443 HTTP/1.1\r\nHost: api.test:443\r\n\r\n"]
    parts.append(random.choice(seeds.OPENINGS))
    proxied = b" http://%s/" % random.choice(seeds.PLACES)
    if random.random() < 0.3:
        parts[0] = parts[0].replace(b"api.test:443", random.choice(seeds.PLACES))
    if random.random() < 0.2:
        parts = [parts[1].replace(b" /", proxied, 1), b""]
    for index in random.choices([0, 1, 1], k=random.randint(0, 3)):
        parts[index] = mutate.raw(random, parts[index])
    return seeds.PAUSE.join(parts)


def use_connect(data, folder, gated=None):
    """Over a pair of sockets, to a server with no tunnel and no relay: nothing can dial out."""
    player = builders.playing(builders.cassette([(builders.request(), builders.response())]))
    passthrough = Passthrough(Network(), (), lambda _: "other", _no_forwarder, player.diagnostics)
    gated = len(data) % 2 if gated is None else gated
    gate = AccessControl(AccessRules("http://retape.test:1")) if gated else None
    server = ReplayServer(player, Authority(folder), passthrough, access=gate)
    client, served = socket.socketpair()
    heard = []

    def talk():
        first, _, second = data.partition(seeds.PAUSE)
        with client, suppress(OSError):
            client.sendall(first)
            if first.endswith(b"\r\n\r\n"):
                client.settimeout(0.05)
                with suppress(TimeoutError):
                    heard.append(client.recv(65536))
                client.settimeout(None)
            client.sendall(second)
            client.shutdown(socket.SHUT_WR)
            heard.extend(iter(lambda: client.recv(65536), b""))

    (thread := threading.Thread(target=talk, daemon=True)).start()
    server.handle(_Paired(fileno=served.detach()))
    thread.join()
    passthrough.count_deferred_misses()
    _judge(player)
    assert not player.diagnostics.first_error, heard
    return b"".join(heard)


TARGETS = {
    "cassette": (make_cassette, use_cassette),
    "trace": (
        lambda random: mutate.encoded(random, random.choice(seeds.traces()), _jsonl),
        use_trace,
    ),
    "sse": (make_stream, use_stream),
    "import": (make_import, use_import),
    "connect": (make_connect, use_connect),
}


def attempt(target, data, folder):
    """Whether the input was accepted. A fault raises."""
    try:
        TARGETS[target][1](data, folder)
    except RetapeError:  # The command line escapes what is not printable, and so makes it one line.
        return False
    return True
