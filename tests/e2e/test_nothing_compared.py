"""A command that gates on a comparison fails when it had nothing to compare."""

import pytest

from tests.support import builders
from tests.support.runs import CHAT

KEY = "shop-key-0123456789abcdef"
SAID = {"choices": [{"message": {"role": "assistant", "content": "ok"}}]}


def write(project, *pairs, environ=None):
    builders.written(project.cassette(), builders.exchanges(pairs), environ)


def fails(project, *arguments):
    result = project.retape(*arguments, status=1)
    return "FAIL   nothing was compared" in result.stdout + result.stderr


def test_a_refresh_check_that_skips_every_call_fails(project, plain_origin):
    headers = {"Authorization": f"Bearer {KEY}"}
    read = builders.request(url=f"{plain_origin.url}/a", method="GET", headers=headers)
    write(project, (read, builders.response({})), environ={"SHOP_KEY": KEY})
    assert fails(project, "refresh", "run", "--check")
    assert not plain_origin.calls


def test_fatal_drift_that_is_not_set_to_fail_is_not_called_a_pass(project, plain_origin):
    plain_origin.routes["/a"] = lambda _: {}
    read = builders.request(url=f"{plain_origin.url}/a", method="GET")
    write(project, (read, builders.response({"price": 1})))
    assert "DONE   1 fatal" in project.retape("refresh", "run").stderr


@pytest.mark.installed
def test_a_diff_or_a_check_of_runs_without_steps_fails(project):
    write(project)
    assert fails(project, "diff", "run", "run")
    assert fails(project, "check", "run")


def test_a_mock_check_of_a_run_without_tool_calls_fails(project):
    asked = builders.request({"model": "m", "messages": [{"role": "user", "content": "Hi"}]}, CHAT)
    write(project, (asked, builders.response(SAID)))
    assert fails(project, "check", "run", "--mock", "run")
