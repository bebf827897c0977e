"""The promises under load, crashes, a full disk and errors of our own."""

import hashlib
import json
import os
import random
import shutil
import signal
import subprocess
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from retape.cassettes.files import reader
from retape.replayer.net.authority import Authority
from tests.support.project import RETAPE

IN_SECRETS = "8842190573"
KEY = f"k3y-0f-the-agent-{IN_SECRETS}"
ISSUED = f"t0k3n-Issued-{IN_SECRETS}"

PRELUDE = """
import hashlib, os, ssl, sys, urllib.request
from concurrent.futures import ThreadPoolExecutor
opener = urllib.request.build_opener(
    urllib.request.HTTPSHandler(context=ssl.create_default_context())
)
def start(path, body=None, key=os.environ["SERVICE_API_KEY"]):
    headers = {"Authorization": "Bearer " + key}
    return opener.open(urllib.request.Request(sys.argv[1] + path, body, headers), timeout=60)
def call(*arguments):
    with start(*arguments) as response:
        return response.read()
"""


class Trial:
    """A project that has an earlier cassette, and an agent with a key."""

    def __init__(self, project, origin):
        self.project, self.origin = project, origin
        project.env["SERVICE_API_KEY"] = KEY
        origin.routes["*"] = lambda call: call.reply(call.path.encode())
        self.earlier = project.write(
            "cassettes/run.jsonl",
            """\
            {"format":"retape-cassette","version":1,"run_id":"a","recorded_at":"2026-03-02T12:00:00Z"}
            {"outcome":{"exit_code":0}}
            """,
        ).read_bytes()

    def agent(self, source):
        return [*self.project.agent(PRELUDE + textwrap.dedent(source)), self.origin.url]

    def check(self, *results, replay=None, printed=None, name="run", status=0, intact=False):
        """No secret is out; `replay` prints the same offline; if `intact`, nothing was replaced."""
        if replay:
            before = self.origin.connections
            replayed = self.project.replay(replay, name=name, status=status)
            assert replayed.stdout == printed
            assert self.origin.connections == before
            results += (replayed,)
        assert self.project.files_holding(IN_SECRETS) == []
        assert not any(IN_SECRETS in result.stderr for result in results)
        assert not any("Traceback" in result.stderr for result in results)
        assert (self.project.cassette().read_bytes() == self.earlier) == intact

    def beside(self):
        (path,) = self.project.path.glob("cassettes/run.failed-*.jsonl")
        return path


@pytest.fixture
def trial(project, plain_origin):
    return Trial(project, plain_origin)


def paths(cassette):
    return [e.request.url.rpartition("/")[2] for e in reader.read(cassette).exchanges]


def finished(process):
    out, err = process.communicate(timeout=60)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def test_200_clients_and_50_streams_at_once_each_get_their_own_bytes(trial):
    project, origin = trial.project, trial.origin
    everyone, first_events_read = threading.Barrier(250, timeout=60), threading.Barrier(100)

    def answer(call):
        everyone.wait()
        call.reply(call.body + b" answered")

    def events(call):
        everyone.wait()
        yield b"data: first %s\n\n" % call.body
        first_events_read.wait(60)
        yield b"data: last %s\n\n" % call.body

    origin.routes = {
        "/ask": answer,
        "/stream": lambda call: call.stream(events(call)),
        "/read": lambda call: first_events_read.wait(60) * 0,
    }
    agent = trial.agent("""
        def client(n):
            if n < 200:
                return call("/ask", b"%d" % n)
            with start("/stream", b"%d" % n) as stream:
                first = stream.readline()
                call("/read", b"%d" % n)
                return first + stream.read()
        print(list(ThreadPoolExecutor(250).map(client, range(250))))
    """)
    expected = [b"%d answered" % n for n in range(200)]
    expected += [b"data: first %d\n\ndata: last %d\n\n" % (n, n) for n in range(200, 250)]
    recorded = project.record(agent)
    assert recorded.stdout == f"{expected}\n"
    trial.check(recorded, replay=agent, printed=recorded.stdout)


def test_clients_that_reach_a_new_host_at_once_see_one_certificate(tmp_path):
    authority, together = Authority(tmp_path), threading.Barrier(20)

    def certificate(_):
        together.wait()
        return authority.leaf("api.test").read_bytes()

    with ThreadPoolExecutor(20) as pool:
        assert len(set(pool.map(certificate, range(20)))) == 1


