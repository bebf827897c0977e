"""One random change to a recorded run never passes a replay, and harmless changes always do.

`RETAPE_SEEDS=2000 pytest -s` runs more seeds, and prints the figures.
"""

import copy
import json
import os
import random
from collections import Counter
from urllib.parse import urlencode

import attrs
import pytest

from retape.cassettes import jsons
from retape.cassettes.diagnostics import Diagnostics
from retape.cassettes.model import FEATURES, Header, Outcome
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Settings
from retape.replayer.findings.judgement import judge
from retape.replayer.report import report
from retape.replayer.server.player import Player
from tests.support.builders import NOON, exchanges, request, response, written
from tests.support.ids import BASE62, SPELLINGS, drawn

SEEDS = range(int(os.environ.get("RETAPE_SEEDS", "20")))
USERS = ("ann", "bob")
COUNTING = {
    "Stripe-Account": ("acct_1Hh1", "acct_9Zk4"),
    "X-Tenant-Id": ("acme", "globex"),
    "OpenAI-Organization": ("org-red", "org-blue"),
    "X-Workspace": ("41", "42"),
    "anthropic-version": ("2023-06-01", "2024-01-01"),
    "X-GitHub-Api-Version": ("2022-11-28", "2026-03-10"),
}
# Eight characters of base 36 sometimes read as a word, which test_generated_ids.py measures.
ID_SPELLINGS = sorted(SPELLINGS.keys() - {"short base36"})
secret = drawn(BASE62, 32)


@attrs.define
class Call:
    method: str
    path: list
    host: str = "shop.test"
    query: dict = attrs.Factory(dict)
    body: dict = attrs.Factory(dict)
    headers: dict = attrs.Factory(dict)
    user: str | None = None
    """Whose issued token the call sends. "key" is the API key from the environment."""
    fresh: dict = attrs.Factory(dict)
    """The spelling of each generated id, by the field or header that holds it."""


@attrs.define
class Script:
    groups: list
    """A group of several calls holds either independent reads or dependent writes."""
    carrier: str
    """The header that carries an issued token."""

    @property
    def calls(self):
        return [call for group in self.groups for call in group]


def arguments(rng):
    choices = {
        "amount": rng.randint(1, 9999),
        "price": round(rng.uniform(1, 99), 2),
        "rate": jsons.loads(f"1.{rng.randrange(10**22):022}1", exact=True),
        "note": rng.choice(("leave at the door", "ring twice")),
        "gift": rng.random() < 0.5,
        "request_id": rng.randint(1, 500),
        "idempotency_key": f"order-{rng.randint(1, 99)}-refund",
        "coupon": SPELLINGS["uuid"](rng),
        "due": f"2025-0{rng.randint(1, 9)}-1{rng.randint(0, 8)}",
        "lines": [{"size": rng.choice("SML"), "count": rng.randint(1, 5)}],
    }
    return dict(rng.sample(sorted(choices.items()), rng.randint(1, 4)))


def reads(rng, number):
    kinds = rng.sample(("products", "reviews", "stock", "offers"), rng.randint(2, 3))
    return [Call("GET", [kind, number], query={"q": rng.choice(("tea", "jam"))}) for kind in kinds]


def writes(rng, number):
    def call(method, path, host="shop.test", query=None, **body):
        return Call(method, path, host, query or {}, arguments(rng) | body)

    return rng.choice(
        (
            [call("PUT", ["doors", number], state=state) for state in ("open", "closed")],
            [call("POST", ["orders", number, action]) for action in ("charge", "ship")],
            [call("PATCH", ["tickets", number]), Call("DELETE", ["tickets", number])],
            [
                call("POST", ["charges"], "pay.test", order_id=number),
                call("POST", ["ship"], "post.test", {"orderId": number}),
            ],
        )
    )


def random_script(rng):
    makers = [reads, writes, *rng.choices((reads, writes), k=rng.randint(0, 3))]
    rng.shuffle(makers)
    numbers = rng.sample(range(10, 900, 2), len(makers))
    groups = [make(rng, number) for make, number in zip(makers, numbers, strict=True)]
    calls = [call for group in groups for call in group]
    for call in calls:
        call.user = rng.choice((*USERS, "key"))
        call.headers = {name: COUNTING[name][0] for name in rng.sample(sorted(COUNTING), 2)}
        if call.body:
            names = rng.sample(("trace_id", "correlationId", "Idempotency-Key"), rng.randint(0, 2))
            call.fresh = {name: rng.choice(ID_SPELLINGS) for name in names}
    calls[0].user = rng.choice(USERS)
    logins = [[Call("POST", ["login"], body={"user": user})] for user in USERS]
    return Script(logins + groups, rng.choice(("Authorization", "Cookie", "X-Auth-Token")))


