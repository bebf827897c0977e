"""A recording, from its header to its cassette and trace."""

import gc
from collections.abc import Mapping, Sequence
from pathlib import Path

from retape.cassettes.files.writer import Writer
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.model import Header, Outcome
from retape.cassettes.redaction.names import Names
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Settings
from retape.cassettes.traces.steps import Run
from retape.cassettes.traces.trace import trace
from retape.history import store
from retape.replayer.noise.evidence import local_offset
from retape.runner.replaying import now


def collect_often() -> None:
    """For a process that is ours. mitmproxy leaves cycles, which hold whole request bodies."""
    gc.freeze()  # What is loaded by now lives until the end.
    gc.set_threshold(2000)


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

    def learn(self, environ: Mapping[str, str]) -> None:
        """Hides the secret variables that in-process code has set since the recording began."""
        self.writer.learn(Names(self._settings.redact).variables(environ))

    def trace(self) -> Run:
        """Of the run so far."""
        return trace(self.writer.so_far(), Canonicalizer(self._settings.match), self._settings)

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
        run = trace(saved.cassette, Canonicalizer(self._settings.match), self._settings)
        store.save(run, "record", saved.path, copy)
        return saved.path, run
