"""HTTP in its variety looks the same to an agent when recorded and when replayed."""

import base64
import gzip
import hashlib
import json
import select
import socket
import stat
import struct
import threading
import time
import zlib
from urllib.parse import urlsplit

import brotli
import pytest
import zstandard

from tests.support.origin import Origin, make_certificate

BINARY = bytes(range(256)) * 300
EVENTS = [b"data: one\n\n", b"data: two\n\n", b"data: three\n\n"]


def both(project, command, *origins, **options):
    """What the agent printed, once a replay has printed the same and reached no origin."""
    recording = project.record(command, **options)
    connections = [origin.connections for origin in origins]
    assert project.replay(command, **options).stdout == recording.stdout
    assert [origin.connections for origin in origins] == connections
    return recording.stdout


def digest(call):
    return hashlib.sha256(call.body).hexdigest()


def raw(call, data):
    call.wfile.write(data)
    call.disconnect()


def test_redirects_cross_between_http_and_https(project, origin, plain_origin):
    plain_origin.routes["/a"] = lambda call: call.reply(b"", 307, {"Location": f"{origin.url}/b"})
    origin.routes["/b"] = lambda call: call.reply(call.body, 303, {"Location": "/c"})
    origin.routes["/c"] = lambda call: call.reply(call.command.encode())
    command = ["curl", "-sSL", "-d", "x=1", "-w", " %{num_redirects}", f"{plain_origin.url}/a"]
    assert both(project, command, origin, plain_origin) == "GET 2"


def compressed(encoding):
    """EVENTS, each flushed as a chunk of its own."""
    if encoding == "br":
        packer = brotli.Compressor()
        return [packer.process(event) + packer.flush() for event in EVENTS] + [packer.finish()]
    if encoding == "zstd":
        packer, sync = zstandard.ZstdCompressor().compressobj(), zstandard.COMPRESSOBJ_FLUSH_BLOCK
    else:
        packer, sync = zlib.compressobj(wbits=31 if encoding == "gzip" else 15), zlib.Z_SYNC_FLUSH
    return [packer.compress(event) + packer.flush(sync) for event in EVENTS] + [packer.flush()]


def test_compressed_bodies_and_streams_are_stored_readable(project, origin):
    def packed(call):
        headers = {"Content-Encoding": call.query["as"]}
        parts = compressed(call.query["as"])
        if call.path.startswith("/stream"):
            call.stream(parts, headers)
        else:
            call.reply(b"".join(parts), headers=headers)

    origin.routes["*"] = packed
    urls = origin.url + "/{whole,stream}?as={gzip,deflate,br,zstd}"
    assert both(project, ["curl", "-sS", "--compressed", urls]) == b"".join(EVENTS).decode() * 8
    assert project.cassette().read_text().count("three") == 8


def test_binary_bodies_survive_in_both_directions(project, origin):
    origin.routes["*"] = lambda call: call.reply(call.body[::-1])
    (project.path / "blob").write_bytes(BINARY)
    command = ["curl", "-sS", "--data-binary", "@blob", origin.url]
    assert both(project, command, origin, text=False) == BINARY[::-1]


def test_multipart_matches_with_another_boundary_but_not_another_file(project, origin):
    origin.routes["*"] = lambda call: call.headers["Content-Type"].partition(";")[0]
    (project.path / "blob").write_bytes(BINARY)
    command = ["curl", "-sS", "-F", "purpose=test", "-F", "file=@blob", origin.url]
    assert both(project, command, origin) == '"multipart/form-data"'
    (project.path / "blob").write_bytes(BINARY[:-1] + b"!")
    project.replay(command, status=1)


def test_a_chunked_upload_is_told_to_continue_and_matches_a_sized_one(project, origin):
    origin.routes["*"] = digest
    (project.path / "blob").write_bytes(BINARY * 30)
    sized = ["curl", "-sSv", "--data-binary", "@blob", "-H", "Expect: 100-continue", origin.url]
    chunked = [*sized, "-H", "Transfer-Encoding: chunked"]
    for result in project.record(chunked), project.replay(chunked), project.replay(sized):
        assert json.loads(result.stdout) == hashlib.sha256(BINARY * 30).hexdigest()
        assert "< HTTP/1.1 100 Continue" in result.stderr


