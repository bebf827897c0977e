"""The agent runs as it would without retape, and no ending loses a recording."""

import json
import os
import pty
import select
import signal
import stat
import sys

import pytest

# Counts its signals. A duplicate would be forwarded well within the pause.
COUNTER = """
    import signal, sys, time
    seen = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: seen.append(number))
    if sys.stdin.isatty():
        print("hello", input("name? "), sys.stdout.isatty())
    for turn in range(int(sys.argv[1])):
        print("ready", flush=True)
        while not seen:
            time.sleep(0.01)
        time.sleep(0.4)
        print("signals", len(seen), flush=True)
        seen.clear()
"""


@pytest.fixture
def calling(project, plain_origin):
    """Makes the command of a shell agent that makes one call and then runs a script."""
    plain_origin.routes["*"] = lambda call: {"path": call.path}
    return lambda then=":", path="a": ["sh", "-c", f"curl -s {plain_origin.url}/{path}; {then}"]


def read_until(terminal, text):
    seen = b""
    while text not in seen:
        assert select.select([terminal], [], [], 60)[0], seen
        seen += os.read(terminal, 1)
    return seen


def test_the_streams_and_the_exit_status_are_the_agents(project):
    agent, data = ["sh", "-c", "cat; echo own >&2; exit 7"], bytes(range(256))
    recorded = project.record(agent, input=data, text=False, status=7)
    replayed = project.replay(agent, input=data, text=False)
    assert recorded.stdout == replayed.stdout == data
    assert recorded.stderr.startswith(b"own\n")


def test_an_interactive_agent_has_the_terminal_and_gets_each_ctrl_c_once(project):
    agent = [*project.agent(COUNTER), "2"]
    for mode in ("record", "replay"):
        terminal, theirs = pty.openpty()
        take_terminal = f"import os; os.login_tty(os.open({os.ttyname(theirs)!r}, os.O_RDWR))"
        process = project.fork(mode, "run", "--", *agent, setup=take_terminal)
        try:
            read_until(terminal, b"name? ")
            os.write(terminal, b"you\n")
            read_until(terminal, b"hello you True")
            for _ in range(2):
                read_until(terminal, b"ready")
                os.write(terminal, b"\x03")
                read_until(terminal, b"signals ")
                assert read_until(terminal, b"\n").strip() == b"1"
            assert process.wait(60) == 0
        finally:
            os.close(terminal)
            os.close(theirs)
            with process:
                process.kill()


def test_sigterm_arrives_once_whether_sent_to_retape_or_to_its_group(project):
    agent = [*project.agent(COUNTER), "3"]
    for mode in ("record", "replay"):
        with project.fork(mode, "run", "--", *agent, setup="import os; os.setsid()") as process:
            counts = []
            for send in (os.kill, os.killpg, os.kill):
                assert process.stdout.readline() == "ready\n"
                send(process.pid, signal.SIGTERM)
                counts.append(process.stdout.readline())
            assert (process.wait(60), counts) == (0, ["signals 1\n"] * 3)


@pytest.mark.installed
def test_a_signal_in_the_agents_first_instant_is_forwarded(project):
    project.record(["sh", "-c", "kill $PPID; exec sleep 30"], status=-signal.SIGTERM)
    assert '"exit_code":-15' in project.cassette().read_text()


def test_the_hash_seed_is_chosen_unless_set_and_is_reused(project):
    agent = [sys.executable, "-c", "import os; print(os.environ['PYTHONHASHSEED'], hash('a'))"]
    assert project.record(agent).stdout == project.replay(agent).stdout
    set_seed = "import os; os.environ['PYTHONHASHSEED'] = '0'"
    given = project.record(agent, "--force", setup=set_seed).stdout
    assert given.startswith("0 ")
    assert project.replay(agent).stdout == given


