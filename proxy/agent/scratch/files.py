"""Lists, reads, hashes and replaces the files below one folder, without following links."""

import hashlib
import hmac
import os
import shutil
import stat
from collections import deque
from collections.abc import Callable, Container
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from retape.cassettes.workspace import FOLDER, UNKNOWN

LINK, EXECUTABLE, PLAIN = "120000", "100755", "100644"
KEYED = "keyed-"
_LARGEST_HASHED = 16 << 20


class Stamp(NamedTuple):
    """What shows that a file was written, without reading it."""

    mode: int
    size: int = 0
    modified_ns: int = 0
    changed_ns: int = 0


FOLDER_STAMP = Stamp(stat.S_IFDIR)


class Listing(NamedTuple):
    stamps: dict[str, Stamp]
    """Shallow paths come first."""
    unlisted: set[str]
    """The folders whose entries are missing. The top folder is the empty path."""


def git_mode(mode: int) -> str:
    return LINK if stat.S_ISLNK(mode) else EXECUTABLE if mode & stat.S_IXUSR else PLAIN


def is_inside(path: str) -> bool:
    """Whether a path from a cassette stays below the folder that it is relative to."""
    with suppress(UnicodeError):
        return b"\0" not in path.encode() and not {"", ".", ".."} & set(path.split("/"))
    return False


class Files:
    def __init__(
        self, top: Path, key: bytes = b"", commit: str | None = None, left_out: Container[str] = ()
    ) -> None:
        """`key` is for the hashes of files that may be secret. Others are hashed like `commit`.

        Nothing is read or changed in the entries of `top` that `left_out` names.
        """
        self.top, self._key, self._left_out = top, key, left_out
        self._algorithm = "sha256" if len(commit or "") == 64 else "sha1"

    def list(self, limit: int, skip: Callable[[str], bool]) -> Listing:
        """Lists folders breadth first, each one whole or not at all, up to `limit` entries."""
        stamps: dict[str, Stamp] = {}
        waiting, unlisted = deque([""]), set()
        while waiting and limit > 0:
            folder = waiting.popleft()
            try:
                found = self._list_folder(folder, limit, skip)
            except OSError:
                unlisted.add(folder)
                continue
            limit -= len(found)
            if limit < 0:
                unlisted.add(folder)
                break
            stamps |= found
            waiting += (path for path, stamp in found.items() if stamp is FOLDER_STAMP)
        return Listing(stamps, unlisted.union(waiting))

    def _list_folder(
        self, folder: str, limit: int, skip: Callable[[str], bool]
    ) -> dict[str, Stamp]:
        found, prefix = {}, folder and f"{folder}/"
        with os.scandir(f"{self.top}/{folder}") as entries:
            for entry in entries:
                if skip(path := prefix + entry.name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    found[path] = FOLDER_STAMP
                elif entry.is_symlink() or entry.is_file():
                    s = entry.stat(follow_symlinks=False)
                    found[path] = Stamp(s.st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns)
                if len(found) > limit:
                    break
        return found

    def locate(self, path: str) -> Path:
        """Raises OSError if `path` leaves the top folder, or leads through a link."""
        if not is_inside(path) or path.partition("/")[0] in self._left_out:
            raise OSError("the path leaves the folder")
        place = self.top
        for name in path.split("/")[:-1]:
            if os.path.islink(place := place / name):
                raise OSError("the path leads through a link")
        return self.top / path

    def read(self, path: str) -> bytes:
        file = self.locate(path)
        return os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()

    def state(self, path: str, keyed: bool = False) -> str | None:
        try:
            status = self.locate(path).lstat()
            if stat.S_ISDIR(status.st_mode):
                return FOLDER
            if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                return UNKNOWN
            if status.st_size > _LARGEST_HASHED:
                stamp = f"{status.st_size} {status.st_mtime_ns}".encode()
                return self.state_of(status.st_mode, stamp, keyed)
            return self.state_of(status.st_mode, self.read(path), keyed)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            return UNKNOWN

    def state_of(self, mode: int, content: bytes, keyed: bool) -> str:
        """A plain hash is git's. A keyed one lets nobody without the key test a guess."""
        if keyed:
            return f"{git_mode(mode)} {KEYED}{hmac.digest(self._key, content, 'sha256')[:16].hex()}"
        blob = b"blob %d\0%b" % (len(content), content)
        digest = hashlib.new(self._algorithm, blob, usedforsecurity=False)
        return f"{git_mode(mode)} {digest.hexdigest()}"

    def has(self, path: str, state: str | None) -> bool:
        return state != UNKNOWN and self.state(path, KEYED in (state or "")) == state

    def write(self, path: str, mode: str, content: bytes, modified_ns: int | None = None) -> None:
        file = self.locate(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        was_file = file.is_file() and not file.is_symlink()
        permissions = stat.S_IMODE(file.stat().st_mode) if was_file else None
        file.unlink(missing_ok=True)
        if mode == LINK:
            file.symlink_to(os.fsdecode(content))
            return
        file.touch(0o777 if mode == EXECUTABLE else 0o666)
        file.write_bytes(content)
        if permissions is not None and git_mode(permissions) == mode:
            file.chmod(permissions)
        if modified_ns is not None:
            os.utime(file, ns=(modified_ns, modified_ns))

    def remove(self, path: str, with_content: bool = False) -> None:
        """A folder that holds something stays, unless `with_content`."""
        file = self.locate(path)
        if file.is_symlink() or not file.is_dir():
            file.unlink(missing_ok=True)
        elif with_content:
            shutil.rmtree(file)
        elif not os.listdir(file):
            file.rmdir()
