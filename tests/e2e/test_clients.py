"""Real clients, most of which ignore the proxy variables, are recorded and replayed."""

import json
import secrets
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from websockets.sync.server import serve

from retape.proxy.agent import environment
from retape.replayer.net.authority import Authority
from tests.support import models
from tests.support.origin import Origin
from tests.support.programs import needs_node
from tests.support.project import RETAPE

CLIENTS = Path(__file__).with_name("clients")


needs_packages = pytest.mark.skipif(
    not (CLIENTS / "node_modules/ai").exists(), reason="`make test` installs the Node packages"
)


@pytest.fixture
def origins(origin, plain_origin):
    """A TLS origin and a plain one, whose answers only a replay can give twice."""
    for server in (origin, plain_origin):
        server.routes["*"] = lambda call: [call.path, len(call.body), secrets.token_hex(4)]
    return origin, plain_origin


@pytest.fixture
def python39():
    candidates = [shutil.which("python3.9")]
    if shutil.which("pyenv"):
        found = subprocess.run(["pyenv", "whence", "--path", "python3.9"], capture_output=True)
        candidates += found.stdout.decode().splitlines()
    for path in filter(None, candidates):
        if subprocess.run([path, "-c", "import ssl"], capture_output=True).returncode == 0:
            return path
    pytest.skip("no working python3.9 is on PATH or in pyenv")


def python(name, *arguments):
    return [sys.executable, CLIENTS / name, *arguments]


def urls(servers):
    return [server.url for server in servers]


def round_trip(project, command, servers, calls):
    """Records, then replays with no connection, under a host name that does not resolve."""
    recording = project.preloaded.record(command)
    assert sum(len(server.calls) for server in servers) == calls
    assert len([step for step in project.steps() if step["kind"] != "tool"]) == calls
    assert "warning" not in recording.stderr.lower()
    for server in servers:
        server.connections = 0

    cassette = project.cassette().read_text()
    project.cassette("moved").write_text(cassette.replace("localhost", "origin.invalid"))
    moved = [str(word).replace("localhost", "origin.invalid") for word in command]
    assert project.replay(moved, name="moved").stdout == recording.stdout
    assert [server.connections for server in servers] == [0] * len(servers)
    return recording.stdout


@pytest.mark.installed
def test_the_standard_librarys_clients_replay(project, origins):
    round_trip(project, python("standard.py", *urls(origins)), origins, 6)


def test_an_agent_on_python_39_replays(project, origins, python39):
    round_trip(project, [python39, CLIENTS / "standard.py", *urls(origins)], origins, 6)


def test_aiohttp_urllib3_requests_and_httpx_replay_though_they_ignore_the_variables(
    project, origins
):
    round_trip(project, python("libraries.py", *urls(origins)), origins, 18)


def test_a_proxy_named_in_the_agents_code_is_replaced_by_ours(project, origins):
    command = python("libraries.py", *urls(origins))
    with Origin() as own_proxy:
        project.env["OWN_PROXY"] = own_proxy.url
        project.record(command)
        assert (len(project.steps()), own_proxy.connections) == (18, 0)
    assert [len(server.calls) for server in origins] == [9, 9]


