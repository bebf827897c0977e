"""pytest-retape, in a Python 3.10 environment that holds nothing else of ours."""

import os
import shlex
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


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """The pytest of a new environment, for which pip built the plugin's wheel from a git URL."""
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

    checkout = tmp_path_factory.mktemp("checkout")
    skipped = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
    shutil.copytree(SOURCE, checkout / SOURCE.name, ignore=skipped)
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the plugin"]):
        subprocess.run([*git, *arguments], check=True)

    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    url = f"git+{checkout.as_uri()}#subdirectory=pytest-retape"
    subprocess.run([*pip, "install", "-q", url, "pytest-xdist"], env=PIP_ENV, check=True)
    return folder / "bin/pytest"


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


def test_installed_from_git_it_records_replays_summarises_and_revises(command, suite, origin):
    def run(*arguments, status=0, **variables):
        origin.calls.clear()
        return suite.run(command, "-q", *arguments, env=variables, status=status).stdout

    # The other runs find retape on PATH.
    named = {"PATH": str(command.parent), "RETAPE_COMMAND": RETAPE}
    assert "6 passed" in run("--retape=record", TESTS="4", **named)
    for name in ("counted", "served"):
        (suite.path / name).unlink()

    edited = run("-n2", "--junitxml=out.xml", TESTS="4", PROMPT="Be brief.", CI="1", status=1)
    assert "4 failed, 2 passed" in edited and origin.calls == []
    assert not (suite.path / "counted").exists() and not (suite.path / "served").exists()
    assert edited.count("brief") == 1 and len(edited.splitlines()) <= 20, edited
    assert "HTTPError" not in edited
    assert "brief" in ElementTree.parse(suite.path / "out.xml").find(".//failure").text

    recorded = cassettes(suite)
    run("--retape=accept", "-k", "ask", PROMPT="Be brief.", BROKEN="0", status=1)
    accepted = cassettes(suite)
    assert {n for n in recorded if recorded[n] != accepted[n]} == {"test_ask[1]", "test_ask[2]"}
    assert origin.calls == []

    (suite.path / "cassettes/test_it/test_ask[3].jsonl").unlink()
    updated = run("--retape=update", PROMPT="Be brief.", TESTS="4", NOTE="/other", status=1)
    assert "test_ask[3].jsonl not found" in updated and "Add --retape-writes" in updated
    assert "2 failed, 4 passed" in updated
    assert [n for n, data in cassettes(suite).items() if data != accepted[n]] == ["test_ask[0]"]
    assert [path for _, path, _ in origin.calls] == ["/v1/chat/completions"]


def test_it_says_what_is_wrong_with_the_retape_command(command, suite):
    suite.write("pytest.ini", "[pytest]\nretape_keys = SHOP_KEY")
    suite.env |= {"PATH": str(command.parent), "TESTS": "1"}

    def run(retape):
        arguments = "--retape=record", "-k", "not inputs"
        return suite.run(command, *arguments, env={"RETAPE_COMMAND": retape}, status=1).stdout

    absent = run("")
    assert "pipx install" in absent and "1 passed" in absent and "Traceback" not in absent
    newer = suite.write("newer.py", """print('{"protocol": 99, "version": "9.0"}')""")
    assert "Upgrade pytest-retape." in run(f"python {newer}")
    older = suite.write("older.py", "raise SystemExit('No such command')")
    assert "Upgrade retape." in run(f"python {older}")
    assert cassettes(suite) == {}


@pytest.mark.parametrize("first", ["retape", "pytest_retape"])
def test_one_plugin_registers_when_both_are_installed(suite, first):
    target = {"retape": "retape.testing.plugin", "pytest_retape": "pytest_retape.plugin"}
    # Distributions are found in the order of sys.path, so each folder holds one entry point.
    order = sorted(target, key=lambda name: name != first)
    for name in order:
        info = f"{name}-site/{name}-0.dist-info"
        suite.write(f"{info}/METADATA", f"Name: {name}\nVersion: 0")
        suite.write(f"{info}/entry_points.txt", f"[pytest11]\nretape = {target[name]}")
    path = shlex.join([*(f"{name}-site" for name in order), str(SOURCE)])
    variables = {"RETAPE_COMMAND": "absent", "TESTS": "1"}
    done = suite.pytest("-k", "ask", "-o", f"pythonpath={path}", env=variables, status=1)
    plugins = next(line for line in done.stdout.splitlines() if line.startswith("plugins:"))
    assert f"{first}-0" in plugins.replace(",", " ").split(), plugins
    assert done.stdout.count("= retape =") == 1 and "test_ask[0].jsonl not found" in done.stdout
