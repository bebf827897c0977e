"""What is fuzzed. A target is a pair: a maker of damaged input, and its use by the product.

A use may succeed or raise RetapeError. Anything else is a fault.
"""

import json
import socket
import threading
from contextlib import suppress
from functools import cache

import yaml

from retape.cassettes.errors import RetapeError
from retape.cassettes.files import reader, scan
from retape.cassettes.formats import har_export, readers, vcr_export
from retape.cassettes.formats.losses import Losses
from retape.cassettes.http import sse
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Network
from retape.cassettes.traces import trace_file
from retape.history import lookup
from retape.replayer.net.access import AccessControl, AccessRules
from retape.replayer.net.authority import Authority
from retape.replayer.server.http_server import ReplayServer
from retape.replayer.server.passthrough import Passthrough
from retape.reports import tree
from tests.fuzz import agent_messages, bodies, mutate, project_files, seeds, stored_runs, uses
from tests.fuzz.uses import SETTINGS
from tests.support import builders


def make_cassette(random):
    header, *exchanges, outcome = seeds.cassette()
    start = random.randrange(len(exchanges))
    some = exchanges[start : start + 3]
    needed = {line["request"].get("base") for line in some}
    bases = [line for line in exchanges[:start] if line["id"] in needed]
    return mutate.encoded(random, [header, *bases, *some, outcome], uses.jsonl)


def use_cassette(data, folder):
    (path := folder / "input.jsonl").write_bytes(data)
    original, baseline = uses.sample()
    uses.present(lookup.runs(str(path), SETTINGS)[0], baseline, folder)
    cassette = reader.read(path)
    requests = [e.request for e in original.exchanges if e.request.url.startswith("http")]
    uses.play(cassette, requests, clock_is_set=True, folders={"cwd": "/new/shop"})
    har_export.encode(cassette, "1", Losses())
    vcr_export.encode(cassette, False, Losses())
    Redactor(SETTINGS.redact, {}).learn_shapes(cassette.outcome.shapes)
    scan.Scan(path, Redactor(SETTINGS.redact, {"SHOP_API_KEY": "Python-urllib"})).fix()


def use_trace(data, folder):
    (path := folder / "input.jsonl").write_bytes(data)
    runs = lookup.runs(str(path), SETTINGS)
    baseline = runs[0] if len(runs) > 1 else uses.sample()[1]
    uses.present(runs[-1], baseline, folder, ("json", "md", "xml", "html"))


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
    run = uses.traced(cassette)
    "\n".join(tree.lines(run)).encode()
    for line in trace_file.encode(run.steps).splitlines():
        trace_file.decode(line)


@cache
def _exports():
    cassette = uses.sample()[0]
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
    cassette = uses.written(folder, exchanges)
    trace_file.encode(uses.traced(cassette).steps)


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
    uses.judged(player)
    return b"".join(heard)


TARGETS = {
    "cassette": (make_cassette, use_cassette),
    "trace": (
        lambda random: mutate.encoded(random, random.choice(seeds.traces()), uses.jsonl),
        use_trace,
    ),
    "sse": (make_stream, use_stream),
    "import": (make_import, use_import),
    "connect": (make_connect, use_connect),
    "dialect": (bodies.make_conversation, bodies.use_conversation),
    "framing": (bodies.make_framed, bodies.use_framed),
    "text": (bodies.make_text, bodies.use_text),
    "screen": (agent_messages.make_screen, agent_messages.use_screen),
    "shim-log": (agent_messages.make_log, agent_messages.use_log),
    "shim-socket": (agent_messages.make_call, agent_messages.use_call),
    "value": (agent_messages.make_value, agent_messages.use_value),
    "worker": (agent_messages.make_requests, agent_messages.use_requests),
    "stored": (stored_runs.make_stored, stored_runs.use_stored),
    "settings": (project_files.make_settings, project_files.use_settings),
    "workspace": (project_files.make_workspace, project_files.use_workspace),
    "git": (project_files.make_names, project_files.use_names),
}


def attempt(target, data, folder):
    """Whether the input was accepted. A fault raises."""
    try:
        TARGETS[target][1](data, folder)
    except RetapeError:  # The command line escapes what is not printable, and so makes it one line.
        return False
    return True
