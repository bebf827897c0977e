"""Unusual origins and clients: each call gets its answer, or ends with its cause named."""

import json
import shutil
import socket
import ssl
import threading
from contextlib import ExitStack, suppress

import pytest
from cryptography.hazmat.primitives import serialization
from wsproto.utilities import generate_accept_token

from retape.proxy.outbound.client import Client, OutboundError
from retape.proxy.outbound.policy import OutboundPolicy
from tests.support.origin import Origin, make_certificate

SECRET = "q7Rw2ZkP9xLm4Tb8VcN3hJ6d"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
FETCH = """
    import sys, urllib.request
    from concurrent.futures import ThreadPoolExecutor
    def fetch(url):
        try:
            return urllib.request.urlopen(url).read().decode()
        except Exception:
            return "failed"
    print(*ThreadPoolExecutor(20).map(fetch, sys.argv[1:]))
"""
RAW = """
    import os, socket, sys
    proxy = "127.0.0.1", int(os.environ["HTTP_PROXY"].rpartition(":")[2])
    def talk(request, until):
        with socket.create_connection(proxy) as peer:
            peer.sendall(request.encode())
            data = b""
            while not data.endswith(until.encode()) and (more := peer.recv(9999)):
                data += more
            print(data)
    for request, until in zip(sys.argv[1::2], sys.argv[2::2]):
        talk(request, until)
"""
SHORT_HANDSHAKE = "from retape.proxy.mitm import origin_tls; origin_tls.HANDSHAKE_S *= 0.2"
SHORT_SILENCE = """
    from retape.proxy.mitm import silent_tunnels
    from retape.replayer.server import http_server
    silent_tunnels._SILENCE_S *= 0.1
    http_server._SILENCE_S *= 0.1
"""


@pytest.fixture
def raw_origin(certificate):
    """Starts a server that sends fixed bytes and keeps the connection open. Gives its port."""

    def start(reply, greets=False, closes=False, alpn=None, heard=None):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))

        def serve():
            with suppress(OSError), ExitStack() as peers:
                while True:
                    peer = peers.enter_context(listener.accept()[0])
                    if alpn:
                        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
                        context.set_alpn_protocols([alpn])
                        peer = peers.enter_context(context.wrap_socket(peer, server_side=True))
                    request = b"" if greets else peer.recv(9999)
                    while heard is not None and b"\r\n0\r\n" not in request:
                        request += peer.recv(9999)
                    if heard is not None:
                        heard.append(request)
                    peer.sendall(reply)
                    if closes:
                        peer.close()

        threading.Thread(target=serve, daemon=True).start()
        stack.callback(wake, listener)
        return listener.getsockname()[1]

    def wake(listener):
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)

    with ExitStack() as stack:
        yield start


def request(port, fields="", method="GET"):
    return f"{method} http://localhost:{port}/ HTTP/1.1\r\nHost: localhost:{port}\r\n{fields}\r\n"


@pytest.mark.installed
def test_trailers_and_a_websockets_handshake_are_stored_redacted_and_replayed(project, raw_origin):
    heard, key = [], "dGhlIHNhbXBsZSBub25jZQ=="
    trailers = f"0\r\nX-Api-Key: {SECRET}\r\nX-Rows: 7\r\n\r\n"
    port = raw_origin(CHUNKED + b"2\r\nhi\r\n" + trailers.encode(), heard=heard)
    websocket = raw_origin(
        b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        b"Sec-WebSocket-Accept: %s\r\nSec-WebSocket-Protocol: chat\r\nSet-Cookie: id=%s\r\n"
        b"X-Region: north\r\n\r\n" % (generate_accept_token(key.encode()), SECRET.encode())
    )
    post = request(port, "Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n", "POST")
    upgrade = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
    agent = [
        *project.agent(RAW),
        *(post + "1\r\na\r\n0\r\nX-Sent: 1\r\n\r\n", "7\r\n\r\n"),
        *(request(websocket, f"{upgrade}Sec-WebSocket-Key: {key}\r\nX-Own: 2\r\n"), "\r\n\r\n"),
    ]
    assert repr(trailers)[1:-1] in project.record(agent).stdout
    assert heard[0].endswith(b"0\r\nX-Sent: 1\r\n\r\n")
    stored = [json.loads(line) for line in project.cassette().read_text().splitlines()[1:3]]
    assert ["X-Sent", "1"] in stored[0]["request"]["headers"]
    assert ["X-Own", "2"] in stored[1]["request"]["headers"]
    assert not project.files_holding(SECRET)
    replayed = project.replay(agent).stdout
    for text in (r"hi\r\n0\r\nX-Api-Key: ", "X-Rows: 7", "Protocol: chat", "Cookie: id=", "north"):
        assert text in replayed