def test_5_mb_go_down_and_up_unchanged_and_are_redacted(trial):
    # Large enough to be redacted in the background. test_limits.py sends bodies past the limit.
    data = random.Random(1).randbytes(1_000_000) * 5
    trial.origin.routes["/down"] = lambda call: call.reply(data)
    trial.origin.routes["/up"] = lambda call: call.body == data + KEY.encode()
    agent = trial.agent("""
        data = call("/down")
        print(hashlib.sha256(data).hexdigest())
        print(call("/up", data + os.environ["SERVICE_API_KEY"].encode()))
    """)
    recorded = trial.project.record(agent)
    assert recorded.stdout == f"{hashlib.sha256(data).hexdigest()}\nb'true'\n"
    # The replay uploads a placeholder for the key, so it matches only what was redacted.
    trial.check(recorded, replay=agent, printed=recorded.stdout)
    trial.project.cassette().unlink()


def test_kill_9_at_any_moment_keeps_every_call_that_the_agent_saw_finish(trial):
    project, chance = trial.project, random.Random(9)
    trial.origin.routes["*"] = lambda call: (
        call.stream([b"data: 1\n\n"] * 3) if int(call.path[1:]) % 2 else call.reply(b"x" * 70_000)
    )
    agent = trial.agent("""
        for n in range(int(sys.argv[2])):
            try:
                print(n, len(call(f"/{n}")), flush=True)
            except Exception:
                break
    """)
    for _ in range(2):
        with project.fork("record", "run", "--", *agent, 10**6) as process:
            seen = process.stdout.readline()
            time.sleep(chance.uniform(0, 0.15))
            process.kill()
            seen += process.stdout.read()
        said = project.retape("runs")
        (file,) = project.path.glob("cassettes/.unfinished/*.jsonl")
        assert str(file.relative_to(project.path)) in said.stderr
        again = [*agent, seen.count("\n")]
        trial.check(said, replay=again, printed=seen, name=file, status=None, intact=True)
        file.unlink()


def test_ctrl_c_while_the_origin_hangs_keeps_the_finished_calls_beside_the_cassette(trial):
    hanging, over = threading.Event(), threading.Event()
    trial.origin.routes["/hang"] = lambda call: hanging.set() or over.wait(60)
    agent = trial.agent("""
        import signal
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for path in sys.argv[2:]:
            print(call(path), flush=True)
    """)
    own_group = "import os; os.setpgid(0, 0)"
    process = trial.project.fork("record", "run", "--", *agent, "/a", "/hang", setup=own_group)
    assert hanging.wait(60)
    os.killpg(process.pid, signal.SIGINT)
    recorded = finished(process)
    over.set()
    assert recorded.returncode == -signal.SIGINT
    assert paths(trial.beside()) == ["a", "hang"]
    again, name = [*agent, "/a"], trial.beside()
    trial.check(recorded, replay=again, printed="b'/a'\n", name=name, status=None, intact=True)


def test_a_child_left_behind_holds_up_no_run_and_cannot_go_live_afterwards(trial):
    agent = trial.agent("""
        print(call("/a"), flush=True)
        if os.fork() == 0:
            sys.stdin.read()
            try:
                call("/late")
            except OSError:
                print("refused")
    """)
    for mode in "record", "replay":
        process = trial.project.fork(mode, "run", "--", *agent)
        assert process.wait(60) == 0
        result = finished(process)
        assert result.stdout == "b'/a'\nrefused\n"
        trial.check(result)
    assert [path for _, path, _ in trial.origin.calls] == ["/a"]


def test_of_two_recordings_of_one_name_the_last_to_end_wins_whole(trial):
    agent = trial.agent("""
        print(call(f"/{sys.argv[2]}1"), flush=True)
        sys.stdin.read()
        print(call(f"/{sys.argv[2]}2"))
    """)
    processes = {name: trial.project.fork("record", "run", "--", *agent, name) for name in "ab"}
    for process in processes.values():
        process.stdout.readline()
    assert "recovered" not in trial.project.retape("runs").stderr
    for name, process in processes.items():
        recorded = finished(process)
        assert recorded.returncode == 0
        assert paths(trial.project.cassette()) == [f"{name}1", f"{name}2"]
    assert os.listdir(trial.project.path / "cassettes") == ["run.jsonl"]
    trial.check(recorded, replay=[*agent, "b"], printed="b'/b1'\nb'/b2'\n")


