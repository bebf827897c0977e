"""The example's loop on the openai SDK. test_sdks.py and `make frameworks` run its other forms."""

import sys

import pytest

from tests.support.support_agent import check_replays_without_its_tools


@pytest.mark.usefixtures("quick_imports")
def test_it_replays_without_database_or_mail_and_a_bug_in_the_http_tool_fails(project):
    check_replays_without_its_tools(project, [sys.executable, "by_hand.py"])
