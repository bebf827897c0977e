"""`--scratch`, with a shell agent that sends what it sees and then edits it."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import models
from tests.support.namespaces import AS_A_USER, REFUSED
from tests.support.project import RETAPE

pytestmark = pytest.mark.skipif(
    not shutil.which("unshare")
    or subprocess.run([*AS_A_USER, "--mount", "true"], capture_output=True, check=False).returncode,
    reason="this machine gives no user namespaces",
)

LOOK = "git status; git log --oneline; git branch; ls -A . cassettes; cat shop.py notes"
EDIT = (
    "echo 'total = price * count' > shop.py; rm old; mkdir -p cache/x; echo 1 > cache/x/y; "
    "git checkout -qb fix; git commit -qam Fix; echo new > new; git add new"
)


def shell(project, script):
    return project.run("sh", "-ec", script).stdout


def agent(origin, look=LOOK, edit=EDIT):
    origin.routes["*"] = lambda _: {}
    return ["sh", "-c", f"({look}) 2>&1 | curl -so /dev/null --data-binary @- {origin.url}; {edit}"]


def files(folder):
    """The content and time of everything but retape's stored runs and the report."""
    return {
        file: (file.read_bytes(), file.stat().st_mtime_ns)
        for file in folder.rglob("*")
        if file.is_file() and "/.retape/runs/" not in str(file) and file.name != "report.json"
    }


def retape_behind(prefix, project, *arguments):
    """Runs retape behind the command `prefix`, which may be empty."""
    return project.run(*prefix, RETAPE, *arguments) if prefix else project.retape(*arguments)


def beside(project, name):
    return project.at(project.path.with_name(name))


def is_named_by_a_process(folder):
    """Whether a command line holds the folder, as that of the overlay's helper does."""
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if bytes(folder) in file.read_bytes():
                return True
    return False


