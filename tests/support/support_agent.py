"""The support agent of examples/support/, in a project's folder and with its servers."""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/support"
UNKNOWN_CUSTOMER = "cy@example.com asks where the last order is."
_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}

sys.path.append(str(EXAMPLE))
import services  # noqa: E402
from scripted_model import complete as complete  # noqa: E402


@contextmanager
def support_agent(project):
    """Gives the mail server."""
    shutil.copytree(EXAMPLE, project.path, dirs_exist_ok=True)
    services.write_database(project.path)
    with services.serving() as (variables, mail):
        project.env |= variables | _OFFLINE
        yield mail


def record_and_delete_database(project, command):
    said = project.record(command).stdout
    (project.path / "customers.db").unlink()
    return said


def check_replays_without_its_tools(project, command):
    with support_agent(project) as mail:
        assert "I told ada@example.com" in record_and_delete_database(project, command)
        assert mail.connections == 1

        replay = project.replay(command, "--tools", "recorded")
        assert "I told ada@example.com" in replay.stdout
        assert mail.connections == 1

        tools = project.path / "tools.py"
        tools.write_text(tools.read_text().replace("/orders/{number}", "/order/{number}"))
        broken = project.replay(command, "--tools", "recorded", status=1)
        assert "/order/1017" in broken.stderr
        assert mail.connections == 1


def check_replays_a_tool_that_raised(project, command):
    with support_agent(project):
        project.env["TASK"] = UNKNOWN_CUSTOMER
        assert "could not find" in record_and_delete_database(project, command)
        assert "no customer has the address" in project.cassette().read_text()
        assert "could not find" in project.replay(command, "--tools", "recorded").stdout
