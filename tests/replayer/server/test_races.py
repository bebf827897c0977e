"""Race conditions that are rare in real runs. Each test forces one order of events."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import attrs
import pytest

from retape.cassettes.model import Message
from retape.cassettes.redaction.vault import Vault
from retape.cassettes.settings import Network
from retape.replayer.mcp.mcp_player import McpPlayer
from retape.replayer.mcp.streamable_http import StreamableHttpHandler
from retape.replayer.net.authority import Authority
from retape.replayer.server.http_server import ReplayServer
from retape.replayer.server.passthrough import Passthrough
from retape.replayer.server.websocket_player import WebSocketPlayer
from retape.runner.in_process_proxy import InProcessProxy
from tests.support.builders import (
    URL,
    cassette,
    playing,
    request,
    response,
    stream,
)

CLOSE_ONLY = Message("client", b"1000 ", "close")


def client_message(word):
    return Message("client", word.encode())


def websocket_player(*openings):
    """A player with one handshake for each opening message. None is a refused handshake."""
    pairs = [(request(method="GET"), response(status=101 if m else 429)) for m in openings]
    recorded = cassette(pairs)
    exchanges = (
        attrs.evolve(exchange, messages=(message,) if message else ())
        for exchange, message in zip(recorded.exchanges, openings, strict=True)
    )
    return playing(attrs.evolve(recorded, exchanges=tuple(exchanges)))


def connect(player):
    return WebSocketPlayer(player, player.answer("GET", URL, (), b""))


@pytest.mark.parametrize("sender", [0, 1])
@pytest.mark.parametrize(
    "openings", [(client_message("a"), CLOSE_ONLY), (CLOSE_ONLY, client_message("a"))]
)
def test_either_websocket_of_a_pool_may_be_the_unused_one(openings, sender):
    player = websocket_player(*openings)
    pool = [connect(player), connect(player)]
    assert pool[sender].receive(client_message("a")) is None
    for websocket in pool:
        websocket.end()
    assert [played.source for played in player.played] == ["cassette"] * 2


def test_a_websocket_that_omits_its_recorded_message_is_a_miss():
    player = websocket_player(CLOSE_ONLY, client_message("a"))
    for websocket in connect(player), connect(player):
        websocket.end()
    assert [played.source for played in player.played] == ["cassette", "miss"]


def test_a_refused_handshake_replays_in_order_before_an_earlier_client_sends():
    player = websocket_player(client_message("a"), None, client_message("b"))
    statuses = [player.answer("GET", URL, (), b"").response.status for _ in range(4)]
    assert statuses == [101, 429, 101, 400]


def test_a_changed_message_takes_no_recording_from_a_slower_client():
    player = websocket_player(client_message("a"), client_message("b"))
    changed, same = connect(player), connect(player)
    assert changed.receive(client_message("c"))
    assert same.receive(client_message("a")) is None


def test_a_stream_that_its_client_has_left_takes_no_message_from_the_next(home):
    url = "http://tools.test/mcp"
    headers = {"Mcp-Session-Id": "s", "Accept": "text/event-stream"}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "t"}}
    notification = b'data: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n\n'
    recorded = cassette(
        [
            (request(b"", url, "GET", headers), stream(notification)),
            (request(call, url, "POST", headers), response({"jsonrpc": "2.0", "id": 1})),
        ]
    )
    player = playing(recorded)
    passthrough = Passthrough(Network(), (), lambda _: "other", None, player.diagnostics)
    handlers = [StreamableHttpHandler(McpPlayer(player), pace=False).handle]
    server = ReplayServer(player, Authority(home), passthrough, handlers=handlers)

    def send(method, body=None):
        client = HTTPConnection(*listener.getsockname(), timeout=5)
        client.request(method, url, body, headers)
        threading.Thread(target=server.handle, args=listener.accept()[:1], daemon=True).start()
        return client, client.getresponse()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        for _ in range(3):
            send("GET")[0].close()
        caller, _ = send("POST", json.dumps(call))
        client, events = send("GET")
        assert events.read(len(notification)) == notification
        client.close()
        caller.close()


def test_a_call_that_is_still_in_the_backlog_when_a_replay_ends_does_not_go_live(
    monkeypatch, home, plain_origin
):
    monkeypatch.setenv("RETAPE_HOME", str(home))
    resume, accept = threading.Event(), InProcessProxy._accept
    monkeypatch.setattr(InProcessProxy, "_accept", lambda self: resume.wait() and accept(self))
    proxy = InProcessProxy()
    with proxy.reserved({}):
        proxy.serve(socket.socket.close)
        client = socket.create_connection(proxy.listener.getsockname(), timeout=5)
        client.sendall(f"POST {plain_origin.url}/late HTTP/1.1\r\nHost: a\r\n\r\n".encode())
    resume.set()
    with client, pytest.raises(ConnectionError):
        client.recv(1)
    assert plain_origin.calls == []


def test_threads_that_ask_for_the_baseline_at_once_get_one_trace():
    player = playing(cassette([(request({"n": n}), response()) for n in range(2000)]))
    together = threading.Barrier(4)

    def baseline(_):
        together.wait()
        return player.baseline

    with ThreadPoolExecutor(4) as pool:
        assert len(set(map(id, list(pool.map(baseline, range(4)))))) == 1


def test_a_secret_may_be_learned_while_another_thread_searches():
    vault = Vault()
    known = vault.add("Zq81xVb20LmNc47K", "key", issued=False)
    search = vault.occurrences(known.value.encode())
    assert next(search)[2] is known
    vault.add("dPw9Zq81xVb20LmN", "token", issued=True)
    assert list(search) == []
