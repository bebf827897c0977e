"""`make frameworks` runs the same check under crewAI, LlamaIndex, smolagents and Strands."""

import sys

import pytest

from tests.support.support_agent import check_replays_without_its_tools

AGENTS = ["by_hand", "with_openai_agents", "with_langchain", "with_langgraph", "with_pydantic_ai"]

pytestmark = pytest.mark.usefixtures("quick_imports")


@pytest.mark.parametrize("agent", AGENTS)
def test_it_replays_without_database_or_mail_and_a_bug_in_the_http_tool_fails(project, agent):
    check_replays_without_its_tools(project, [sys.executable, f"{agent}.py"])
