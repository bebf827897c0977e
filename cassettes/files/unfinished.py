"""Keeps recordings in progress in a folder of their own, and recovers them after a crash.

Such a recording may hold a value that proves secret only later, so the folder is private and git
ignores it. A recorder keeps its file locked: an unlocked file with no outcome was left by a crash.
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
    folder = target.parent / FOLDER
    path = folder / f"{target.stem}.{run_id}.jsonl"
    target.parent.mkdir(parents=True, exist_ok=True)
    with _FolderLock(target.parent):
        folder.mkdir(mode=0o700, exist_ok=True)
        # Rewriting .gitignore on a full disk would empty it, and expose the recordings to git.
        with (folder / ".gitignore").open("a") as ignore:
            ignore.write("" if ignore.tell() else "*\n")
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    return path, descriptor


def remove_if_empty(parent: Path) -> None:
    """Removes the folder of unfinished recordings if it holds none."""
    folder = parent / FOLDER
    with suppress(OSError), _FolderLock(parent):
        if os.listdir(folder) in ([], [".gitignore"]):
            (folder / ".gitignore").unlink(missing_ok=True)
            folder.rmdir()


def recover(parent: Path) -> Iterator[tuple[Path, int]]:
    """Ends each crashed recording after its last whole line. Yields its path and call count."""
    for path in sorted((parent / FOLDER).glob("*.jsonl")):
        with suppress(OSError), _FolderLock(parent), path.open("r+b") as file:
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
