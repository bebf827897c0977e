"""The example support agent under the larger frameworks. `make frameworks` runs it."""

import pytest

from tests.agents.installing import INSTALLED
from tests.support.support_agent import (
    check_replays_a_tool_that_raised,
    check_replays_without_its_tools,
    record_and_delete_database,
    support_agent,
)

AGENTS = ["crewai", "crewai react", "llamaindex", "llamaindex react", "smolagents"]
AGENTS += ["strands", "strands specs", "agno", "agno async", "dspy", "dspy text"]


def command(agent):
    name, *arguments = agent.split()
    return [INSTALLED / name / "bin/python", f"with_{name}.py", *arguments]


@pytest.mark.parametrize("agent", AGENTS)
def test_it_replays_without_database_or_mail_and_a_bug_in_the_http_tool_fails(project, agent):
    check_replays_without_its_tools(project, command(agent))


@pytest.mark.parametrize("agent", AGENTS)
def test_a_tool_that_raised_replays(project, agent):
    check_replays_a_tool_that_raised(project, command(agent))


def test_a_crewai_tool_whose_function_has_another_name_is_served(project):
    with support_agent(project) as mail:
        tools = project.path / "tools.py"
        tools.write_text(tools.read_text().replace("send_mail", "Send_Mail"))
        record_and_delete_database(project, command("crewai"))
        project.replay(command("crewai"), "--tools", "recorded")
        assert mail.connections == 1


def test_the_code_of_smolagents_runs_only_once_the_settings_name_its_functions(project):
    agent = command("smolagents code")
    with support_agent(project) as mail:
        settings = project.write(
            "retape.toml",
            """
            [tools.find_customer]
            function = "tools:find_customer"
            [tools.send_mail]
            function = "tools:send_mail"
            """,
        )
        record_and_delete_database(project, agent)
        refused = project.replay(agent, "--tools", "recorded", status=1)
        assert "a model's code calls cannot be served" in refused.stderr
        settings.write_text(settings.read_text() + '[tools.python_interpreter]\nreplay = "run"\n')
        assert "I told ada@example.com" in project.replay(agent, "--tools", "recorded").stdout
        assert mail.connections == 1
