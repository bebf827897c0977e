"""An edit that every turn repeats is worked out once, and that changes no match and no finding.

`RETAPE_SEEDS=2000 pytest` runs more seeds.
"""

import json
import os
import random
import uuid
from collections import Counter
from datetime import timedelta
from itertools import chain, starmap

import pytest

from retape.cassettes.http.pieces import Parser
from retape.cassettes.model import Header, Outcome
from retape.cassettes.settings import Rule, Settings
from retape.replayer.findings.judgement import judge
from retape.replayer.matching import nearest
from retape.replayer.matching.matcher import Matcher
from retape.replayer.noise import shapes
from retape.replayer.noise.classifier import NoiseClassifier
from retape.replayer.noise.repeated_noise import RepeatedNoise
from retape.replayer.noise.substitutions import place_and_kinds
from tests.support.builders import NOON, cassette, playing, request, response

SEEDS = range(int(os.environ.get("RETAPE_SEEDS", "20")))
URL = "https://api.test/v1/chat/completions"
LATER = NOON + timedelta(days=3)
EDITS = ("prompt", "description", "new tool", "task", "early result", "every result", "setting")
RESULT_NOISE = ("result id", "duration", "early id")
NOISE = ("start time", "clock", "run id", "result clock", *RESULT_NOISE)
RULES = (
    Rule(path="$.seed"),
    Rule(path="$.messages[-3:].content"),
    Rule(path="$.messages", unordered=True),
    Rule(pattern=r"is (open|paid)"),
)
WORDS = ("open", "paid", "late", "order", "ledger", "parcel", "check", "list")


def conversation(name, turns, traits, now, prompt="Answer briefly.", task="Audit the year."):
    """The requests of an agent with these edits and this noise, each with its answer."""
    ids = random.Random(f"{name} {now}")

    def fresh_id():
        return uuid.UUID(int=ids.getrandbits(128), version=4)

    prompt += " Use French." if "prompt" in traits else " Use English."
    prompt += f"\nStarted at {now:%FT%T}Z." * ("start time" in traits)
    prompt += f"\nrequest_id: {fresh_id()}" * ("run id" in traits)
    description = "Reads any order." if "description" in traits else "Reads one order."
    names = ["refund"] * ("new tool" in traits) + ["order"]
    tools = [
        {"type": "function", "function": {"name": tool, "description": description}}
        for tool in names
    ]
    history = [{"role": "user", "content": task + " Be quick." * ("task" in traits)}]
    for turn in range(turns):
        clock = f"It is {now + timedelta(seconds=turn):%FT%T}Z.\n" * ("clock" in traits)
        messages = [{"role": "system", "content": clock + prompt}, *history]
        body = {"model": "m", "seed": int("setting" in traits), "tools": tools}
        function = {"name": "order", "arguments": json.dumps({"number": turn})}
        call = {"id": f"call_{name}_{turn}", "type": "function", "function": function}
        answer = {"role": "assistant", "content": None, "tool_calls": [call]}
        yield body | {"messages": messages}, {"choices": [{"message": answer}]}
        is_edited = "every result" in traits or (turn == 1 and "early result" in traits)
        result = f"Order {turn} is {'open' if is_edited else 'paid'}."
        result += f" trace_id: {fresh_id()}" * ("result id" in traits)
        result += f" request_id: {fresh_id()}" * (turn < 2 and "early id" in traits)
        result += f"\n3 passed in {ids.uniform(1, 9):.2f}s" * ("duration" in traits)
        result += f"\nAt {now + timedelta(seconds=turn):%FT%T}Z." * ("result clock" in traits)
        history += [answer, {"role": "tool", "tool_call_id": call["id"], "content": result}]


def replay(recorded, sent, rules=()):
    """Which recording answered each request, and the findings."""
    parser = Parser()
    pairs = [(request(body, URL, parser=parser), response(answer)) for body, answer in recorded]
    player = playing(cassette(pairs), Settings(rules=tuple(rules)), LATER, loose=True)
    for body, _ in sent:
        player.answer("POST", URL, (), json.dumps(body).encode())
    assert not any(played.refusal for played in player.played)
    hits, excused = [], set()
    for played in player.played:
        # A hit may leave out substitutions that an earlier one had, but never a clock reading.
        hit, served = played.hit, played.exchange.response.body
        noise = hit.noise if hit else {}
        swaps = list(chain.from_iterable(noise.values()))
        clocks = [swap for swap in swaps if swap.kind == "clock"]
        places = set(starmap(place_and_kinds, noise.items()))
        excused = excused | set(swaps)
        hits.append(hit and (hit.recording.index, hit.changes, places, clocks, excused, served))
    findings = judge(player, Header("replay", LATER), Outcome(0, LATER)).findings

    def facts(f):
        cause = f.caused_by and findings.index(f.caused_by)
        return f.pattern, f.severity, f.state, f.detail, f.changes, f.steps, cause

    return hits, list(map(facts, findings))


