import http.client
import json
import signal
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote, urlsplit

import httpx
import pytest

TOKEN = "0123456789abcdef-door"
KEY = "sk-test-4f9a8b7c6d5e4f3a2b1c"


class Served:
    def __init__(self, project, *flags, env=None):
        self.process = project.fork("serve", "run", *flags, env=env)
        assert "Ctrl-C" in self.process.stderr.readline(), self.process.stderr.read()
        exports = self.process.stdout.buffer.read1().decode()
        shown = project.run("sh", "-c", exports + "env").stdout
        self.env = dict(line.split("=", 1) for line in shown.splitlines())
        self.port = urlsplit(self.env["HTTPS_PROXY"]).port

    def get(self, target, headers=None, method="GET"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request(method, target, headers=headers or {})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def client(self, user=""):
        trust = ssl.create_default_context(cafile=self.env["SSL_CERT_FILE"])
        return httpx.Client(proxy=f"http://{user}127.0.0.1:{self.port}", verify=trust)

    def closed(self):
        """Waits for a run to end, and returns its cassette."""
        while " -> " not in (line := self.process.stderr.readline()):
            assert line
        return line.split(" -> ")[1].strip()

    def stop(self, status=0, by=signal.SIGTERM):
        self.process.send_signal(by)
        said = self.process.communicate(timeout=60)[1]
        assert self.process.returncode == status, said
        return said


@pytest.fixture
def serve(project):
    started = []

    def start(*flags, env=None):
        started.append(Served(project, *flags, env=env))
        return started[-1]

    yield start
    for served in started:
        served.process.kill()
        served.process.wait()


@pytest.fixture
def heard(origin, plain_origin):
    """The headers of each request that an origin got."""
    heard = []

    def echo(call):
        heard.append(str(call.headers))
        return {"path": call.path}

    origin.routes["*"] = plain_origin.routes["*"] = echo
    return heard


def urls(path):
    lines = map(json.loads, path.read_text().splitlines())
    return [line["request"]["url"] for line in lines if "request" in line]


@pytest.mark.installed
def test_a_cassette_replays_by_proxy_or_base_url_however_it_was_recorded(
    project, serve, origin, heard
):
    served = serve("--record", "--upstream", origin.url, env={"SHOP_API_KEY": KEY})
    spellings = [origin.url, origin.url.replace("//", "/"), quote(origin.url, safe="")]
    for n, spelling in enumerate(spellings):
        assert served.get(f"/{spelling}/{n}?q=1") == (200, b'{"path": "/%d?q=1"}' % n)
    assert served.get("/3?q=1")[0] == 200
    with served.client() as client:
        client.get(f"{origin.url}/4?q=1").raise_for_status()
        client.get(f"http://127.0.0.1:{served.port}/{origin.url}/5?q=1").raise_for_status()
    served.stop(by=signal.SIGINT)
    assert urls(project.cassette()) == [f"{origin.url}/{n}?q=1" for n in range(6)]
    assert all(f"Host: localhost:{origin.server_port}" in headers for headers in heard)

    again = serve("--report", "report.json")
    assert again.env["PYTHONHASHSEED"] == served.env["PYTHONHASHSEED"]
    assert "REDACTED" in again.env["SHOP_API_KEY"]
    fetch = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
    said = project.run(sys.executable, "-c", fetch, f"{origin.url}/0?q=1", env=again.env).stdout
    assert json.loads(said) == {"path": "/0?q=1"}
    for n, prefix in enumerate(["", "", *(f"/{spelling}" for spelling in spellings)], 1):
        assert again.get(f"{prefix}/{n}?q=1") == (200, b'{"path": "/%d?q=1"}' % n)
    again.stop()
    assert (project.path / "report.json").exists()
    assert len(heard) == 6


def test_a_bare_path_that_two_origins_have_fails_the_replay(serve, origin, plain_origin, heard):
    served = serve("--record")
    assert served.get("/both")[0] == 400
    for url in (f"{origin.url}/both", f"{plain_origin.url}/both", f"{origin.url}/one"):
        served.get(f"/{url}")
    served.stop()
    served = serve()
    assert [served.get(path)[0] for path in ("/both", "/one")] == [400, 200]
    assert "--upstream" in served.stop(status=1)


def test_a_web_page_cannot_use_the_reverse_proxy(serve, origin, heard):
    for flags in (["--record"], []):
        served = serve(*flags)
        for headers in (
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Host": f"page.invalid:{served.port}"},
            {"Host": f"0.0.0.0:{served.port}"},
        ):
            assert served.get(f"/{origin.url}/a", headers)[0] == 403
        assert served.get(f"/{origin.url}/a", {"Sec-Fetch-Mode": "cors"})[0] == 200
        served.stop()
    assert len(heard) == 1


def test_a_token_guards_every_way_in_and_goes_no_further(
    project, serve, origin, plain_origin, heard
):
    for flags in (["--record"], []):
        served = serve(*flags, env={"RETAPE_TOKEN": TOKEN})
        assert served.get(f"/{origin.url}/a")[0] == 401
        assert served.get(f"/{TOKEN}x/{origin.url}/a", {"X-Retape-Token": "é"})[0] == 401
        assert served.get(f"{plain_origin.url}/a")[0] == 407
        assert served.get(f"localhost:{origin.server_port}", method="CONNECT")[0] == 407
        with served.client("retape:wrong@") as client, pytest.raises(httpx.ProxyError):
            client.get(origin.url)
        assert served.get(f"/{TOKEN}/{origin.url}/a")[0] == 200
        assert served.get(f"/{origin.url}/b", {"X-Retape-Token": TOKEN})[0] == 200
        assert f"retape:{TOKEN}@" in served.env["HTTPS_PROXY"]
        with served.client(f"retape:{TOKEN}@") as client:
            for url in (origin.url, plain_origin.url):
                client.get(f"{url}/c").raise_for_status()
        assert TOKEN not in served.stop()
    assert len(heard) == 4
    assert not any(TOKEN in headers or "Proxy-Auth" in headers for headers in heard)
    assert project.files_holding(TOKEN) == []


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        # No machine has this address, so even a broken guard could not listen.
        (["--host", "192.0.2.1"], "RETAPE_TOKEN"),
        (["--token", "short"], "16 or more"),
        (["--upstream", "localhost"], "--upstream should"),
        (["--loose"], "only for a replay"),
    ],
)
def test_bad_options_are_refused_before_listening(project, flags, remedy):
    result = project.retape("serve", "run", "--record", *flags, status=2)
    assert remedy in result.stderr
    assert not result.stdout