def test_head_keeps_its_length(project, origin):
    origin.routes["*"] = lambda call: call.reply(BINARY)
    printed = both(project, ["curl", "-sSI", f"{origin.url}/a", f"{origin.url}/b"])
    assert printed.count(f"Content-Length: {len(BINARY)}") == 2


def test_huge_and_many_headers_pass_both_ways(project, origin):
    headers = {f"X-Part-{n}": str(n) for n in range(90)} | {"X-Huge": "ab " * 20_000 + "z"}
    origin.routes["*"] = lambda call: call.reply(len(call.headers["X-Huge"]), headers=headers)
    project.write("headers.json", json.dumps(headers))
    agent = project.agent(f"""
        import json
        from urllib.request import Request, urlopen
        sent = json.load(open("headers.json"))
        response = urlopen(Request("{origin.url}/?q=" + "x" * 20_000, headers=sent))
        print(json.load(response), all(response.headers[name] == sent[name] for name in sent))
    """)
    assert both(project, agent, origin) == "60001 True\n"


def test_a_url_that_is_not_escaped_replays(project, origin, plain_origin):
    origin.routes["*"] = plain_origin.routes["*"] = lambda call: "found"
    urls = [f"{server.url}/?city=Zürich" for server in (origin, origin, plain_origin)]
    assert both(project, ["curl", "-sS", *urls]) == '"found"' * 3


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.0 200 OK\r\n\r\nbody",
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
        b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nbody",
    ],
    ids=["ended by closing", "after early hints"],
)
def test_a_rarer_framing_gives_its_body(project, origin, answer):
    origin.routes["*"] = lambda call: raw(call, answer)
    assert both(project, ["curl", "-sS", "-m", "5", origin.url]) == "body"


def test_upstream_failures_are_the_same_failures_on_replay(project, origin, tmp_path_factory):
    head = b"HTTP/1.1 200 OK\r\n"
    origin.routes = {
        "/silent": lambda call: call.disconnect(),
        "/sized": lambda call: raw(call, head + b"Content-Length: 99\r\n\r\npart"),
        "/chunked": lambda call: raw(call, head + b"Transfer-Encoding: chunked\r\n\r\n1\r\np\r\n"),
        "/garbage": lambda call: raw(call, b"not HTTP\r\n\r\n"),
    }
    stranger = Origin(make_certificate(tmp_path_factory.mktemp("stranger")))
    with stranger, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        urls = [f"{scheme}://127.0.0.1:{closed.getsockname()[1]}" for scheme in ("http", "https")]
        urls += [stranger.url, *(origin.url + path for path in origin.routes)]
        agent = project.agent("""
            import sys, requests
            for url in sys.argv[1:]:
                try:
                    print(requests.get(url).status_code)
                except requests.RequestException as error:
                    print(type(error).__name__)
        """)
        printed = both(project, [*agent, *urls], origin, stranger).split()
    # Behind any proxy, requests reports a disconnect as this kind of ConnectionError.
    assert printed == ["ProxyError"] * 4 + ["ChunkedEncodingError"] * 2 + ["ProxyError"]
    assert stranger.calls == []


def test_a_reset_in_mid_stream_comes_after_the_same_events(project, plain_origin):
    seen = threading.Event()

    def reset(call):
        def events():
            yield EVENTS[0]
            seen.wait(30)
            linger = struct.pack("ii", 1, 0)
            call.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            socket.close(call.connection.detach())

        call.stream(events())

    plain_origin.routes = {"/events": reset, "/seen": lambda call: seen.set()}
    agent = project.agent(f"""
        import httpx
        try:
            with httpx.stream("GET", "{plain_origin.url}/events") as response:
                for event in response.iter_text():
                    print(event.strip())
                    httpx.get("{plain_origin.url}/seen")
        except httpx.TransportError:
            print("broken")
    """)
    assert both(project, agent, plain_origin) == "data: one\nbroken\n"


