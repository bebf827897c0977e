"""Targets for what requests and responses hold: conversations, frames, and a tool's text."""

import base64
import json
import tomllib
from functools import cache
from pathlib import Path
from random import Random

import attrs

from retape.cassettes.http import event_stream, framing, multipart, sse
from retape.cassettes.model import Exchange, Message
from retape.replayer.noise import built_in_rules
from tests.fuzz import mutate, uses
from tests.fuzz.conversations import CHAT, RESULT, conversations
from tests.support import builders

SECRET = b"q7Rw2ZkP9xLm4Tb8VcN3hJ6d"
ENVIRON = {"MY_API_KEY": SECRET.decode()}


def _json(value):
    return json.dumps(value).encode()


def _aws_event(name, payload):
    header = (b":event-type", event_stream.STRING, name.encode(errors="replace")[:200])
    return event_stream.encode(event_stream.Event((header,), _json(payload)))


def _converse_event(event):
    pairs = event.items() if isinstance(event, dict) else [("", event)]
    return b"".join(_aws_event(*pair) for pair in pairs)


def _chunk_event(event):
    return _aws_event("chunk", {"bytes": base64.b64encode(_json(event)).decode(), "p": "abc"})


# The media type of each framing, and how it writes one event.
_STREAMS = {
    "sse": (sse.MEDIA_TYPE, lambda event: b"data: %s\n\n" % _json(event)),
    "ndjson": ("application/x-ndjson", lambda event: _json(event) + b"\n"),
    "websocket": ("", lambda event: _json(event) + b"\n"),
    "aws": (event_stream.MEDIA_TYPE, _converse_event),
    "aws-chunks": (event_stream.MEDIA_TYPE, _chunk_event),
}


def _stream_of(seed):
    return _STREAMS.get(seed.framing) if isinstance(seed.answer, list) else None


def _answer_bytes(seed, answer):
    stream = _stream_of(seed)
    return b"".join(map(stream[1], answer)) if stream else _json(answer)


def _exchanges(seed, request, answer):
    """Two turns with one answer. Only the second has `request`."""
    first = {k: v[:2] if isinstance(v, list) else v for k, v in seed.request.items()}
    url, sent = f"https://api.test{seed.path}", [_json(first), request]
    if seed.framing == "websocket":
        heard = [Message("server", line) for line in answer.splitlines()]
        messages = tuple(m for body in sent for m in (Message("client", body), *heard))
        opening = builders.request(url=url, method="GET", headers={"Upgrade": "websocket"})
        return [Exchange(opening, builders.response(status=101), messages=messages)]
    stream = _stream_of(seed)
    response = builders.response(answer, headers={"content-type": stream[0]} if stream else None)
    return builders.exchanges([(builders.request(body, url), response) for body in sent])


def sound_conversation(seed):
    exchanges = _exchanges(seed, _json(seed.request), _answer_bytes(seed, seed.answer))
    return attrs.evolve(builders.cassette([]), exchanges=tuple(exchanges))


def make_conversation(random):
    number, seed = random.choice(list(enumerate(conversations())))
    request, answer = _json(seed.request), _answer_bytes(seed, seed.answer)
    if random.random() < 0.5:
        request = mutate.encoded(random, seed.request, _json).replace(b"\n", b" ")
    else:
        answer = mutate.encoded(random, seed.answer, lambda value: _answer_bytes(seed, value))
    return b"%d\n%s\n%s" % (number, request, answer)


def use_conversation(data, folder):
    """The lines are the number of the seed, the second request, and then the answer."""
    number, request, answer = data.split(b"\n", 2)
    seed = conversations()[int(number)]
    sound, damaged = sound_conversation(seed), _exchanges(seed, request, answer)
    recorded = uses.written(folder, damaged)
    uses.present(uses.traced(recorded), uses.traced(sound), folder)
    if seed.framing != "websocket":
        uses.play(recorded, [e.request for e in sound.exchanges], tools="unchecked")
        uses.play(sound, [e.request for e in damaged], loose=True)


def _envelope(data, flags=0):
    return bytes([flags]) + len(data).to_bytes(4) + data


def _field(data):
    return b"\n" + bytes([len(data)]) + data


