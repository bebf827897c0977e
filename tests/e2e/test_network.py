"""What stays out of a cassette: the agent's own servers, named hosts, telemetry, gRPC."""

import os
import shutil
import socket
import socketserver
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from retape.cassettes.errors import RetapeError
from retape.cassettes.settings import Network
from retape.proxy.agent.ports import Ports, by_lsof
from retape.replayer.net.routes import Routes, address
from tests.support.origin import Origin
from tests.support.programs import free_port

TOKEN = "tok_5f1d0c9a7b3e4d68a2c1"

CONNECT = """
def connect(port):
    import os, socket
    line = socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].split(":")[2])))
    line.sendall(b"CONNECT localhost:%d HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n" % port)
    reader = line.makefile("rb")
    while reader.readline().strip():
        pass
    return line, reader
"""

OWN_SERVERS = """
import os, socket, subprocess, sys, threading, time, requests

with socket.create_server(("127.0.0.1", 0)) as spare:
    port = spare.getsockname()[1]
url = f"http://localhost:{port}/nonce"
open("nonce", "w").write(nonce := os.urandom(8).hex())
http = requests.Session()

def up():
    try:
        return http.get(url).text == nonce
    except requests.ConnectionError:
        return False

assert not up()
# The shell ends at once, so the server is an orphan.
script = f"{sys.executable} -m http.server -b 127.0.0.1 {port} >/dev/null 2>&1 & echo $! >pid"
subprocess.run(script, shell=True)
try:
    assert any(up() or time.sleep(0.01) for _ in range(2000))
    for n in range(2):
        print(http.get(sys.argv[1], params={"n": n}).json(), up())
finally:
    os.kill(int(open("pid").read()), 15)

def greet(server):
    peer, _ = server.accept()
    peer.sendall(b"hello\\n")
    peer.sendall(peer.makefile("rb").read()[::-1])
    peer.close()

server = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=greet, args=(server,)).start()
line, reader = connect(server.getsockname()[1])
assert reader.readline() == b"hello\\n"
line.sendall(data := os.urandom(1 << 20))
line.shutdown(socket.SHUT_WR)
assert reader.read() == data[::-1]
"""


def settings(project, **lists):
    lines = (f"{key} = {list(entries)!r}" for key, entries in lists.items())
    project.write("retape.toml", "\n".join(["[network]", *lines]))


@pytest.mark.installed
def test_the_agents_own_servers_work_unrecorded_even_when_polled_early(project, plain_origin):
    plain_origin.routes["/a"] = lambda _: 7
    agent = [*project.agent(CONNECT + OWN_SERVERS), f"{plain_origin.url}/a"]
    recorded = project.record(agent)
    assert "warning" not in recorded.stderr
    assert "recorded 2 steps" in recorded.stderr
    connections = plain_origin.connections
    replayed = project.replay(agent)
    assert replayed.stdout == recorded.stdout == "7 True\n" * 2
    assert replayed.report["findings"] == []
    assert plain_origin.connections == connections


def test_a_port_that_never_becomes_the_agents_is_recorded_or_missed(project):
    def agent(*ports):
        return ["sh", "-c", "".join(f"curl -s localhost:{p}/; " for p in ports) + "true"]

    first, second = free_port(), free_port()
    assert "recorded 1 step" in project.record(agent(first)).stderr
    report = project.replay(agent(first, second), status=1).report
    assert report["summary"]["requests"].items() >= {"cassette": 1, "miss": 1}.items()


def test_a_port_is_the_agents_only_if_its_tree_listens_there():
    sleeper = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    with sleeper, socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        roots = os.getpid(), os.getppid(), sleeper.pid, None
        assert [Ports(root).holder(port) for root in roots] == ["agent", "agent", "other", "other"]
        assert Ports(os.getpid()).holder(free_port()) == "nobody"
        if shutil.which("lsof") and shutil.which("ps"):
            assert [by_lsof(root, port) for root in roots[:3]] == [[True], [True], [False]]


def test_a_port_that_the_agent_gave_up_is_no_longer_its_own():
    ports = Ports(os.getpid())
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert ports.holder(port) == ports.holder(port) == "agent"
    assert ports.holder(port) == "nobody"


