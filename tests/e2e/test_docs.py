import re
import shlex
import shutil
from pathlib import Path

import pytest

from retape import config
from retape.cli.commands import COMMANDS, cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def commands(page):
    return [
        shlex.split(line, comments=True)
        for line in re.findall(r"(?m)^\$ (.*[^\\\n])$", page.read_text())
    ]


def test_the_readmes_commands_run(project, origin):
    origin.routes["*"] = lambda _: {"ok": True}
    project.agent(f"import urllib.request as u; print(u.urlopen('{origin.url}').read())")
    typed = commands(ROOT / "README.md")
    results = [project.run(*words) for words in typed if words[0] == "retape"]
    assert [result.stdout for result in results] == ["b'{\"ok\": true}'\n"] * 2
    assert origin.connections == 1
    # test_demo.py and test_install.py run what the other commands do.
    for words in typed:
        if words[0] == "make" and shutil.which("make"):
            project.run("make", "--dry-run", "-C", ROOT, *words[1:])


@each_page
def test_commands_in_the_docs_use_real_flags(page):
    for words in (words for words in commands(page) if words[0] == "retape"):
        flags = {
            flag for parameter in cli.get_command(None, words[1]).params for flag in parameter.opts
        }
        own = words[: words.index("--")] if "--" in words else words
        assert {word.partition("=")[0] for word in own if word.startswith("--")} <= flags


@each_page
def test_settings_in_the_docs_load(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text in re.findall(r"(?s)```toml\n(.*?)```", page.read_text()):
        Path("retape.toml").write_text(text)
        assert config.load() != type(config.load())()


@each_page
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_reference_lists_every_command():
    text = (ROOT / "docs/commands.md").read_text()
    assert [name for name in COMMANDS if f"`{name}" not in text] == []
