"""A TLS server on loopback that answers a model request at once, in a process of its own."""

import base64
import json
import random
import socket
import ssl
import subprocess
import sys
import threading
from array import array
from contextlib import contextmanager, suppress
from functools import cache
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


def embeddings(batch, encoding):
    """100 vectors of 1,536 numbers, indented and with eight digits, as OpenAI writes them."""
    draw, items = random.Random(batch).gauss, []
    for index in range(100):
        vector = [float(f"{draw(0, 0.025):.8g}") for _ in range(1536)]
        if encoding == "base64":
            vector = base64.b64encode(array("f", vector)).decode()
        items.append({"object": "embedding", "index": index, "embedding": vector})
    usage = {"prompt_tokens": 1000, "total_tokens": 1000}
    body = {"object": "list", "data": items, "model": "m", "usage": usage}
    return json.dumps(body, indent=2).encode() + b"\n"


def chat_events(words):
    head = {"id": "chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG", "object": "chat.completion.chunk"}
    head |= {"created": 1741570283, "model": "m", "system_fingerprint": "fp_fc9f1d7035"}
    for delta in [{"role": "assistant", "content": ""}, *({"content": word} for word in words), {}]:
        finish = None if delta else "stop"
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        yield head | {"choices": [choice]}


def anthropic_events(words):
    message = {"id": "msg_014p7gG3wDgGV9EUtLvnow3U", "role": "assistant", "content": []}
    yield {"type": "message_start", "message": message | {"usage": {"input_tokens": 9}}}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for word in words:
        delta = {"type": "text_delta", "text": word}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
    yield {"type": "message_stop"}


def responses_events(words):
    response = {"id": "resp_67c9fdcecf488190bdd9a0409de3a1ec07b8b0ad4e5eb654", "output": []}
    item = {"id": "msg_67c9fdcf37fc8190ba82116e33fb28c507b8b0ad4e5eb654", "type": "message"}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    yield {"type": "response.created", "response": response | {"status": "in_progress"}}
    yield {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}}
    for number, word in enumerate(words, 2):
        yield {
            "type": "response.output_text.delta",
            "sequence_number": number,
            **place,
            "delta": word,
        }
    item |= {"content": [{"type": "output_text", "text": "".join(words)}]}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    response |= {"status": "completed", "output": [item]}
    yield {"type": "response.completed", "response": response}


STREAMS = {"chat": chat_events, "anthropic": anthropic_events, "responses": responses_events}


def stream(api):
    """An answer of 50,000 words, each in an event of its own."""
    words = [f" w{n * 7919 % 100003}" + ".\n" * (n % 20 == 0) for n in range(50_000)]
    for event in STREAMS[api](words):
        name = f"event: {event['type']}\n" if "type" in event else ""
        yield f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n".encode()
    if api == "chat":
        yield b"data: [DONE]\n\n"


@cache
def bulk(name):
    """A whole large response. It is built once, so that the server is instant from then on."""
    if name in STREAMS:
        head = b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
        body = b"".join(b"%x\r\n%s\r\n" % (len(event), event) for event in [*stream(name), b""])
    else:
        encoding, batch = name.split("-")
        body = embeddings(batch, encoding)
        head = b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
    return b"HTTP/1.1 200 OK\r\n" + head + body


def converse(connection, context):
    with suppress(OSError), context.wrap_socket(connection, server_side=True) as secure:
        reader = secure.makefile("rb")
        while line := reader.readline():
            size = 0
            while (field := reader.readline().lower()).strip():
                size = int(field[15:]) if field.startswith(b"content-length:") else size
            reader.read(size)
            if b"?bulk=" in line:
                secure.sendall(bulk(line.split()[1].partition(b"=")[2].decode()))
            elif b"/stream" in line:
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
