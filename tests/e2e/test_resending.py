"""A replay ends an agent that keeps resending a missed request, and no other agent."""

import os
import subprocess

import pytest

from tests.support.programs import is_running

AGENT = """
    import os, signal, subprocess, sys, time, urllib.error, urllib.request

    def get(path):
        try:
            urllib.request.urlopen(f"{sys.argv[1]}/{path}?at={time.time()}").read()
        except urllib.error.HTTPError:
            pass

    if os.environ.get("STUBBORN"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print(subprocess.Popen(["sleep", "100"], start_new_session=True).pid, flush=True)
    for path in os.environ["PATHS"].split():
        get(path)
    time.sleep(float(os.environ.get("THEN_SLEEP", 0)))
"""


@pytest.fixture
def agent(project, origin):
    command = [*project.agent(AGENT), origin.url]
    project.preloaded.record(command, env={"PATHS": "a b c"})
    return command


@pytest.mark.installed
def test_the_third_send_ends_the_agent_and_its_children_but_no_other_process(project, agent):
    with subprocess.Popen(["sleep", "100"], process_group=os.getpgrp()) as bystander:
        env = {"PATHS": "a x x x", "STUBBORN": "1", "THEN_SLEEP": "100"}
        result = project.replay(agent, env=env, status=1, timeout=60)
        survived = bystander.poll() is None
        bystander.kill()
    assert survived and not is_running(int(result.stdout))
    assert "retape ended the agent" in result.stderr and "signal" not in result.stderr


def test_an_agent_that_carries_on_between_its_misses_is_left_alone(project, agent):
    result = project.replay(agent, env={"PATHS": "x x a x x b y x y c"}, status=1)
    assert "retape ended" not in result.stderr
    requests = result.report["summary"]["requests"]
    assert (requests["cassette"], requests["miss"]) == (3, 7)