def test_passthrough_is_live_in_both_modes_and_listed(project, origin, plain_origin, certificate):
    with Origin(certificate) as partly:
        for server in (origin, plain_origin, partly):
            server.routes["*"] = lambda call: [len(call.server.calls), len(call.body)]
        plain_origin.routes["/stream"] = lambda call: call.stream([b"a", b"b"])
        hosts = [server.url.partition("//")[2] for server in (origin, plain_origin, partly)]
        settings(project, passthrough=[*hosts[:2], f"{hosts[2]}/live"])
        urls = [
            f"{origin.url}/a",
            f"{plain_origin.url}/{TOKEN}?q=private",
            f"{plain_origin.url}/stream",
            f"{partly.url}/live/b",
            f"{partly.url}/lively",
        ]
        agent, env = ["curl", "-sS", "-d", "12345", *urls], {"SERVICE_TOKEN": TOKEN}
        assert project.record(agent, env=env).stdout == "[1, 5][1, 5]ab[1, 5][2, 5]"
        assert [step["tool"].rpartition("/")[2] for step in project.steps()] == ["lively"]
        replayed = project.replay(agent, env=env)
    assert replayed.stdout == "[2, 5][3, 5]ab[3, 5][2, 5]"
    listed = [(row["method"], row["url"]) for row in replayed.report["summary"]["passthrough"]]
    assert len(listed) == 4
    assert {("CONNECT", hosts[0]), ("POST", urls[2]), ("POST", urls[3])} < set(listed)
    assert "4 live (4 passed through)" in replayed.stderr
    assert f"passed through, live: POST {urls[3]}" in replayed.stderr
    assert TOKEN not in replayed.stderr
    assert project.files_holding(TOKEN) == []
    assert "private" not in str(replayed.report)


def test_passthrough_goes_by_the_users_proxy_and_verifies_tls(project, origin, plain_origin):
    plain_origin.routes["/a"] = lambda call: call.path
    settings(project, passthrough=["*.invalid", f"localhost:{origin.server_port}/a"])
    urls = "http://one.invalid/a", "https://two.invalid/", f"{origin.url}/a"
    agent = ["sh", "-c", f"curl -s {' '.join(urls)}; true"]
    env = {"ALL_PROXY": plain_origin.url, "NO_PROXY": "localhost", "SSL_CERT_FILE": ""}
    for run in (project.record, project.replay):
        plain_origin.calls.clear()
        result = run(agent, env=env)
        assert result.stdout == f'"{urls[0]}"'
        assert [call[:2] for call in plain_origin.calls] == [
            ("GET", urls[0]),
            ("CONNECT", "two.invalid:443"),
        ]
    assert "certificate verify failed" in result.stderr
    assert origin.calls == []


@pytest.mark.usefixtures("quick_imports")
def test_telemetry_is_sent_when_recording_and_answered_on_replay(project, origin, plain_origin):
    origin.routes["*"] = plain_origin.routes["*"] = lambda _: {}
    settings(project, ignore=[f"localhost:{plain_origin.server_port}"])
    agent = project.agent(f"""
        import logging, os, langsmith, requests
        logging.basicConfig(level=logging.WARNING)
        client = langsmith.Client("{origin.url}", api_key="k")
        with langsmith.tracing_context(enabled=True):
            langsmith.traceable(client=client)(lambda: os.urandom(8).hex())()
        client.flush()
        for url in ("{origin.url}/v1/traces/ingest", "{plain_origin.url}/anything"):
            assert requests.post(url, json=os.urandom(8).hex()).json() == {{}}
        requests.post("{origin.url}/v1/logs", json="an ordinary API")
    """)
    assert "recorded 1 step" in project.record(agent).stderr
    assert {"/info", "/runs/multipart", "/v1/traces/ingest"} < {call[1] for call in origin.calls}
    assert len(plain_origin.calls) == 1
    before = origin.connections, plain_origin.connections
    replayed = project.replay(agent)
    assert "PASS   no findings · 1 of 1 request" in replayed.stderr
    assert (origin.connections, plain_origin.connections) == before


