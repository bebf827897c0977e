"""Notes what a recording does to its working folder, by comparing it before and after."""

import os
import re
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from retape.cassettes.workspace import FOLDER, UNKNOWN, Edit, Workspace
from retape.proxy.agent.scratch.files import FOLDER_STAMP, KEYED, Files, Listing, is_inside
from retape.proxy.agent.scratch.git import Git, GitError
from retape.proxy.agent.scratch.originals import Originals
from retape.proxy.agent.scratch.own_files import OwnFiles
from retape.proxy.agent.scratch.view import View

MOST_ENTRIES = 20_000
"""How many files and folders are watched, beyond twice the number that git tracks."""
MOST_EDITS = 2000
_MOST_UNCOMMITTED = 200
_MOST_OWN_FILES = 30
_MOST_HOME_ENTRIES = 2000
_MOST_COPIES, _LARGEST_COPY, _MOST_COPIED_BYTES = 2000, 1 << 20, 32 << 20
_SECRET_NAME = re.compile(
    r"(?i)(^|/)\.(?!git)[^/]*$|\.(env|pem|key|p12|pfx|tfvars)\b"
    r"|(secret|passw|credential|token|key|pin)[^/.]*(\.(txt|json|ya?ml|toml|ini|cfg|conf))?$"
)


class _Repository(NamedTuple):
    commit: str | None
    branch: str | None
    refs: dict[str, str]
    staged: dict[str, str]
    status: dict[str, str]


def _repository(git: Git) -> _Repository | None:
    with suppress(GitError):
        index = git.index()
        return _Repository(git.commit(), git.branch(), git.refs(), index, git.status())
    return None


