import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retape.cassettes.http import multipart
from retape.cassettes.model import Chunk, Request, Response
from tests.cassettes.http.test_canonical import key


def joined(parts, newline):
    boundary = f"=={uuid.uuid4().int % 10 ** (10 + uuid.uuid4().int % 20)}=="
    body = "".join(f"--{boundary}{newline}{part}{newline}" for part in parts)
    return f'multipart/mixed; boundary="{boundary}"', f"{body}--{boundary}--{newline}"


def batch(newline="\r\n", text="hello", path="/files/1", header="If-Match: 1", label="1"):
    """A change set, which holds a request, whose body is a multipart. All framing is random."""

    def message(*lines):
        return newline.join(lines)

    image = uuid.uuid4()
    kind, upload = joined(
        [
            message("Content-Type: text/html", "", f"<img src='cid:{image}'>", text),
            message(f"Content-ID: <{image}>", "", "pixels"),
        ],
        newline,
    )
    request = message(
        "Content-Type: application/http",
        f"Content-ID: <{uuid.uuid4()} + {label}>",
        "",
        f"POST {path} HTTP/1.1",
        f"Content-Type: {kind}",
        f"Content-Length: {len(upload)}",
        f"x-ms-client-request-id: {uuid.uuid4()}",
        header,
        "",
        upload,
    )
    kind, changes = joined([request], newline)
    kind, body = joined([message(f"Content-Type: {kind}", "", changes), request], newline)
    return key(body.encode(), headers={"Content-Type": kind})


@pytest.mark.parametrize("newline", ["\r\n", "\n"])
def test_the_boundaries_and_content_ids_of_a_batch_do_not_count(newline):
    assert batch(newline) == batch(newline)


@pytest.mark.parametrize(
    ("field", "one", "other"),
    [
        ("text", "hello", "hullo"),
        ("text", "\r\nDate: 1", "\r\nDate: 2"),
        ("text", "--x\r\nDate: 1", "--x\r\nDate: 2"),
        ("text", "boundary=a", "boundary=b"),
        ("path", f"/files/{uuid.UUID(int=1)}", f"/files/{uuid.UUID(int=2)}"),
        ("header", "If-Match: 1", "If-Match: 2"),
        ("label", "1", "2"),
    ],
)
def test_a_change_inside_a_batch_counts(field, one, other):
    assert batch(**{field: one}) != batch(**{field: other})


def test_an_answer_carries_the_content_ids_of_this_run():
    old, new = (f"Content-ID: <{uuid.uuid4()} + 1>\r\n".encode() for _ in range(2))
    headers = (("Content-Type", "multipart/mixed"),)
    answer = Response(200, "OK", headers, (Chunk(old[:20]), Chunk(old[20:])))
    requests = [Request("POST", "http://api.test/batch", headers, body) for body in (old, new)]
    assert multipart.with_content_ids(answer, *requests).body == new


PIECES = [b"--a", b"--b", b"--", b"\r\n", b"\n", b"Content-Type: multipart/x; boundary=b", b"\xff"]


@given(st.lists(st.sampled_from(PIECES)).map(b"".join))
def test_any_content_gives_at_least_one_part(content):
    assert multipart.parts("multipart/x; boundary=a", b"--a\r\n" + content + b"\r\n--a--")