def test_a_client_that_timed_out_times_out_again_and_its_retry_is_answered(project, origin):
    retried = threading.Event()

    def slow_at_first(call):
        if len(origin.calls) == 1:
            retried.wait(30)
        retried.set()
        return "answer"

    origin.routes["*"] = slow_at_first
    agent = project.agent(f"""
        import json, urllib.request
        for patience in 2, 30:
            try:
                print(json.load(urllib.request.urlopen("{origin.url}", timeout=patience)))
            except TimeoutError:
                print("timeout")
    """)
    assert both(project, agent, origin) == "timeout\nanswer\n"


def test_each_event_reaches_the_agent_before_the_next_is_sent(project, origin):
    seen = threading.Semaphore(0)

    def once_seen(parts):
        for part in parts[: len(EVENTS)]:
            yield part
            if not seen.acquire(timeout=10):
                return
        yield from parts[len(EVENTS) :]

    origin.routes = {
        "/plain": lambda call: call.stream(once_seen(EVENTS)),
        "/gzip": lambda call: call.stream(
            once_seen(compressed("gzip")), {"Content-Encoding": "gzip"}
        ),
        "/seen": lambda call: seen.release(),
    }
    agent = project.agent(f"""
        import requests
        for path in "/plain", "/gzip":
            for event in requests.get("{origin.url}" + path, stream=True).iter_content(None):
                print(event.split()[1].decode())
                requests.get("{origin.url}/seen")
    """)
    assert both(project, agent, origin).split() == ["one", "two", "three"] * 2


def test_pace_keeps_the_order_of_events_and_sends_none_early(project, origin):
    def slowly():
        for event in EVENTS:
            time.sleep(0.2)
            yield event

    origin.routes = {"/events": lambda call: call.stream(slowly()), "/ready": lambda call: 1}
    agent = project.agent(f"""
        import time
        from urllib.request import urlopen
        urlopen("{origin.url}/ready").read()
        start = time.monotonic()
        for line in filter(bytes.strip, urlopen("{origin.url}/events")):
            print(line.split()[1].decode(), time.monotonic() - start)
    """)
    project.record(agent)
    arrivals = dict(line.split() for line in project.replay(agent, "--pace").stdout.splitlines())
    assert list(arrivals) == ["one", "two", "three"]
    assert all(float(at) >= 0.199 * n for n, at in enumerate(arrivals.values(), 1))


@pytest.mark.parametrize("client", ["ssl", "asyncio"])
def test_a_client_that_distrusts_the_ca_is_named_on_both_sides(project, origin, client):
    # An asynchronous client hangs up without the TLS alert that says why.
    agent = project.agent(f"""
        import asyncio, ssl, sys, httpx
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if sys.argv[1] == "ssl":
                httpx.get("{origin.url}", verify=trust)
            else:
                asyncio.run(httpx.AsyncClient(verify=trust).get("{origin.url}"))
        except httpx.ConnectError:
            print("refused")
    """)
    project.write("retape.toml", "network.shims = false")  # The shim would add our CA.
    for run in project.record, project.replay:
        result = run([*agent, client])
        assert result.stdout == "refused\n"
        assert "refused retape's certificate for localhost" in result.stderr


@pytest.fixture
def gateway():
    """The user's own proxy. Like most, it wants a password."""
    password = "Basic " + base64.b64encode(b"ann:p@ss-w0rd-of-ann").decode()

    def relay(call):
        if call.headers["Proxy-Authorization"] != password:
            return call.reply(b"", 407)
        if call.command != "CONNECT":
            return "relayed"
        with socket.create_connection(("127.0.0.1", urlsplit(f"//{call.path}").port)) as far:
            call.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: call.connection, call.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)
        return call.disconnect()

    with Origin() as server:
        server.routes["*"] = relay
        server.login = f"http://ann:p%40ss-w0rd-of-ann@127.0.0.1:{server.server_port}"
        yield server


