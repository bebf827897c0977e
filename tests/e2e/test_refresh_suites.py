"""`retape refresh` on the cassette of a scenario, and on that of a pytest test."""

import shlex

import pytest

from tests.support import models

AGENT = """
import json, os, urllib.request

def call(path, body=None):
    data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
    request = urllib.request.Request(os.environ["SHOP"] + path, data, headers)
    return json.load(urllib.request.urlopen(request))

def main():
    messages = [{"role": "user", "content": "It is " + call("/weather")["sky"]}]
    call("/v1/chat/completions", {"model": "m", "messages": messages})
"""


@pytest.fixture
def weather(plain_origin):
    """The service's answer, which the agent quotes to its model."""
    answer = {"sky": "clear"}
    plain_origin.routes |= models.routes(models.turns("done")) | {"/weather": lambda _: answer}
    return answer


def advised(result):
    """The words of the command that ends the advice."""
    (line,) = [line for line in result.stderr.splitlines() if "To renew what was kept" in line]
    return shlex.split(line.partition(": ")[2])


def test_the_advice_for_a_scenario_renews_it_from_any_folder(project, plain_origin, weather):
    project.write("bots/agent.py", AGENT + "main()")
    scenario = f'command = "python agent.py", cwd = "bots", env.SHOP = "{plain_origin.url}"'
    project.write("retape.toml", f"[scenarios]\nsky = {{ {scenario} }}\n")
    cassette = project.cassette("sky")
    project.path /= "bots"
    assert "run: retape record sky\n" in project.retape("refresh", "sky", status=2).stderr
    project.retape("record", "sky")
    weather["sky"] = "grey"

    command = advised(project.retape("refresh", "sky"))
    assert command == ["retape", "refresh", "sky", "--rerun"]
    assert "grey" not in cassette.read_text()
    project.retape(*command[1:], "--report", "drift.json")
    assert "It is grey" in cassette.read_text()
    assert (project.path / "drift.json").exists()


def test_the_advice_for_a_pytest_test_renews_it(project, plain_origin, weather):
    project.env["SHOP"] = plain_origin.url
    test = "import pytest\n@pytest.mark.retape\ndef test_sky(): main()\n"
    project.write("tests/test_a.py", AGENT + test)
    project.write("tests/retape.toml", "[refresh]\nconcurrency = 1\n")
    path = "tests/cassettes/test_a/test_sky.jsonl"
    record = "pytest tests/test_a.py::test_sky --retape=record"
    assert record in project.retape("refresh", path, status=2).stderr
    project.pytest(*record.split()[1:])
    weather["sky"] = "grey"

    assert advised(project.retape("refresh", path)) == record.split()
    assert record in project.retape("refresh", path, "--rerun", status=2).stderr
    project.write("tests/retape.toml", "[refresh]\nconcurency = 1\n")
    assert "tests/retape.toml" in project.retape("refresh", path, status=2).stderr
