import socket
import threading

import pytest

from retape.cassettes.model import Chunk, Exchange, Request, Response
from retape.replayer.server.connection import ClientConnection

EVENTS = [b"data: %d\n\n" % number for number in range(5000)]


@pytest.mark.parametrize(
    ("version", "body"),
    [
        (b"1.1", b"".join(b"%x\r\n%s\r\n" % (len(data), data) for data in [*EVENTS, b""])),
        (b"1.0", b"".join(EVENTS)),
    ],
    ids=["1.1", "1.0"],
)
def test_a_long_stream_keeps_a_chunk_for_each_event(version, body):
    chunks = tuple(map(Chunk, [b"", *EVENTS]))
    exchange = Exchange(Request("GET", "http://a.test/"), Response(200, "OK", (), chunks, True))

    def serve(accepted):
        with accepted:
            connection = ClientConnection(accepted)
            connection.body(connection.head())
            connection.play(exchange, "GET", pace=False)

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client,
        client.makefile("rb") as received,
    ):
        client.sendall(b"GET / HTTP/%s\r\nHost: a.test\r\n\r\n" % version)
        threading.Thread(target=serve, args=listener.accept()[:1]).start()
        assert received.read().partition(b"\r\n\r\n")[2] == body
