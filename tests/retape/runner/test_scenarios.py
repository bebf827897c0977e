from pathlib import Path

import pytest
from click.testing import CliRunner

from retape.cassettes.errors import RetapeError
from retape.cli.commands import cli
from retape.runner import scenarios
from retape.runner.setup import Options


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PWD", str(tmp_path))


def write(*lines):
    Path("retape.toml").write_text("\n".join(["[scenarios]", *lines]))


def test_a_command_is_split_as_a_shell_would_in_a_file_as_people_save_it():
    text = (
        "\ufeff[tool.retape.scenarios]\r\n\r\na = '''python a.py \"x | y\" '&' b\\ c $HOME'''\r\n"
    )
    Path("pyproject.toml").write_bytes(text.encode())
    assert scenarios.find("a").command == ("python", "a.py", "x | y", "&", "b c", "$HOME")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('b = "python \'x"', "open quote"),
        ('b = "python a.py > out"', "no shell, so > would be"),
        ('b = "A=1 python a.py"', 'env = { A = "..." }'),
        ('b = "python\u00a0a.py"', "has a no-break space"),
        ('b = "python a.py \u201ctwo words\u201d"', "has a left double quotation mark"),
        ('b = " "', "should name a program"),
        ("b = 3", "needs a command"),
        ('b = { cwd = "x" }', "needs a command"),
        ('b = { command = ["a", 1] }', "expected text"),
        ('b = { command = "a", cdw = "x" }', "Did you mean cwd?"),
        ('b = { command = "a", env = { N = 1 } }', "expected text"),
        ('b = { command = "a", env = { "N=" = "1" } }', "cannot be set"),
        ('b = { command = "a", tools = "mock" }', "run, recorded, unchecked"),
        ('"../b" = "a"', "cannot name a cassette"),
        ('last = "a"', "cannot name a cassette"),
    ],
)
def test_a_bad_scenario_is_refused_with_its_line(line, message):
    write('a = { command = "a", env = { N = "1" }, tools = "run" }', line)
    with pytest.raises(RetapeError, match=r"^retape\.toml, line 3: ") as raised:
        scenarios.load()
    assert message in str(raised.value)


def test_names_patterns_and_cassettes_select_each_scenario_once_in_order():
    write('refund = "a"', 'triage = "a"', '"shop/return" = "a"')
    chosen = scenarios.select(["*re*", "refund"])
    assert [scenario.name for scenario in chosen] == ["refund", "shop/return"]
    assert scenarios.select(["cassettes/triage.jsonl"])[0].name == "triage"
    with pytest.raises(RetapeError, match=r"no scenario matches Refnd\. Did you mean refund\?"):
        scenarios.select(["triage", "Refnd"])


def test_paths_start_at_the_settings_file_and_a_flag_wins(tmp_path, monkeypatch):
    write('a = { command = "a", cwd = "bots", tools = "recorded", scratch = true, output = true }')
    Path("bots").mkdir()
    monkeypatch.chdir("bots")
    scenario = scenarios.find("a")
    assert scenario.cassette == tmp_path / "cassettes/a.jsonl"
    expected = Options(tools="recorded", scratch=False, output=True, cwd=tmp_path / "bots")
    assert scenario.apply(Options(scratch=False)) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("test", 'refund = "python agent.py"'),
        ("test --update --accept", "exclude each other"),
        ("test --writes", "is for --update"),
        ("test --record --isolate", "is for replays"),
        ("record a", "retape record a -- COMMAND"),
        ("replay a", "retape replay a -- COMMAND"),
        ("learn a", "retape learn a -- COMMAND"),
    ],
)
def test_bad_usage_says_what_to_write(arguments, message):
    with pytest.raises(RetapeError) as raised:
        CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert message in str(raised.value)
