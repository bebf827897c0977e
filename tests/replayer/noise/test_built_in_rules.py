"""Every built-in rule against its samples, and real changes that resemble what the rules excuse."""

import json
import re
import tomllib
from datetime import timedelta
from pathlib import Path

import jsonpath_rfc9535
import pytest

from retape.cassettes import jsons
from retape.cassettes.settings import Rule
from retape.replayer.json_changes import changes
from retape.replayer.noise import built_in_rules
from retape.replayer.noise.classifier import NoiseClassifier
from retape.replayer.noise.clocks import Span
from retape.replayer.noise.evidence import Live, Served
from retape.replayer.noise.rules import Applicable, Scope
from tests.support.builders import NOON

ENTRIES = {
    f"{file.stem}-{number}": entry
    for file in sorted(Path(built_in_rules.FOLDER).glob("*.toml"))
    for number, entry in enumerate(tomllib.loads(file.read_text("utf-8"))["rules"], 1)
}
each_rule = pytest.mark.parametrize("entry", ENTRIES.values(), ids=ENTRIES)
TEXT_RULES = {name: entry for name, entry in ENTRIES.items() if "path" not in entry}
QUOTINGS = {
    "in JSON": lambda text: json.dumps({"output": text, "code": 0}),
    "in JSON twice": lambda text: json.dumps({"text": json.dumps({"output": text + "\n"})}),
    "in a Python dict": lambda text: str({"stdout": text}),
    "with CRLF": lambda text: f"$ run\n{text}\n".replace("\n", "\r\n"),
    "in colour": lambda text: "\n".join(f"\x1b[32m{line}\x1b[0m" for line in text.split("\n")),
}


def classifier(strict=False):
    evidence = Live(lambda: Span(NOON, NOON, timedelta()), Served())
    return NoiseClassifier(evidence, evidence, strict)


def matches(old, new, noise=None):
    assert old != new
    noise = noise or classifier()
    real, explained = noise.split(list(changes(old, new)), Applicable((), Scope(()), old, new))
    noise.accept([swap for swaps in explained.values() for swap in swaps])
    return not real


def chat(text):
    return {"messages": [{"role": "user", "content": text}]}


def request(entry, sample):
    """A request with the sample at the first place that the rule's path names."""
    value = entry["sample"][sample]
    if "path" not in entry:
        return chat(value)
    for step in reversed(re.findall(r"\[[^]]*\]|\w+", entry["path"])):
        value = [value] if step == "[*]" else {re.search(r"[\w-]+", step)[0]: value}
    return value


@each_rule
def test_a_rule_excuses_its_sample_and_not_the_real_change_beside_it(entry):
    recorded = request(entry, "recorded")
    assert matches(recorded, request(entry, "matches"))
    assert matches(request(entry, "matches"), recorded)
    assert not matches(recorded, request(entry, "differs"))


@each_rule
def test_a_sample_needs_its_rule(entry, monkeypatch):
    at = built_in_rules.at
    monkeypatch.setattr(
        built_in_rules, "at", lambda path: [r for r in at(path) if r.pattern != entry["pattern"]]
    )
    assert not matches(request(entry, "recorded"), request(entry, "matches"))


@each_rule
def test_a_rule_is_valid_in_the_settings_and_its_path_means_the_same_there(entry):
    assert entry.keys() <= {"path", "pattern", "sample"}
    rule = Rule(entry.get("path"), entry["pattern"])
    body = {**chat("hello"), "other": [{"id": 1}], **request(entry, "recorded")}
    selected = [node.location for node in jsonpath_rfc9535.find(rule.path or "$", body)]
    for path, _ in jsons.leaves(body):
        applies = rule.pattern in [other.pattern for other in built_in_rules.at(path)]
        assert applies == any(path[: len(place)] == place for place in selected)