def test_absent_and_sent_keys_get_placeholders_and_others_are_left(project, plain_origin):
    names = ("SENT_API_KEY", "ABSENT_TOKEN", "LOCAL_PASSWORD", "HOUSE_PHRASE")
    keys = {name: f"{name[::-1].lower()}-81f3a9c2d7" for name in names}
    project.write("retape.toml", '[redact]\nenv = ["HOUSE_PHRASE"]\n')
    call = f'curl -so /dev/null -H "Authorization: Bearer $SENT_API_KEY" {plain_origin.url}'
    agent = ["sh", "-c", f"{call}; echo ${' $'.join(names)}"]
    assert project.record(agent, env=keys).stdout.split() == list(keys.values())
    present = {name: keys[name] for name in ("SENT_API_KEY", "LOCAL_PASSWORD")}
    assert project.replay(agent, env=present).stdout.split() == [
        "__REDACTED_SENT_API_KEY__",
        "__REDACTED_ABSENT_TOKEN__",
        keys["LOCAL_PASSWORD"],
        "__REDACTED_HOUSE_PHRASE__",
    ]
    assert not [file for value in keys.values() for file in project.files_holding(value)]


@pytest.mark.parametrize("seed", ["4294967296", "\u0663"])
def test_a_cassette_sets_no_variable_but_secrets_and_a_valid_seed(project, seed):
    names = ["PATH", "HOME", "LD_PRELOAD", "PYTHONPATH", "https_proxy", "SSL_CERT_FILE", "EDITOR"]
    names += ["GIT_SSH_COMMAND", "GIT_ASKPASS", "TMPDIR", "OPENAI_BASE_URL", "PERL5OPT", "A=B_KEY"]
    header = {
        "format": "retape-cassette",
        "version": 1,
        "run_id": "r",
        "recorded_at": "2026-01-01T00:00:00Z",
        "command": [f"__REDACTED_{name.upper()}__" for name in names],
        "hash_seed": seed,
        "secrets": names,
    }
    project.write("cassettes/run.jsonl", json.dumps(header) + '\n{"outcome":{"exit_code":0}}\n')
    lines = project.replay(["env"]).stdout.splitlines()
    assert not [line for line in lines if "REDACTED" in line or "PYTHONHASHSEED" in line]


def test_two_runs_side_by_side_keep_to_their_own_calls(project, calling):
    for mode in ("record", "replay"):
        both = {n: project.fork(mode, n, "--", *calling("echo; read _", n)) for n in "ab"}
        for name, process in both.items():
            assert json.loads(process.stdout.readline()) == {"path": f"/{name}"}
        for process in both.values():
            _, said = process.communicate("\n", timeout=60)
            assert process.returncode == 0, said
            assert "recovered" not in said
    assert sorted(os.listdir(project.path / "cassettes")) == ["a.jsonl", "b.jsonl"]


def test_a_failed_killed_or_idle_run_replaces_a_good_cassette_only_by_force(project, calling):
    project.record(calling())
    good = project.cassette().read_bytes()
    for agent, status, reason in (
        (calling("exit 3"), 3, "status 3"),
        (calling("kill -9 $$"), -9, "SIGKILL"),
        (["true"], 0, "no call"),
    ):
        said = project.record(agent, status=status).stderr
        assert project.cassette().read_bytes() == good
        (beside,) = set(project.cassette().parent.iterdir()) - {project.cassette()}
        assert beside.name in said and reason in said and "--force" in said
        project.replay(agent, name=beside)
        beside.unlink()
    project.record(calling("exit 3"), "--force", status=3)
    assert '"exit_code":3' in project.cassette().read_text()


def test_a_recording_in_progress_is_private_and_survives_kill_9(project, calling):
    project.run("git", "init", "-q")
    project.record(calling())
    good = project.cassette().read_bytes()
    # The first call is on disk by the time that the second is answered.
    agent = calling(f"{calling(path='b')[2]}; echo; read _")
    with project.fork("record", "run", "--", *agent) as process:
        process.stdout.readline()
        (file,) = project.path.glob("cassettes/.unfinished/*.jsonl")
        assert [stat.S_IMODE(p.stat().st_mode) for p in (file, file.parent)] == [0o600, 0o700]
        untracked = project.run("git", "status", "--porcelain", "-uall").stdout
        assert untracked == "?? cassettes/run.jsonl\n"
        process.kill()
    with file.open("ab") as torn:
        torn.write(b'{"id":"12')
    assert str(file.relative_to(project.path)) in project.retape("runs").stderr
    assert project.cassette().read_bytes() == good
    assert project.replay(agent, name=file, input="\n", status=None).stdout.startswith(
        '{"path": "/a"}'
    )
