"""The summary says what became of the tools inside the agent."""

import pytest

from retape.cassettes.settings import Settings, Tool
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.report import report
from retape.reports import junit, markdown, terminal


def replayed(*tools, settings=None, hosted=(), children=(), request=()):
    """Each tool is its name, or its fields. Steps 2 and up are the tools."""
    asked = {"source": "live", "status": "ok", "call_id": "c", "parents": (1,)}
    calls = [asked | (tool if isinstance(tool, dict) else {"tool": tool}) for tool in tools]
    model = {"tool": "m", "kind": "model", "source": "cassette"}
    answered = tuple(n for n, call in enumerate(calls, 2) if call["status"])
    lines = [model, *calls, *(asked | {"tool": name} for name in hosted), *children]
    lines.append(model | {"parents": (1, *answered)})
    steps = [
        Step("r", n, args=dict(request), output_sha="", **line) for n, line in enumerate(lines, 1)
    ]
    run = Run("r", steps, replayed=True)
    return report([], [run], "fatal", tools=(settings or Settings()).tools)


def test_every_format_counts_the_tools_and_warns():
    result = replayed("lookup", "send_mail", "send_mail", {"tool": "refund", "source": "cassette"})
    for text in ("\n".join(terminal.lines(result)), markdown.render(result), junit.render(result)):
        assert "0 live · 3 local tools ran for real · 1 local tool served" in text
        assert "may be a write ran for real: send_mail (2 times)." in text
    assert result.to_json()["summary"]["local_tools"] == {
        "ran": 3,
        "served": 1,
        "no_result": 0,
        "writes": {},
        "possible_writes": {"send_mail": 2},
    }


def test_hosted_and_mcp_tools_did_not_run_locally():
    call = {"tool": "send_mail", "api": "mcp", "within": 2, "source": "cassette"}
    result = replayed("mcp__office__send_mail", hosted=["create_image"], children=[call])
    assert terminal.summary(result).endswith("0 live") and result.notes == []


def test_submitting_a_final_answer_is_no_write():
    last = {"tool": "submit", "status": None}
    request = {"instructions": "When the final answer is ready, call `submit` with `answer`."}
    assert replayed(last, request=request).notes == []
    assert replayed(last).notes and replayed("send_mail", request=request).notes


def test_a_stated_effect_wins_over_the_name():
    stated = Settings(tools={"lookup": Tool(effect="write"), "send_*": Tool(effect="read")})
    [warning] = replayed("lookup", "send_query", settings=stated).notes
    assert warning.startswith("warning: a write ran for real: lookup.")


@pytest.mark.parametrize(
    ("name", "warns"),
    [("sendMail", True), ("Delete", True), ("crm.create_lead", True)]
    + [(name, False) for name in ("sender_of", "get_refund", "payload", "created_at")],
)
def test_only_a_name_that_starts_with_a_writing_verb_warns(name, warns):
    assert bool(replayed(name).notes) == warns


def test_a_write_that_the_cassette_answered_is_no_local_write():
    call = {"tool": "PUT x/y", "kind": "http", "within": 2, "effect": "write"}
    result = replayed({"tool": "label", "effect": "write"}, children=[call])
    assert (result.local_tools.ran, result.notes) == (1, [])


def test_a_tool_with_no_result_may_have_run():
    result = replayed({"tool": "send_mail", "status": None})
    assert terminal.summary(result).endswith("0 live · 1 local tool may have run") and result.notes


def test_a_call_that_retape_refused_did_not_run():
    result = replayed(*({"tool": "send_mail", "source": source} for source in ("miss", None)))
    assert terminal.summary(result).endswith("0 live") and result.notes == []


def test_a_write_that_the_settings_choose_to_run_is_counted_without_a_warning():
    result = replayed("refund_order", settings=Settings(tools={"refund_order": Tool(replay="run")}))
    assert (result.local_tools.ran, result.notes) == (1, [])
