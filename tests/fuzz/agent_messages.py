"""Targets for what an agent's process tells retape, and for the values that it is served."""

import dataclasses
import enum
import io
import json
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal
from uuid import UUID

import attrs

from retape.cassettes.diagnostics import Diagnostics
from retape.cassettes.files import reader
from retape.cassettes.files.writer import Writer
from retape.cassettes.model import Header, Outcome
from retape.cassettes.redaction.redactor import Redactor
from retape.proxy.shims.python._retape_shim.functions import exceptions, rebuilding
from retape.proxy.shims.python._retape_shim.functions.storing import NotStorable
from retape.proxy.shims.python._retape_shim.tools import values
from retape.replayer import shim_socket
from retape.replayer.findings import escapes
from retape.replayer.net.callers import Callers
from retape.replayer.server import served_tools
from retape.replayer.server.function_player import FunctionPlayer
from retape.replayer.shim_log import ShimLog
from retape.runner import agent_ending
from retape.runner.function_recorder import FunctionRecorder
from retape.suite.result import Result
from retape.testing import worker
from tests.fuzz import bodies, mutate, uses
from tests.fuzz.conversations import conversations
from tests.support import builders

_PRINTED = (
    b"\x1b]0;title\x07\x1b[1;32mok\x1b[0m 10%\r\x1b[K100%\r\nab\x08c\n\x1b[2A\x1b[1G\x1b[2K"
    b'\x1b(B{"took": "0.1s", "password": "hunter2hunter2"}\n\xc3\xa9 \n'
)


def _json(value):
    return json.dumps(value).encode()


def _damaged(random, data):
    for _ in range(random.randint(1, 3)):
        data = mutate.raw(random, data)[:200_000]
    return data


def _redactor():
    return Redactor(uses.SETTINGS.redact, {})


def make_screen(random):
    return _damaged(random, _PRINTED)


def use_screen(data, folder):
    def run(printed):
        output = agent_ending.output(printed, len(data) % 5 == 0, _redactor().text)
        outcome = Outcome(0, builders.NOON, output=output)
        return uses.traced(attrs.evolve(builders.cassette([]), outcome=outcome))

    uses.present(run(data), run(_PRINTED), folder, ("json", "xml"))


_EVENTS = [
    ("caller", "4000", "main/1"),
    ("generated", "5640bed16a1a1f4bd908198f"),
    ("clock", "7", "1", "0"),
    ("child", "python3"),
    ("bind", "8000"),
    ("connect", "db.test", "5432", "::ffff:127.0.0.1"),
    ("connect", "/run/db.sock", "", ""),
    ("ended", "7", "KeyError", b"<A at 0x7f12ab34> port=8400".hex()),
]


def make_log(random):
    return _damaged(random, "".join("\t".join(event) + "\n" for event in _EVENTS).encode())


def use_log(data, folder):
    with ShimLog() as log:
        Path(log.path).write_bytes(data)
    Callers(log).take(4000)
    redact = _redactor().text
    for escape in escapes.read(log, redact, lambda _: False):
        escape.finding().message.encode()
    ports, url = SimpleNamespace(root=7), "http://127.0.0.1:8400"
    endpoint = SimpleNamespace(hand_over=None, ports=ports, stdout=None, shim_log=log, url=url)
    agent_ending.noted(Outcome(1), endpoint, redact)
    recorded = bodies.sound_conversation(conversations()[0])
    outcome = Outcome(0, builders.NOON, generated=("ffffbed16a1a1f4bd908198f",))
    first, second = (exchange.request for exchange in recorded.exchanges)
    changed = builders.request(json.dumps(second.body).replace("Go.", "12:01").encode(), second.url)
    recorded = attrs.evolve(recorded, outcome=outcome)
    uses.play(recorded, [first, changed], shim_log=log, clock_is_set=True)


def make_call(random):
    """The shim writes each message's own fields. The agent chooses its values, and when it dies."""
    chosen = [{"id": 17, "at": ["2026-03-02", "1.50"]}, {"rows": [{"token": "abc123abc123"}]}]
    arguments, result = [*mutate.tree(random, chosen), None, None][:2]
    arguments = arguments if isinstance(arguments, dict) else {"id": arguments}
    call = {"kind": "function", "target": "shop:find", "caller": "main/find"}
    hook = {"names": ["find"], "id": None, "by_framework": False}
    ending = {random.choice(["result", "exception"]): result}
    data = uses.jsonl([call | hook | {"arguments": arguments}, ending])
    return data[: random.randrange(len(data))] if random.random() < 0.1 else data