def test_labels_split_concurrent_runs_into_safe_files(project, serve, origin, heard):
    served = serve("--record")

    def agent(label):
        with served.client(f"{label}:@" if label == "user" else "") as client:
            headers = {"X-Retape-Run": label} if label not in ("user", "") else {}
            for n in range(3):
                client.get(f"{origin.url}/{len(label)}/{n}", headers=headers).raise_for_status()

    labels = ["", "a", "user", "../../up", "x" * 300]
    with ThreadPoolExecutor() as pool:
        list(pool.map(agent, labels))
    served.stop()
    folder = project.path / "cassettes/run"
    found = [urls(path) for path in (project.cassette(), *sorted(folder.iterdir()))]
    assert found == [[f"{origin.url}/{size}/{n}" for n in range(3)] for size in (0, 1, 8, 4, 300)]
    assert not any("retape" in headers.lower() for headers in heard)
    assert project.files_holding("X-Retape-Run") == []
    assert len(list(project.path.glob(".retape/runs/*.jsonl"))) == 5


def test_a_run_closes_when_idle_and_a_returning_label_gets_a_new_file(
    project, serve, origin, heard
):
    arrived, answer = threading.Event(), threading.Event()
    origin.routes["/slow"] = lambda _: [arrived.set(), answer.wait(30)]
    served = serve("--record", "--idle", "0.05")
    with ThreadPoolExecutor() as pool:
        pool.submit(served.get, f"/{origin.url}/slow", {"X-Retape-Run": "slow"})
        assert arrived.wait(30)
        files = []
        for n in range(2):
            served.get(f"/{origin.url}/{n}", {"X-Retape-Run": "job"})
            files.append(project.path / served.closed())
        answer.set()
    assert [urls(file) for file in files] == [[f"{origin.url}/{n}"] for n in range(2)]
    assert urls(project.path / served.closed()) == [f"{origin.url}/slow"]
    served.stop()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat_over_many_runs_labelled_or_not(serve, plain_origin):
    plain_origin.routes["*"] = lambda call: call.reply(b". " * 125_000)  # Quick to redact.
    served = serve("--record", "--roll", "0.001")

    def resident_after(rounds):
        for _ in range(rounds):
            for n in range(10):
                served.get(f"/{plain_origin.url}/", {"X-Retape-Run": f"job{n}"} if n % 2 else {})
            for _ in range(10):
                served.closed()
        status = Path(f"/proc/{served.process.pid}/status").read_text()
        return 1024 * int(status.split("VmRSS:")[1].split()[0])

    warm = resident_after(4)
    assert resident_after(8) - warm < 7_000_000  # Of 20 MB recorded.
    served.stop()
