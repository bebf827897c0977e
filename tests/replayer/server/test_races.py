"""Orders of events that real runs meet rarely, each brought about on purpose."""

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
from retape.replayer.mcp.streamable_http import Sessions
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

SILENT = Message("client", b"1000 ", "close")


def said(word):
    return Message("client", word.encode())


def sockets(*openings):
    """A player with one handshake for each opening message. None stands for a refused one."""
    pairs = [(request(method="GET"), response(status=101 if m else 429)) for m in openings]
    recorded = cassette(pairs)
    talks = (
        attrs.evolve(exchange, messages=(message,) if message else ())
        for exchange, message in zip(recorded.exchanges, openings, strict=True)
    )
    return playing(attrs.evolve(recorded, exchanges=tuple(talks)))


def connect(player):
    return WebSocketPlayer(player, player.answer("GET", URL, (), b""))


@pytest.mark.parametrize("speaker", [0, 1])
@pytest.mark.parametrize("openings", [(said("a"), SILENT), (SILENT, said("a"))])
def test_either_websocket_of_a_pool_may_be_the_unused_one(openings, speaker):
    player = sockets(*openings)
    pool = [connect(player), connect(player)]
    assert pool[speaker].hear(said("a")) is None
    for conversation in pool:
        conversation.end()
    assert [one.source for one in player.played] == ["cassette"] * 2


def test_a_websocket_that_should_have_spoken_is_a_miss():
    player = sockets(SILENT, said("a"))
    for conversation in connect(player), connect(player):
        conversation.end()
    assert [one.source for one in player.played] == ["cassette", "miss"]


def test_a_refused_handshake_keeps_its_turn_while_an_earlier_client_is_yet_to_speak():
    player = sockets(said("a"), None, said("b"))
    statuses = [player.answer("GET", URL, (), b"").response.status for _ in range(4)]
    assert statuses == [101, 429, 101, 400]


def test_a_changed_message_takes_no_recording_from_a_slower_client():
    player = sockets(said("a"), said("b"))
    changed, same = connect(player), connect(player)
    assert changed.hear(said("c"))
    assert same.hear(said("a")) is None


def test_a_stream_that_its_client_has_left_takes_no_message_from_the_next(home):
    url = "http://tools.test/mcp"
    headers = {"Mcp-Session-Id": "s", "Accept": "text/event-stream"}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "t"}}
    news = b'data: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n\n'
    recorded = cassette(
        [
            (request(b"", url, "GET", headers), stream(news)),
            (request(call, url, "POST", headers), response({"jsonrpc": "2.0", "id": 1})),
        ]
    )
    player = playing(recorded)
    passthrough = Passthrough(Network(), (), lambda _: "other", None, player.diagnostics)
    handlers = [Sessions(McpPlayer(player), pace=False).handle]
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
        assert events.read(len(news)) == news
        client.close()
        caller.close()


def test_a_call_that_is_still_in_the_backlog_when_a_replay_ends_does_not_go_live(
    monkeypatch, home, plain_origin
):
    monkeypatch.setenv("RETAPE_HOME", str(home))
    resume, accept = threading.Event(), InProcessProxy._accept
    monkeypatch.setattr(InProcessProxy, "_accept", lambda self: resume.wait() and accept(self))
    board = InProcessProxy()
    client = HTTPConnection(*board.listener.getsockname(), timeout=5)
    with board.reserved({}):
        board.serve(socket.socket.close)
        client.request("POST", f"{plain_origin.url}/late")
    resume.set()
    with pytest.raises(ConnectionError):
        client.getresponse()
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
