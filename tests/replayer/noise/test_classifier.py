"""Noisy agents, each with a twin that makes one real change that resembles the noise."""

import json
import random
import string
import uuid
from datetime import timedelta
from email.utils import format_datetime
from urllib.parse import quote

import attrs
import pytest

from retape.cassettes.model import Header, Outcome
from retape.cassettes.settings import Rule, Settings
from retape.replayer.findings.checks import check
from retape.replayer.findings.comparison import diff
from retape.replayer.findings.judgement import judge
from retape.replayer.learning import reruns
from retape.replayer.report import report
from tests.support.builders import NOON, URL, cassette, playing, request, response, stream

ISSUED = ["0195a3c1-8e00-7aaa-8aaa-000000000001", "0195a3c1-8e00-7bbb-8bbb-000000000002"]
SLOTS = ["2031-05-01T09:00:00Z", "2031-05-01T14:30:00Z"]


class World:
    """An agent's clock and random values. With `twin`, the agent makes one real change."""

    def __init__(self, seed, now, twin=False):
        self.rng, self.twin = random.Random(seed), twin
        self.now = now + timedelta(seconds=self.rng.uniform(0, 60))
        self.clock = self.now - timedelta(days=twin)

    def uuid(self):
        return str(uuid.UUID(int=self.rng.getrandbits(128), version=4))

    def word(self, letters, size):
        return "".join(self.rng.choices(letters, k=size))

    def uuid7(self):
        text = f"{int(self.clock.timestamp() * 1000):012x}7{self.word('0123456789abcdef', 3)}8"
        return str(uuid.UUID(text + self.word("0123456789abcdef", 15)))


def chat(text):
    return [{"messages": [{"role": "user", "content": text}]}]


def retried(w):
    key = w.uuid()
    return [{"idempotency_key": key}, {"idempotency_key": w.uuid() if w.twin else key, "try": 2}]


def quoted(w):
    one, other = w.uuid(), w.uuid()
    return [{"request_id": one}, {"request_id": other}, {"job": other if w.twin else one}]


def two_files(w):
    one, other = (f"/tmp/tmp{w.word(string.ascii_lowercase + '_0', 8)}/a.txt" for _ in range(2))
    return [{"wrote": one}, {"wrote": other}, {"read": other if w.twin else one}]


PLAIN = {
    "iso time": lambda w: [{"at": w.clock.isoformat()}],
    "iso seconds": lambda w: chat(f"It is {w.clock:%Y-%m-%dT%H:%M:%SZ}. Go."),
    "today": lambda w: chat(f"Today is {w.clock:%Y-%m-%d}."),
    "today in words": lambda w: chat(f"Today is {w.clock:%A, %B %d, %Y}."),
    "ctime": lambda w: chat(f"Now: {w.clock.ctime()}"),
    "http date": lambda w: [{"date": format_datetime(w.clock, usegmt=True)}],
    "epoch": lambda w: [{"t": int(w.clock.timestamp())}],
    "epoch float": lambda w: [{"t": w.clock.timestamp()}],
    "epoch ms in text": lambda w: chat(f"[{int(w.clock.timestamp() * 1000)}] start"),
    "time uuid": lambda w: [{"run": w.uuid7()}],
    "fixed date": lambda w: chat(f"Today is {w.now:%Y-%m-%d}. Due 2031-05-0{1 + w.twin}."),
    "customer": lambda w: [{"request_id": w.uuid(), "customer_id": ISSUED[w.twin][::-1]}],
    "issued id": lambda w: [{}, {"traceId": w.uuid(), "request_id": ISSUED[w.twin]}],
    "id in text": lambda w: chat(json.dumps({"trace_id": w.uuid(), "order": 17 + w.twin})),
    "idempotency key": retried,
    "id quoted later": quoted,
}
LEARNED = {
    "uuid": lambda w: chat(f"Made draft {w.uuid()} for user {ISSUED[w.twin][::-1]}."),
    "hex id": lambda w: chat(f"job_{w.word('0123456789abcdef', 12)} is {'done' * w.twin}queued"),
    "token": lambda w: [{"nonce": w.word(string.ascii_letters + "0123-_", 22), "n": w.twin}],
    "duration": lambda w: chat(f"{3 + w.twin} rows in {w.rng.uniform(0, 20):.3f}s"),
    "duration field": lambda w: [{"elapsed_ms": w.rng.uniform(1, 999), "rows": 5 + w.twin}],
    "far deadline": lambda w: chat(f"By {w.now + timedelta(999)}, or 2031-05-0{1 + w.twin}."),
    "temporary path": lambda w: chat(f"/tmp/tmp{w.word(string.ascii_lowercase, 8)}/{w.twin}.txt"),
    "two paths": two_files,
}