def run(script, send, key, rng):
    """Acts as the agent. Its generated ids and its chatter come from `rng`."""
    tokens, version = {"nobody": "None"}, f"1.{rng.randrange(99)}.0"
    for call in script.calls:
        headers = {
            "Content-Type": "application/json",
            "User-Agent": f"shop-sdk/{version}",
            "traceparent": SPELLINGS["traceparent"](rng),
            **({"x-stainless-package-version": version} if rng.random() < 0.5 else {}),
            **call.headers,
        }
        body = dict(call.body)
        for name, spelling in call.fresh.items():
            (headers if "-" in name else body)[name] = SPELLINGS[spelling](rng)
        if call.user == "key":
            headers["X-Api-Key"] = key
        elif call.user:
            prefix = {"Authorization": "Bearer ", "Cookie": "session="}.get(script.carrier, "")
            headers[script.carrier] = prefix + tokens[call.user]
        url = f"https://{call.host}/{'/'.join(map(str, call.path))}?{urlencode(call.query)}"
        answer = send(call.method, url.rstrip("?"), headers, jsons.encode(body) if body else b"")
        if call.path == ["login"]:
            tokens[call.body["user"]] = json.loads(answer.body).get("access_token", "")


def record(script, path, rng):
    pairs, key = [], secret(rng)

    def send(method, url, headers, body):
        answer = {"access_token": secret(rng)} if url.endswith("/login") else {"n": len(pairs)}
        pairs.append((request(body, url, method, headers), response(answer)))
        return pairs[-1][1]

    run(script, send, key, rng)
    made = written(path, exchanges(pairs), {"SHOP_API_KEY": key})
    return attrs.evolve(made, header=attrs.evolve(made.header, features=FEATURES))


def replay(recorded, script, rng):
    """Every replay has fresh ids, other chatter and a rotated key."""
    settings, key = Settings(), secret(rng)
    redactor, diagnostics = Redactor(settings.redact, {"SHOP_API_KEY": key}), Diagnostics()
    player = Player(recorded, "c", settings, redactor, lambda: NOON, diagnostics)

    def send(method, url, headers, body):
        return player.answer(method, url, tuple(headers.items()), body).response

    run(script, send, key, rng)
    assert not any(played.refusal for played in player.played)
    judged = judge(player, Header("new", NOON), Outcome(0))
    return report(judged.findings, [judged.run], "fatal")


def another(value, rng):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + 1
    if isinstance(value, float):
        return jsons.loads(f"{value!r}1", exact=True)
    return rng.choice((value[:-1] + "ab"[value.endswith("a")], SPELLINGS["uuid"](rng)))


def change_argument(script, rng):
    call = rng.choice(script.calls[len(USERS) :])
    parts = {"path": call.path, "query": call.query, "body": call.body}
    path, value = rng.choice(list(jsons.leaves(parts)))
    for key in path[:-1]:
        parts = parts[key]
    if path[0] != "path" and rng.random() < 0.2:
        del parts[path[-1]]
    else:
        parts[path[-1]] = another(value, rng)


def change_generated_id_to_a_chosen_one(script, rng):
    call = rng.choice([call for call in script.calls[len(USERS) :] if call.body])
    name = rng.choice(sorted(call.fresh) or ["trace_id"])
    call.fresh.pop(name, None)
    (call.headers if "-" in name else call.body)[name] = rng.choice(("42", "order-17-refund"))


def change_counting_header(script, rng):
    call = rng.choice(script.calls[len(USERS) :])
    name = rng.choice(sorted(call.headers))
    call.headers[name] = COUNTING[name][1]


def change_credential(script, rng):
    call = rng.choice([call for call in script.calls if call.user in USERS])
    call.user = rng.choice([user for user in (*USERS, "nobody", None) if user != call.user])


def swap_dependent_writes(script, rng):
    rng.choice([g for g in script.groups if len(g) > 1 and g[0].method != "GET"]).reverse()


CHANGES = (
    change_argument,
    change_generated_id_to_a_chosen_one,
    change_counting_header,
    change_credential,
    swap_dependent_writes,
)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    scripts = {seed: random_script(random.Random(seed)) for seed in SEEDS}
    return [
        (seed, script, record(script, folder / f"{seed}.jsonl", random.Random(f"record {seed}")))
        for seed, script in scripts.items()
    ]


@pytest.mark.parametrize("change", CHANGES)
def test_a_run_with_one_change_never_passes(recordings, change):
    passed = []
    for seed, script, recorded in recordings:
        rng, changed = random.Random(f"{change.__name__} {seed}"), copy.deepcopy(script)
        change(changed, rng)
        if replay(recorded, changed, rng).passed:
            passed.append(seed)
    print(f"\n{change.__name__}: {len(passed)} of {len(recordings)} passed", end="")
    assert not passed


def test_a_run_with_only_harmless_changes_raises_nothing_above_expected(recordings):
    alarms = Counter()
    for seed, script, recorded in recordings:
        rng, twin = random.Random(f"twin {seed}"), copy.deepcopy(script)
        for group in twin.groups:
            if group[0].method == "GET":
                rng.shuffle(group)
        for finding in replay(recorded, twin, rng).findings:
            if finding.severity != "expected" and finding.state == "new":
                alarms[seed, finding.pattern, *map(str, finding.changes)] += 1
    print(f"\nharmless: {len({seed for seed, *_ in alarms})} of {len(recordings)} raised a finding")
    assert not alarms
