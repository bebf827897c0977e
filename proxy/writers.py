"""How the recording proxy finds the cassette writer for a call."""

from typing import Protocol

from retape.cassettes.files.writer import Writer


class Writers(Protocol):
    """Gives each call the writer of its run. `release` is called when the call ends."""

    def take(self, label: str) -> Writer: ...

    def release(self, writer: Writer) -> None: ...


class SingleWriter:
    """For a proxy whose calls all belong to one run."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    def take(self, label: str) -> Writer:
        return self._writer

    def release(self, writer: Writer) -> None:
        pass
