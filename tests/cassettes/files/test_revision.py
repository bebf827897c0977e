import os
from datetime import UTC, datetime

import attrs
import pytest

from retape.cassettes.errors import RetapeError
from retape.cassettes.files import reader, revision
from retape.cassettes.files.writer import Writer
from retape.cassettes.model import Chunk, Exchange, Header, Outcome, Request, Response
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact

HEADER = Header("run", datetime(2026, 1, 1, tzinfo=UTC))


def turn(number, answer=b"old"):
    messages = [{"role": "user", "content": f"{n} " * 400} for n in range(number)]
    request = Request("POST", "http://model.test/chat", (), {"messages": messages, "n": 1})
    return Exchange(request, Response(200, chunks=(Chunk(answer),)), order=number)


@pytest.fixture
def path(tmp_path):
    """Four turns, each based on the previous turn, in a JSON format that retape does not write."""
    path = tmp_path / "chat.jsonl"
    writer = Writer(path, HEADER, Redactor(Redact(), {}))
    for number in (1, 2, 3, 4):
        writer.add(turn(number))
    writer.finish(Outcome(0))
    assert path.read_text().count('"base"') == 3
    path.write_bytes(path.read_bytes().replace(b"}\n", b" }\n"))
    path.chmod(0o640)
    return path


def revised(path, exchanges, header=HEADER):
    """The count that `revise` returns, and the numbers of the new lines."""
    before = path.read_bytes().splitlines()
    count = revision.revise(path, exchanges, header, Outcome(0))
    assert list(reader.read(path).exchanges) == exchanges
    return count, [n for n, line in enumerate(path.read_bytes().splitlines()) if line not in before]


def test_a_cassette_that_would_not_change_is_not_touched(path):
    inode = path.stat().st_ino
    assert revised(path, [turn(n) for n in (1, 2, 3, 4)]) == (0, [])
    assert path.stat().st_ino == inode


def test_a_new_answer_changes_its_own_line_only(path):
    assert revised(path, [turn(1), turn(2, b"new"), turn(3), turn(4)]) == (1, [2])
    assert path.stat().st_mode & 0o777 == 0o640
    assert os.listdir(path.parent) == [path.name]


def test_a_line_whose_base_is_gone_is_written_anew_under_its_old_id(path):
    assert revised(path, [turn(1), turn(3), turn(4)]) == (2, [2])


def test_a_changed_request_takes_the_place_of_the_old_one(path):
    request = attrs.evolve(turn(4).request, body=turn(4).request.body | {"n": True})
    last = attrs.evolve(turn(4), request=request)
    assert revised(path, [turn(1), turn(2), turn(3), last]) == (1, [4])


def test_added_exchanges_get_ids_of_their_own_and_build_on_kept_lines(path):
    again = attrs.evolve(turn(1), order=1.5)
    exchanges = [turn(1), again, turn(2), turn(3), turn(4), turn(5)]
    header = attrs.evolve(HEADER, refreshed_at=HEADER.recorded_at)
    assert revised(path, exchanges, header) == (3, [0, 2, 6])
    lines = path.read_text().splitlines()[1:-1]
    assert len({line.split(",")[0] for line in lines}) == 6
    assert '"base"' in lines[-1]


def test_a_failed_write_leaves_the_cassette_and_nothing_else(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RetapeError, match="No space"):
        revision.revise(path, [turn(1)], HEADER, Outcome(0))
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def accepted(exchange):
    first, *rest = exchange.request.body["messages"]
    body = {"messages": [first | {"content": first["content"] + "please"}, *rest], "n": 1}
    return attrs.evolve(exchange, request=attrs.evolve(exchange.request, body=body), accepted=True)


def test_an_accepted_edit_changes_one_line_and_the_lines_built_on_it_inherit_the_mark(path):
    assert revised(path, [accepted(turn(n)) for n in (1, 2, 3, 4)]) == (1, [1])


def test_an_exchange_that_is_answered_again_loses_the_mark_of_its_base(path):
    marked = [accepted(turn(n)) for n in (1, 2, 3, 4)]
    revised(path, marked)
    marked[3] = attrs.evolve(marked[3], accepted=False, response=Response(200))
    assert revised(path, marked) == (1, [4])


def test_a_line_that_must_not_inherit_an_accepted_edit_is_written_again(path):
    assert revised(path, [accepted(turn(1)), turn(2), turn(3), turn(4)]) == (2, [1, 2])
