"""Random ids and temporary names that the agent made, whole or cut short."""

import json
import random
import uuid

import pytest

from retape.cassettes.settings import Settings
from retape.replayer.findings.comparison import diff
from tests.support.builders import playing, response
from tests.support.replays import recorded, replayed

USES = {
    "whole": str,
    "hex": lambda u: u.hex,
    "upper": lambda u: str(u).upper(),
    "integer": lambda u: f"n{u.int}",
    "urn": lambda u: u.urn,
    "prefix": lambda u: f"ticket_{u.hex[:8]}",
    "glued": lambda u: f"file{u.hex[:8]}abc",
    "dashed": lambda u: f"{str(u)[:8]}-draft",
    "suffix": lambda u: f"#{u.hex[-6:]}",
    "slice": lambda u: f"job {u.hex[3:11]}",
    "four": lambda u: f"job-{u.hex[:4]}",
    "digits": lambda u: f"no. {str(u.int)[:8]}",
}


def ids(seed, count=2):
    rng = random.Random(seed)
    return [uuid.UUID(int=rng.getrandbits(128), version=4) for _ in range(count)]


def texts(*parts):
    return [{"text": f"Use {part}."} for part in parts]


@pytest.mark.parametrize("name", USES)
def test_a_generated_id_is_noise_and_a_constant_or_the_other_id_is_not(name):
    use = USES[name]
    for seed in range(2):
        (a, b), (c, d), (constant, _) = ids(seed), ids(seed + 100), ids(seed + 200)
        made = recorded(texts(use(a), use(b), use(a)), values=[str(a), str(b)])

        def run(*sent, c=c, d=d, made=made, **options):
            return replayed(made, texts(*map(use, sent)), values=[str(c), str(d)], **options)

        passing = run(c, d, c)
        assert passing.passed, seed
        assert list(map(json.loads, passing.answers)) == texts(use(c), use(d), use(c)), seed
        assert not run(c, d, d).passed
        assert not run(constant, d, constant).passed
        assert not run(c, d, c, strict=True).passed


def test_only_the_part_that_was_sent_is_stored():
    (sent, unsent), name = ids(1), "ab12cd_3"
    bodies = texts(sent.hex[:8], f"/tmp/tmp{name}.txt", "a test")
    made = recorded(bodies, values=[str(sent), str(unsent), name])
    assert set(made.outcome.generated) == {sent.hex[:8], name}


def test_a_temporary_name_glued_to_a_word_is_rewritten():
    made = recorded(texts("/tmp/tmpab12cd_3.txt"), values=["ab12cd_3"])
    run = replayed(made, texts("/tmp/tmpzz_9qq0k.txt"), values=["zz_9qq0k"])
    assert run.passed and "tmpzz_9qq0k.txt" in run.answers[0]


@pytest.mark.parametrize("order", [1, -1])
def test_a_short_and_a_whole_use_must_be_of_one_id(order):
    (a, _), (c, d) = ids(1), ids(2)
    made = recorded(texts(a.hex[:6], a)[::order], values=[str(a)])
    run = replayed(made, texts(c.hex[:6], c)[::order], values=[str(c), str(d)])
    assert run.passed and list(map(json.loads, run.answers)) == texts(c.hex[:6], c)[::order]
    assert not replayed(made, texts(c.hex[:6], d)[::order], values=[str(c), str(d)]).passed


def test_an_id_from_a_response_may_not_become_a_generated_one():
    (a, _), (c, _) = ids(1), ids(2)
    made = recorded([{}, *texts(a)], [response({"id": str(a)}), response()], values=[str(a)])
    assert not replayed(made, [{}, *texts(c)], values=[str(c)]).passed


def test_among_many_ids_a_short_number_is_not_taken_for_a_part_of_one():
    values = list(map(str, ids(1, 2000)))
    made = recorded(texts(*range(2000, 2100)), values=values)
    assert made.outcome.generated == ()


def test_two_recordings_are_compared_through_their_folders_and_ids():
    def run(seed, folder, word="Read"):
        (made, _) = ids(seed)
        bodies = [{"text": f"{word} {folder}/{made.hex[:8]}.txt"}]
        cassette = recorded(bodies, None, {"cwd": folder}, [str(made)], str(seed))
        return playing(cassette).baseline

    def patterns(other):
        return {finding.pattern for finding in diff(run(1, "/dev/shop"), other, Settings())}

    assert patterns(run(2, "/ci/build")) == {"noise"}
    assert "changed" in patterns(run(2, "/ci/build", "Wipe"))