def _dispatch(handler, data):
    connection = SimpleNamespace(makefile=lambda _: io.BytesIO(data), sendall=len, close=list)
    shim_socket.dispatch({"function": handler}, connection)


def use_call(data, folder):
    """One call is recorded as a function's, replayed, and then served as a tool's."""
    names, path, diagnostics = {"shop:find": "find"}, folder / "calls.jsonl", Diagnostics()
    writer = Writer(path, Header("run", builders.NOON), _redactor())
    _dispatch(FunctionRecorder(names, writer, diagnostics).handle, data)
    writer.finish(Outcome(0, builders.NOON), force=True)
    if b"\\ud800" not in data:  # The shim refuses such text itself.
        assert not diagnostics.first_error, diagnostics.first_error
        player = builders.playing(reader.read(path))
        _dispatch(
            FunctionPlayer(names, player).handle, data.partition(b"\n")[0] + b"\n" * (b"\n" in data)
        )
        assert [played.source for played in player.played] in ([], ["cassette"])
        uses.judged(player)

    recorded = bodies.sound_conversation(conversations()[0])
    player = builders.playing(recorded, tools="recorded")
    tools = served_tools.start(player, has_shim=True)
    tools._agents = SimpleNamespace(hook=lambda *_: {"find": "function"}, attend=None)
    first = recorded.exchanges[0].request
    player.answer(first.method, first.url, first.headers, _json(first.body))
    _dispatch(tools.handlers["tool call"], data)
    uses.judged(player)


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Tree:
    colour: Colour
    below: "list[Tree | date]"
    size: Literal[1, 2] = 1


_VALUES = [
    ([(1, b"\xff"), {2}, {3: Path("a")}, timedelta(1.5), Decimal(1), UUID(int=1)], Any),
    ({"at": datetime(2024, 1, 2, tzinfo=UTC)}, dict[str, datetime | None]),
    (Tree(Colour.RED, [Tree(Colour.RED, []), date(2024, 1, 2)]), Tree | None),
    ([(Decimal("1.50"), 0.5)], list[tuple[Decimal, float]]),
]


@cache
def _stored():
    error = FileNotFoundError(2, "No such file", "a.txt")
    error.when = date(2024, 1, 2)
    row = {"$type": "row", "value": {"id": 17, "at": {"$type": "float", "value": "inf"}}}
    return [*(rebuilding.store_checked(*pair) for pair in _VALUES), exceptions.store(error), row]


def make_value(random):
    spell = random.choice([_json, _json, lambda value: ascii(value).encode()])
    return mutate.encoded(random, random.choice(_stored()), spell)


def use_value(data, folder):
    """The data is a function's stored result or exception, and the text of a tool's result."""
    text, stored = data.decode(errors="replace"), None
    with suppress(ValueError, RecursionError):
        stored = json.loads(text)
    with suppress(NotStorable):
        assert isinstance(exceptions.rebuild(stored), Exception)
    for _, hint in _VALUES:
        with suppress(NotStorable):
            rebuilding.rebuild(stored, hint, "result")

        def tool():
            pass

        tool.__annotations__["return"] = hint
        values.returned(SimpleNamespace(failed=False, text=text, content=stored), tool)


def make_requests(random):
    """No seed opens a run, which would replace this process's folder and environment."""
    result = Result("test_a", "a.jsonl", "error", "no", warnings=("slow",)).to_json()
    results = [json.dumps(mutate.tree(random, result))]
    requests = [
        {"id": 1, "method": "placeholder", "arguments": {"name": "MY_API_KEY"}},
        {"id": 2, "method": "summary", "arguments": {"results": results, "colour": False}},
        {"id": 3, "method": "trace", "arguments": {"number": 1, "name": "steps", "arguments": []}},
    ]
    return mutate.encoded(random, requests, uses.jsonl)


def use_requests(data, folder):
    worker.serve(io.BytesIO(data), replies := io.BytesIO())
    for line in replies.getvalue().splitlines()[1:]:
        assert json.loads(line).keys() in ({"id", "value"}, {"id", "error"})
