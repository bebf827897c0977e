"""The runs in .retape/runs, served on loopback."""

from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from urllib.parse import parse_qsl, unquote

from retape import config
from retape.cassettes.errors import RetapeError
from retape.pages import guard, site
from retape.pages.folder import Folder as Folder


class Server(ThreadingHTTPServer):
    def __init__(self, port: int) -> None:
        self.folder = Folder()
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
        page = self._page()
        self.send_response(page.status)
        for name, value in (page.headers | {"Content-Length": str(len(page.body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(page.body if self.command == "GET" else b"")

    def _page(self) -> site.Page:
        if not guard.is_loopback_host(self.headers["Host"]):
            return site.refusal(403, "These pages answer only at 127.0.0.1 or localhost.")
        try:
            settings = config.load()  # `retape learn` may have changed them since the last page.
        except RetapeError as error:
            return site.refusal(500, str(error))
        path, _, query = self.path.partition("?")
        return site.respond(unquote(path), dict(parse_qsl(query)), self.server.folder, settings)

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: object) -> None:
        pass