@pytest.fixture
def repo(project, home):
    """A repository inside its home, at a path that holds an overlay's separators."""
    project.env |= {"HOME": str(project.path), "RETAPE_HOME": str(home / "retape")}
    project.write(".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
    project.path /= "a b,c:d"
    for name, text in {"shop.py": "total = 0\n", "notes": "one\n", "old": "old\n"}.items():
        project.write(name, text)
    shell(project, "echo cache > .gitignore; git init -qb main; git add -A; git commit -qm Start")
    return project


@pytest.mark.parametrize("prefix", [(), AS_A_USER], ids=["as is", "unprivileged"])
def test_a_replay_straight_after_a_recording_passes_and_touches_nothing(repo, origin, prefix):
    repo.write("notes", "uncommitted\n")
    edit = f"{EDIT}; echo more >> notes; mkdir ~/.agent; echo 1 > ~/.agent/session; id -u"
    command = agent(origin, f"{LOOK}; ls -A ~", edit)
    repo.record(command)
    assert "uncommitted" not in repo.cassette().read_text().splitlines()[-1]
    repo.write("retape.toml", "")
    before = files(repo.path.parent)
    for flags in (["--report", "report.json"], ["--isolate"]):
        result = retape_behind(prefix, repo, "replay", "run", "--scratch", *flags, "--", *command)
        assert result.stdout == f"{1234 if prefix else os.getuid()}\n"
        assert "warning" not in result.stderr
    assert files(repo.path.parent) == before
    repo.write("shop.py", "total = 17\n")
    assert "total = 17" in repo.replay(command, "--scratch", status=1).stderr


def test_a_clone_with_the_edits_committed_passes_and_the_users_commit_counts(repo, origin):
    command = agent(origin, LOOK, f"{EDIT}; cat notes")
    shell(repo, "git clone -q . ../start")
    repo.record(command)
    shell(repo, "cp -r cassettes ../start")
    beside(repo, "start").replay(command, "--scratch")
    shell(repo, "git add -A; git commit -qm Record; git clone -q . ../clone")
    clone = beside(repo, "clone")
    before = files(clone.path / ".git")
    clone.replay(command, "--scratch")
    assert files(clone.path / ".git") == before
    shell(clone, "echo two > notes; git commit -qam Later")
    look = ["sh", "-c", "git status -s; git log --format=%s; cat shop.py notes"]
    assert clone.replay(look, "--scratch", status=1).stdout == "Later\nStart\ntotal = 0\ntwo\n"
    shell(repo, f"git clone -q --depth 1 {shlex.quote(repo.path.as_uri())} ../shallow")
    result = beside(repo, "shallow").replay(command, "--scratch", status=1)
    assert "git fetch --unshallow" in result.stderr
    assert "cannot undo the recording's edits to old, shop.py" in result.stderr


@pytest.mark.parametrize("prefix", [(), REFUSED], ids=["overlay", "copy"])
def test_a_worktrees_repository_is_not_touched(repo, origin, prefix, tmp_path_factory):
    repo.env["HOME"] = str(tmp_path_factory.mktemp("elsewhere"))
    shell(repo, "git config user.name Test; git config user.email test@example.com")
    shell(repo, "git worktree add -q ../tree")
    tree = beside(repo, "tree")
    command = [*agent(origin, f"pwd; {LOOK}", f'{EDIT}; echo 1 >> "$0/new"; pwd'), tree.path]
    tree.record(command)
    before = files(repo.path.parent)
    result = retape_behind(prefix, tree, "replay", "run", "--scratch", "--", *command)
    assert files(repo.path.parent) == before
    assert result.stderr.count("ran in a copy") == bool(prefix)
    assert os.path.exists(result.stdout.strip()) != bool(prefix)


@pytest.mark.installed
def test_a_scratch_recording_leaves_only_its_cassette_and_a_later_equal_edit_counts(repo, origin):
    command = agent(origin)
    repo.record(command, "--scratch")
    assert shell(repo, "git status -s; git log --format=%s") == "?? cassettes/\nStart\n"
    repo.replay(command, "--scratch")
    repo.write("shop.py", "total = price * count\n")
    repo.preloaded.replay(command, "--scratch", status=1)


def test_outside_git_the_private_originals_undo_the_edits_and_hashes_are_keyed(project, origin):
    project.write("pin", "1234\n")
    command = agent(origin, "ls -A; wc -c pin", "echo 56789 > pin; mkdir made; touch made/x")
    project.record(command)
    workspace = json.loads(project.cassette().read_text().splitlines()[-1])["outcome"]["workspace"]
    assert all("keyed-" in workspace["files"]["pin"][side] for side in ("before", "after"))
    assert (project.path / ".retape/originals").stat().st_mode & 0o077 == 0
    project.replay(command, "--scratch")
    shutil.rmtree(project.path / ".retape")
    result = project.replay(command, "--scratch", status=1)
    assert "cannot undo the recording's edits to made/x, pin" in result.stderr


def test_a_recording_writes_nothing_into_git_and_runs_none_of_its_programs(repo):
    shell(repo, "git config core.fsmonitor 'touch ran #'; git config filter.x.clean 'touch ran'")
    shell(repo, "echo '* filter=x' > .git/info/attributes; touch -d 2020-01-01 shop.py")
    before = files(repo.path / ".git")
    repo.record(["sh", "-c", "echo two > notes"])
    assert files(repo.path / ".git") == before
    assert not (repo.path / "ran").exists()
    assert repo.replay(["sh", "-c", "cat notes; ls"], "--scratch").stdout == (
        "one\ncassettes\nnotes\nold\nshop.py\n"
    )


def test_a_cassette_cannot_reach_outside_the_view(repo, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "file").write_text("old\n")
    (repo.path / "link").symlink_to(outside)
    repo.record(["true"])
    *lines, last = repo.cassette().read_text().splitlines()
    outcome = json.loads(last)
    state = "100644 " + shell(repo, "git rev-parse HEAD:old").strip()
    files_, folders = {}, {}
    for folder in (outside, os.path.relpath(outside, repo.path), "link"):
        files_ |= {f"{folder}/file": {"after": state}, f"{folder}/made": {"before": "folder"}}
        folders[f".retape/../{folder}/own"] = "unknown"
    for change in ({}, {"commit": f"--output={outside}/x"}, {"branch": "../../x"}, {"files": 1}):
        workspace = {**outcome["outcome"]["workspace"], "files": files_, "own_files": folders}
        last = json.dumps({"outcome": {"exit_code": 0, "workspace": workspace | change}})
        repo.cassette().write_text("\n".join([*lines, last, ""]))
        result = repo.replay(["true"], "--scratch", status=2 if "files" in change else 0)
        assert "internal error" not in result.stderr
        assert os.listdir(outside) == ["file"]


@pytest.mark.parametrize("prefix", [(), AS_A_USER], ids=["as is", "unprivileged"])
def test_mounts_below_a_checkout_on_an_overlay_are_covered_when_the_home_is_the_root(
    project, prefix, home
):
    environ = {"RETAPE_HOME": str(home / "retape")}
    (project.path / "low").mkdir()
    project.at(project.path / "low").record(["true"], env=environ)
    script = f"""
        mkdir up work top
        mount -t overlay o -olowerdir=low,upperdir=up,workdir=work,userxattr top
        cd top; mkdir -p a/mount; mount -t tmpfs t a/mount; echo 1 | tee f a/f > a/mount/f
        HOME=/ {" ".join(prefix)} retape replay run --scratch -- sh -ec '
            for f in f a/f a/mount/f ../new; do echo 2 >> $f; done; cat f a/f a/mount/f ../new
            printf "x\\n" >> $RETAPE_SHIM_LOG; test -s $SSL_CERT_FILE
            python -c "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])" \
                /tmp/retape-run-$PPID-*/mcp.sock'
        cat f a/f a/mount/f; test ! -e ../new
    """
    result = project.run("unshare", "-Urm", "sh", "-ec", script, env=environ)
    assert result.stdout.split() == list("1212122111")
    assert "ran in a copy" not in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_writes_are_removed_after_a_signal_and_so_are_old_leftovers(
    project, tmp_path_factory, number
):
    temp = tmp_path_factory.mktemp("temp")
    (temp / "retape-scratch-old/0").mkdir(parents=True)
    (temp / "retape-scratch-old/made-by-retape").touch()
    project.record(["true"])
    command = ["sh", "-c", "touch made; echo ready; exec cat"]
    arguments = ("replay", "run", "--scratch", "--", *command)
    with project.fork(*arguments, env={"TMPDIR": str(temp)}, setup="import os; os.setsid()") as run:
        assert run.stdout.readline() == "ready\n"
        assert len(os.listdir(temp)) == 1
        os.killpg(run.pid, number)
    deadline = time.monotonic() + 30
    while (os.listdir(temp) or is_named_by_a_process(temp)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert os.listdir(temp) == []
    assert not is_named_by_a_process(temp)
    assert not (project.path / "made").exists()


CODING_AGENT = """
    import json, subprocess, sys, urllib.request
    messages = [{"role": "user", "content": sys.argv[2]}]
    while True:
        body = json.dumps({"model": "m", "messages": messages}).encode()
        request = urllib.request.Request(sys.argv[1], body, {"content-type": "application/json"})
        messages.append(json.load(urllib.request.urlopen(request))["choices"][0]["message"])
        if not (calls := messages[-1].get("tool_calls")):
            break
        output = subprocess.getoutput(json.loads(calls[0]["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": calls[0]["id"], "content": output})
"""


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("grep -c price shop.py; echo price > shop.py", "The recording itself changed shop.py."),
        ("git status -s", "The agent now sees retape's own cassettes."),
    ],
)
def test_without_the_flag_the_fix_names_it_only_if_the_files_explain_the_failure(
    repo, origin, script, cause
):
    origin.routes |= models.routes(models.turns([("shell", {"command": script})], "Done."))
    command = [*repo.agent(CODING_AGENT), f"{origin.url}/v1/chat/completions"]
    repo.record([*command, "Fix shop.py"])

    def fixes(task):
        findings = repo.replay([*command, task], status=1).report["findings"]
        return [f["fix"] for f in findings if f["caused_by"] is None]

    [fix] = fixes("Fix shop.py")
    assert fix.startswith(f"{cause} Replay with --scratch")
    assert not any("--scratch" in fix for fix in fixes("Break shop.py"))
    repo.replay([*command, "Fix shop.py"], "--scratch")


def test_settings_and_reports_are_as_the_recording_saw_them(repo, origin):
    repo.write("retape.toml", "# Uncommitted.\n")
    repo.record(["true"], "--trace", "trace.json", name="earlier")
    look = "git status; find . -name .git -prune -o -print | sort; cat *.toml"
    command = agent(origin, look, "true")
    repo.record(command)
    repo.write("retape.toml", "# Uncommitted, and grown since.\n")
    (repo.path / "trace.json").unlink()
    repo.replay(command, "--scratch", "--trace", "other.json")
    repo.replay(command, "--scratch")
