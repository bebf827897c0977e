import base64
import json
from types import SimpleNamespace

import attrs
import pytest

from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.model import FEATURES, Header, Outcome, header
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact, Rule, Settings
from retape.cassettes.traces.trace import trace
from retape.replayer.findings.comparison import diff
from retape.replayer.findings.judgement import judge
from tests.support.builders import NOON, cassette, playing, request, response

HOST = "https://api.test"
TOKENS = {"ana": "a8f3k2m9x7q1w5z4r6t0", "bo": "b7e2j1n8y6p0v4u3s5d9"}
KEYS = {"A_KEY": "k1a8f3k2m9x7q1w5z4", "B_KEY": "k2b7e2j1n8y6p0v4u3"}
UUIDS = "0b9c1c1e-5d1f-4c57-9a44-3f1f6f0f7a11", "7d2e4b6a-91c3-4e8f-b2d5-6a7c8e9f0b22"


def call(headers, path="/me", method="GET", body=b"", answer=b"{}", answer_headers=None):
    return request(body, HOST + path, method, headers), response(answer, headers=answer_headers)


def recorded(pairs, environ=None, features=FEATURES, run_id="run"):
    made, redactor = cassette(pairs), Redactor(Redact(), environ or {})
    about = Header(run_id, NOON, secrets=tuple(environ or ()), features=features)
    exchanges = tuple(map(redactor.exchange, made.exchanges))
    return attrs.evolve(made, header=about, exchanges=exchanges)


def send(player, headers, path="/me", method="GET", body=b""):
    return player.answer(method, HOST + path, tuple(headers.items()), body).response


def verdict(player):
    found = judge(player, Header("new", NOON), Outcome(0)).findings
    found = [finding for finding in found if finding.severity != "expected"]
    worst = min((finding.severity for finding in found), default="quiet")
    return SimpleNamespace(worst=worst, found=found, changes=[c for f in found for c in f.changes])


def replay(old, new, settings=None, features=FEATURES, **options):
    player = playing(recorded([call(old, **options)], features=features), settings)
    send(player, new)
    return verdict(player)