def test_an_origin_that_cannot_be_recorded_fails_with_its_cause(project, raw_origin):
    settings = b"\0\0\0\x04\0\0\0\0\0"
    causes = {
        f"https://localhost:{raw_origin(settings, greets=True, alpn='h2')}": "HTTP/2 alone",
        f"http://localhost:{raw_origin(settings)}": "HTTP/2 alone",
        f"http://localhost:{raw_origin(b'SSH-2.0-x\r\n', greets=True)}": "is not HTTP",
        f"http://localhost:{raw_origin(b'\x15\x03\x03\0\x02\x02\x16')}": "Use https://",
        f"https://localhost:{raw_origin(b'HTTP/1.1 400 No\r\n\r\n')}": "does not speak TLS",
        f"https://localhost:{raw_origin(b'')}": "TLS handshake did not finish",
        f"http://localhost:{raw_origin(CHUNKED + b'zz\r\n')}": "illegal chunk header",
        f"http://localhost:{raw_origin(b'HTTP/1.1 200 OK\r\nbad\r\n\r\n')}": "Invalid header",
    }
    hints = b"\r\nHTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\ntwo"
    fine = raw_origin(b"HTTP/1.0 200 OK\r\n\r\none", closes=True), raw_origin(hints)
    agent = [*project.agent(FETCH), *causes, *(f"http://localhost:{port}" for port in fine)]
    for result in (project.record(agent, setup=SHORT_HANDSHAKE), project.replay(agent)):
        assert result.stdout.split() == ["failed"] * len(causes) + ["one", "two"]
        assert [cause for cause in causes.values() if cause not in result.stderr] == []


def test_a_greeting_another_upgrade_and_a_malformed_request_are_named(project, raw_origin):
    mail = raw_origin(b"220 ready\r\n", greets=True)
    other = raw_origin(b"HTTP/1.1 101 OK\r\nUpgrade: tcp\r\nConnection: Upgrade\r\n\r\nraw}")
    agent = [
        *project.agent(RAW),
        *(f"CONNECT localhost:{mail} HTTP/1.1\r\nHost: localhost\r\n\r\n", "ready\r\n"),
        *(request(other, "Upgrade: tcp\r\nConnection: Upgrade\r\n"), "}"),
        *(request(other, "Transfer-Encoding: chunked\r\n", "POST") + "zz\r\n", "}"),
    ]
    recorded = project.record(agent, setup=SHORT_SILENCE)
    replayed = project.replay(agent, setup=SHORT_SILENCE, status=1)
    assert "220 ready" in recorded.stdout and "raw}" in recorded.stdout
    for result in (recorded, replayed):
        assert "the server speaks first" in result.stderr
        assert "a request was cut off or is not HTTP/1.1" in result.stderr
        assert "upgraded to 'tcp'" in result.stdout + result.stderr


def test_a_client_that_is_slow_to_use_its_tunnel_is_still_recorded(project, plain_origin):
    plain_origin.routes["*"] = lambda call: 17
    source = """
        import http.client, os, sys, time
        proxy = http.client.HTTPConnection(os.environ["HTTP_PROXY"].partition("//")[2])
        proxy.set_tunnel("localhost", int(sys.argv[1]))
        proxy.connect()
        time.sleep(0.6)
        proxy.request("GET", "/")
        print(proxy.getresponse().read().decode())
    """
    agent = [*project.agent(source), plain_origin.server_port]
    for run in project.record, project.replay:
        assert run(agent, setup=SHORT_SILENCE).stdout == "17\n"
    assert len(plain_origin.calls) == 1


