"""The agents under test. To add one, add an entry to AGENTS."""

import json
from collections.abc import Callable

import attrs

MODEL_PORT = 8411
MODEL_URL = f"http://127.0.0.1:{MODEL_PORT}"
WRONG, RIGHT = "sum(prices) - tax", "sum(prices) + tax"
LOOK = ["ls -la", "git status", "pytest"]


@attrs.frozen
class Agent:
    name: str
    package: str
    """`NAME@VERSION` for npm, or `NAME==VERSION` for pip."""
    command: list[str]
    """The task is added as the last argument."""
    key: str
    """The variable that holds the API key."""
    script: Callable[[str], list]
    """The model's turns, given the path of the file to fix: text, or a tool and its arguments."""
    env: dict[str, str] = attrs.Factory(dict)
    home: dict[str, str] = attrs.Factory(dict)
    """The files that a new home starts with."""
    pythons: tuple[str, ...] = ()
    """The versions of Python that the package accepts, if it does not accept ours."""
    date_label: str = ""
    """For a statically linked program, whose clock libfaketime cannot move: the text before the
    date in its prompt. That date is moved in the cassette."""


def shell_steps(file):
    return [*LOOK, f"cat {file}", f"sed -i 's/{WRONG}/{RIGHT}/' {file}", "pytest"]


def replacement(file, old, new):
    return f"{file}\n```python\n<<<<<<< SEARCH\n    return {old}\n=======\n    return {new}\n>>>>>>> REPLACE\n```\n"  # noqa: E501


AGENTS = [
    Agent(
        "claude-code",
        "@anthropic-ai/claude-code@2.1.358",
        ["claude", "--allowedTools", "Bash,Read,Edit", "-p"],
        "ANTHROPIC_API_KEY",
        lambda file: [
            *(("Bash", {"command": command}) for command in LOOK),
            ("Read", {"file_path": file}),
            ("Edit", {"file_path": file, "old_string": WRONG, "new_string": RIGHT}),
            ("Bash", {"command": "pytest"}),
            "The test passes now.",
        ],
        env={
            "ANTHROPIC_BASE_URL": MODEL_URL,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
        },
    ),
    Agent(
        "codex",
        "@openai/codex@0.177.3",
        ["codex", "exec", "-s", "danger-full-access"],
        "OPENAI_API_KEY",
        lambda file: [
            *(("exec_command", {"cmd": command, "login": False}) for command in shell_steps(file)),
            "The test passes now.",
        ],
        home={
            ".codex/config.toml": f"""
                model = "scripted"
                model_provider = "scripted"
                check_for_update_on_startup = false
                analytics.enabled = false
                features.plugins = false
                features.apps = false
                [model_providers.scripted]
                name = "scripted"
                base_url = "{MODEL_URL}/v1"
                env_key = "OPENAI_API_KEY"
                wire_api = "responses"
                """
        },
        date_label="<current_date>",
    ),
    Agent(
        "aider",
        "aider-chat==0.86.2",
        ["aider", "--yes-always", "--no-check-update", "--no-analytics", "--auto-test", "-m"],
        "OPENAI_API_KEY",
        # aider's model has no tools. Its first edit is wrong, so that it sees the test run again.
        lambda file: [
            replacement(file, WRONG, "sum(prices)"),
            "Drop the tax",
            replacement(file, "sum(prices)", RIGHT),
            "Add the tax",
        ],
        env={"OPENAI_API_BASE": f"{MODEL_URL}/v1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"},
        home={
            ".aider.conf.yml": json.dumps(
                {"model": "gpt-4o", "test-cmd": "pytest", "load": "../start", "file": "cart.py"}
            ),
            # With these, aider does not try to download a list of models.
            ".aider.model.metadata.json": json.dumps(
                {name: {"max_input_tokens": 128_000} for name in ("gpt-4o", "gpt-4o-mini")}
            ),
            "start": "".join(f"/run {command}\n" for command in LOOK),
        },
        pythons=("3.12", "3.11", "3.10"),
    ),
    Agent(
        "mini-swe-agent",
        "mini-swe-agent==2.4.6",
        ["mini", "--model", "openai/gpt-4o", "--yolo", "--exit-immediately", "--task"],
        "OPENAI_API_KEY",
        lambda file: [
            ("bash", {"command": command})
            for command in [*shell_steps(file), "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"]
        ],
        env={
            "OPENAI_API_BASE": f"{MODEL_URL}/v1",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "MSWEA_CONFIGURED": "true",
            "MSWEA_COST_TRACKING": "ignore_errors",
        },
    ),
]
