"""Keeps recordings in progress in a folder of their own, and recovers them after a crash.

Such a recording may hold a value that proves secret only later, so the folder is private and git
ignores it. A recorder keeps its file locked: an unlocked file with no outcome was left by a crash.
A recorder with too many files to keep open holds one `Claim` on their folder instead.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

FOLDER = ".unfinished"
_INTERRUPTED_OUTCOME = b'{"outcome":{"interrupted":true}}\n'


def create(target: Path, run_id: str) -> tuple[Path, int]:
    """A new locked file beside `target`, and its descriptor. Raises OSError."""
    path = target.parent / FOLDER / f"{target.stem}.{run_id}.jsonl"
    target.parent.mkdir(parents=True, exist_ok=True)
    with _FolderLock(target.parent):
        _make_folder(path.parent)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    return path, descriptor


def _make_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    # Rewriting .gitignore on a full disk would empty it, and expose the recordings to git.
    with (folder / ".gitignore").open("a") as ignore:
        ignore.write("" if ignore.tell() else "*\n")


class Claim:
    """Keeps every process from recovering the unfinished recordings in `parent`, with one
    descriptor however many they are. It is a shared lock on the folder's .gitignore."""

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._descriptor: int | None = None

    def take(self) -> None:
        """Call it for each recording, since the folder may have been removed. Raises OSError."""
        self._parent.mkdir(parents=True, exist_ok=True)
        with _FolderLock(self._parent):
            _make_folder(self._parent / FOLDER)
            descriptor = os.open(self._parent / FOLDER / ".gitignore", os.O_RDONLY)
            with suppress(OSError):  # Without locks, nothing is recovered either.
                fcntl.flock(descriptor, fcntl.LOCK_SH)
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = descriptor

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
            remove_if_empty(self._parent)


def _is_claimed(folder: Path) -> bool:
    """Call it under the `_FolderLock`."""
    with suppress(OSError), (folder / ".gitignore").open("r+b") as ignore:
        try:
            fcntl.flock(ignore, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def remove_if_empty(parent: Path) -> None:
    """Removes the folder of unfinished recordings if it holds none."""
    folder = parent / FOLDER
    with suppress(OSError), _FolderLock(parent):
        if not _is_claimed(folder) and os.listdir(folder) in ([], [".gitignore"]):
            (folder / ".gitignore").unlink(missing_ok=True)
            folder.rmdir()


def recover(parent: Path) -> Iterator[tuple[Path, int]]:
    """Ends each crashed recording after its last whole line. Yields its path and call count."""
    for path in sorted((parent / FOLDER).glob("*.jsonl")):
        with suppress(OSError), _FolderLock(parent), path.open("r+b") as file:
            if _is_claimed(path.parent):
                return
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # `path.stat` fails, as it should, if the recorder renamed the file after `open`.
            file.seek(max(0, path.stat().st_size - len(_INTERRUPTED_OUTCOME)))
            if file.read() == _INTERRUPTED_OUTCOME:
                continue
            file.seek(0)
            sizes = [
                len(line)
                for line in file
                if line.endswith(b"\n") and line[:5] != _INTERRUPTED_OUTCOME[:5]
            ]
            if len(sizes) < 2:
                path.unlink()
                continue
            file.truncate(file.seek(sum(sizes)))
            file.write(_INTERRUPTED_OUTCOME)
            file.flush()
            yield path, len(sizes) - 1
    if (parent / FOLDER).is_dir():
        remove_if_empty(parent)


class _FolderLock:
    """Keeps other retape processes from making, recovering or tidying in the same folder."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder, os.O_RDONLY)

    def __enter__(self) -> None:
        with suppress(OSError):
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)
