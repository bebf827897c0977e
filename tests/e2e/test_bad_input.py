"""Bad input gets one line with the place and the remedy, exit status 2, and loses nothing."""

import json
import os

import pytest

HEADER = (
    '{"format":"retape-cassette","version":1,"run_id":"r","recorded_at":"2026-01-01T00:00:00Z"}\n'
)
CALL = (
    '{"id":"a","order":1,"request":{"method":"GET","url":"http://localhost:1/a"},'
    '"response":{"status":200,"json":{"a":{"b":1}}}}\n'
)
END = '{"outcome":{"exit_code":0}}\n'
GOOD = HEADER + CALL + END
AGENT = ["touch", "started"]


def refused(project, *arguments, saying, **options):
    def files():
        return {file: file.read_bytes() for file in project.path.rglob("*") if file.is_file()}

    before = files()
    result = project.retape(*arguments, status=2, **options)
    (line,) = result.stderr.splitlines()
    assert line.startswith("retape: ") and not result.stdout
    assert all(words in line for words in saying), line
    assert before.items() <= files().items()
    assert not (project.path / "started").exists()


CASSETTES = {
    "empty": ("", "empty", "line 1", "again"),
    "cut at a line's end": (HEADER + CALL, "cut off", "line 2", "again"),
    "cut in a line": (HEADER + CALL[:40], "cut off", "line 2", "again"),
    "cut after two braces": (HEADER + CALL[:-3], "cut off", "line 2", "again"),
    "cut in the header": (HEADER[:40], "cut off", "line 1", "again"),
    "merge conflict": (HEADER + "<<<<<<< HEAD\n" + CALL + END, "line 2", "damaged", "Restore"),
    "two in one": (GOOD + GOOD, "line 4", "damaged", "Restore"),
    "outcome in the header": (HEADER.replace("}", ',"outcome":{}}'), "line 1", "Restore"),
    "newer": (GOOD.replace('"version":1', '"version":2'), "line 1", "newer", "Upgrade"),
}


@pytest.mark.parametrize("case", CASSETTES)
def test_a_broken_cassette_is_refused_before_the_agent_starts(project, case):
    text, *saying = CASSETTES[case]
    project.write("cassettes/run.jsonl", text)
    saying.append("cassettes/run.jsonl")
    refused(project, "replay", "run", "--", *AGENT, saying=saying)
    refused(project, "show", "run", saying=saying)


@pytest.mark.installed
def test_a_mistyped_field_ends_the_replay_and_names_its_line(project):
    project.write("cassettes/run.jsonl", GOOD.replace("200", '"ok"'))
    saying = ["run.jsonl, line 2", "status", "Restore"]
    refused(project, "replay", "run", "--", "sleep", "600", saying=saying)


def test_a_missing_cassette_gets_the_nearest_name(project):
    project.write("cassettes/triage.jsonl", GOOD)
    saying = ["cassettes/triag.jsonl", "Did you mean triage?", "retape record"]
    refused(project, "replay", "triag", "--", *AGENT, saying=saying)
    refused(project, "diff", "triage", "triag", saying=saying)
    refused(project, "show", "last", saying=["no runs", "retape record"])


SETTINGS = [
    ("retape.toml", "[redact]\nheader = []", "line 2", "Did you mean headers?"),
    ("retape.toml", '[redact]\nheaders = []\n[match]\nheaders = "a"', "line 4", "a list"),
    ("retape.toml", "[redact]\nheaders = []\n[match]\nheaders = [1]", "line 4", "text"),
    ("retape.toml", '[redact]\npatterns = ["a @ $("]', "line 2", "regular expression"),
    ("retape.toml", "\n[redact", "line 2", "TOML"),
    ("retape.toml", "tool = 1", "line 1", "unknown setting"),
    ("retape.toml", "[redact]\nenv = []\n[tool.retape.match]", "line 3", "unknown setting"),
    ("pyproject.toml", "[tool.a]\nmach = 1\n[tool.retape]\nmach = 1", "line 4", "mean match?"),
    ("pyproject.toml", "[[tool.retape]]", "line 1", "a table"),
]


@pytest.mark.parametrize(("file", "text", "line", "remedy"), SETTINGS)
def test_a_bad_setting_is_named_with_its_line(project, file, text, line, remedy):
    project.write("cassettes/run.jsonl", GOOD)
    project.write(file, text)
    refused(project, "replay", "run", "--", *AGENT, saying=[file, line, remedy])


@pytest.mark.parametrize("mode", [["record", "--force"], ["replay"]])
def test_a_command_that_cannot_run_leaves_the_cassette(project, mode):
    project.write("cassettes/run.jsonl", GOOD)
    project.write("agent.py", "")
    refused(project, *mode, "run", "--", "pyhton", saying=["not found: pyhton", "PATH"])
    refused(project, *mode, "run", "--", "./agent.py", saying=["./agent.py", "executable"])
    refused(project, *mode, "run", "--", "agent.py", saying=["agent.py", "interpreter"])
    assert list(project.cassette().parent.iterdir()) == [project.cassette()]


@pytest.mark.parametrize(
    ("folder", "flags"), [("cassettes", []), (".retape", []), ("out", ["--trace", "out/t.jsonl"])]
)
def test_an_unwritable_folder_is_refused_before_the_agent_starts(project, folder, flags):
    project.write(folder, "a file in the folder's place")
    refused(project, "record", "run", *flags, "--", *AGENT, saying=[folder, "writable"])


def test_a_missing_empty_or_reserved_name_runs_nothing(project):
    refused(project, "record", "--", "env", *AGENT, saying=["NAME is missing"])
    refused(project, "record", "", "--", *AGENT, saying=["empty"])
    refused(project, "record", "last", "--", *AGENT, saying=["latest run"])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no device that is always full")
def test_output_that_cannot_be_written_is_one_line(project):
    project.write("cassettes/run.jsonl", GOOD)
    (line,) = project.run("sh", "-c", "retape show run >/dev/full", status=2).stderr.splitlines()
    assert "No space left" in line


def test_a_trace_never_overwrites_a_cassette(project):
    project.write("old.jsonl", GOOD)
    for trace in ("old.jsonl", "cassettes/run.jsonl"):
        refused(project, "record", "run", "--trace", trace, "--", *AGENT, saying=[trace, "another"])


def test_files_saved_by_other_editors_and_tools_read_the_same(project):
    project.write("cassettes/run.jsonl", GOOD)
    expected = project.steps("run")
    header = {"command": ["word"] * 50, **json.loads(HEADER)}
    for file, text in (
        (project.cassette(), f"{json.dumps(header)}\n{CALL}{END}"),
        (project.path / "retape.toml", "[match]\nheaders = []\n"),
    ):
        file.write_bytes(("\ufeff\n" + text).replace("\n", " \r\n\r\n").encode())
    assert project.steps("run") == expected != []
