"""Finds the cassettes of a git repository, in the working tree and at a commit."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import attrs

from retape.cassettes.errors import RetapeError, file_errors
from retape.cassettes.files import lines, outline

_PATTERN = ":(top,icase)*.jsonl"
_REGULAR_FILE = b"100"
"""How the mode of a regular file starts. A link or a submodule has another."""


@attrs.frozen
class Versions:
    """One cassette. Each path is absolute, and None where the cassette does not exist."""

    old: Path | None
    new: Path | None
    old_copy: Path | None = None
    """A file with the content at the commit. None if git knows that it has not changed."""


class Commit:
    """A commit of the repository that holds the current folder."""

    def __init__(self, ref: str) -> None:
        self._top = Path()
        self._top = Path(os.fsdecode(self._git("rev-parse", "--show-toplevel").removesuffix(b"\n")))
        self.id = self._resolve(ref)

    def cassettes(self, scratch: Path) -> list[Versions]:
        """Every cassette that git does not ignore. Old contents are copied into `scratch`."""
        listed = self._list("ls-files", "-z", "-co", "--exclude-standard", "--", _PATTERN)
        present = {
            path for path in map(self._path, listed) if _is_candidate(path) and _is_file(path)
        }
        changed, renamed = self._changes()
        found, deleted = [], {}
        for number, (path, blob) in enumerate(self._blobs().items()):
            new = path if path in present else None
            if new and path not in changed:
                found += [Versions(path, path)] * outline.is_cassette(path)
            elif outline.is_cassette(copy := self._copy(blob, path, scratch / f"{number}.jsonl")):
                if new:
                    found.append(Versions(path, path, copy))
                else:
                    deleted[path] = copy
            else:
                continue
            present.discard(path)
        added = {path: _run_id(path) for path in sorted(present) if outline.is_cassette(path)}
        # git sees a rename only once both names are staged. A run's id shows one at any time.
        by_id = {run_id: path for path, run_id in added.items() if run_id}
        for path, copy in deleted.items():
            candidates = renamed.get(path), by_id.get(_run_id(copy))
            if new := next((other for other in candidates if other in added), None):
                del added[new]
            found.append(Versions(path, new, copy))
        found += [Versions(None, path) for path in added]
        return sorted(found, key=lambda versions: str(versions.new or versions.old))

    def _resolve(self, ref: str) -> str:
        if ref.startswith("-") or not ref.strip():
            raise RetapeError(f"--git needs a commit, such as HEAD or main, and {ref!r} is none.")
        with suppress(RetapeError):
            found = self._git("rev-parse", "--verify", "--quiet", ref).decode().strip()
            if found.isalnum():  # `^main` verifies too, and comes back with its caret.
                return self._git("rev-parse", "--verify", f"{found}^{{commit}}").decode().strip()
        if self._git("rev-parse", "--is-shallow-repository").strip() == b"true":
            raise RetapeError(
                f"{ref} is not a commit in this shallow clone. Fetch it, or fetch everything with "
                "`git fetch --unshallow`. In GitHub Actions, give the checkout `fetch-depth: 0`."
            )
        raise RetapeError(f"{ref} is not a commit in {self._top}. Give a branch, a tag or an id.")

    def _blobs(self) -> dict[Path, str]:
        found = {}
        for row in self._list("ls-tree", "-r", "-z", self.id):
            about, _, name = row.partition(b"\t")
            if about.startswith(_REGULAR_FILE) and _is_candidate(path := self._path(name)):
                found[path] = about.split()[2].decode()
        return found

    def _changes(self) -> tuple[set[Path], dict[Path, Path]]:
        """The commit's files that differ in the working tree, and the new names that git knows."""
        changed, renamed = set(), {}
        fields = iter(
            self._list("diff-index", "-z", "--name-status", "-M", self.id, "--", _PATTERN)
        )
        for status in fields:
            changed.add(path := self._path(next(fields)))
            if status.startswith(b"R"):
                renamed[path] = self._path(next(fields))
        return changed, renamed

    def _copy(self, blob: str, path: Path, copy: Path) -> Path:
        # The filters give the content as a checkout would, which matters with Git LFS.
        name = path.relative_to(self._top).as_posix()
        content = self._git("cat-file", "--filters", f"--path={name}", blob)
        with file_errors("write", copy):
            copy.write_bytes(content)
        return copy

    def _path(self, name: bytes) -> Path:
        return self._top / os.fsdecode(name)

    def _list(self, *arguments: str) -> list[bytes]:
        return self._git(*arguments).split(b"\0")[:-1]

    def _git(self, *arguments: str) -> bytes:
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=self._top,
                env=os.environ | {"LC_ALL": "C", "GIT_LITERAL_PATHSPECS": "0"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=False,
            )
        except FileNotFoundError:
            raise RetapeError("--git needs the git command, which is not on PATH.") from None
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            if "not a git repository" in reason:
                raise RetapeError(f"--git needs a git repository, and {Path.cwd()} is in none.")
            raise RetapeError(f"git {arguments[0]} failed: {reason}")
        return done.stdout


def _is_candidate(path: Path) -> bool:
    return path.suffix.lower() == ".jsonl" and path.parent.name != ".unfinished"


def _is_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _run_id(path: Path) -> str:
    with suppress(ValueError, LookupError, RecursionError):
        return str(json.loads(next(lines.numbered(path))[1])["run_id"])
    return ""