def record(agent, seed):
    bodies = agent(World(seed, NOON))
    return cassette((request(b), response({"echo": b, "jobs": ISSUED})) for b in bodies)


def rerun(recorded, bodies, now, settings=None, **options):
    player = playing(recorded, settings, now, **options)
    answers = [player.answer("POST", URL, (), json.dumps(body).encode()) for body in bodies]
    judged = judge(player, Header("new", now), Outcome(0))
    return player, report(judged.findings, [judged.run], "fatal"), answers


def later(seed):
    return NOON + timedelta(days=[2, 40, 400][seed % 3], hours=seed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", [*PLAIN, *LEARNED])
def test_a_noisy_agent_passes_and_its_twin_fails(name, seed):
    agent, now = (PLAIN | LEARNED)[name], later(seed)
    recorded, settings = record(agent, seed), Settings()

    def run(draw, twin=False, **options):
        bodies = agent(World(f"{seed}-{draw}", now, twin))
        return bodies, *rerun(recorded, bodies, now, settings, **options)

    if name in LEARNED:
        failed = run(0)[2]
        assert not failed.passed and "retape learn" in failed.findings[0].fix
        lesson = reruns.learn(run(1, loose=True)[1], run(2, loose=True)[1])
        assert lesson.unexplained == []
        settings = Settings(rules=tuple(lesson.rules))
    else:
        assert not run(0, strict=True)[2].passed
    bodies, _, passed, answers = run(3)
    assert {f.pattern for f in passed.findings if f.state == "new"} == {"noise"}
    if name in PLAIN:
        assert json.loads(answers[-1].response.body)["echo"] == bodies[-1]
    assert not run(4, twin=True)[2].passed


@pytest.mark.parametrize(
    "agent",
    [
        lambda w: [{"n": w.rng.randrange(10**4)}],
        lambda w: chat(f"Pick {w.word(string.ascii_lowercase, 5)}."),
        lambda w: [{}, {"job": ISSUED[w.twin]}],
        lambda w: [{"day": f"2031-05-0{1 + w.twin}"}],
        lambda w: [{"slots": SLOTS}, {"book": SLOTS[w.twin]}],
    ],
)
def test_a_random_choice_is_reported_and_not_learned(agent):
    recorded = record(agent, 0)
    one, other = (
        rerun(recorded, agent(World(n + 1, NOON, bool(n))), NOON, loose=True)[0] for n in (0, 1)
    )
    lesson = reruns.learn(one, other)
    assert lesson.rules == [] and len(lesson.unexplained) == 1


@pytest.mark.parametrize(
    "spelling",
    [
        "%m/%d/%Y, %I:%M:%S %p",
        "%d/%m/%Y %H:%M",
        "%d.%m.%Y",
        "%Y%m%d",
        "%Y%m%d%H%M%S",
        "%Y-%m-%d_%H-%M-%S",
        "%Y-%m-%d %H:%M:%S",
        "%B %d, %Y at %I:%M pm",
        "%d-%b-%Y",
        "%d/%b/%Y:%H:%M:%S +0000",
        "at:%H:%M:%S",
        r"line\n%Y-%m-%d",
        '"%Y-%m-%d"',
    ],
)
@pytest.mark.parametrize("place", ["/{}", "?at={}"])
def test_a_clock_in_a_url_is_noise_in_any_usual_spelling_and_another_time_is_not(spelling, place):
    def url(at):
        return URL + place.format(quote(at.strftime(spelling), safe="/"))

    def passes(at):
        player = playing(cassette([(request(url=url(NOON)), response())]), now=now)
        player.answer("POST", url(at), (), b"")
        judged = judge(player, Header("new", now), Outcome(0))
        return report(judged.findings, [judged.run], "fatal").passed

    now = NOON + timedelta(days=140, hours=3, seconds=5)
    assert passes(now) and not passes(now - timedelta(days=1, hours=1))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"request_id": "abc123456"}, {"request_id": "undefined"}),
        ({"text": "Approve request id 100234"}, {"text": "Approve request id 100235"}),
        ({"text": "pull request id a1b2c3"}, {"text": "pull request id d4e5f6"}),
        ({"at": "2026-03-02T12:00:09.456Z"}, {"at": "2026-03-02T12:00:01.123Z"}),
    ],
)
def test_a_value_that_was_lost_named_or_quoted_is_not_noise(old, new):
    given = response({"at": "2026-03-02T12:00:01.123Z"})
    recorded = cassette([(request({}), given), (request(old), response())])
    assert not rerun(recorded, [{}, new], NOON)[1].passed


