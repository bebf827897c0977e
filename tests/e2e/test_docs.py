import re
import shlex
import shutil
from pathlib import Path

import pytest

from retape import config
from retape.cli.commands import COMMANDS, cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(text):
    """The words of each `$ ` line. A backslash at the end of a line continues the command."""
    lines = re.findall(r"(?m)^ *\$ ((?:.*\\\n)*.*)", text)
    return [shlex.split(line.replace("\\\n", ""), comments=True) for line in lines]


def in_all_pages(find):
    return [(page, found) for page in PAGES for found in find(page.read_text())]


def each(name, collected):
    cases = [pytest.param(page, found, id=page.name) for page, found in collected]
    return pytest.mark.parametrize(("page", name), cases)


RETAPE_COMMANDS = [(page, words) for page, words in in_all_pages(commands) if words[0] == "retape"]
TOML_BLOCKS = in_all_pages(re.compile(r"(?s)```toml\n(.*?)```").findall)
LINKS = in_all_pages(re.compile(r"\]\((?!https?:)([^)]*)\)").findall)


def test_every_check_has_something_to_check():
    # pytest only skips a test whose list of parameters is empty.
    assert RETAPE_COMMANDS
    assert TOML_BLOCKS
    assert LINKS
    assert any(word.startswith("--") and word != "--" for _, ws in RETAPE_COMMANDS for word in ws)
    assert any("#" in link for _, link in LINKS)


def test_a_continued_line_is_read_as_one_command():
    text = "$ retape diff a \\\n    --json  # why\noutput\n  $ make test\n"
    assert commands(text) == [["retape", "diff", "a", "--json"], ["make", "test"]]


def test_the_readmes_commands_run(project, origin):
    origin.routes["*"] = lambda _: {"ok": True}
    project.agent(f"import urllib.request as u; print(u.urlopen('{origin.url}').read())")
    typed = commands((ROOT / "README.md").read_text())
    own = [words for words in typed if words[0] == "retape" and words[1] != "test"]
    results = [project.run(*words) for words in own]
    assert [result.stdout for result in results] == ["b'{\"ok\": true}'\n"] * 2
    assert origin.connections == 1
    # test_week.py, test_demo.py and test_install.py run what the other commands do.
    targets = [words[1:] for words in typed if words[0] == "make"]
    assert targets
    if not shutil.which("make"):
        pytest.skip("there is no make on PATH")
    for target in targets:
        project.run("make", "--dry-run", "-C", ROOT, *target)


@each("words", RETAPE_COMMANDS)
def test_commands_in_the_docs_use_real_flags(page, words):
    parameters = cli.get_command(None, words[1]).params
    flags = {flag for parameter in parameters for flag in parameter.opts}
    own = words[: words.index("--")] if "--" in words else words
    assert {word.partition("=")[0] for word in own if word.startswith("--")} <= flags


@each("text", TOML_BLOCKS)
def test_settings_in_the_docs_load(page, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("retape.toml").write_text(text)
    assert config.load() != type(config.load())()


@each("link", LINKS)
def test_links_lead_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    assert target.exists()
    if anchor:
        titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
        assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_reference_lists_every_command():
    text = (ROOT / "docs/commands.md").read_text()
    assert COMMANDS
    assert [name for name in COMMANDS if f"`{name}" not in text] == []


def test_the_readme_links_to_every_page():
    linked = {link.partition("#")[0] for page, link in LINKS if page.name == "README.md"}
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in linked] == []
