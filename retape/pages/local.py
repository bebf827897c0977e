"""The runs in .retape/runs, served on loopback."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from socketserver import TCPServer
from typing import Any
from urllib.parse import parse_qsl, unquote

from retape.cassettes.errors import RetapeError
from retape.cassettes.settings import Settings
from retape.cassettes.traces import trace_file
from retape.cassettes.traces.steps import Run
from retape.history import store
from retape.pages import guard, site
from retape.pages.timeline import moment


class Folder:
    """A `site.Library`. Its cursor is the id of the last run of the page before."""

    def runs(
        self,
        tool: str | None,
        since: datetime | None,
        until: datetime | None,
        cursor: str | None,
        limit: int,
    ) -> tuple[list[site.RunSummary], str | None]:
        matching = (
            run
            for run in _summaries(cursor)
            if not (since and run.started and run.started < since)
            and not (until and run.started and run.started > until)
            and (tool is None or self._uses(run.run_id, tool))
        )
        found = list(islice(matching, limit + 1))
        return found[:limit], found[limit - 1].run_id if len(found) > limit else None

    def run(self, run_id: str) -> Run | None:
        # Looked for among the names, so that an id cannot be a path.
        known = any(path.stem == run_id for path in store.FOLDER.glob("*.jsonl"))
        return store.load(run_id) if known else None

    def _uses(self, run_id: str, tool: str) -> bool:
        try:
            return any(step.tool == tool for step in store.load(run_id).steps)
        except RetapeError:  # Its own page says what is wrong with it.
            return False


def _summaries(after: str | None) -> Iterator[site.RunSummary]:
    listing = store.listing()
    ids = [about["run_id"] for about in listing]
    if after and after not in ids:
        raise RetapeError("The list has changed since that link was made. Start from the newest.")
    for about in listing[ids.index(after) + 1 if after else 0 :]:
        label = f"{about['mode']} {about['cassette']}"
        counts = about["steps"], about["tokens"], about["exit_code"]
        yield site.RunSummary(about["run_id"], _started(about), *counts, label=label)


def _started(about: dict[str, Any]) -> datetime:
    trace = store.FOLDER / f"{about['run_id']}.jsonl"
    with suppress(OSError, ValueError), trace.open("rb") as file:
        if first := moment(trace_file.decode(file.readline()).ts):
            return first
    return datetime.fromtimestamp(about["saved_at"], UTC)


class Server(ThreadingHTTPServer):
    def __init__(self, port: int, settings: Settings) -> None:
        self.settings = settings
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise RetapeError(
                f"cannot listen on port {port}: {error.strerror}. Choose another with --port."
            ) from None

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own asks DNS for its name, which can hang.


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        if guard.is_loopback_host(self.headers["Host"]):
            path, _, query = self.path.partition("?")
            page = site.respond(
                unquote(path), dict(parse_qsl(query)), Folder(), self.server.settings
            )
        else:
            page = site.refusal(403, "These pages answer only at 127.0.0.1 or localhost.")
        self.send_response(page.status)
        for name, value in (page.headers | {"Content-Length": str(len(page.body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(page.body if self.command == "GET" else b"")

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: object) -> None:
        pass
