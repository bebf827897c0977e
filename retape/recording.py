"""A recording, from its header to its cassette and trace."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from retape import store
from retape.cassettes.canonical import Canon
from retape.cassettes.model import Header, Outcome
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Settings
from retape.cassettes.steps import Run
from retape.cassettes.trace import trace
from retape.cassettes.writer import Writer
from retape.replayer.evidence import local_offset
from retape.sessions import now


class Recording:
    def __init__(
        self, path: Path, settings: Settings, environ: Mapping[str, str], command: Sequence[str]
    ) -> None:
        self._settings = settings
        redactor = self.redactor = Redactor(settings.redact, environ)
        secrets = tuple(sorted(redactor.variables))
        seed = environ.get("PYTHONHASHSEED")
        offset = round(local_offset().total_seconds() / 60)
        header = Header(store.new_id(), now(), tuple(command), seed, secrets, offset)
        self.writer = Writer(path, header, redactor)

    def trace(self) -> Run:
        """Of the run so far."""
        return trace(self.writer.so_far(), Canon(self._settings.match), self._settings)

    def finish(
        self,
        exit_code: int | None,
        force: bool = False,
        copy: Path | None = None,
        cleanup_from: int | None = None,
    ) -> tuple[Path, Run]:
        """Where the cassette went, and its trace."""
        if cleanup_from and all(e.order < cleanup_from for e in self.writer.so_far().exchanges):
            cleanup_from = None
        saved = self.writer.finish(Outcome(exit_code, now(), cleanup_from=cleanup_from), force)
        run = trace(saved.cassette, Canon(self._settings.match), self._settings)
        store.save(run, "record", saved.path, copy)
        return saved.path, run
