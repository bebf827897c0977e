import hashlib
import sys
import textwrap

import pytest

from retape.cassettes import jsons
from retape.cassettes.errors import RetapeError
from retape.cassettes.settings import Settings
from retape.cassettes.traces.steps import Run, Step
from retape.history import lookup
from retape.refresh import mocks
from tests.support import builders


def step(tool, output, args=None, **more):
    fields = {"output_sha": jsons.sha(output), "output": output} | more
    return Step("run", 1, tool, args or {}, **fields)


def hashed(tool, text):
    return Step("run", 1, tool, {}, hashlib.sha256(text.encode()).hexdigest()[:8])


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def check(steps, source="", spec="fake.py:call"):
        (tmp_path / "fake.py").write_text(textwrap.dedent(source))
        return mocks.check([Run("run", steps)], spec, Settings())

    return check


def test_each_unique_tool_call_is_made_once(check, capsys):
    steps = [
        step("a", 1, {"q": 1, "r": 2}),
        step("a", 1, {"r": 2, "q": 1}),
        step("b", 1, {"q": 1, "r": 2}),
        step("GET /own", 1, kind="http"),
        step("GET /inner", 1, kind="http", within=1),
        step("gpt", 1, kind="model"),
    ]
    assert check(steps, "def call(tool, args): print(tool); return 1") == ([], 3)
    assert capsys.readouterr() == ("", "a\nb\nGET /own\n")


def test_outputs_compare_by_field_without_response_ids_or_secrets(check):
    traced = {"n": 1, "request_id": "a", "password": "__REDACTED_PASSWORD__"}
    source = """
        async def call(tool, args):
            more = {"n": 2, "api_key": "q7Zp2Lx9Vt4Rb8Nc"} if tool == "stale" else {"n": 1.0}
            return {"request_id": "b", "password": "hunter2", **more}
    """
    [finding], _ = check([step("fresh", traced), step("stale", traced)], source)
    assert (finding.pattern, finding.tool) == ("mock", "stale")
    assert [str(change) for change in finding.changes] == [
        "$.n: 1 -> 2",
        '$.api_key: (absent) -> "__REDACTED_API_KEY__"',
    ]


def test_hashes_compare_by_prefix_in_each_usual_spelling(check):
    steps = [
        hashed("ours", '{"a":1,"b":"é"}'),
        hashed("python", '{"a": 1, "b": "\\u00e9"}'),
        hashed("text", "héllo"),
        hashed("wrong", "{}"),
    ]
    source = "def call(tool, args): return 'héllo' if tool == 'text' else {'b': 'é', 'a': 1}"
    assert [finding.tool for finding in check(steps, source)[0]] == ["wrong"]


def test_any_traced_answer_may_match_and_an_unseen_one_is_not_compared(check):
    steps = [step("poll", 1), step("poll", 2), step("last", None, call_id="c")]
    steps.append(step("text", "2", call_id="d", status="ok"))
    assert check(steps, "def call(tool, args): return 2") == ([], 3)


@pytest.mark.parametrize(
    ("body", "said"),
    [("return {}[tool]", "KeyError: 'a'"), ("exit(3)", "SystemExit"), ("return call", "not JSON")],
)
def test_a_mock_that_fails_is_a_mismatch_that_says_how(check, body, said):
    [finding], _ = check([step("a", 1)], f"def call(tool, args): {body}")
    assert said in finding.message


@pytest.mark.parametrize(
    ("spec", "source", "said"),
    [
        ("no_such_module:call", "", "cannot import"),
        ("absent.py:call", "", "cannot import"),
        ("fake.py:call", "def call(:", "SyntaxError"),
        ("fake.py:call", "call = 3", "no function call"),
        ("fake.py:call", "def call(args): ...", r"call\(tool, args\)"),
        ("fake.py", "", "module:function"),
        ("absent", "", "absent"),
    ],
)
def test_a_bad_spec_is_an_error(check, spec, source, said):
    with pytest.raises(RetapeError, match=said):
        check([], source, spec)


def test_a_cassette_is_a_mock_of_the_calls_that_it_holds(check, tmp_path):
    def record(name, answers):
        pairs = [(builders.request({"q": q}), builders.response(*answers[q])) for q in answers]
        builders.written(tmp_path / name, builders.exchanges(pairs))

    record("run.jsonl", {q: ({"n": 1}, 200) for q in ("same", "value", "status", "absent")})
    record("mock.jsonl", {"status": ({"n": 1}, 500), "value": ({"n": 2},), "same": ({"n": 1},)})
    [run] = lookup.runs("run.jsonl", Settings())
    assert check(run.steps, spec="run.jsonl") == ([], 4)
    (value, status, absent), _ = check(run.steps, spec="mock.jsonl")
    assert [str(c) for c in value.changes + status.changes] == ["$.n: 1 -> 2", "status: 200 -> 500"]
    assert "no recording" in absent.message
