import pytest

from retape.cassettes import kinds
from retape.cassettes.formats import vcr_export
from retape.cassettes.http.pieces import Parser
from retape.cassettes.kinds import HTTP, kind_of, mcp, websocket
from retape.cassettes.kinds.base import ExchangeKind, StepFields
from retape.cassettes.model import Exchange, Failure, Message, Request, Response
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact, Settings
from retape.refresh.plan import Plan
from tests.support.builders import cassette, request, response
from tests.support.runs import traced

STDIO = "mcp+stdio://files/"
HANDSHAKE = Request("GET", "https://example.com/live?v=1", (("Upgrade", "websocket"),))


def rpc(method, url="https://example.com/mcp", **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return request(body, url, headers={"Mcp-Session-Id": "s"})


def result(**fields):
    return response({"jsonrpc": "2.0", "id": 1, "result": fields})


def conversation(*messages):
    return Exchange(HANDSHAKE, Response(101), messages=messages)


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (request({"a": 1}), ExchangeKind),
        (request({"jsonrpc": "2.0", "id": 1, "method": "eth_call"}), ExchangeKind),
        (HANDSHAKE, ExchangeKind),
        (Exchange(HANDSHAKE, Response(429)), ExchangeKind),
        (conversation(), websocket.WebSocket),
        (rpc("tools/list"), mcp.Mcp),
        (rpc("tools/list", STDIO), mcp.McpOverStdio),
        (request(b"not JSON", STDIO), mcp.StdioLine),
    ],
)
def test_an_exchange_belongs_to_the_first_kind_that_recognises_it(subject, expected):
    assert type(kind_of(subject)) is expected


def test_the_agent_requests_of_a_conversation_are_its_handshake_and_what_the_client_sent():
    exchange = conversation(
        Message("client", b'{"say": 1}'),
        Message("server", b"hello"),
        Message("client", b"1000 ", "close"),
    )
    assert kind_of(exchange).agent_requests(exchange, Parser()) == [
        HANDSHAKE,
        Request("GET", "https://example.com/live", (), {"say": 1}),
    ]
    assert HTTP.agent_requests(Exchange(HANDSHAKE), Parser()) == [HANDSHAKE]


def test_a_secret_that_a_server_splits_across_messages_is_redacted():
    exchange = conversation(
        Message("server", b'{"delta": "k7Qp2mXv"}'), Message("server", b'{"delta": "9Lr4Tz8w"}')
    )
    redacted = Redactor(Redact(), {"SHOP_API_KEY": "k7Qp2mXv9Lr4Tz8w"}).exchange(exchange)
    first, second = (message.data for message in redacted.messages)
    assert b"REDACTED" in first
    assert second == b'{"delta": ""}'


def test_a_cut_stream_cannot_be_renewed_unless_it_is_an_mcp_call():
    def obstacle(sent):
        exchange = Exchange(sent, result(), Failure("abandoned"))
        return kind_of(exchange).renewal_obstacle(exchange)

    assert obstacle(request()) == "a stream that was not recorded to its end"
    assert obstacle(rpc("subscriptions/listen")) == "a stream that was not recorded to its end"
    assert obstacle(HANDSHAKE) == "a WebSocket conversation"
    assert obstacle(rpc("tools/call", name="read")) is None


def test_an_mcp_call_that_needs_the_agent_cannot_be_sent_again():
    def obstacle(sent, answer):
        return kind_of(sent).sending_obstacle(Exchange(sent, answer))

    question = response({"jsonrpc": "2.0", "id": 7, "method": "elicitation/create"})
    assert obstacle(rpc("tools/call"), result()) is None
    assert "asks the agent" in obstacle(rpc("tools/call"), question)
    assert "stdio" in obstacle(rpc("tools/call", STDIO), result())


def test_an_mcp_session_goes_live_with_the_tools_that_it_names():
    call, listing = rpc("tools/call", name="read"), rpc("tools/list")
    kind = kind_of(call)
    assert (kind.tool_name(call), kind.supports_tools(call)) == ("read", False)
    assert (kind.tool_name(listing), kind.supports_tools(listing)) == (None, True)


def test_a_later_listing_gives_a_tool_its_effect_and_pings_and_repeats_are_not_steps():
    tools = [{"name": "erase", "annotations": {"readOnlyHint": False}}]
    listing = rpc("tools/list"), result(tools=tools)
    pairs = [(rpc("tools/call", name="erase"), result()), (rpc("ping"), result()), listing, listing]
    assert [(step.tool, step.effect) for step in traced(cassette(pairs), Settings()).steps] == [
        ("erase", "write"),
        ("tools/list example.com/mcp", "read"),
    ]


class Job(ExchangeKind):
    description = "a queued job"
    is_http = False

    def recognises(self, exchange):
        return exchange.request.url.startswith("job://")

    def step(self, exchange, call, output, missed):
        answer = self.output(exchange)
        status = "error" if "exception" in answer else "ok"
        return StepFields("resize", call.args, answer, status, api="job", is_tool=True)

    def renewal_obstacle(self, exchange):
        return self.description


def test_a_kind_added_to_the_list_is_traced_exported_and_refreshed_as_it_says(monkeypatch):
    monkeypatch.setattr(kinds, "KINDS", (Job(), *kinds.KINDS))
    recorded = cassette([(request({"width": 3}, "job://images/"), response({"exception": "Full"}))])
    [step] = traced(recorded, Settings()).steps
    assert (step.kind, step.tool, step.args, step.failed) == ("tool", "resize", {"width": 3}, True)
    assert vcr_export.unheld(recorded.exchanges[0]) == "a queued job"
    assert [call.obstacle for call in Plan(recorded, Settings(), ()).calls] == ["a queued job"]


@pytest.mark.parametrize(
    ("hints", "effect"),
    [
        ({"destructiveHint": True}, "write"),
        ({"destructiveHint": True, "readOnlyHint": True}, "read"),
        ({"destructiveHint": False}, "unknown"),
    ],
)
def test_a_destructive_tool_is_a_write_unless_it_is_read_only(hints, effect):
    listing = rpc("tools/list"), result(tools=[{"name": "tidy", "annotations": hints}])
    call = rpc("tools/call", name="tidy"), result(content=[])
    assert traced(cassette([listing, call])).steps[1].effect == effect
