"""Writes a file so that a reader sees all of it or none of it, even after a crash."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def write(path: Path, parts: Iterable[bytes], mode: int = 0o666, replace: bool = True) -> None:
    """Writes a temporary file beside `path`, and renames it. Raises OSError.

    A symbolic link is followed. A file that exists keeps its permissions; a new one gets `mode`,
    less the umask. Without `replace`, a file that another process wrote first is left as it is.
    """
    path = Path(os.path.realpath(path))
    temporary = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            with suppress(OSError):  # There may be no such file, or no permissions on this disk.
                os.fchmod(file.fileno(), path.stat().st_mode & 0o7777)
            file.writelines(parts)
            file.flush()
            publish(file.fileno(), temporary, path, replace)
    finally:
        temporary.unlink(missing_ok=True)


def publish(descriptor: int, temporary: Path, path: Path, replace: bool = True) -> None:
    """Gives the open file `temporary` the name `path`, once its content is on the disk."""
    os.fsync(descriptor)
    if not replace:
        try:
            return os.link(temporary, path)
        except FileExistsError:
            return None
        except OSError:
            pass  # Some file systems have no hard links.
    return os.replace(temporary, path)
