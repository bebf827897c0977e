"""What the support agent needs, on loopback: a scripted model, a shop's API, and a mail server that
counts its connections and delivers nothing. It also writes customers.db in the current folder."""

import json
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer

from scripted_model import complete

CUSTOMERS = [("ada@example.com", "Ada", 1017, True), ("bo@example.com", "Bo", 1018, False)]
ORDERS = {
    "/orders/1017": {"number": 1017, "state": "shipped"},
    "/orders/1018": {"number": 1018, "state": "packed"},
}


def write_database(folder):
    with closing(sqlite3.connect(folder / "customers.db")) as database, database:
        database.execute("DROP TABLE IF EXISTS customers")
        database.execute("CREATE TABLE customers (email, name, last_order, newsletter)")
        database.executemany("INSERT INTO customers VALUES (?, ?, ?, ?)", CUSTOMERS)


class ShopAndModel(BaseHTTPRequestHandler):
    def do_GET(self):
        order = ORDERS.get(self.path)
        self.answer(200 if order else 404, order or {"error": "no such order"})

    def do_POST(self):
        try:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer(200, complete(request))
        except (LookupError, TypeError, ValueError) as error:
            self.answer(400, {"error": f"the script cannot follow this request: {error!r}"})

    def answer(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class MailSession(StreamRequestHandler):
    def handle(self):
        self.server.connections += 1
        if __name__ == "__main__":
            print(f"Mail connection {self.server.connections}", flush=True)
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            command = line.strip().upper()
            if command == b"QUIT":
                self.wfile.write(b"221 bye\r\n")
                return
            if command == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                while self.rfile.readline() not in (b".\r\n", b""):
                    pass
            self.wfile.write(b"250 ok\r\n")


class MailServer(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    connections = 0


@contextmanager
def serving(shop_port=0, mail_port=0):
    """Gives the variables that point an agent at the servers, and the mail server."""
    with (
        ThreadingHTTPServer(("127.0.0.1", shop_port), ShopAndModel) as shop,
        MailServer(("127.0.0.1", mail_port), MailSession) as mail,
    ):
        for server in shop, mail:
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        url = f"http://127.0.0.1:{shop.server_port}"
        try:
            yield {"SHOP_URL": url, "MAIL_PORT": str(mail.server_address[1])}, mail
        finally:
            shop.shutdown()
            mail.shutdown()


if __name__ == "__main__":
    write_database(Path())
    try:
        with serving(8766, 8025) as (variables, _), suppress(KeyboardInterrupt):
            print(f"Model and shop at {variables['SHOP_URL']}, mail on port 8025", flush=True)
            threading.Event().wait()
    except OSError as error:
        sys.exit(f"Cannot listen on ports 8766 and 8025: {error.strerror}.")
