"""Targets for a project's own files: its settings, and its git repository."""

import json
import os
import re
import subprocess
import tomllib
from contextlib import chdir, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import tomlkit

from retape import config
from retape.cassettes.convert import converter
from retape.cassettes.settings import Rule
from retape.history.git import Commit
from retape.proxy.agent.scratch.git import Git
from retape.proxy.agent.scratch.originals import Originals
from retape.proxy.agent.scratch.own_files import OwnFiles
from retape.proxy.agent.scratch.snapshot import Snapshot
from retape.proxy.agent.scratch.undo import Undo
from retape.proxy.agent.scratch.view import View
from retape.runner import rules_file, scenarios, workspace
from tests.fuzz import mutate, seeds, uses

SETTINGS_FILE = Path(__file__).with_name("settings.toml")


def _without_null(value):
    if isinstance(value, dict):
        return {key: _without_null(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(_without_null, value))
    return float("nan") if value is None else value


def _inline(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_inline(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("NaN", "nan")


def make_settings(random):
    """The first line names the file."""
    if random.random() < 0.2:
        return b"retape.toml\n" + mutate.raw(random, SETTINGS_FILE.read_bytes())
    tables = random.sample(list(tomllib.loads(SETTINGS_FILE.read_text()).items()), 3)
    data, name = _without_null(mutate.tree(random, dict(tables))), "retape.toml"
    if random.random() < 0.3:
        data, name = {"tool": {"retape": data}}, "pyproject.toml"
    text = "".join(f"{json.dumps(key)} = {_inline(value)}\n" for key, value in data.items())
    if random.random() < 0.7:
        with suppress(ValueError, RecursionError):
            text = tomlkit.dumps(data)
    return f"{name}\n{text}".encode(errors="replace")


def use_settings(data, folder):
    """The settings are applied to a cassette. No scenario is run."""
    name, _, text = data.partition(b"\n")
    with TemporaryDirectory(dir=folder) as project, chdir(project):
        Path(".git").mkdir()
        Path(name.decode()).write_bytes(text)
        settings = config.load()
        for scenario in scenarios.load():
            assert scenarios.find(scenario.name)
        rules_file.add([Rule("$.added")])
        assert config.load().rules == (*settings.rules, Rule("$.added"))
    original, baseline = uses.sample()
    recorded = uses.written(folder, original.exchanges[:3], settings=settings.redact)
    uses.present(uses.traced(recorded, settings), baseline, folder, settings=settings)
    uses.play(recorded, [original.exchanges[n].request for n in (2, 1)], settings)


class _Disposable(View):
    is_throwaway = True

    def holds(self, path):
        return path.is_relative_to(self.root)


def _git(root, *arguments):
    identity = {"NAME": "a", "EMAIL": "a@a.test", "DATE": "2026-03-02T12:00:00Z"}
    variables = {f"GIT_{r}_{k}": v for r in ("AUTHOR", "COMMITTER") for k, v in identity.items()}
    variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_LITERAL_PATHSPECS": "1"}
    variables["PATH"] = os.environ["PATH"]
    subprocess.run(["git", *arguments], cwd=root, env=variables, check=True, capture_output=True)


@contextmanager
def _new_folder(parent=None):
    with TemporaryDirectory(dir=parent) as folder:
        (root := Path(folder, "project").resolve()).mkdir()
        yield root


def _own(root):
    return OwnFiles(root, root, Path("cassettes/a.jsonl"), ())


def _record_edits(root, committed, untracked, new):
    """Makes a repository with three files, and notes what an agent then does to it."""
    for name in (committed, untracked, new, ".retape/a"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / committed).write_bytes(seeds.CASSETTE.read_bytes())
    _git(root, "init", "-b", "main")
    _git(root, "add", "--", committed)
    _git(root, "commit", "-m", "start")
    (root / untracked).write_text("before")
    snapshot = Snapshot(View(root), _own(root), None, root.parent / "data")
    snapshot.note_own_files()
    for name in (committed, untracked, new):
        (root / name).write_text("after")
    _git(root, "checkout", "-b", "fix")
    _git(root, "add", "--", committed, new)
    _git(root, "commit", "-m", "fix")
    return snapshot.finish(Originals(root, "run"))


def _parsed(data):
    outline = SimpleNamespace(outcome={"workspace": json.loads(data)})
    return workspace.recorded(SimpleNamespace(outline=outline, cassette="a"))


def _undo(root, recorded):
    warnings = []
    Undo(_Disposable(root), recorded, Originals(root, "run")).run(_own(root), None, warnings.append)
    return warnings


_NAMES = ("src/a.jsonl", "notes.txt", "new/b.py")


@cache
def _workspace():
    with _new_folder() as root:
        return converter.unstructure(_record_edits(root, *_NAMES))


def make_workspace(random):
    stored = mutate.tree(random, _workspace())
    edits = stored.get(random.choice(["files", "staged", "refs", "own_files"]))
    if isinstance(edits, dict) and edits:
        name = random.choice(list(edits))
        damaged = mutate.raw(random, name.encode(errors="replace")).decode(errors="replace")
        edits[damaged] = edits[name]
    return json.dumps(stored).encode()


def use_workspace(data, folder):
    # Even if retape's own check of paths failed, nothing outside the new folder could be named.
    if not re.search(rb'"/|\.\./\.\.', data):
        recorded = _parsed(data)
        with _new_folder(folder) as root:
            _record_edits(root, *_NAMES)
            _undo(root, recorded)
            assert os.listdir(root.parent) == [root.name]


_NAME_PIECES = [
    *(b" ", b"\t", b"\n", b"\r", b'"', b"\\", b"*", b":", b"-", b"#", b"!", b"[", b" -> ", b"a/"),
    *(b"\xff", "é".encode(), "e\u0301".encode(), "\u2028".encode(), b"\x1b[2J", b".x", b"HEAD"),
]


def make_names(random):
    """git's output is damaged only by what it quotes, so the input is three names of files."""
    starts = (b"".join(random.choices(_NAME_PIECES, k=random.randint(1, 3))) for _ in _NAMES)
    return b"\0".join(start + b"%d.jsonl" % number for number, start in enumerate(starts))


def use_names(data, folder):
    committed, untracked, new = names = os.fsdecode(data).split("\0")
    with _new_folder(folder) as root, chdir(root.parent):
        recorded = _parsed(json.dumps(converter.unstructure(_record_edits(root, *names))))
        with chdir(root):
            [versions] = Commit("main").cassettes(root.parent)
        assert versions.old == root / committed
        warnings = _undo(root, recorded)
        if b"\xff" not in data:  # A cassette cannot hold a name that is not UTF-8.
            assert (warnings, Git(str(root)).branch()) == ([], "main")
            assert (root / committed).read_bytes() == seeds.CASSETTE.read_bytes()
            assert ((root / untracked).read_text(), (root / new).exists()) == ("before", False)