def test_aiohttps_websocket_replays(project):
    visits = []

    def greet(connection):
        visits.append(connection.recv())
        connection.send(secrets.token_hex(4))

    command = project.agent("""
        import aiohttp, asyncio, sys

        async def main():
            async with aiohttp.ClientSession() as session, session.ws_connect(sys.argv[1]) as ws:
                await ws.send_str("hello")
                print(await ws.receive_str())

        asyncio.run(main())
    """)
    with serve(greet, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command.append(f"ws://localhost:{server.socket.getsockname()[1]}/chat")
        assert project.record(command).stdout == project.replay(command).stdout
    assert visits == ["hello"]


def test_boto3_replays(project, origins):
    for server in origins:
        server.routes["/"] = lambda call: {"TableNames": [secrets.token_hex(4)]}
    round_trip(project, python("aws.py", *urls(origins)), origins, 4)


def test_httplib2_replays(project, origins, certificate):
    project.env["ORIGIN_CA"] = str(certificate)
    round_trip(project, python("http_lib2.py", *urls(origins)), origins, 6)


def test_git_replays(project, origins):
    def advertise(call):
        lines = ["# service=git-upload-pack\n", f"{secrets.token_hex(20)} refs/heads/main\0\n"]
        service, ref = (f"{len(line) + 4:04x}{line}" for line in lines)
        kind = {"Content-Type": "application/x-git-upload-pack-advertisement"}
        call.reply(f"{service}0000{ref}0000".encode(), headers=kind)

    for server in origins:
        server.routes["/repo/info/refs"] = advertise
    script = 'git ls-remote "$0/repo" && git ls-remote "$1/repo"'
    output = round_trip(project, ["sh", "-c", script, *urls(origins)], origins, 2)
    assert output.count("refs/heads/main") == 2


@needs_node
def test_nodes_fetch_http_and_https_replay(project, origins):
    output = round_trip(project, ["node", CLIENTS / "builtins.mjs", *urls(origins)], origins, 12)
    assert output.count("300000") == 4


@needs_node
@needs_packages
def test_the_vercel_ai_sdk_replays_and_a_changed_prompt_fails(project, origin):
    script = models.turns([("weather", {"city": "Oslo"})], lambda results: f"It is {results[0]}.")
    origin.routes |= models.routes(script) | {"/weather": lambda call: call.reply(b"cold")}
    command = ["node", CLIENTS / "vercel.mjs", origin.url]
    assert round_trip(project, command, [origin], 3) == "It is cold.\n"

    replay = project.replay(command, env={"QUESTION": "How is Bergen?"}, status=1)
    assert "Bergen" in json.dumps(replay.report["findings"])
    assert origin.connections == 0


def test_clients_made_before_the_shim_was_installed_replay(project, origins):
    origin = origins[0]
    command = ["env", "-u", "PYTHONPATH", *python("early.py", origin.url)]
    recording = project.record(command)
    origin.connections = 0
    assert project.replay(command).stdout == recording.stdout
    assert (len(project.steps()), origin.connections) == (3, 0)


def test_a_run_inside_another_gets_its_own_calls(project, origins):
    command = python("standard.py", *urls(origins))
    recording = project.record([RETAPE, "record", "inner", "--", *command], name="outer")
    for server in origins:
        server.connections = 0
    assert project.replay(command, name="outer").stdout == recording.stdout

    nested = project.record([RETAPE, "replay", "inner", "--", *command], name="idle")
    assert nested.stdout == recording.stdout
    assert "no call through the proxy" in nested.stderr
    assert [server.connections for server in origins] == [0, 0]


def test_the_users_sitecustomize_and_path_are_kept_and_no_client_is_imported(project):
    project.write("site/sitecustomize.py", "import helper\nhelper.runs += 1")
    project.write("more/helper.py", "runs = 0")
    command = project.agent("""
        import os, sys
        print(sys.modules["helper"].runs)
        import sitecustomize
        print(os.path.relpath(sitecustomize.__file__), *map(os.path.relpath, sys.path[1:3]))
        print("_retape_shim" in sys.modules, {"socket", "ssl", "http.client"} & set(sys.modules))
    """)
    output = project.record(command, env={"PYTHONPATH": "site:more"}).stdout.splitlines()
    assert output == ["1", "site/sitecustomize.py site more", "True set()"]


@needs_node
def test_the_shims_load_from_an_awkward_path_beside_the_users_options(project, home, monkeypatch):
    folder = shutil.copytree(environment._SHIMS, project.path / 'my "odd" \\ folder')
    monkeypatch.setattr(environment, "_SHIMS", str(folder))
    environ = project.env | {"NODE_OPTIONS": "--title=mine"}
    for _ in ("outer", "inner"):
        changes = environment.overrides(environ, "http://127.0.0.1:1", Authority(home / "unit"))
        environ = environment.with_changes(environ, changes)
    assert environ["NODE_OPTIONS"].count("node.cjs") == environ["PYTHONPATH"].count("odd") == 1

    report = "process.title + ' ' + globalThis[Symbol.for('retape.shim')]"
    assert project.run("node", "-p", report, env=environ).stdout == "mine true\n"
    project.run(sys.executable, "-c", "import _retape_shim", env=environ)


def test_with_shims_off_even_those_of_an_enclosing_run_do_nothing(project, home, plain_origin):
    authority = Authority(home / "unit")
    with Origin() as proxy:
        environ = project.env
        for shims in (True, False):
            changes = environment.overrides(environ, proxy.url, authority, shims)
            environ = environment.with_changes(environ, changes)
        plain_origin.routes["*"] = lambda call: "direct"
        project.run(*python("standard.py", plain_origin.url), env=environ)
        assert (proxy.connections, len(plain_origin.calls)) == (0, 3)


@contextmanager
def greeter(context=None):
    """The port of a server that speaks first, as a database does and no HTTP server would."""

    def greet():
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                if context:
                    connection = context.wrap_socket(connection, server_side=True)
                with connection:
                    connection.sendall(b"ready")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet, daemon=True).start()
        yield listener.getsockname()[1]
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(python("database.py"), id="python"),
        pytest.param(["node", CLIENTS / "database.mjs"], id="node", marks=needs_node),
    ],
)
def test_other_protocols_stay_direct(project, origins, certificate, command):
    project.env |= {"PAGE": origins[0].url, "NODE_EXTRA_CA_CERTS": str(certificate)}
    with greeter() as plain, greeter(origins[0].tls) as secure:
        assert project.record([*command, plain, secure]).stdout == "ready\nready\n"
        assert project.replay([*command, plain, secure]).stdout == "ready\nready\n"


@needs_node
def test_http_over_a_unix_socket_stays_direct(project):
    project.write(
        "client.py",
        """
        import httpx
        print(httpx.Client(transport=httpx.HTTPTransport(uds="s")).get("http://s.invalid").text)
        """,
    )
    project.write(
        "server.cjs",
        """
        const http = require("http"), { execFile } = require("child_process");
        const server = http.createServer((request, response) => response.end("local"));
        server.listen("s", () => http.get({ socketPath: "s" }, (response) => {
          response.on("data", (data) => console.log(`${data}`));
          execFile(process.argv[2], ["client.py"], (error, output) => {
            console.log(error ?? output.trim());
            process.exit();
          });
        }));
        """,
    )
    assert project.record(["node", "server.cjs", sys.executable]).stdout == "local\nlocal\n"
