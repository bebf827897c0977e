"""`replay --isolate`, against an origin on this machine's loopback."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.support.project import RETAPE

AS_A_USER = ("unshare", "--user", "--map-user=1234", "--map-group=1234")

pytestmark = pytest.mark.skipif(
    not shutil.which("unshare")
    or subprocess.run([*AS_A_USER, "--net", "true"], capture_output=True, check=False).returncode,
    reason="this machine gives no user namespaces",
)

AGENT = """
import http.server, os, socket, sys, threading, urllib.request

def get(url):
    try:
        return urllib.request.urlopen(url).status
    except OSError:
        return "refused"

server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
recorded, passed = sys.argv[1:]
print(get(recorded), get(f"http://localhost:{server.server_port}/"), get(passed))
failed = socket.socket().connect_ex(("127.0.0.1", int(passed.split(":")[2])))
print("held" if failed else "escaped")
print(os.getuid(), input())
sys.exit(3)
"""


@pytest.mark.parametrize("prefix", [(), AS_A_USER], ids=["as is", "unprivileged"])
def test_only_the_replayer_and_the_agents_servers_are_reachable(
    project, origin, plain_origin, prefix
):
    origin.routes["*"] = plain_origin.routes["*"] = lambda _: {}
    project.write("retape.toml", f'network.passthrough = ["localhost:{plain_origin.server_port}"]')
    agent = [*project.agent(AGENT), origin.url, plain_origin.url]
    assert project.record(agent, input="x", status=3).stdout.startswith("200 200 200\nescaped")
    before = origin.connections, plain_origin.connections
    result = project.run(*prefix, RETAPE, "replay", "run", "--isolate", "--", *agent, input="typed")
    assert result.stdout == f"200 200 refused\nheld\n{1234 if prefix else os.getuid()} typed\n"
    assert "is set to pass through, but was refused" in result.stderr
    assert "0 live · 1 connection blocked · exited with status 3" in result.stderr
    assert (origin.connections, plain_origin.connections) == before


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_an_isolated_agent_once(project, send):
    project.record(["true"])
    agent = project.agent("""
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print("ready", flush=True)
        signal.sigwait([signal.SIGINT])
        print(signal.sigtimedwait([signal.SIGINT], 0.3))
    """)
    with project.start("replay", "run", "--isolate", "--", *agent, start_new_session=True) as run:
        assert run.stdout.readline() == "ready\n"
        send(run.pid, signal.SIGINT)
        out, err = run.communicate(timeout=60)
    assert (out, run.returncode) == ("None\n", 0), err
    assert "Traceback" not in err


def test_where_isolation_is_impossible_the_agent_does_not_run(project):
    project.record(["true"])
    # A user with no mapping may make no namespace.
    replay = RETAPE, "replay", "run", "--isolate", "--", "touch", "ran"
    result = project.run("unshare", "--user", *replay, status=2)
    assert "--isolate cannot make a network namespace here" in result.stderr
    assert not (project.path / "ran").exists()
