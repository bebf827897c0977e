"""One step in full, and the tree's user requests and results."""

import json

import click
import pytest
from click.testing import CliRunner

from retape.cassettes.dialects.base import ChatMessage, ToolResult
from retape.cassettes.errors import RetapeError
from retape.cassettes.traces import trace_file
from retape.cli.browse import show
from retape.reports import conversation, one_step, tree
from tests.support import conversations, runs

TURNS = [
    ([(f"id{n}", name, {"n": n})], [(f"id{n}", name, f"from {name}\nline 2", False)])
    for n, name in enumerate(["look", "check", "refund"])
]
SYSTEM = {"role": "system", "content": "Be brief.\nBe kind."}


def traced(calls):
    return runs.traced(conversations.recording(calls))


def stored(run):
    lines = trace_file.encode(run.steps).splitlines()
    return trace_file.assemble(run.id, map(trace_file.decode, lines))


def text_of(run, number):
    return "\n".join(one_step.lines(run, run.numbered[number]))


def marks(text):
    return [line for line in text.split("\n") if line.startswith(("[", "-", "+"))]


def ending_with(change, turns=TURNS):
    """A conversation whose last request's messages went through `change`."""
    calls = conversations.conversation(turns)
    for _, body, _ in calls:
        body["messages"] = [SYSTEM, *body["messages"]]
    calls[-1][1]["messages"] = change(calls[-1][1]["messages"])
    return traced(calls)


@pytest.mark.parametrize("dialect", conversations.DIALECTS)
def test_a_growing_conversation_reads_the_same_from_a_cassette_and_from_its_trace(dialect):
    run = traced(conversations.conversation(TURNS, dialect))
    exact, rebuilt = text_of(run, 5), text_of(stored(run), 5)
    assert marks(exact) == ["[added] call check:", "[added] result check:"]
    assert "Since step 3: 2 added." in exact
    assert "from look\n" in exact
    assert exact.endswith("Steps with the results of these calls: 6.")
    assert "call refund:\n  n: 2" in exact.partition("=== answer")[2]
    assert exact.partition("=== request")[2] == rebuilt.partition("=== request")[2]
    assert ("cannot show what was dropped" in rebuilt, "trace" in exact) == (True, False)


@pytest.mark.parametrize(("kept", "dropped"), [(4, ["look"]), (2, ["look", "check"])])
def test_a_trimmed_context_shows_what_was_dropped(kept, dropped):
    assert marks(text_of(ending_with(lambda m: m[:2] + m[-kept:]), 7)) == [
        *(f"[dropped] {word} {name}:" for name in dropped for word in ("call", "result")),
        *("[added] call refund:", "[added] result refund:"),
    ]


def test_a_cleared_result_shows_as_rewritten_line_by_line():
    run = ending_with(lambda m: [*m[:3], m[3] | {"content": "from look\n(cut)"}, *m[4:]])
    assert marks(text_of(run, 7))[:3] == ["[rewritten] result look:", "- line 2", "+ (cut)"]


def test_a_new_system_prompt_shows_as_rewritten_in_a_cassette_and_in_a_trace():
    run = ending_with(lambda m: [SYSTEM | {"content": "Be brief.\nBe firm."}, *m[1:]])
    for each in run, stored(run):
        assert marks(text_of(each, 7))[:3] == ["[rewritten] system:", "- Be kind.", "+ Be firm."]


def test_a_context_replaced_by_a_summary_is_compared_with_the_call_before():
    run = ending_with(lambda m: [m[0], {"role": "user", "content": "Summary"}])
    for each in run, stored(run):
        assert "Since step 5: 4 dropped, 1 rewritten." in text_of(each, 7)


def test_messages_that_the_provider_keeps_are_not_called_dropped():
    first, second = conversations.conversation(TURNS[:1], "responses")
    first[2]["id"] = "r1"
    second[1].update(previous_response_id="r1", input=second[1]["input"][-1:])
    run = traced([first, second])
    for text in text_of(run, 3), text_of(stored(run), 3):
        assert "\nuser:\n  help\n\n[added] call look:\n  n: 0\n\n[added] result look:" in text
        assert "[dropped]" not in text


def test_a_huge_result_is_whole_from_a_cassette_and_a_trace_says_that_it_is_cut():
    result = "a line\n" * 40_000 + "the end"
    run = traced(conversations.conversation([([("i", "cat", {})], [("i", "cat", result, False)])]))
    assert text_of(run, 2).endswith("  a line\n  the end\n")
    assert "too large for a trace" in text_of(stored(run), 2)


def test_the_request_that_a_replay_missed_is_printed():
    recorded, sent = (conversations.conversation([], prompt=text) for text in ("old", "new"))
    text = text_of(stored(conversations.replay(recorded, sent).runs[1]), 1)
    assert "user:\n  new\n" in text
    assert "The cassette had no answer" in text


def test_recorded_text_cannot_pass_for_a_mark_or_move_the_cursor():
    text = "x\n[dropped] user:\n- \x1b[2J\x9b"
    turn = [(text, text, {text: text})], [(text, text, text, False)]
    run = traced(conversations.conversation([turn], prompt=text))
    printed = [*(text_of(run, n) for n in (1, 2, 3)), "\n".join(tree.lines(run))]
    assert [line[:8] for line in marks("\n".join(printed))] == ["[added] "] * 2
    assert not any("\x1b[2J" in each or "\x9b" in each for each in printed)


def test_text_after_a_hosted_tools_result_is_still_the_assistants():
    message = ChatMessage("assistant", (ToolResult("found", name="search"), "So."))
    headings = [heading for _, heading, _ in conversation.message_sections(message)]
    assert headings == ["result search", "assistant"]


def test_a_call_for_embeddings_prints_its_input_as_arguments():
    answer = {"data": [{"embedding": [0.5]}]}
    run = traced([("https://model.test/v1/embeddings", {"model": "m", "input": "a"}, answer)])
    assert 'model m · 200\n\narguments:\n  input: "a"\n' in text_of(run, 1)


def test_the_tree_has_the_request_once_and_each_result():
    run = traced(conversations.conversation(TURNS))
    for each in run, stored(run):
        rows = [click.unstyle(row) for row in tree.lines(each)]
        assert [row for row in rows if row.startswith("user")] == [rows[1]] == ['user  "help"']
        assert '2 tool  look  {"n":0}  -> "from look\\nline 2"' in rows[3]


def test_the_command_prints_one_step_or_says_what_is_wrong(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = traced(conversations.conversation(TURNS))
    (tmp_path / "t.jsonl").write_bytes(trace_file.encode(run.steps))

    def invoke(*options):
        # click keeps the help option that it first makes, so this must match the real command's.
        return CliRunner().invoke(
            show, ["t.jsonl", "--step", *options], help_option_names=["-h", "--help"]
        )

    assert "arguments:\n  n: 0\n\nresult:\n  from look\n  line 2\n" in invoke("2").stdout
    assert json.loads(invoke("2", "--json").stdout)["tool"] == "look"
    assert "not a valid integer" in invoke("two").stderr
    for options, message in (
        (["8"], "has no step 8. Its first is 1 and its last is 7."),
        (["-1"], "has no step -1."),
        (["1", "--conversation"], "Choose one."),
    ):
        error = invoke(*options).exception
        assert isinstance(error, RetapeError)
        assert message in str(error)
