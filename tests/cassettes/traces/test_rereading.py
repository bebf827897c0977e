import pytest

from retape.cassettes.http import sse
from retape.cassettes.traces import background, conversations, outputs, socket_calls
from retape.cassettes.traces.rereading import comparable, same_calls
from tests.cassettes.traces import test_socket_calls as sockets
from tests.support import responses
from tests.support.builders import cassette, request, response, stream
from tests.support.runs import compared, stored, traced

URL = "https://example.com/v1/chat/completions"


def chat(turns, last="Done.", result="sunny"):
    messages, pairs = [{"role": "user", "content": "Weather?"}], []
    for n in range(turns):
        function = {"name": "weather", "arguments": f'{{"day": {n}}}'}
        asked = {"role": "assistant", "tool_calls": [{"id": f"c{n}", "function": function}]}
        body = {"model": "m", "messages": messages}
        pairs.append((request(body, URL), response({"choices": [{"message": asked}]})))
        messages = [*messages, asked, {"role": "tool", "tool_call_id": f"c{n}", "content": result}]
    answer = {"choices": [{"message": {"role": "assistant", "content": last}}]}
    return cassette(
        [*pairs, (request({"model": "m", "messages": messages}, URL), response(answer))]
    )


def unread(recorded, large=outputs.LARGE):
    """The stored run of a release that has no dialect for the API, and reads no event names."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conversations, "DIALECTS", ())
        patch.setattr(sse, "with_names", lambda output, _: output)
        patch.setattr(outputs, "LARGE", large)
        run = stored(traced(recorded))
    assert {step.kind for step in run.steps} == {"http"}
    return run


@pytest.mark.parametrize("turns", [0, 2, 12])
def test_http_steps_that_are_now_model_calls_equal_them_in_both_directions(turns):
    old, new = unread(chat(turns)), traced(chat(turns))
    assert compared(old, new)
    for other in (new, stored(new)):
        assert compared(*comparable(old, other)) == compared(*comparable(other, old)) == []
        assert same_calls(old, other)
    read = [(s.kind, s.tool, s.args, s.output, s.parents) for s in comparable(old, new)[0].steps]
    assert read == [(s.kind, s.tool, s.args, s.output, s.parents) for s in new.steps]


@pytest.mark.parametrize(
    ("change", "tool"), [({"last": "No."}, "m"), ({"result": "wet"}, "weather")]
)
def test_a_real_change_is_still_found(change, tool):
    old, new = unread(chat(1)), traced(chat(1, **change))
    assert [(f.pattern, f.tool) for f in compared(*comparable(old, new))] == [("drift", tool)]
    assert not same_calls(old, new)


def test_an_answer_that_was_stored_as_a_summary_raises_no_finding():
    old = unread(chat(2), large=50)
    assert "bytes" in old.steps[0].output
    assert compared(*comparable(old, traced(chat(2)))) == []


def test_two_runs_of_one_release_are_left_alone():
    for run in (unread(chat(1)), stored(traced(chat(1)))):
        assert all(each is run for each in comparable(run, run))


def events(*parts):
    return cassette([(request(b"", "https://example.com/job", "GET"), stream(*parts))])


def test_a_changed_event_name_is_drift_and_a_run_stored_without_names_is_not():
    done, failed = (events(b'event: %s\ndata: {"id": 7}\n\n' % n) for n in (b"done", b"failed"))
    assert traced(done).steps[0].output == [{"event": "done", "data": {"id": 7}}]
    assert [f.pattern for f in compared(traced(done), traced(failed))] == ["drift"]
    assert compared(*comparable(unread(done), traced(done))) == []


def test_an_event_whose_data_gives_its_name_keeps_its_output():
    recorded = events(b'event: a\r\ndata: {"type": "a"}\r\n\r\n', b"event: message\ndata: hi\n\n")
    assert traced(recorded).steps[0].output == [{"type": "a"}, "hi"]


def assert_read_alike(make, monkeypatch, *unknown):
    new = make()
    monkeypatch.setattr(*unknown)
    old = stored(make())
    assert compared(old, new)
    assert compared(*comparable(old, new)) == compared(*comparable(stored(new), old)) == []
    assert same_calls(old, new)
    assert [len(run.steps) for run in comparable(stored(new), new)] == [len(new.steps)] * 2


def test_a_websocket_that_was_stored_as_one_step_equals_its_model_calls(monkeypatch):
    first = sockets.create("a"), responses.event("completed", responses.CALL)
    second = sockets.create("b"), responses.event("completed", responses.TEXT)
    unknown = socket_calls, "nodes", lambda *_: ()
    assert_read_alike(lambda: sockets.traced(*first, *second), monkeypatch, *unknown)


def test_a_background_call_that_was_stored_without_its_answer_equals_the_joined_one(monkeypatch):
    url, done = "https://example.com/v1/responses", responses.response(responses.CALL)
    start = request({"model": "m", "input": "hi", "background": True}, url)
    poll = request(b"", f"{url}/{done['id']}", "GET")
    pairs = [(start, response(responses.response(status="queued"))), (poll, response(done))]
    unknown = background, "join", lambda _: {}
    assert_read_alike(lambda: traced(cassette(pairs)), monkeypatch, *unknown)