def basic(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


CARRIERS = {
    "bearer": lambda token: {"Authorization": f"Bearer {token}"},
    "cookie": lambda token: {"Cookie": f"theme=dark; sid={token}"},
    "custom": lambda token: {"X-Pass": f"v1 {token}"},
    "inside": lambda token: {"Authorization": f'Token token="{token}"'},
    "basic password": lambda token: basic("x", token),
    "basic user": lambda token: basic(token, ""),
}


def after_two_logins(carrier, choose, features=FEATURES):
    logins = [
        call({}, "/login", "POST", {"user": user}, {"access_token": token})
        for user, token in TOKENS.items()
    ]
    delete = call(carrier(TOKENS["ana"]), method="DELETE")
    player = playing(recorded([*logins, delete], features=features))
    answers = (send(player, {}, "/login", "POST", b'{"user":"%s"}' % u.encode()) for u in TOKENS)
    ana, bo = (json.loads(answer.body)["access_token"] for answer in answers)
    send(player, choose(ana, bo), method="DELETE")
    return verdict(player)


@pytest.mark.parametrize("carrier", CARRIERS.values(), ids=CARRIERS)
def test_only_the_same_issued_credential_matches(carrier):
    assert after_two_logins(carrier, lambda ana, bo: carrier(ana)).worst == "quiet"
    for wrong in (
        lambda ana, bo: carrier(bo),
        lambda ana, bo: carrier(None),
        lambda ana, bo: carrier(""),
        lambda ana, bo: carrier(KEYS["A_KEY"]),
        lambda ana, bo: {},
    ):
        result = after_two_logins(carrier, wrong)
        assert result.worst == "fatal"
        assert [change.where[:10] for change in result.changes] == ['$["header:']


def test_an_issued_credential_may_move_to_another_header():
    moved = after_two_logins(CARRIERS["bearer"], lambda ana, bo: {"X-Api-Key": ana})
    assert moved.worst == "quiet"


def test_an_older_cassette_whose_basic_auth_hid_an_issued_credential_is_quiet():
    login = call({}, "/login", answer={"access_token": TOKENS["ana"]})
    stored = call({"Authorization": "Basic __REDACTED_AUTHORIZATION__"})
    player = playing(recorded([login, stored], features=()))
    token = json.loads(send(player, {}, "/login").body)["access_token"]
    send(player, basic("x", token))
    assert verdict(player).worst == "quiet"


def test_a_cassette_without_header_evidence_still_tells_issued_credentials_apart():
    bearer = CARRIERS["bearer"]
    assert after_two_logins(bearer, lambda ana, bo: bearer(bo), ()).worst == "fatal"
    assert after_two_logins(bearer, lambda ana, bo: bearer("own"), ()).worst == "suspicious"


@pytest.mark.parametrize(
    ("cookie", "beside", "worst"),
    [
        ("session", {}, "fatal"),
        ("shop", {}, "fatal"),
        ("shop", {"X-Api-Key": "key"}, "suspicious"),
        ("__cf_bm", {}, "quiet"),
        ("AWSALB", {}, "quiet"),
    ],
)
def test_a_dropped_cookie_counts_if_it_says_who_is_asking(cookie, beside, worst):
    pair = f"{cookie}={TOKENS['ana']}"
    first = call({}, "/start", answer_headers={"Set-Cookie": pair})
    player = playing(recorded([first, call({"Cookie": pair} | beside)]))
    send(player, {}, "/start")
    send(player, beside)
    assert verdict(player).worst == worst


def test_reads_may_swap_although_each_renews_the_session_cookie():
    cookies = [f"session={TOKENS['ana']}{n}" for n in range(3)]
    pairs = [
        call(
            {"Cookie": cookies[n - 1]} if n else {}, path, answer_headers={"Set-Cookie": cookies[n]}
        )
        for n, path in enumerate(["/login", "/a", "/b"])
    ]
    player, jar = playing(recorded(pairs)), {}
    for path in ("/login", "/b", "/a"):
        jar = {"Cookie": header(send(player, jar, path).headers, "set-cookie")}
    assert verdict(player).worst == "quiet"


@pytest.mark.parametrize(
    ("environ", "keys", "worst"),
    [
        (KEYS, ["__REDACTED_A_KEY__", "__REDACTED_B_KEY__", "__REDACTED_A_KEY__"], "quiet"),
        (KEYS, ["__REDACTED_B_KEY__", "__REDACTED_A_KEY__", "__REDACTED_B_KEY__"], "fatal"),
        (KEYS, ["dummy"] * 3, "quiet"),
        ({}, [TOKENS["ana"], TOKENS["bo"], TOKENS["ana"]], "quiet"),
        ({}, [TOKENS["ana"], TOKENS["bo"], TOKENS["bo"]], "fatal"),
    ],
)
@pytest.mark.parametrize("carrier", ["bearer", "basic password"])
def test_supplied_keys_may_rotate_but_not_change_places(environ, keys, worst, carrier):
    used = [KEYS["A_KEY"], KEYS["B_KEY"], KEYS["A_KEY"]]
    pairs = [call(CARRIERS[carrier](key), f"/{n}") for n, key in enumerate(used)]
    player = playing(recorded(pairs, environ))
    for n, key in enumerate(keys):
        send(player, CARRIERS[carrier](key), f"/{n}")
    assert verdict(player).worst == worst


@pytest.mark.parametrize(
    ("old", "new", "worst"),
    [
        ({"Stripe-Account": "acct_1"}, {"Stripe-Account": "acct_2"}, "fatal"),
        ({"Stripe-Account": "acct_1"}, {}, "fatal"),
        ({}, {"X-Tenant-Id": "7"}, "fatal"),
        ({"X-Tenant-Id": UUIDS[0]}, {"X-Tenant-Id": UUIDS[1]}, "fatal"),
        ({"anthropic-version": "2023-06-01"}, {"anthropic-version": "2023-01-01"}, "fatal"),
        ({"OpenAI-Organization": "org-1"}, {"OpenAI-Organization": "org-2"}, "fatal"),
        ({"Idempotency-Key": "order-17-refund"}, {"Idempotency-Key": UUIDS[0]}, "fatal"),
        ({"OpenAI-Organization": "org-1"}, {}, "suspicious"),
        ({}, {"X-GitHub-Api-Version": "2022-11-28"}, "suspicious"),
        ({"anthropic-beta": "a"}, {"anthropic-beta": "a,b"}, "suspicious"),
        ({"Accept": "text/csv"}, {"Accept": "text/html"}, "suspicious"),
        ({"X-Api-Key": KEYS["A_KEY"]}, {}, "suspicious"),
        ({"X-Api-Key": KEYS["A_KEY"]}, {"Authorization": f"Bearer {KEYS['B_KEY']}"}, "quiet"),
        ({"anthropic-beta": "a,b"}, {"Anthropic-Beta": "b, a"}, "quiet"),
        ({"User-Agent": "a/1", "Accept": "*/*"}, {"X-Stainless-Os": "Linux"}, "quiet"),
        ({"X-Session-Id": UUIDS[0]}, {"X-Session-Id": UUIDS[1]}, "quiet"),
        ({"X-Affinity": UUIDS[0]}, {"X-Affinity": UUIDS[1]}, "quiet"),
        ({"Idempotency-Key": UUIDS[0]}, {"Idempotency-Key": UUIDS[1]}, "quiet"),
        ({"Idempotency-Key": f"stainless-python-retry-{UUIDS[0]}"}, {}, "quiet"),
    ],
)
def test_a_changed_header_weighs_what_its_name_says(old, new, worst):
    assert replay(old, new).worst == worst
    assert replay(old, new, features=()).worst != "fatal"


def test_a_header_that_the_response_varies_by_counts_unless_it_is_chatter():
    vary = {"answer_headers": {"Vary": "Accept-Encoding, X-Currency"}}
    assert replay({"X-Currency": "EUR"}, {"X-Currency": "USD"}, **vary).worst == "fatal"
    assert replay({"Accept-Encoding": "br"}, {"Accept-Encoding": "gzip"}, **vary).worst == "quiet"


def test_filtered_and_scrubbed_headers_of_an_imported_cassette_are_quiet():
    new = {"X-Tenant": "7", "X-Project": "p"}
    assert replay({"X-Tenant": "<FILTERED>"}, new, features=()).worst == "quiet"


def test_a_rule_says_that_a_header_does_not_count():
    settings = Settings(rules=(Rule('$["header:x-region"]'), Rule('$["header:x-mode"]')))
    assert replay({"X-Region": "eu"}, {"X-Mode": "b"}, settings).worst == "quiet"


def negotiated(*kinds):
    return [call({"Accept": kind}, answer=kind.encode()) for kind in kinds]


def test_requests_that_differ_only_in_accept_each_get_their_own_answer():
    player = playing(recorded(negotiated("text/csv", "text/html")))
    for kind in ("text/html", "text/csv"):
        assert send(player, {"Accept": kind, "User-Agent": "new"}).body == kind.encode()
    assert verdict(player).worst == "quiet"

    player = playing(recorded(negotiated("text/csv", "text/html")))
    assert [send(player, {"Accept": "text/csv"}).status for _ in range(2)] == [200, 400]


def test_one_finding_names_a_header_and_both_values_for_all_its_calls():
    player = playing(recorded([call({"X-Mode": "a"}, f"/{n}") for n in range(3)]))
    for n in range(3):
        send(player, {"X-Mode": "b"}, f"/{n}")
    (finding,) = verdict(player).found
    assert finding.message == "The header x-mode changed at step 1 and 2 more."
    assert list(map(str, finding.changes)) == ['$["header:x-mode"]: "a" -> "b"']


def test_a_loose_replay_answers_another_tenant_and_still_fails():
    player = playing(recorded([call({"X-Tenant": "a"})]), loose=True)
    assert send(player, {"X-Tenant": "b"}).status == 200
    assert verdict(player).worst == "fatal"


def test_a_diff_of_two_cassettes_sees_the_same_headers():
    def compared(*sides):
        made = [recorded(pairs, run_id=f"run{n}") for n, pairs in enumerate(sides)]
        runs = [trace(one, Canonicalizer(Settings().match), Settings()) for one in made]
        found = diff(*runs, Settings())
        return [str(c) for f in found if f.severity != "expected" for c in f.changes]

    old, new = ([call({"X-Tenant": name, "User-Agent": name})] for name in "ab")
    assert compared(old, new) == ['$["header:x-tenant"]: "a" -> "b"']
    assert compared(negotiated("text/csv", "text/html"), negotiated("text/html", "text/csv")) == []
