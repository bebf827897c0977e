"""Finds the files in a working folder that are there because of retape."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from retape.cassettes.errors import RetapeError
from retape.cassettes.files import outline
from retape.proxy.agent.scratch.files import Files


class OwnFiles:
    """Paths are relative to `root`."""

    def __init__(self, root: Path, folder: Path, cassette: Path, outputs: Iterable[Path]) -> None:
        """`outputs` are the reports and traces that retape was told to write."""
        self._root, self._folder = root, folder
        self._cassette_folders = {(folder / cassette).parent, folder / "cassettes"}
        unfinished = (parent / ".unfinished" for parent in self._cassette_folders)
        self._trees = self._relative(Path(".retape"), *unfinished)
        named = (cassette, Path("retape.toml"), *outputs)
        self.tops = self._trees | self._relative(*named)
        """The files, and the folders that hold nothing else."""
        self.parents: set[str] = set()
        """The folders around them, which may hold the user's files too."""
        self.find_cassettes()

    def find_cassettes(self) -> None:
        """Adds the cassettes that exist now. A parallel recording may have made one."""
        self.tops |= self._relative(*self._cassettes())
        self.parents |= {str(parent) for top in self.tops for parent in Path(top).parents[:-1]}

    def _relative(self, *paths: Path) -> set[str]:
        places = ((self._folder / path).parent.resolve() / path.name for path in paths)
        return {str(p.relative_to(self._root)) for p in places if self._root in p.parents}

    def __contains__(self, path: str) -> bool:
        return path in self.tops or any(path.startswith(f"{tree}/") for tree in self._trees)

    def present(self, files: Files, limit: int) -> list[str]:
        """Those that exist, and the folders around them. A folder comes before its entries."""
        found = [path for path in self.parents | self.tops if os.path.lexists(files.top / path)]
        for tree in self._trees:
            if not os.path.islink(files.top / tree):
                listing = Files(files.top / tree).list(limit, lambda _: False)
                found += (f"{tree}/{path}" for path in listing.stamps)
        return sorted(found)

    def _cassettes(self) -> Iterator[Path]:
        for folder in self._cassette_folders:
            for file in folder.glob("**/*.jsonl" if folder.name == "cassettes" else "*.jsonl"):
                with suppress(RetapeError, OSError):
                    if file.is_file() and outline.is_cassette(file):
                        yield file