@pytest.fixture
def client_pem(tmp_path_factory):
    file = make_certificate(tmp_path_factory.mktemp("client"))
    return file.read_text() + file.with_suffix(".key").read_text()


def test_an_origin_gets_its_client_certificate_or_the_setting_is_named(
    project, certificate, client_pem
):
    with ExitStack() as stack:
        origins = [stack.enter_context(Origin(certificate)) for _ in range(4)]
        for origin, version in zip(origins, ["TLSv1_2", "TLSv1_3"] * 2, strict=True):
            origin.routes["*"] = lambda call: 1
            origin.tls.maximum_version = ssl.TLSVersion[version]
            origin.tls.verify_mode = ssl.CERT_REQUIRED
            origin.tls.load_verify_locations(cadata=client_pem)
        files = {f"localhost:{origin.server_port}": "keys/a.pem" for origin in origins[:2]}
        table = "".join(f'"{name}" = "{file}"\n' for name, file in files.items())
        project.write("retape.toml", f"[network.client_certificates]\n{table}")
        file, top = project.write("keys/a.pem", client_pem), project.path
        project.path = project.write("below/empty", "").parent
        agent = [*project.agent(FETCH), *(origin.url for origin in origins)]
        recorded = project.record(agent)
        assert recorded.stdout.split() == ["1", "1", "failed", "failed"]
        client = Client(OutboundPolicy(project.env, top, files))
        for origin in origins[:2]:
            assert client.send("GET", origin.url, (), b"", timeout_s=30).body == b"1"
        for origin in origins[2:]:
            assert f'client_certificates = {{ "localhost:{origin.server_port}"' in recorded.stderr
            with pytest.raises(OutboundError, match="client_certificates"):
                client.send("GET", origin.url, (), b"", timeout_s=30)

    key = serialization.load_pem_private_key(client_pem.encode(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"word"),
    )
    public = client_pem.partition("-----BEGIN PRIVATE")[0]
    for text, problem in [(public + key.decode(), "encrypted"), (public, "lacks"), ("", "be read")]:
        file.write_text(text) if text else file.unlink()
        refused = project.record(agent, status=2)
        assert problem in refused.stderr and not refused.stdout
    assert project.replay(agent).stdout == recorded.stdout


def test_a_recording_names_the_ca_file_that_it_cannot_read(project, origin, certificate):
    file = project.write("ca.pem", certificate.read_text().replace("\n", "\r"))
    agent = [*project.agent(FETCH), origin.url]
    recorded = project.record(agent, env={"SSL_CERT_FILE": str(file)}, status=2)
    assert "the CA file ca.pem has lines that end in CR alone" in recorded.stderr


@pytest.mark.parametrize(
    "command",
    [("wget", "-qO-"), ("ruby", "-rnet/http", "-e", "print Net::HTTP.get(URI(ARGV[0]))")],
    ids=lambda command: command[0],
)
def test_wget_and_ruby_are_recorded_on_loopback(project, origin, command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    origin.routes["*"] = lambda call: 17
    agent = [*command, origin.url]
    assert project.record(agent).stdout == project.replay(agent).stdout == "17"
    assert len(origin.calls) == 1


def test_a_run_is_read_from_a_pipe_and_a_bad_time_is_named(project, origin, certificate):
    origin.routes["*"] = lambda call: 17
    project.write("certs/0a1b2c3d.0", certificate.read_text())
    del project.env["SSL_CERT_FILE"]
    recorded = project.record([*project.agent(FETCH), origin.url], env={"SSL_CERT_DIR": "certs"})
    assert recorded.stdout == "17\n"
    project.run("bash", "-c", "retape diff <(cat cassettes/run.jsonl) run")
    (step,) = project.steps()
    trace = f"{json.dumps(step)}\n\n{json.dumps(step | {'step': 2, 'ts': 'noon'})}\n"
    shown = project.retape("show", "/dev/stdin", "--json", input=trace)
    assert "/dev/stdin, line 3: ts is not a time" in shown.stderr
    assert len(shown.stdout.splitlines()) == 2
