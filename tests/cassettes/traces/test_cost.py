import json
from datetime import UTC, datetime
from decimal import Decimal

import attrs
import pytest
from genai_prices import data_snapshot, types

from retape import startup
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.model import Cassette, Chunk, Exchange, Header, Outcome, Request, Response
from retape.cassettes.settings import Invariants, Settings
from retape.cassettes.traces import cost, trace_file
from retape.cassettes.traces.trace import trace
from retape.history import store
from retape.replayer.findings import checks, comparison

OPENAI = "https://api.openai.com/v1/chat/completions"
JSON = (("content-type", "application/json"),)
MAY, JULY = datetime(2025, 5, 1, tzinfo=UTC), datetime(2025, 7, 1, tzinfo=UTC)


def call(url, model, answer, at=JULY):
    body = {"model": model, "messages": [{"role": "user", "content": "hi"}]}
    response = Response(200, "OK", JSON, (Chunk(json.dumps(answer).encode()),))
    return Exchange(request=Request("POST", url, JSON, body), response=response, started=at)


def chat(model="gpt-4o", url=OPENAI, at=JULY, cached=0, tokens=1000):
    usage = {"prompt_tokens": tokens, "completion_tokens": 100}
    usage["prompt_tokens_details"] = {"cached_tokens": cached}
    answer = {"choices": [{"message": {"content": "hi"}}], "usage": usage if tokens else None}
    return call(url, model, answer, at)


def claude():
    usage = {"input_tokens": 1000, "output_tokens": 100, "cache_read_input_tokens": 2000}
    usage["cache_creation_input_tokens"] = 3000
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 1000}
    answer = {"content": [], "usage": usage}
    return call("https://api.anthropic.com/v1/messages", "claude-sonnet-4-5", answer)


def run(*exchanges, source=None):
    cassette = Cassette(Header(source or "r", JULY), exchanges, Outcome())
    return trace(
        cassette, Canonicalizer(Settings().match), Settings(), source and [source] * len(exchanges)
    )


def limit(usd):
    return Settings(invariants=Invariants(max_cost_usd=usd))


@pytest.mark.parametrize(
    ("exchange", "millionths"),
    [
        (chat(), 1000 * 2.5 + 100 * 10),
        (chat(cached=400), 600 * 2.5 + 400 * 1.25 + 100 * 10),
        (chat(url="http://127.0.0.1:9/v1/chat/completions"), 1000 * 2.5 + 100 * 10),
        (chat("o3", at=MAY), 1000 * 10 + 100 * 40),
        (chat("o3", at=JULY), 1000 * 2 + 100 * 8),
        (claude(), 1000 * 3 + 2000 * 0.3 + 2000 * 3.75 + 1000 * 6 + 100 * 15),
    ],
)
def test_a_call_is_priced_by_its_model_its_date_and_its_use_of_the_cache(exchange, millionths):
    [step] = cost.with_costs(run(exchange))
    assert step.usage["cost_usd"] == pytest.approx(millionths / 1e6)


@pytest.mark.parametrize(
    "exchange",
    [
        chat("unheard-of"),
        chat(url="https://api.groq.com/v1/chat/completions"),
        chat(cached=5000),
        chat(tokens=2**63),
    ],
)
def test_an_unknown_model_another_hosts_model_and_impossible_counts_have_no_price(exchange):
    both = run(exchange, chat())
    assert "cost_usd" not in cost.with_costs(both)[0].usage
    assert str(cost.total(both)) == "$0.003500 (1 call has no price)"


def test_a_stored_run_keeps_its_price_while_its_trace_has_only_the_released_fields(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    recorded = run(claude())
    store.save(recorded, "record", tmp_path / "c.jsonl")
    stored = store.load("r")
    assert cost.total(stored) == cost.total(recorded)
    assert stored.steps[0].usage == {"input": 6000, "output": 100, "cached": 2000, "reasoning": 0}
    shown = cost.with_costs(stored)
    assert trace_file.encode(map(cost.without_cost, shown)) == trace_file.encode(stored.steps)
    assert comparison.diff(stored, attrs.evolve(stored, steps=shown), Settings()) == []


@pytest.mark.parametrize("later_price", [0, 2, 5000, None])
def test_no_price_list_makes_an_unchanged_replay_fail(monkeypatch, later_price):
    def costing(usd):
        return types.ModelPrice(input_mtok=Decimal(usd))

    prices = [
        types.ConditionalPrice(prices=costing(50)),
        types.ConditionalPrice(
            types.StartDateConstraint(JULY.date()), prices=costing(later_price or 0)
        ),
    ]
    models = [types.ModelInfo("o3", types.ClauseEquals("o3"), prices=prices)]
    provider = types.Provider("openai", "OpenAI", "https://api", models=models)
    providers = [] if later_price is None else [provider]
    monkeypatch.setattr(startup.price_list, "_PRICES", data_snapshot.DataSnapshot(providers, False))
    recorded, replayed = run(chat("o3", at=MAY)), run(chat("o3", at=JULY), source="cassette")
    assert [f.state for f in comparison.diff(recorded, replayed, limit(0.01))] == ["known"]
    assert cost.total(replayed, recorded) == cost.total(recorded)


def test_a_list_that_the_agent_installs_is_not_used(monkeypatch):
    monkeypatch.setattr(data_snapshot, "_custom_snapshot", data_snapshot.DataSnapshot([], True))
    assert cost.total(run(chat())).usd == 0.0035


@pytest.mark.parametrize(
    ("exchange", "usd", "said"),
    [
        (chat(), 0.0035, None),
        (chat(), 0.003, "The run cost $0.003500; the limit is $0.003000."),
        (chat("unheard-of"), 9, "the call to unheard-of at step 1 has no price"),
        (chat(tokens=0), 9, "the answer at step 1 states no usage"),
        (call("https://h.test/ask", "m", {"said": "hi"}), 9, "max_cost_usd cannot be checked"),
    ],
)
def test_the_limit_fails_above_it_and_where_a_cost_is_unknown(exchange, usd, said):
    found = checks.check([run(exchange)], limit(usd))
    assert [(f.severity, said in f.message) for f in found] == [("fatal", True)] * bool(said)


def test_a_run_that_costs_more_than_a_baseline_over_the_limit_is_a_new_finding():
    found = comparison.diff(run(chat()), run(chat(tokens=2000)), limit(0.001))
    assert [f.state for f in found if f.pattern == "budget"] == ["new"]


@pytest.mark.parametrize("usd", [-1, float("nan")])
def test_a_limit_that_is_no_amount_is_refused(usd):
    with pytest.raises(ValueError, match="0 or more"):
        limit(usd)
