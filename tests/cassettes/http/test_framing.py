import base64
import io
import json
import random

import pytest
from botocore.eventstream import EventStreamBuffer
from botocore.httpchecksum import AwsChunkedWrapper, Crc32Checksum, Sha256Checksum

from retape.cassettes.http import event_stream, intake
from retape.cassettes.http.event_stream import Event
from retape.cassettes.model import Chunk, Request, Response
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact
from retape.replayer.matching import rewriting

SECRET = b"q7Rw2ZkP9xLm4Tb8VcN3hJ6d"
KIND = ((b":event-type", event_stream.STRING, b"chunk"), (b"n", 4, b"\0\0\0\1"))


def redactor():
    return Redactor(Redact(), {"MY_API_KEY": SECRET.decode()})


HIDDEN = redactor().data(SECRET)


def response(*parts, **fields):
    return Response(200, chunks=tuple(map(Chunk, parts)), **fields)


def delta(text):
    return b'{"delta":{"text":"%s"}}' % text


def blob(data):
    return b'{"bytes":"%s","p":"abcd"}' % base64.b64encode(data)


def stream(*payloads):
    return b"".join(event_stream.encode(Event(KIND, payload)) for payload in payloads)


def read_by_botocore(body):
    buffer = EventStreamBuffer()
    buffer.add_data(body)
    return [message.payload for message in buffer]


@pytest.mark.parametrize("wrap", [delta, blob, bytes, lambda text: blob(delta(text))])
def test_botocore_reads_a_stream_whose_secret_was_split_over_events_and_chunks(wrap):
    chance = random.Random(1)
    for cut in range(1, len(SECRET)):
        body = stream(wrap(b"is " + SECRET[:cut]), wrap(SECRET[cut:] + b" ok"))
        at = chance.randrange(1, len(body))
        redacted = redactor().response(response(body[:at], body[at:])).body
        assert read_by_botocore(redacted) == [wrap(b"is " + HIDDEN), wrap(b" ok")]


def test_botocore_reads_a_stream_whose_folder_was_translated():
    recorded = response(stream(blob(delta(b"see /old/app/a.py"))))
    body = rewriting.rewritten(recorded, (), [{"/old/app": ["/a/longer/one"]}]).body
    assert read_by_botocore(body) == [blob(delta(b"see /a/longer/one/a.py"))]


def test_a_secret_in_an_events_header_or_in_a_cut_off_event_is_hidden():
    first = event_stream.encode(Event(((b"why", event_stream.STRING, SECRET),), b""))
    body = redactor().response(response(first + stream(delta(SECRET))[:-2])).body
    assert SECRET not in body
    assert [event.header("why") for event, _ in event_stream.scan(body)] == [HIDDEN.decode()]


def test_events_are_listed_up_to_the_first_damaged_one():
    body = stream(blob(b'{"a":1}'), b'{"a":2}', b"{}")[:-1] + b"?"
    listed = [(e.header(":event-type"), json.loads(e.content)) for e, _ in event_stream.scan(body)]
    assert listed == [("chunk", {"a": 1}), ("chunk", {"a": 2})]


def frame(data, flags=0):
    return bytes([flags]) + len(data).to_bytes(4) + data


def field(data):
    return b"\n" + bytes([len(data)]) + data


@pytest.mark.parametrize("wrap", [delta, field, lambda text: b"\x10\x01" + field(field(text))])
def test_grpc_web_and_connect_frames_keep_their_lengths(wrap):
    def body(text):
        return frame(wrap(text)) + frame(b"grpc-message: %s\r\n" % text, 0x80)

    assert redactor().response(response(body(SECRET))).body == body(HIDDEN)


@pytest.mark.parametrize(("kind", "name"), [(Crc32Checksum, "crc32"), (Sha256Checksum, "sha256")])
def test_a_redacted_upload_is_what_botocore_sends_for_the_placeholder(kind, name):
    def upload(text):
        return AwsChunkedWrapper(io.BytesIO(b"is " + text), kind, f"x-amz-checksum-{name}").read()

    sent = Request("PUT", "https://s3.test/a", (), upload(SECRET))
    assert redactor().request(sent).body == upload(HIDDEN)


def test_a_checksum_is_dropped_only_when_the_body_changes():
    fields = dict.fromkeys(["headers", "trailers"], (("Content-MD5", "abc"),))
    recorded = response(b"a", **fields)
    assert intake.rewritten(recorded, [b"a"]) == recorded
    assert intake.rewritten(recorded, [b"b"]) == response(b"b")
