"""What undoing a recording needs but a cassette must not hold. It stays in `.retape/originals`."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

FOLDER = Path(".retape", "originals")
_MOST_RECORDINGS = 100
_MOST_BYTES = 256 << 20
_NAME_LENGTH = 32


class Originals:
    """One recording's hash key, the files as they were before it, and its new files in the home."""

    def __init__(self, project: Path, run_id: str) -> None:
        self._folder = project / FOLDER / _file_name(run_id)

    def key(self) -> bytes:
        return self._read("key") or b""

    def content(self, state: str) -> bytes | None:
        return self._read(_file_name(state))

    def new_in_home(self) -> dict[str, int]:
        """The modification time of each path, which is 0 for a folder."""
        with suppress(ValueError, TypeError):
            return dict(json.loads(self._read("home.json") or b"{}"))
        return {}

    def save(self, key: bytes, contents: Mapping[str, bytes], home: Mapping[str, int]) -> None:
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._drop_oldest()
        self._folder.mkdir(0o700, exist_ok=True)
        files = {_file_name(state): content for state, content in contents.items()}
        # The agent may have removed the .gitignore in .retape, as `git clean -x` does.
        notes = {".gitignore": b"*\n", "key": key, "home.json": json.dumps(home).encode()}
        for name, content in (notes | files).items():
            (self._folder / name).touch(0o600)
            (self._folder / name).write_bytes(content)

    def _drop_oldest(self) -> None:
        with suppress(FileNotFoundError):  # Another recording is doing the same.
            # The parent may be a link to a folder that holds other things too.
            keys = self._folder.parent.glob(f"{'[0-9a-f]' * _NAME_LENGTH}/key")
            folders = sorted((key.parent for key in keys), key=lambda f: -f.stat().st_mtime)
            size = 0
            for number, folder in enumerate(folders, 1):
                size += sum(file.stat().st_size for file in folder.glob("*"))
                if number >= _MOST_RECORDINGS or size > _MOST_BYTES:
                    shutil.rmtree(folder, ignore_errors=True)

    def _read(self, name: str) -> bytes | None:
        with suppress(OSError):
            return (self._folder / name).read_bytes()
        return None


def _file_name(text: str) -> str:
    """A safe name for `text`, which comes from a cassette."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_NAME_LENGTH]
