"""pytest-retape, in a Python 3.10 environment that holds nothing else of ours."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.project import NO_BYTECODE, RETAPE

SOURCE = Path(__file__).parents[2] / "pytest-retape"
PIP_ENV = os.environ | NO_BYTECODE

SUITE = """
    import datetime, json, os, random, subprocess, sys, urllib.request, pytest, store

    URL, PROMPT = os.environ["URL"], os.environ.get("PROMPT", "Be breif.")

    def post(path, **body):
        headers = {"content-type": "application/json"}
        request = urllib.request.Request(URL + path, json.dumps(body).encode(), headers)
        return json.load(urllib.request.urlopen(request))

    @pytest.mark.retape
    @pytest.mark.parametrize("n", range(int(os.environ.get("TESTS", 3))))
    def test_ask(n, retape_trace):
        messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": f"Q{n}"}]
        post("/v1/chat/completions", model="m", messages=messages)
        [step] = retape_trace.calls("*")
        assert (step.kind, step.parents, step.tokens) == ("model", (), retape_trace.tokens)
        assert retape_trace.steps == [step] and retape_trace.tools == []
        assert str(n) != os.environ.get("BROKEN")

    @pytest.mark.retape(strict=True)
    def test_inputs():
        path = os.environ.get("NOTE", "/note")
        post(path, drawn=random.random(), year=datetime.date.today().year)
        assert store.count(2) == 4
        server = "import sys; input(); open('served', 'a'); print(sys.argv[1])"
        reply = '{"jsonrpc": "2.0", "id": 1, "result": {"tools": []}}'
        command = [os.environ["RETAPE"], "mcp", "--name=s", "--", sys.executable, "-c", server]
        call = '{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}\\n'
        assert "tools" in subprocess.check_output([*command, reply], input=call, text=True)

    def test_unmarked():
        assert "HTTPS_PROXY" not in os.environ and "retape" not in sys.modules
"""


@pytest.fixture
def environment(tmp_path_factory):
    """Returns a function that installs a requirement in a new environment, and gives its pytest."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [
        *pyenv.glob("versions/3.10.*/bin/python"),
        *(Path(folder, "python3.10") for folder in os.get_exec_path()),
    ]
    working = (p for p in found if p.exists() and not subprocess.run([p, "-c", ""]).returncode)
    if not (python := next(working, None)):
        pytest.skip("needs Python 3.10, as python3.10 on PATH or from pyenv")
    folder = tmp_path_factory.mktemp("python310")
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)

    def install(*requirements):
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
        subprocess.run([*pip, "install", "-q", *requirements], env=PIP_ENV, check=True)
        return folder / "bin/pytest"

    return install


@pytest.fixture
def source(tmp_path_factory):
    """A copy, since a build writes into its folder."""
    copy = tmp_path_factory.mktemp("checkout") / SOURCE.name
    return shutil.copytree(SOURCE, copy, ignore=shutil.ignore_patterns("build", "*.egg-info"))


@pytest.fixture
def suite(project, origin):
    reply = {"message": {"role": "assistant", "content": "Yes."}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7}
    origin.routes["*"] = lambda call: {"choices": [reply], "usage": usage}
    project.write("test_it.py", SUITE)
    project.write("store.py", "def count(n):\n    open('counted', 'a').close()\n    return 2 * n")
    project.write("retape.toml", '[tools]\ncount.function = "store:count"')
    project.env |= {"URL": origin.url, "RETAPE": RETAPE}
    return project


def cassettes(project):
    return {file.stem: file.read_bytes() for file in project.path.glob("cassettes/*/*.jsonl")}