_ID = b"6f1c2a9e-52b1-4c0e-9d55-0a7b3c1e8f42"
_FORM = b'--b\r\nContent-Disposition: form-data; name="password"\r\n\r\n%s\r\n--b--\r\n' % SECRET
_BATCH = (
    b"--a\r\nContent-Type: application/http\r\nContent-ID: <%s + 1>\r\n\r\n"
    b"POST /files?src=cid:%s HTTP/1.1\r\nContent-Type: multipart/form-data; boundary=b\r\n"
    b"Date: today\r\n\r\n%s\r\n--a--\r\n" % (_ID, _ID, _FORM)
)
_CHUNKS = b"18;chunk-signature=ab\r\n%s\r\n0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n" % SECRET
# A media type, a content, and how to frame the content.
_FRAMED = [
    ("multipart/form-data; boundary=b", _FORM, bytes),
    ('multipart/mixed; boundary="a"', _BATCH, bytes),
    ("multipart/mixed; boundary=a", _BATCH.replace(b"\r", b""), bytes),
    ("application/octet-stream", _CHUNKS, bytes),
    ("application/grpc-web", b"\x10\x01" + _field(_field(SECRET)), _envelope),
    ("application/connect+json", b'{"a": "%s"}' % SECRET, lambda data: _envelope(data, 2)),
    (
        event_stream.MEDIA_TYPE,
        b'{"bytes":"%s"}' % base64.b64encode(b'{"text": "%s"}' % SECRET),
        lambda data: event_stream.encode(event_stream.Event(((b"n", 7, SECRET),), data)) * 2,
    ),
]


def make_framed(random):
    kind, content, frame = random.choice(_FRAMED)
    # Damage inside a frame leaves its length and checksum right, and so gets further.
    for _ in range(random.randint(0, 3)):
        content = mutate.raw(random, content)[:200_000]
    body = mutate.raw(random, frame(content)) if random.random() < 0.3 else frame(content)
    return kind.encode() + b"\n" + body


def use_framed(data, folder):
    """The first line is the media type. The body is both sent and received."""
    kind, _, body = data.partition(b"\n")
    assert b"".join(framing.rewrite([body[:9], body[9:]], list)) == body
    headers = {"Content-Type": kind.decode()}
    pair = builders.request(body, headers=headers), builders.response(body, headers=headers)
    recorded = uses.written(folder, builders.exchanges([pair]), ENVIRON)
    other = builders.request(body.replace(_ID, _ID[::-1].upper()), headers=headers)
    multipart.with_content_ids(pair[1], pair[0], other)
    uses.present(uses.traced(recorded), uses.traced(builders.cassette([(other, pair[1])])), folder)
    uses.play(recorded, [other])


@cache
def _texts():
    """Pairs of texts that differ by noise, or that hold secrets."""
    files = sorted(Path(built_in_rules.FOLDER).glob("*.toml"))
    rules = [rule for file in files for rule in tomllib.loads(file.read_text("utf-8"))["rules"]]
    samples = [(r["sample"]["recorded"], r["sample"]["matches"]) for r in rules if "path" not in r]
    others = [
        "Now: 2026-03-02T12:00:01.5+01:00, Mon, 02 Mar 2026 12:00:01 GMT, 1772452801, 1:00 PM",
        f"see /old/shop/a.py, /tmp/tmpab1_cd3e/b and {_ID.decode()} in 1.2s",
        "export DB_PASSWORD='hunter2hunter1'\npostgres://u:pass1word@db.test/a?token=abc1def2",
        "-----BEGIN PRIVATE KEY-----\nMIIB1abc\n-----END PRIVATE KEY-----\nBearer eyJa1.eyJb.c",
        "<password>hunter1</password>\n- name: API_KEY\n  value: abc1\ncurl -u me:pw1 --token x",
        json.dumps({"out": json.dumps({"api_key": "abc1abc1abc1", "n": 0.1}), "at": "12:00:01"}),
    ]
    return samples + [(text, text.replace("1", "2")) for text in others] * 6


def make_text(random):
    texts = [text.encode() for text in random.choice(_texts())]
    for _ in range(random.randint(1, 2)):
        shared = random.random()  # The same damage to both leaves them alike.
        seeds = [shared, shared if random.random() < 0.7 else random.random()]
        texts = [
            mutate.raw(Random(seed), text)[:100_000]
            for seed, text in zip(seeds, texts, strict=True)
        ]
    return _json([text.decode(errors="replace") for text in texts])


def use_text(data, folder):
    """A tool's result in a recording, and in its replay."""
    seed = conversations()[0]
    old, new = (
        _exchanges(
            seed,
            _json(CHAT | {"messages": [*CHAT["messages"][:-1], RESULT | {"content": text}]}),
            _json(seed.answer),
        )
        for text in json.loads(data)
    )
    uses.play(uses.written(folder, old), [e.request for e in new], folders={"cwd": "/new/shop"})
