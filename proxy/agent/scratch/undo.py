"""Puts the files of a throwaway view back as a recording found them."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from retape.cassettes.wording import listed
from retape.cassettes.workspace import FOLDER, Edit, Workspace
from retape.proxy.agent.scratch import undo_git
from retape.proxy.agent.scratch.files import KEYED, PLAIN, Files
from retape.proxy.agent.scratch.git import GitError, is_id, written_places
from retape.proxy.agent.scratch.originals import Originals
from retape.proxy.agent.scratch.own_files import OwnFiles
from retape.proxy.agent.scratch.view import View

_MOST_NAMED = 5
_MOST_OWN_FILES = 10_000


def top(view: View, workspace: Workspace) -> Path:
    """The real folder to which the workspace's paths are relative."""
    return view.root if workspace.in_git else view.folder


def files_of(view: View, workspace: Workspace, originals: Originals) -> Files:
    folder = top(view, workspace)
    return Files(view.reach(folder), originals.key(), workspace.commit, view.left_out(folder))


def still_edited(files: Files, workspace: Workspace) -> dict[str, Edit]:
    """The recording's edits whose files are still as it left them."""
    edits = {} if workspace.scratch else workspace.files
    return {p: e for p, e in edits.items() if e.before != e.after and files.has(p, e.after)}


def some(paths: list[str]) -> str:
    return listed([path if path.isprintable() else ascii(path) for path in paths], _MOST_NAMED)


class Undo:
    """The workspace comes from a cassette. It chooses no content: that comes from the same path
    in a commit of this repository, or from the originals that this user's recording saved."""

    def __init__(self, view: View, workspace: Workspace, originals: Originals) -> None:
        assert view.is_throwaway
        self._view, self._workspace, self._originals = view, workspace, originals
        self._files, self._git = files_of(view, workspace, originals), view.git()
        self._start: dict[str, str] = {}

    def run(self, own: OwnFiles, home: Path | None, warn: Callable[[str], None]) -> None:
        workspace, git = self._workspace, self._git
        if workspace.in_git and os.path.lexists(self._files.top / ".git"):
            try:
                self._check_repository_is_in_view()
                commit, head = workspace.commit, git.commit()
                if (
                    commit
                    and commit != head
                    and not (is_id(commit) and git.commit(commit) == commit)
                ):
                    raise GitError(
                        "the commit that it began at is not here. In a shallow clone, run "
                        "`git fetch --unshallow`"
                    )
                self._start = git.tree(commit, undo_git.paths(workspace, own))
                undo_git.undo(git, workspace, head, self._start, own)
            except GitError as error:
                warn(f"--scratch cannot put git back as the recording found it: {error}.")
        if lost := self._undo_edits():
            cause = "neither git nor .retape/originals has the earlier version"
            warn(f"--scratch cannot undo the recording's edits to {some(lost)}: {cause}.")
        self._match_own_files(own)
        if home and self._view.covers_home:
            self._remove_new_files(Files(self._view.reach(home)))

    def _check_repository_is_in_view(self) -> None:
        for place in written_places(Path(self._git.root)):
            if not self._view.holds(real := Path(os.path.realpath(place))):
                raise GitError(f"it keeps {place.name} in {real}, outside the view")

    def _undo_edits(self) -> list[str]:
        """Returns the paths that stay as the recording left them."""
        edits, lost = still_edited(self._files, self._workspace), []
        # Entries go before their folder, and removals before what may take their place.
        for path in sorted(edits, reverse=True):
            edit = edits[path]
            if edit.before in (None, FOLDER) or edit.after == FOLDER:
                try:
                    self._files.remove(path)
                except OSError:
                    lost.append(path)
        for path, edit in sorted(edits.items()):
            if edit.before and not self._restore(path, edit.before, edit.modified_ns):
                lost.append(path)
        if not (self._workspace.scratch or self._workspace.in_git or self._originals.key()):
            files = self._workspace.files.items()
            lost += (p for p, e in files if KEYED in (e.after or "") and self._files.state(p))
        return lost

    def _restore(self, path: str, state: str, modified_ns: int | None = None) -> bool:
        if _is_in_git_folder(path):
            return False
        with suppress(OSError, GitError, ValueError, OverflowError):
            if state == FOLDER:
                self._files.locate(path).mkdir(parents=True, exist_ok=True)
                return True
            mode, _, blob = state.partition(" ")
            content = self._originals.content(state)
            if content is None and self._start.get(path) == state:
                content = self._git.run("cat-file", "--filters", f"--path={path}", blob)
            if content is not None:
                self._files.write(path, mode, content, modified_ns)
                return True
        return False

    def _match_own_files(self, own: OwnFiles) -> None:
        """Makes the same files of retape's exist as at the recording. A lost one is empty."""
        recorded, files = self._workspace.own_files, self._files
        # A large folder of retape's is noted without its entries, and keeps them.
        noted = {os.path.dirname(path) for path in recorded} | own.parents | {""}
        for path in reversed(own.present(files, _MOST_OWN_FILES)):
            if path not in recorded and os.path.dirname(path) in noted:
                with suppress(OSError):
                    files.remove(path, with_content=path in own)
        for path, state in sorted(recorded.items()):
            is_missing = files.state(path) is None and not _is_in_git_folder(path)
            is_stale = path in own and not files.has(path, state)
            if (is_missing or is_stale) and not self._restore(path, state) and is_missing:
                with suppress(OSError):
                    files.write(path, PLAIN, b"*\n" if path.endswith(".gitignore") else b"")

    def _remove_new_files(self, home: Files) -> None:
        for path, modified_ns in sorted(self._originals.new_in_home().items(), reverse=True):
            with suppress(OSError):
                file = home.locate(path)
                if file.lstat().st_mtime_ns == modified_ns or (not modified_ns and file.is_dir()):
                    home.remove(path)


def _is_in_git_folder(path: str) -> bool:
    """Git runs what its folder names, so a cassette may create nothing there."""
    return ".git" in path.lower().split("/")