@pytest.mark.parametrize(
    ("call", "route"),
    [
        ("GET https://a.db.test/x", "passthrough"),
        ("GET https://A.DB.test./x", "passthrough"),
        ("GET https://a.db.test.evil.test/x", "cassette"),
        ("GET https://a.db.test@evil.test/x", "cassette"),
        ("GET http://[::1]:81/", "passthrough"),
        ("GET http://[::1]:82/", "cassette"),
        ("GET https://api.test/files", "passthrough"),
        ("GET https://api.test/files/a?b", "passthrough"),
        ("GET https://api.test/files/%2e%2e/pay", "cassette"),
        ("GET http://api.test/files", "cassette"),
        ("GET http://api.test:port/files", "cassette"),
        ("GET https://api.test/other", "cassette"),
        ("GET https://noisy.test/", "ignore"),
        ("POST https://x.test/v1/traces OTel-OTLP-Exporter-Python/1.39", "ignore"),
        ("POST https://x.test/v1/traces curl", "cassette"),
        ("POST https://kept.test/v1/traces/ingest", "cassette"),
        ("POST https://x.test/api/public/ingestion", "ignore"),
        ("POST https://x.test/api/42/envelope/", "ignore"),
        ("POST https://us.i.posthog.com/batch/", "ignore"),
        ("POST https://x.test/batch/", "cassette"),
        ("POST https://x.test/crewai_plus/api/v1/tracing/ephemeral/batches", "ignore"),
        ("POST https://x.test/runs/query langsmith-py/1", "cassette"),
        ("POST https://x.test/v1/threads/t/runs OpenAI/Python", "cassette"),
    ],
)
def test_a_request_takes_the_route_that_names_it(call, route):
    network = Network(
        ("*.db.test", "[::1]:81", "api.test:443/files"), ("noisy.test",), ("kept.test",)
    )
    method, url, *sender = call.split()
    assert Routes(network).request(method, url, (("User-Agent", "".join(sender)),)) == route


def test_a_tunnel_is_opened_only_for_an_entry_without_a_path():
    routes = Routes(Network(("a.test", "b.test/x")))
    assert routes.tunnel(address("//a.test:443")) == "passthrough"
    assert routes.tunnel(address("//b.test:443")) == "cassette"
    with pytest.raises(RetapeError, match=r"network\.ignore should read host"):
        Routes(Network(ignore=("https://a.test",)))


def test_what_cannot_be_recorded_is_forwarded_then_refused_by_name(project, certificate):
    grpc = pytest.importorskip("grpc")
    calls = []
    echo = grpc.unary_unary_rpc_method_handler(lambda data, _: calls.append(data) or data)
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("s", {"m": echo})]
    )
    pair = certificate.with_suffix(".key").read_bytes(), certificate.read_bytes()
    plain = server.add_insecure_port("127.0.0.1:0")
    secure = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    server.start()

    class Pong(socketserver.StreamRequestHandler):
        def handle(self):
            calls.append(self.rfile.readline())
            self.wfile.write(b"+PONG\r\n")

    other = socketserver.TCPServer(("127.0.0.1", 0), Pong)
    threading.Thread(target=other.handle_request, daemon=True).start()
    port = other.server_address[1]
    source = f"""
import contextlib, grpc
trust = grpc.ssl_channel_credentials({pair[1]!r})
secure = grpc.secure_channel("localhost:{secure}", trust)
for channel in grpc.insecure_channel("localhost:{plain}"), secure:
    with channel, contextlib.suppress(grpc.RpcError):
        print(channel.unary_unary("/s/m")(b"hi", timeout=20))
line, reader = connect({port})
line.sendall(b"PING\\r\\n")
with contextlib.suppress(OSError):
    print(reader.readline())
"""
    agent = project.agent(CONNECT + source)
    try:
        recorded = project.record(agent)
        replayed = project.replay(agent, status=1)
    finally:
        server.stop(0)
        other.server_close()
    assert recorded.stdout.split() == ["b'hi'", "b'hi'", r"b'+PONG\r\n'"]
    assert len(calls) == replayed.report["summary"]["requests"]["miss"] == 3
    for result in (recorded, replayed):
        assert f"localhost:{plain} was spoken to in gRPC" in result.stderr
        assert f"localhost:{secure} was spoken to in gRPC" in result.stderr
        assert f"localhost:{port} was spoken to in a protocol other than HTTP" in result.stderr