def test_the_wheel_records_replays_summarises_and_revises(environment, source, suite, origin):
    build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", source / "dist"]
    subprocess.run([*build, source], env=PIP_ENV, check=True)
    command = environment(*source.glob("dist/*.whl"), "pytest-xdist")

    def run(*arguments, status=0, **variables):
        origin.calls.clear()
        return suite.run(command, "-q", *arguments, env=variables, status=status).stdout

    assert "22 passed" in run("--retape=record", TESTS="20")
    for name in ("counted", "served"):
        (suite.path / name).unlink()

    edited = run("-n2", "--junitxml=out.xml", TESTS="20", PROMPT="Be brief.", CI="1", status=1)
    assert "20 failed, 2 passed" in edited and origin.calls == []
    assert not (suite.path / "counted").exists() and not (suite.path / "served").exists()
    assert edited.count("brief") == 1 and len(edited.splitlines()) < 50, edited
    assert "HTTPError" not in edited
    assert "brief" in ElementTree.parse(suite.path / "out.xml").find(".//failure").text

    recorded = cassettes(suite)
    run("--retape=accept", PROMPT="Be brief.", BROKEN="0", status=1)
    accepted = cassettes(suite)
    assert {n for n in recorded if recorded[n] != accepted[n]} == {"test_ask[1]", "test_ask[2]"}
    assert origin.calls == []

    (suite.path / "cassettes/test_it/test_ask[3].jsonl").unlink()
    updated = run("--retape=update", PROMPT="Be brief.", TESTS="4", status=1)
    assert "test_ask[3].jsonl not found" in updated and "1 failed, 5 passed" in updated
    assert [n for n, data in cassettes(suite).items() if data != accepted[n]] == ["test_ask[0]"]
    assert len(origin.calls) == 1
    refused = run("--retape=update", PROMPT="Be brief.", NOTE="/other", status=1)
    assert "1 failed, 4 passed" in refused and "Add --retape-writes" in refused
    assert origin.calls == []


def test_a_git_url_installs_it_and_it_says_what_is_wrong_with_the_command(
    environment, source, suite
):
    git = ["git", "-C", source.parent, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the plugin"]):
        subprocess.run([*git, *arguments], check=True)
    command = environment(f"git+{source.parent.as_uri()}#subdirectory=pytest-retape")
    suite.write("pytest.ini", "[pytest]\nretape_keys = SHOP_KEY")
    suite.env |= {"PATH": str(command.parent), "TESTS": "1"}

    def run(retape, status=1):
        arguments = "--retape=record", "-k", "not inputs"
        return suite.run(command, *arguments, env={"RETAPE_COMMAND": retape}, status=status).stdout

    absent = run("")
    assert "pipx install" in absent and "1 passed" in absent and "Traceback" not in absent
    newer = suite.write("newer.py", """print('{"protocol": 99, "version": "9.0"}')""")
    assert "Upgrade pytest-retape." in run(f"python {newer}")
    older = suite.write("older.py", "raise SystemExit('No such command')")
    assert "Upgrade retape." in run(f"python {older}")
    assert "2 passed" in run(RETAPE, status=0)
    assert list(cassettes(suite)) == ["test_ask[0]"]


@pytest.mark.parametrize("first", ["retape", "pytest_retape"])
def test_one_plugin_registers_when_both_are_installed(suite, first):
    target = {"retape": "retape.testing.plugin", "pytest_retape": "pytest_retape.plugin"}
    # Distributions are found in the order of sys.path, so each folder holds one entry point.
    order = sorted(target, key=lambda name: name != first)
    for name in order:
        info = f"{name}-site/{name}-0.dist-info"
        suite.write(f"{info}/METADATA", f"Name: {name}\nVersion: 0")
        suite.write(f"{info}/entry_points.txt", f"[pytest11]\nretape = {target[name]}")
    path = os.pathsep.join([*(f"{name}-site" for name in order), str(SOURCE)])
    variables = {"PYTHONPATH": path, "RETAPE_COMMAND": "absent", "TESTS": "1"}
    done = suite.run("pytest", "-k", "ask", env=variables, status=1)
    assert done.stdout.count("= retape =") == 1 and "test_ask[0].jsonl not found" in done.stdout
