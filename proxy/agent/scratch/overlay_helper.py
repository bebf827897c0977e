"""The helper that creates the mount namespace for `--scratch`.

The argument is a JSON object: `temp` is an empty folder, `folders` get overlays, and `shared` and
`kernel` are the files and the mounts below them that stay the real ones. Standard input is a Unix
socket, on which the helper sends descriptors of the new root and of the namespaces, or an error.

The helper then stays in the namespace until the socket closes. The last process to leave waits
while the kernel frees every file that was looked up in an overlay, and that should not be retape.
"""

import ctypes
import itertools
import json
import os
import re
import shutil
import socket
import stat
import sys
from contextlib import suppress

_READ_ONLY, _REMOUNT, _BIND, _MOVE, _RECURSIVE, _PRIVATE = 1, 32, 4096, 8192, 16384, 1 << 18
_LOCKED_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec, which a remount must repeat.
_LARGEST_COPY = 16 << 20


def _mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    names = map(os.fsencode, (source, target, kind))
    if libc.mount(*names, ctypes.c_ulong(flags), options.encode()):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _unshare() -> list[str]:
    assert sys.platform == "linux"
    uid, gid = os.geteuid(), os.getegid()
    with suppress(PermissionError):
        # Root needs no user namespace, and would lose access to other users' files there.
        os.unshare(os.CLONE_NEWNS)
        return ["mnt"]
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNS)
    maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w", encoding="ascii") as file:
            file.write(text)
    return ["user", "mnt"]


def _mount_points() -> set[str]:
    with open("/proc/self/mountinfo", "rb") as file:
        escaped = [line.split(b" ")[4] for line in file]
    return {
        os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), path))
        for path in escaped
    }


def _is_below(path: str, folder: str) -> bool:
    return path != folder and path.startswith(folder.rstrip("/") + "/")


def _copy_attributes(source: str, target: str) -> None:
    status = os.stat(source)
    with suppress(OSError):  # Only root can give a file away.
        os.chown(target, status.st_uid, status.st_gid)
    os.chmod(target, stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


class _Builder:
    """Assembles the view of a folder at another path, while the real folder is still visible."""

    def __init__(self, temp: str, kernel: list[str]) -> None:
        self._kernel = kernel
        self._names = (f"{temp}/{number}" for number in itertools.count())
        self._mount_points = _mount_points()
        with open("/proc/self/uid_map", encoding="ascii") as file:
            is_real_root = file.read().split() == ["0", "0", "4294967295"]
        self._options = "redirect_dir=on,index=off" if is_real_root else "userxattr"

    def new_folder(self) -> str:
        os.mkdir(path := next(self._names))
        return path

    def cover(self, source: str, target: str) -> None:
        below = [path for path in self._mount_points if _is_below(path, source)]
        try:
            self._overlay(source, target)
        except OSError:
            if not below:
                raise
            # In a user namespace, the kernel refuses an overlay of a folder with mounts below it.
            self._cover_each_entry(source, target)
            return
        for path in below:
            if os.path.exists(path) and not any(_is_below(path, other) for other in below):
                self._cover_part(path, os.path.join(target, os.path.relpath(path, source)))

    def _overlay(self, source: str, target: str) -> None:
        upper = self.new_folder()
        _copy_attributes(source, upper)
        # Descriptors stand for the paths, in which a comma or a colon would be a separator.
        layers = {"lowerdir": source, "upperdir": upper, "workdir": self.new_folder()}
        fds = {name: os.open(path, os.O_PATH) for name, path in layers.items()}
        options = [f"{name}=/proc/self/fd/{fd}" for name, fd in fds.items()]
        text = ",".join([*options, self._options])
        try:
            try:
                # Without `volatile`, unmounting waits until the whole disk has been synced.
                _mount("overlay", target, 0, "overlay", f"{text},volatile")
            except OSError:  # Linux before 5.10 lacks the option.
                _mount("overlay", target, 0, "overlay", text)
        finally:
            for fd in fds.values():
                os.close(fd)
        if os.statvfs(target).f_flag & os.ST_RDONLY:
            raise OSError(0, "the temporary folder cannot hold an overlay")

    def _cover_each_entry(self, source: str, target: str) -> None:
        entries = list(os.scandir(source))
        _mount(folder := self.new_folder(), target, _BIND)
        for entry in entries:
            with suppress(FileNotFoundError):  # Another process may have removed the entry.
                self._cover_entry(entry, os.path.join(target, entry.name))
        _copy_attributes(source, folder)

    def _cover_entry(self, entry: os.DirEntry[str], path: str) -> None:
        if entry.is_symlink():
            os.symlink(os.readlink(entry), path)
        elif entry.is_dir():
            os.mkdir(path)
            self._cover_part(entry.path, path)
        elif not _copied(entry.path, path):
            os.mknod(path)
            self._cover_part(entry.path, path)

    def _cover_part(self, source: str, target: str) -> None:
        """Covers a file or folder inside a view. What cannot be covered becomes read-only."""
        if source in self._kernel:
            _mount(source, target, _BIND | _RECURSIVE)
            return
        with suppress(OSError):
            if os.path.isdir(source):
                self.cover(source, target)
                return
            if _copied(source, copy := next(self._names)):
                _mount(copy, target, _BIND)
                return
        _mount(source, target, _BIND | _RECURSIVE)
        with suppress(PermissionError):  # The agent cannot reach such a folder either.
            locked = os.statvfs(target).f_flag & _LOCKED_FLAGS
            _mount("", target, _REMOUNT | _BIND | _READ_ONLY | locked)


def _copied(source: str, target: str) -> bool:
    is_readable = os.path.isfile(source) and os.access(source, os.R_OK)
    if not is_readable or os.path.getsize(source) > _LARGEST_COPY:
        return False
    shutil.copyfile(source, target)
    _copy_attributes(source, target)
    return True


def _assemble(
    temp: str, folders: list[str], shared: list[str], kernel: list[str]
) -> dict[str, str]:
    builder, views = _Builder(temp, kernel), {}
    for folder in folders:
        views[folder] = view = builder.new_folder()
        builder.cover(folder, view)
        for path in shared:
            if _is_below(path, folder):
                _mount(path, os.path.join(view, os.path.relpath(path, folder)), _BIND)
    return views


def _create(temp: str, folders: list[str], shared: list[str], kernel: list[str]) -> list[int]:
    assert sys.platform == "linux"
    namespaces = [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in _unshare()]
    _mount("", "/", _RECURSIVE | _PRIVATE)
    try:
        views = _assemble(temp, folders, shared, kernel)
    except OSError:
        # A temporary folder that is itself on an overlay, as in a container, cannot hold the
        # writes. Memory can.
        _mount("tmpfs", temp, 0, "tmpfs", "mode=700")
        views = _assemble(temp, folders, shared, kernel)
    os.chdir(temp)  # A view may come to hide the temporary folder.
    for folder, view in views.items():
        _mount(os.path.basename(view), folder, _MOVE)
    os.setns(namespaces[-1])  # Takes up a view that was mounted on the root.
    return [os.open("/", os.O_PATH), *namespaces]


def main() -> None:
    channel = socket.socket(fileno=0)
    try:
        socket.send_fds(channel, [b"."], _create(**json.loads(sys.argv[1])))
    except OSError as error:
        channel.sendall(str(error.strerror).encode())
        return
    os.close(2)  # Whoever reads retape's output would wait for this process too.
    channel.recv(1)


if __name__ == "__main__":
    main()
