"""A recording and a replay name each connection that the agent opens outside retape."""

import re
import socket
import socketserver
import sys
import threading
from contextlib import suppress

import pytest

from tests.support.programs import needs_node


class Mail(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(ConnectionError):
            self.wfile.write(b"220 ready\r\n")
            if self.rfile.readline():
                self.wfile.write(b"221 bye\r\n")


@pytest.fixture
def mail():
    """The port of an SMTP server that answers one command."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Mail) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.fixture
def closed():
    """A port that refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def escapes(replay):
    return {(e["host"], e["port"]): e["count"] for e in replay.report["summary"]["escapes"]}


@pytest.mark.usefixtures("quick_imports")
def test_a_python_agents_connections_are_named_and_its_own_are_not(project, origin, mail, closed):
    origin.routes["*"] = lambda call: "page"
    agent = project.agent("""
        import asyncio, contextlib, os, smtplib, socket, subprocess, sys, urllib.request
        import psycopg

        url, mail, closed = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
        urllib.request.urlopen(url).read()
        smtplib.SMTP("localhost", mail, "agent").quit()
        asyncio.run(asyncio.open_connection("localhost", mail))
        child = f"import socket; socket.socket().connect_ex(('127.0.0.1', {mail}))"
        subprocess.run([sys.executable, "-c", child])
        for host in ("localhost", os.getcwd()):
            with contextlib.suppress(psycopg.OperationalError):
                psycopg.connect(host=host, port=closed)
        # The resolver rejects a name with spaces, and asks no server.
        with contextlib.suppress(socket.gaierror):
            socket.create_connection((f"no such\\t{os.environ['DB_PASSWORD']}", 25))

        own = socket.create_server(("127.0.0.1", 0))
        socket.create_connection(("localhost", own.getsockname()[1]))
        socket.socket(type=socket.SOCK_DGRAM).connect(("127.0.0.1", closed))
    """)
    agent += [origin.url, mail, closed]
    project.env["DB_PASSWORD"] = secret = "kq83hd02mxp4vb71"
    recording = project.record(agent)
    assert recording.stderr.count("outside retape") == 5
    assert f"localhost:{mail} outside retape, 2 times" in recording.stderr

    replay = project.replay(agent)
    found = escapes(replay)
    [unresolved] = [key for key in found if key[0].startswith("no such\\t")]
    assert found == {
        ("localhost", mail): 2,
        ("127.0.0.1", mail): 1,
        ("localhost", closed): 1,
        (f"{project.path}/.s.PGSQL.{closed}", None): 1,
        unresolved: 1,
    }
    assert "0 live · 6 connections outside retape" in replay.stderr
    assert secret not in recording.stderr + replay.stderr
    assert project.files_holding(secret) == []


def test_an_escape_fails_a_replay_only_when_asked_to(project, mail):
    agent = project.agent(f"import socket; socket.socket().connect_ex(('127.0.0.1', {mail}))")
    project.record(agent)
    project.replay(agent, "--fail-on", "suspicious", status=1)
    rule = '[[severity]]\npattern = "escape"\ntool = "127.0.0.1:*"\nlevel = "fatal"'
    project.write("retape.toml", rule)
    [finding] = project.replay(agent, status=1).report["findings"]
    assert (finding["pattern"], finding["tool"]) == ("escape", f"127.0.0.1:{mail}")


def test_an_isolated_replay_says_that_the_connection_was_blocked(project, mail):
    agent = project.agent(f"import socket; socket.socket().connect_ex(('127.0.0.1', {mail}))")
    project.record(agent)
    replay = project.replay(agent, "--isolate", status=None)
    if replay.returncode == 2 and "namespace" in replay.stderr:
        pytest.skip("network namespaces are forbidden here")
    assert "0 live · 1 connection blocked" in replay.stderr


@pytest.mark.installed
@needs_node
def test_a_node_agents_connections_are_named_and_its_own_are_not(project, origin, mail, closed):
    origin.routes["*"] = lambda call: "page"
    project.write(
        "agent.cjs",
        """
        const net = require("net"), tls = require("tls"), http2 = require("http2");
        const [url, mail, closed] = process.argv.slice(2), ignore = () => {};
        fetch(url).then((response) => response.text());
        net.connect(mail, "localhost").resume().end();
        new net.Socket().connect(Number(mail)).resume().end();
        tls.connect({ host: "127.0.0.1", port: closed }).on("error", ignore);
        http2.connect(`http://localhost:${closed}`).on("error", ignore);
        net.connect("db.sock").on("error", ignore);
        const own = net.createServer((socket) => (socket.end(), own.close()));
        own.listen(0, "127.0.0.1", () => net.connect(own.address().port, "127.0.0.1").resume());
        """,
    )
    agent = ["node", "agent.cjs", origin.url, mail, closed]
    assert project.preloaded.record(agent).stderr.count("outside retape") == 4
    assert escapes(project.replay(agent)) == {
        ("localhost", mail): 2,
        ("127.0.0.1", closed): 1,
        ("localhost", closed): 1,
        (f"{project.path}/db.sock", None): 1,
    }


def test_a_block_names_the_agents_connections_and_not_retapes(project, origin, mail):
    origin.routes["*"] = lambda call: "page"
    project.write(
        "agent.py",
        """
        import smtplib, socket, sys, urllib.request
        from concurrent.futures import ThreadPoolExecutor
        import retape

        own = socket.create_server(("127.0.0.1", 0))

        def work():
            urllib.request.urlopen(sys.argv[1]).read()
            socket.create_connection(own.getsockname()).close()
            with ThreadPoolExecutor() as pool:
                pool.submit(smtplib.SMTP, "localhost", int(sys.argv[2]), "agent").result().quit()

        with retape.record("run"):
            work()
        with retape.replay("run", fail_on="suspicious"):
            work()
        """,
    )
    output = project.run(sys.executable, "agent.py", origin.url, mail, status=1).stderr
    assert set(re.findall(r"connect to (\S+)", output)) == {f"localhost:{mail}"}
    assert "That is not recorded" in output
    assert "0 live · 1 connection outside retape" in output