def random_runs(rng):
    """Conversations that are much alike, interleaved in one order and then in another."""

    def text():
        return " ".join(rng.sample(WORDS, rng.randint(1, 3)))

    def interleaved(conversations):
        waiting = [list(turns) for turns in conversations]
        while waiting := [turns for turns in waiting if turns]:
            yield rng.choice(waiting).pop(0)

    noise, edits = rng.sample(NOISE, rng.randint(0, 2)), rng.sample(EDITS, rng.randint(1, 3))
    prompts, old, new = [text(), text()], [], []
    for name in range(rng.randint(1, 4)):
        turns, texts = rng.randint(1, 8), (rng.choice(prompts), text())
        # Some recordings have an edit already, and so are rivals of the others.
        had = rng.sample(edits, rng.random() < 0.2)
        has = edits if rng.random() < 0.8 else had
        old.append(conversation(name, turns, [*noise, *had], NOON, *texts))
        turns += rng.choice((-1, 0, 0, 0, 1))
        new.append(conversation(name, turns, [*noise, *has], LATER, *texts))
    rules = [rule for rule in RULES if rng.random() < 0.15]
    return list(interleaved(old)), list(interleaved(new)), rules


@pytest.mark.parametrize("seed", SEEDS)
def test_a_replay_equals_one_that_searches_and_explains_anew_in_every_turn(seed, monkeypatch):
    runs = random_runs(random.Random(seed))
    quick = replay(*runs)
    monkeypatch.setattr(Matcher, "_match_edited", lambda *_: None)
    monkeypatch.setattr(NoiseClassifier, "_explain_once", NoiseClassifier._explain)
    monkeypatch.setattr(RepeatedNoise, "remember", lambda *_: None)
    assert quick == replay(*runs)


def test_noise_beside_an_edit_counts_each_step_once():
    old = conversation("a", 5, ["clock"], NOON)
    _, findings = replay(old, conversation("a", 5, ["clock", "prompt"], LATER))
    assert [detail.step_count for pattern, _, _, detail, *_ in findings if pattern == "noise"] == [
        5
    ]


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of the functions that compare requests and texts."""
    counts = Counter()

    def count(owner, name):
        function = getattr(owner, name)

        def counted(*args, **options):
            counts[name] += 1
            return function(*args, **options)

        monkeypatch.setattr(owner, name, counted)

    count(Matcher, "compare")
    count(NoiseClassifier, "_walk")
    count(NoiseClassifier, "_explain_once")
    count(nearest, "likeness")
    count(shapes, "varying")
    return counts


@pytest.mark.parametrize("noise", ["", "start time", "clock", "run id", *RESULT_NOISE])
@pytest.mark.parametrize("edit", ["prompt", "description", "new tool", "task", "early result"])
def test_twice_the_turns_take_about_twice_the_comparisons(edit, noise, calls):
    def work(turns):
        calls.clear()
        old = conversation("a", turns, [noise], NOON)
        hits, _ = replay(old, conversation("a", turns, [noise, edit], LATER))
        assert [hit[0] for hit in hits] == list(range(turns))
        return calls.copy()

    short, long = work(8), work(16)
    assert all(long[name] <= 2.4 * short[name] + 2 for name in long), (short, long)


def test_a_late_answer_gets_the_clock_reading_of_an_early_result():
    old = list(conversation("a", 8, ["result clock"], NOON))
    old[-1][1]["choices"][0]["message"]["content"] = f"Read at {NOON:%FT%H:%M}:02Z."
    hits, _ = replay(old, conversation("a", 8, ["result clock", "prompt"], LATER))
    assert f"Read at {LATER:%FT%H:%M}:02Z.".encode() in hits[-1][-1]


def test_separate_calls_with_one_edited_prompt_are_each_compared_once(calls):
    def run(traits):
        return [next(conversation(n, 1, traits, NOON, task=f"Audit {n}.")) for n in range(40)]

    hits, _ = replay(run([]), run(["prompt"])[::-1])
    assert [hit[0] for hit in hits] == list(reversed(range(40)))
    assert calls["compare"] == 41 + 39  # Only the first is compared with every recording.