def test_the_users_proxy_is_chained_to_by_their_no_proxy(project, origin, gateway):
    origin.routes["*"] = lambda call: call.headers["Proxy-Authorization"]
    direct = f"https://127.0.0.1:{origin.server_port}/direct"
    command = ["curl", "-sS", f"{origin.url}/a", f"{origin.url}/b", direct]
    env = {"HTTPS_PROXY": gateway.login, "NO_PROXY": "127.0.0.1"}
    # Another proxy on the same host, whose password must stay its own.
    env["HTTP_PROXY"] = f"http://bob:other@127.0.0.1:{origin.server_port}"
    assert both(project, command, origin, gateway, env=env) == "null" * 3
    assert {call[:2] for call in gateway.calls} == {("CONNECT", f"localhost:{origin.server_port}")}
    assert project.files_holding("w0rd-of-ann") == []


def test_plain_http_reaches_the_users_proxy_as_a_request(project, plain_origin, gateway):
    # Proxies commonly allow a tunnel to port 443 alone.
    command = ["curl", "-sS", f"{plain_origin.url}/a?b=1", f"{plain_origin.url}/c"]
    assert both(project, command, gateway, env={"http_proxy": gateway.login}) == '"relayed"' * 2
    assert [call[:2] for call in gateway.calls] == [("GET", url) for url in command[2:]]
    assert project.files_holding(base64.b64encode(b"ann:p@ss-w0rd-of-ann").decode()) == []


def test_a_request_to_retapes_own_port_is_refused_however_it_is_spelled(project):
    agent = project.agent("""
        import http.client, os
        port = int(os.environ["http_proxy"].rpartition(":")[2])
        for host in "127.0.0.1", "LOCALHOST", "127.1":
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=3)
            connection.request("GET", f"http://{host}:{port}/")
            try:
                print(connection.getresponse().status)
            except ConnectionError:
                print("refused")
    """)
    recording = project.record(agent)
    assert recording.stdout == "refused\n" * 3
    assert "own port" in recording.stderr
    assert len(project.steps()) == 3


@pytest.mark.installed
def test_a_replay_imports_no_mitmproxy(project, origin):
    command, env = ["curl", "-sS", origin.url], {"PYTHONPROFILEIMPORTTIME": "1"}
    assert "mitmproxy" in project.record(command, env=env).stderr
    assert "mitmproxy" not in project.replay(command, env=env).stderr


def test_the_ca_is_private_to_the_user_whatever_the_umask(project, origin):
    home = project.path / "authority"
    project.env["RETAPE_HOME"] = str(home)
    both(project, ["curl", "-sS", origin.url], setup="import os; os.umask(0)")
    keys = [file for file in home.rglob("*.pem") if b"PRIVATE KEY" in file.read_bytes()]
    assert keys
    for path in home, home / "ca", *keys:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_json_rpc_answers_carry_the_ids_of_the_new_requests(project, origin):
    def answer(call):
        message = {"jsonrpc": "2.0", "id": call.json["id"], "result": call.json["method"]}
        lines = json.dumps(message, indent=1).encode().splitlines()

        def slowly():
            for line in lines:
                time.sleep(0.02)
                yield line

        match call.json["method"]:
            case "json":
                call.reply(gzip.compress(b"".join(lines)), headers={"Content-Encoding": "gzip"})
            case "slow":
                call.stream(slowly(), {"Content-Type": "application/json"})
            case "event":
                call.stream([b"event: message\r\ndata: %s\r\n\r\n" % b"".join(lines)])
            case "lines":
                call.stream([b"".join(b"data: %s\n" % line for line in lines) + b"\n"])

    origin.routes["*"] = answer
    methods = ["json", "slow", "event", "lines"]
    agent = project.agent(f"""
        import json, subprocess, sys
        for method in {methods}:
            call = dict(jsonrpc="2.0", id=sys.argv[1] + method, method=method)
            curl = ["curl", "-sS", "--compressed", "--json", json.dumps(call), "{origin.url}"]
            text = subprocess.check_output(curl, text=True)
            answer = json.loads(text[text.index("{{"):].replace("data:", ""))
            print(answer["id"], answer["result"])
    """)
    project.record([*agent, "old-"])
    printed = project.replay([*agent, "new-"]).stdout
    assert printed.splitlines() == [f"new-{method} {method}" for method in methods]
