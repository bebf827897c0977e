"""Runs git so that it starts no hook, monitor or filter, fetches nothing, and takes no lock."""

import os
import re
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from retape.cassettes.workspace import Edit

_SETTINGS = {
    "core.fsmonitor": "",
    "core.hooksPath": os.devnull,
    "core.logAllRefUpdates": "false",
    "log.showSignature": "false",
}
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_LITERAL_PATHSPECS": "1",
}
_WRITTEN = ("HEAD", "index", "config", "packed-refs", "refs", "reftable", "logs")
_TIMEOUT_S = 10
_MOST_PATHSPECS = 100
"""Git compares every entry with every path that it is given. Beyond this, listing all is faster."""


class GitError(Exception):
    pass


def find_root(folder: Path) -> Path | None:
    for root in (folder, *folder.parents):
        if os.path.isfile(root / ".git") or os.path.isfile(root / ".git/HEAD"):
            return root
    return None


def folders(root: Path) -> tuple[Path | None, Path | None]:
    """The checkout's git folder, and the one that it shares with its other worktrees."""
    own = root / ".git"
    with suppress(OSError):
        own = root / os.fsdecode(own.read_bytes()).removeprefix("gitdir:").strip()
    if not os.path.isdir(own):
        return None, None
    common = own
    with suppress(OSError):
        common = own / os.fsdecode((own / "commondir").read_bytes()).strip()
    return own.resolve(), common.resolve()


def written_places(root: Path) -> Iterator[Path]:
    """The places where git keeps the checkout's refs, index and settings. Some may be links."""
    for folder in set(filter(None, folders(root))):
        yield from (folder / name for name in _WRITTEN)
        for name in ("refs", "logs"):
            for parent, inner, _ in os.walk(folder / name):
                yield from (Path(parent, entry) for entry in inner)


def is_id(text: str | None) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text or ""))


def _state(mode: str, object_id: str) -> str | None:
    return f"{mode} {object_id}" if int(mode) else None


class Git:
    def __init__(self, root: str, enter: Callable[[], None] | None = None) -> None:
        self.root, self._enter = root, enter

    def run(self, *arguments: str, stdin: bytes = b"", **variables: str) -> bytes:
        """Raises GitError if git fails, is missing, or is too slow."""
        return self._run(arguments, stdin, _SETTINGS | self._no_filters, variables)

    def ask(self, *arguments: str) -> str | None:
        """The output, or None if git fails."""
        with suppress(GitError):
            return os.fsdecode(self.run(*arguments)).removesuffix("\n")
        return None

    def commit(self, name: str = "HEAD") -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")

    def branch(self) -> str | None:
        name = self.ask("symbolic-ref", "--quiet", "HEAD")
        return name and name.removeprefix("refs/heads/")

    def refs(self) -> dict[str, str]:
        lines = self.run("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        return dict(os.fsdecode(line).split(" ") for line in lines)

    def index(self, paths: Collection[str] = (".",)) -> dict[str, str]:
        """The states in the index, of at least the files at or below `paths`."""
        rows = self._entries(paths, "ls-files", "--stage", "-z")
        return {path: entry[:-2] for entry, _, path in (row.partition("\t") for row in rows)}

    def tree(self, commit: str | None, paths: Collection[str]) -> dict[str, str]:
        """The states in a commit, of at least the files at or below `paths`."""
        rows = self._entries(paths, "ls-tree", "-r", "-z", commit) if commit else []
        return {
            path: f"{entry[:6]} {entry.rpartition(' ')[2]}"
            for entry, _, path in (row.partition("\t") for row in rows)
        }

    def changes(self, old: str | None, new: str | None) -> dict[str, Edit]:
        """The files that differ between two commits. None is a commit without files."""
        if old == new:
            return {}
        trees = old or self._empty_tree, new or self._empty_tree
        options = ("-r", "-z", "--no-renames", "--ignore-submodules=none")
        rows = self._rows("diff-tree", *options, *trees, "--")
        changes = {}
        for entry, path in zip(rows[::2], rows[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, _ = entry.removeprefix(":").split()
            changes[path] = Edit(_state(old_mode, old_id), _state(new_mode, new_id))
        return changes

    def status(self) -> dict[str, str]:
        """The two status letters of each path that is uncommitted and not ignored."""
        options = ("--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules=all")
        return {row[3:]: row[:2] for row in self._rows("status", *options)}

    def stage(self, states: Mapping[str, str | None], **variables: str) -> None:
        if states:
            absent = f"0 {self._empty_tree}"  # A removal needs an id of the right length.
            rows = "".join(f"{state or absent}\t{path}\0" for path, state in states.items())
            self.run("update-index", "-z", "--index-info", stdin=os.fsencode(rows), **variables)

    def _entries(self, paths: Collection[str], *command: str) -> list[str]:
        pathspecs = sorted(paths) if len(paths) <= _MOST_PATHSPECS else []
        return self._rows(*command, "--", *pathspecs) if paths else []

    def _rows(self, *arguments: str) -> list[str]:
        return os.fsdecode(self.run(*arguments)).split("\0")[:-1]

    @cached_property
    def _empty_tree(self) -> str:
        return self.run("hash-object", "-t", "tree", "--stdin").decode().strip()

    @cached_property
    def _no_filters(self) -> dict[str, str]:
        with suppress(GitError):
            query = ("config", "-z", "--name-only", "--get-regexp", r"^filter\.")
            names = os.fsdecode(self._run(query, b"", _SETTINGS, {})).split("\0")[:-1]
            return dict.fromkeys(names, "")
        return {}

    def _run(
        self,
        arguments: tuple[str, ...],
        stdin: bytes,
        settings: Mapping[str, str],
        variables: Mapping[str, str],
    ) -> bytes:
        # A variable such as GIT_DIR would lead git out of the view.
        environ = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(("GIT_CONFIG_", "GIT_EXEC_PATH"))
        }
        environ |= {"GIT_CEILING_DIRECTORIES": os.path.dirname(self.root)}
        options = [word for pair in settings.items() for word in ("-c", "=".join(pair))]
        try:
            return subprocess.run(
                ["git", *options, f"--work-tree={self.root}", *arguments],
                cwd=self.root,
                env={**environ, **_VARIABLES, **variables},
                input=stdin,
                capture_output=True,
                check=True,
                timeout=_TIMEOUT_S,
                preexec_fn=self._enter,
            ).stdout
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            raise GitError(f"git {arguments[0]} failed") from error