class Snapshot:
    """The folder before the agent starts. Taking it writes nothing."""

    def __init__(self, view: View, own: OwnFiles, home: Path | None, data: Path) -> None:
        """`data` is the folder of retape's certificates, which is left out."""
        self._view, self._own, self._git = view, own, view.git()
        self._home, self._data = None if view.is_throwaway else home, data
        self._key = os.urandom(32)
        self._repository = start = _repository(self._git)
        self._upstream = self._git.commit("@{upstream}") if start else None
        self._files = Files(view.reach(view.root), self._key, start.commit if start else None)
        self._index, self._status = (start.staged, start.status) if start else ({}, {})
        self._limit = MOST_ENTRIES + 2 * len(self._index)
        self._skipped = {*own.tops, os.path.relpath(data, view.root), *[".git"] * bool(start)}
        self._listing = self._files.list(self._limit, self._skipped.__contains__)
        self._copies = self._copy_uncommitted()
        self._home_listing = self._list_home(_MOST_HOME_ENTRIES)
        self._own_states: dict[str, str] = {}
        self._own_copies: dict[str, bytes] = {}

    def note_own_files(self) -> None:
        """Call it just before the agent starts, when the unfinished cassette exists."""
        for path in filter(is_inside, self._own.present(self._files, _MOST_OWN_FILES)):
            is_folder = os.path.isdir(self._files.top / path)
            state = FOLDER if is_folder else self._committed(path)
            self._own_states[path] = state or self._copy_own_file(path) or UNKNOWN

    def _copy_own_file(self, path: str) -> str | None:
        """Keeps the settings or a report, which retape may rewrite. Returns the file's state."""
        if path in self._own.tops and not path.endswith(".jsonl"):
            with suppress(OSError):
                status = (self._files.top / path).lstat()
                if stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_COPY:
                    content = self._files.read(path)
                    state = self._files.state_of(status.st_mode, content, keyed=True)
                    self._own_copies[state] = content
                    return state
        return None

    def finish(self, originals: Originals) -> Workspace:
        """Compares the folder with the snapshot, and saves what git could not restore."""
        start = self._repository
        end = start and _repository(self._git)
        listing = self._files.list(self._limit + MOST_EDITS, self._skipped.__contains__)
        changed = _changed(self._listing, listing)
        self._own.find_cassettes()
        own = self._own.tops | self._own.parents
        noted = [path for path in changed if is_inside(path) and path not in own]
        visible = {*self._index, *self._status, *(end.staged if end else ())}
        visible.update(end.status if end else ())
        noted.sort(key=lambda path: path not in visible)
        uncommitted = [p for p in self._status if is_inside(p) and p not in self._own]
        files, contents = {}, dict(self._own_copies)
        for path in dict.fromkeys(noted[:MOST_EDITS] + uncommitted[:_MOST_UNCOMMITTED]):
            # Anyone can test guesses against the plain hash of a short secret.
            keyed = path not in visible or (
                path not in self._index and bool(_SECRET_NAME.search(path))
            )
            before, after = self._before(path, keyed), self._files.state(path, keyed)
            if path in changed and before != after:
                stamp = self._listing.stamps.get(path, FOLDER_STAMP)
                files[path] = Edit(before, after, stamp.modified_ns or None)
                if before and path in self._copies:
                    contents[before] = self._copies[path]
            elif path in self._status and not keyed:
                files[path] = Edit(after, after)
        home = self._new_in_home()
        has_key = any(KEYED in (edit.after or "") for edit in files.values())
        if contents or home or (has_key and not self._view.is_throwaway):
            originals.save(self._key, contents, home)
        staged = [path for path, letters in self._status.items() if letters[0] not in " ?"]
        return Workspace(
            commit=start.commit if start else None,
            branch=_storable(start.branch) if start else None,
            upstream=self._upstream,
            end_commit=end.commit if end else None,
            end_branch=_storable(end.branch) if end else None,
            in_git=bool(start),
            files=dict(sorted(files.items())),
            staged=_edits(start.staged, end.staged, staged) if start and end else {},
            refs=_edits(start.refs, end.refs) if start and end else {},
            own_files=self._own_states,
            scratch=self._view.is_throwaway,
            partial=bool(self._listing.unlisted or listing.unlisted) or len(noted) > MOST_EDITS,
        )

    def _committed(self, path: str) -> str | None:
        return None if path in self._status else self._index.get(path)

    def _before(self, path: str, keyed: bool) -> str | None:
        stamp = self._listing.stamps.get(path)
        if stamp is None or stamp is FOLDER_STAMP:
            return stamp and FOLDER
        if path in self._copies:
            return self._files.state_of(stamp.mode, self._copies[path], keyed)
        return self._committed(path) or UNKNOWN

    def _copy_uncommitted(self) -> dict[str, bytes]:
        """Reads the files that git could not restore into memory, the ignored ones last."""
        stamps = self._listing.stamps
        paths = [p for p in stamps if stamps[p] is not FOLDER_STAMP and not self._committed(p)]
        paths.sort(key=lambda path: path not in self._status)
        copies, room = {}, _MOST_COPIED_BYTES
        for path in [] if self._view.is_throwaway else paths[:_MOST_COPIES]:
            if stamps[path].size <= min(room, _LARGEST_COPY):
                with suppress(OSError):
                    copies[path] = self._files.read(path)
                    room -= stamps[path].size
        return copies

    def _list_home(self, limit: int) -> Listing:
        """Lists the home's hidden folders, where programs keep their state. Reads no file."""
        if not self._home or self._home.is_relative_to(self._view.root):
            return Listing({}, set())
        skipped = {os.path.relpath(path, self._home) for path in (self._data, self._view.root)}
        return Files(self._home).list(limit, lambda path: path[0] != "." or path in skipped)

    def _new_in_home(self) -> dict[str, int]:
        before, after = self._home_listing, self._list_home(2 * _MOST_HOME_ENTRIES)
        new = (path for path in _changed(before, after) if path not in before.stamps)
        return {path: after.stamps[path].modified_ns for path in new}


def _changed(before: Listing, after: Listing) -> dict[str, None]:
    """The paths whose stamps differ, in order, less those that either listing did not reach."""
    unlisted = before.unlisted | after.unlisted

    def was_reached(path: str) -> bool:
        while path:
            if (path := path.rpartition("/")[0]) in unlisted:
                return False
        return True

    old, new = before.stamps, after.stamps
    return {p: None for p in old | new if old.get(p) != new.get(p) and was_reached(p)}


def _edits(
    before: Mapping[str, str], after: Mapping[str, str], also: Collection[str] = ()
) -> dict[str, Edit]:
    names = {name for name, _ in before.items() ^ after.items()}
    kept = [*sorted(names)[:MOST_EDITS], *sorted(also)[:_MOST_UNCOMMITTED]]
    return {name: Edit(before.get(name), after.get(name)) for name in kept if is_inside(name)}


def _storable(branch: str | None) -> str | None:
    return branch if branch and is_inside(branch) else None
