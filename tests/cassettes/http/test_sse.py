import pytest

from retape.cassettes.http import sse

EVENTS = [
    b': a comment\nevent:  tick \ndata: {"n":\ndata:1.0}\n\n',
    b"data:  caf\xc3\xa9 \xe2\x80\xa8 \xff\n\n",
    b"\nid: 3\n\n",
    b"data: cut",
]


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_stream_reads_alike_with_any_line_end(start, line_end):
    events = [event.replace(b"\n", line_end) for event in [start + EVENTS[0], *EVENTS[1:]]]
    body = b"".join(events)
    assert sse.named_payloads(body) == [
        {"event": "tick", "data": {"n": 1}},
        " café \u2028 \ufffd",
        "cut",
    ]
    assert sse.ends(body) == [len(b"".join(events[:count])) for count in range(1, 5)]