@pytest.mark.parametrize("entry", TEXT_RULES.values(), ids=TEXT_RULES)
def test_a_rule_reaches_output_that_the_agent_quotes(entry):
    for name, quoted in QUOTINGS.items():
        old, same, changed = (
            chat(quoted(entry["sample"][key])) for key in ("recorded", "matches", "differs")
        )
        assert matches(old, same), name
        assert not matches(old, changed), name


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        ("Call it with timeout={}", "5s", "9s"),
        ("    client.get(url, timeout={})", "5", "9"),
        ("The page took {} to load. Why?", "12ms", "900ms"),
        ("Duration: {}", "30 seconds", "90 seconds"),
        ('    assert "1 passed in {}" in output', "0.12s", "0.50s"),
        ('print("Ran 3 tests in {}")', "0.1s", "0.5s"),
        ("git reset --hard {}", "4c1e9a7", "d82f6b0"),
        ("{} Fix the total", "4c1e9a7", "d82f6b0"),
        ("commit {}", "4c1e9a7" + "0" * 33, "d82f6b0" + "0" * 33),
        ("kill -9 {}", "4121", "4122"),
        ("stop --pid {}", "4121", "4122"),
        ("pid = {}", "4121", "4122"),
        ("Put the table at 0x{} in flash", "08004000", "08008000"),
        ('{{"fade": true, "duration_ms": {}}}', "200", "900"),
        ('{{"output": "{{\\"duration_ms\\": {}}}"}}', "200", "900"),
        ("-rw{}r--r-- 1 dev dev 58 Mar  2 12:00 run.sh", "-", "x"),
        ("-rw-r--r-- 1 dev {} Mar  2 12:00 cart.py", "58", "158"),
        ("-rw-r--r-- 1 1000 1000 {} 2026-01-02 12:00 cart.py", "58", "59"),
        ("total {}\nThank you", "16", "20"),
    ],
)
def test_a_value_that_only_resembles_noise_is_a_change(text, old, new):
    assert not matches(chat(text.format(old)), chat(text.format(new)))


@each_rule
def test_a_pattern_names_no_digit_but_zero(entry):
    """A text is skipped if the pattern does not occur in it with zeros for all its digits."""
    assert not re.search("[1-9]", re.sub(r"\{[\d,]+\}|0-9|\?P<\w+>", "", entry["pattern"]))


def test_a_duration_that_a_call_asks_for_is_a_change():
    assert not matches({"duration_ms": 200}, {"duration_ms": 900})


def test_a_commit_of_the_run_matches_wherever_it_recurs_and_another_does_not():
    noise = classifier()
    assert matches(chat("[main 4c1e9a7] Fix"), chat("[main d82f6b0] Fix"), noise)
    assert matches(chat("4c1e9a7 Fix"), chat("d82f6b0 Fix"), noise)
    assert not matches(chat("4c1e9a7 Fix"), chat("77aa310 Fix"), noise)


def test_an_owner_or_a_time_in_a_listing_is_excused_nowhere_else():
    noise, line = classifier(), "-rw-r--r-- 1 {0} {0} 58 {1} cart.py\n".format
    old = line("ubuntu", "Jan  2 12:00") * 2
    new = line("runner", "Jan  5 08:14") + line("runner", "Jan  5 08:15")
    assert matches(chat(old), chat(new), noise)
    assert noise.bindings.own == {}


def test_a_strict_comparison_has_no_built_in_rules():
    assert not matches(chat("1 passed in 0.12s"), chat("1 passed in 0.31s"), classifier(True))


def test_ids_that_begin_alike_are_each_excused_whole():
    def body(start, *rests):
        session, window = (f"{start}-{rest}-79c0-a4ed-5a5e9cf37c8e" for rest in rests)
        return {"client_metadata": {"session_id": session, "turn": f"{session} {window}"}}

    assert matches(body("01a2b1a8", "f221", "f22c"), body("01a2b1a9", "2d9c", "2d9e"))
