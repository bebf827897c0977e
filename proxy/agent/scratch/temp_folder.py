"""The private folder that takes an agent's writes, and is removed however the run ends."""

import fcntl
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from retape.cassettes.errors import RetapeError
from retape.proxy.agent.process import shell_environ

_PREFIX = "retape-scratch-"
_MARK = "made-by-retape"
"""A file that tells the folder from a user's folder with a similar name."""
# Waits for the end of its input, which comes when retape closes the pipe or is killed.
_REMOVE = 'read line; rm -rf "$1" || { chmod -R u+rwx "$1"; rm -rf "$1"; }'


@contextmanager
def temp_folder(outside: Sequence[Path]) -> Iterator[Path]:
    """A new folder, if possible in none of the folders `outside`."""
    names = (os.environ.get("TMPDIR") or "/tmp", "/tmp", "/var/tmp")
    places = [Path(name).resolve() for name in names if os.access(name, os.W_OK | os.X_OK)]
    if not places:
        raise RetapeError("--scratch needs a temporary folder. Set TMPDIR to a writable one.")
    place = min(places, key=lambda place: any(map(place.is_relative_to, outside)))
    _remove_leftovers(place)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=place))
    with _remover(folder), _locked(folder):
        (folder / _MARK).touch()
        yield folder


def _remover(folder: Path) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", _REMOVE, "sh", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=shell_environ(),
        start_new_session=True,  # A signal to retape's group must not reach it.
    )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _remove_leftovers(place: Path) -> None:
    """Removes this user's folders that no run holds, as after a power cut."""
    for folder in place.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.geteuid() and (folder / _MARK).exists():
                with _locked(folder):
                    _remover(folder).communicate()