def test_a_full_disk_harms_neither_the_agent_nor_the_cassette_and_keeps_no_late_secret(trial):
    project = trial.project
    small_disk = "mkdir -p disk; mount -t tmpfs -o size=256k none disk"
    unshare = "unshare", "-rm", "sh", "-c"
    if not shutil.which("unshare") or project.run(*unshare, small_disk, status=None).returncode:
        pytest.skip("this system gives no mount namespace")
    trial.origin.routes["/login"] = lambda call: {"value": ISSUED}
    trial.origin.routes["*"] = lambda call: call.reply(b"x " * 20_000)
    agent = trial.agent("""
        import json
        token = json.loads(call("/login"))["value"]
        for n in range(int(sys.argv[2])):
            print(len(call(f"/{n}", None, token)))
    """)
    script = f"""
        {small_disk}; cp cassettes/run.jsonl disk
        "$@"; status=$?
        cp -R disk/. cassettes; exit $status
    """
    record = RETAPE, "record", "disk/run.jsonl", "--", *agent, 20
    recorded = project.run(*unshare, script, "sh", *record, status=2)
    assert recorded.stdout == "40000\n" * 20
    (file,) = project.path.glob("cassettes/.unfinished/*.jsonl")
    assert "No space left" in recorded.stderr and file.name in recorded.stderr
    again, printed = [*agent, 5], "40000\n" * 5
    trial.check(recorded, replay=again, printed=printed, name=file, status=None, intact=True)


# Makes each named function raise for a call whose URL has that name. The error quotes the key, as
# a real one may.
SABOTEUR = """
import os
from retape.cassettes.redaction.redactor import Redactor
from retape.proxy.mitm.recorder import Recorder
from retape.replayer.matching.matcher import Matcher
from retape.replayer.net.routes import Routes

def sabotage(owner, method, word, url):
    real = getattr(owner, method)
    def broken(self, *arguments, **options):
        if word in os.environ["BROKEN"] and "/" + word in url(*arguments):
            raise KeyError(os.environ["SERVICE_API_KEY"])
        return real(self, *arguments, **options)
    setattr(owner, method, broken)

sabotage(Routes, "request", "routing", lambda method, url, headers: url)
sabotage(Recorder, "_received", "addon", lambda call, *_: call.head.url)
sabotage(Redactor, "text", "redactor", lambda text, *_: text)
sabotage(Redactor, "_header_or_url", "redactor", lambda name, value, *_: value)
sabotage(Matcher, "match", "matcher", lambda call, *_: repr(call))
"""

SWALLOWING = """
    for path in sys.argv[2:]:
        try:
            print(call(f"/{path}?key={os.environ['SERVICE_API_KEY']}").partition(b"?")[0].decode())
        except OSError:
            print("failed")
"""


def sabotaged(trial, broken, *arguments, status):
    env = {"BROKEN": " ".join(broken)}
    return trial.project.retape(*arguments, setup=SABOTEUR, env=env, status=status)


def test_our_own_error_in_a_recording_spares_the_agent_and_the_cassette_and_is_told(trial):
    broken = "routing", "addon", "redactor"
    agent = [*trial.agent(SWALLOWING), *broken, "fine"]
    recorded = sabotaged(trial, broken, "record", "run", "--", *agent, status=2)
    assert recorded.stdout == "/routing\n/addon\n/redactor\n/fine\n"
    assert "internal error: KeyError" in recorded.stderr and "lost a call" in recorded.stderr
    kinds = [e.error and e.error.kind for e in reader.read(trial.beside()).exchanges]
    assert kinds == ["omitted", "omitted", None]
    printed = "failed\n" * 3 + "/fine\n"
    trial.check(recorded, replay=agent, printed=printed, name=trial.beside(), status=1, intact=True)


def test_a_large_call_reaches_the_agent_while_it_is_still_being_redacted(trial):
    hold_up = """
        import os, time
        from retape.cassettes.redaction.redactor import Redactor

        def slow(self, exchange, real=Redactor.exchange):
            while not os.path.exists("answered"):
                time.sleep(0.01)
            return real(self, exchange)

        Redactor.exchange = slow
    """
    trial.origin.routes["/large"] = lambda call: call.reply(b"x" * 5_000_000)
    agent = trial.agent("""
        try:
            print(len(call("/large")), call("/next"))
        finally:
            open("answered", "w")
    """)
    recorded = trial.project.record(agent, setup=hold_up)
    assert recorded.stdout == "5000000 b'/next'\n"
    assert paths(trial.project.cassette()) == ["large", "next"]
    trial.check(recorded)


def test_our_own_error_in_a_replay_is_a_miss_and_nothing_goes_live(trial):
    agent = trial.agent(SWALLOWING)
    trial.project.record([*agent, "fine"])
    broken = "routing", "matcher", "redactor"
    command = "replay", "run", "--report", "report.json", "--", *agent, *broken, "fine"
    replayed = sabotaged(trial, broken, *command, status=1)
    assert replayed.stdout == "failed\n" * len(broken) + "/fine\n"
    findings = json.loads((trial.project.path / "report.json").read_text())["findings"]
    assert sum(finding["severity"] == "fatal" for finding in findings) == len(broken)
    assert all("internal error: KeyError" in f["message"] for f in findings)
    assert "FAIL   retape failed: a request was refused: internal error" in replayed.stderr
    assert trial.origin.connections == 1
    trial.check(replayed)