def test_a_time_in_an_output_that_is_not_the_present_drifts():
    old, new = (playing(cassette([(request(), response({"time": at}))])).baseline for at in SLOTS)
    assert [finding.pattern for finding in diff(old, new, Settings())] == ["drift"]


def test_what_differs_only_from_the_recording_is_never_learned():
    recorded = cassette([(request({"user": ISSUED[0]}), response())])
    one, other = (rerun(recorded, [{"user": ISSUED[1]}], NOON, loose=True)[0] for _ in range(2))
    assert reruns.learn(one, other) == reruns.LearnedRules([], [])


def test_a_bound_id_is_rewritten_in_a_stream_that_splits_it():
    old, new = "req-9f3c1a7e55", "req-04d2be"
    events = [f'data: {{"content": "{part}"}}\n\n'.encode() for part in (old[:6], old[6:], "!")]
    recorded = cassette([(request({"request_id": old}), stream(*events))])
    (answer,) = rerun(recorded, [{"request_id": new}], NOON)[2]
    assert "".join(json.loads(c.data[6:])["content"] for c in answer.response.chunks) == f"{new}!"


@pytest.mark.parametrize(
    ("scope", "passes"),
    [
        ({}, True),
        ({"host": "*.test"}, True),
        ({"host": "other"}, False),
        ({"tool": "GET *"}, False),
    ],
)
def test_a_rule_applies_only_in_its_scope(scope, passes):
    recorded = cassette([(request({"meta": {"a": [1]}, "b": 1}), response())])
    settings = Settings(rules=(Rule(path="$.meta", **scope),))
    assert rerun(recorded, [{"meta": {"a": [2, 3]}, "b": 1}], NOON, settings)[1].passed == passes
    assert not rerun(recorded, [{"meta": {"a": [1]}, "b": 2}], NOON, settings)[1].passed


@pytest.mark.parametrize("name", PLAIN)
def test_a_diff_of_live_runs_ignores_the_same_noise(name):
    def live(seed, now, twin=False):
        pairs = [
            (request(b), response({"jobs": ISSUED})) for b in PLAIN[name](World(seed, now, twin))
        ]
        made = cassette(pairs, str(seed))
        exchanges = tuple(attrs.evolve(e, started=now) for e in made.exchanges)
        return playing(attrs.evolve(made, exchanges=exchanges)).baseline

    def new_patterns(twin):
        found = diff(live(1, NOON), live(2, later(1), twin), Settings())
        return {finding.pattern for finding in found if finding.state == "new"}

    assert new_patterns(False) == {"noise"}
    assert new_patterns(True) & {"changed", "added"}


def test_a_diff_reads_a_local_time_in_the_zone_that_it_was_recorded_in():
    def run(minutes):
        at = f"{NOON + timedelta(minutes=minutes):%Y-%m-%d %H:%M}"
        made = cassette([(request({"at": at}), response())])
        header = attrs.evolve(made.header, utc_offset_minutes=minutes)
        return playing(attrs.evolve(made, header=header)).baseline

    assert [finding.pattern for finding in diff(run(330), run(-480), Settings())] == ["noise"]


def test_calls_that_differ_only_in_noise_count_as_a_repeat():
    bodies = [
        {"q": 1, "request_id": f"{n}a{n}f{n}c", "at": str(NOON + timedelta(seconds=n))}
        for n in (1, 2)
    ]
    run = playing(cassette((request(body), response()) for body in bodies)).baseline
    assert [finding.pattern for finding in check([run], Settings())] == ["repeat"]
