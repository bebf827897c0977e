"""A TLS server on loopback that answers a chat request at once, in a process of its own."""

import json
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))


@contextmanager
def instant_server(folder):
    """Gives its URL, and the variables that make a client trust it and nothing else."""
    from tests.support.origin import make_certificate

    certificate = make_certificate(folder)
    command = [sys.executable, __file__, str(certificate)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
            url = f"https://localhost:{int(server.stdout.readline())}"
            yield url, dict.fromkeys(names, str(certificate))
        finally:
            server.kill()


def answer(size):
    """About 500 bytes of text, which differs from turn to turn."""
    text = " ".join(f"w{(size * 31 + n * 7919) % 100003}" for n in range(70))
    message = {"role": "assistant", "content": text}
    usage = {"prompt_tokens": size // 4, "completion_tokens": 70, "total_tokens": size // 4 + 70}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return json.dumps({"id": f"c{size}", "choices": [choice], "usage": usage}).encode()


def converse(connection, context):
    with suppress(OSError), context.wrap_socket(connection, server_side=True) as secure:
        reader = secure.makefile("rb")
        while line := reader.readline():
            size = 0
            while (field := reader.readline().lower()).strip():
                size = int(field[15:]) if field.startswith(b"content-length:") else size
            reader.read(size)
            if b"/stream" in line:
                head = b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
                secure.sendall(b"HTTP/1.1 200 OK\r\n" + head + b"9\r\ndata: 1\n\n\r\n")
                secure.sendall(b"9\r\ndata: 2\n\n\r\n0\r\n\r\n")
            else:
                body = answer(size)
                head = b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
                secure.sendall(b"HTTP/1.1 200 OK\r\n" + head + body)


if __name__ == "__main__":
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[1], Path(sys.argv[1]).with_suffix(".key"))
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    while True:
        accepted, _ = listener.accept()
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=converse, args=(accepted, context), daemon=True).start()
