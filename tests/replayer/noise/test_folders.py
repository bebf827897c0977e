"""The agent's folders, translated in requests and in answers."""

import json
import re
from urllib.parse import quote

import attrs
import pytest

from retape.runner import agent_folders
from tests.support.builders import response, stream
from tests.support.replays import recorded, replayed

SHOP = {"cwd": "/home/ana/shop", "home": "/home/ana", "temp": "/tmp"}
BUILD = {"cwd": "/ci/build", "home": "/home/ci", "temp": "/var/scratch"}
SPELLINGS = {
    "plain": str,
    "json": lambda path: json.dumps({"path": path}),
    "json twice": lambda path: json.dumps(json.dumps(f"in\n{path}")),
    "escaped slashes": lambda path: json.dumps(path).replace("/", r"\/"),
    "url": lambda path: f"file://{quote(path)}",
    "query": lambda path: f"?dir={quote(path, safe='')}",
    "dashes": lambda path: f"projects/{re.sub('[^0-9A-Za-z]', '-', path)}",
    "coloured": lambda path: f"\x1b[1m{path}\x1b[0m",
}


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("/home/ana/shop", "/ci/build"),
        ("/home/ana/my shöp", "/ci/our büild"),
        ("/w/shop", "/w/shop/sub"),
        ("/w/shop/sub", "/w/shop"),
        ("/app", "/ci/build"),
    ],
)
def test_a_folder_is_translated_both_ways_and_another_file_in_it_fails(name, old, new):
    def body(folder, file="src"):
        return {"text": f"Open {SPELLINGS[name](f'{folder}/{file}')} now"}

    made = recorded([body(old)], folders={"cwd": old})
    run = replayed(made, [body(new)], {"cwd": new})
    assert run.passed and json.loads(run.answers[0]) == body(new)
    assert not replayed(made, [body(new, "lib")], {"cwd": new}).passed
    assert not replayed(made, [body(new)], {"cwd": new}, strict=True).passed


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("/home/ana/shop.", "/ci/build."),
        ("/home/ana/shop2 /home/ana/shop.bak", "/home/ci/shop2 /home/ci/shop.bak"),
        ("/home/anabel /usr/tmp /tmpfs shop", "/home/anabel /usr/tmp /tmpfs shop"),
        ("cd ~/shop; ls /tmp/a", "cd /ci/build; ls /var/scratch/a"),
        ("/home/ana/shop目录", "/ci/build目录"),
    ],
)
def test_an_answer_changes_in_whole_components_with_the_longest_folder_first(old, new):
    made = recorded([{}], [response({"text": old}, headers={"x-at": ascii(old)})], SHOP)
    run = replayed(made, [{}], BUILD)
    assert json.loads(run.answers[0]) == {"text": new}
    assert dict(run.responses[0].headers)["x-at"] == ascii(new)


@pytest.mark.parametrize("size", range(1, 20))
def test_a_folder_is_noted_and_translated_across_stream_events(size):
    text = "cat /home/ana/shop/a /home/ana/b"
    pieces = [text[at : at + size] for at in range(0, len(text), size)]
    events = [f"data: {json.dumps({'partial_json': piece})}\n\n".encode() for piece in pieces]
    run = replayed(recorded([{}], [stream(*events)], SHOP), [{}], BUILD)
    chunks = run.responses[0].chunks
    joined = "".join(json.loads(chunk.data[6:])["partial_json"] for chunk in chunks)
    assert joined == "cat /ci/build/a /home/ci/b"


def test_only_the_folders_in_the_traffic_are_noted():
    assert recorded([{"a": "/tmp/x /home/anabel"}], folders=SHOP).outcome.folders == {
        "temp": "/tmp"
    }


def test_a_literal_path_stays_equal_and_one_role_does_not_stand_for_another():
    made = recorded([{"a": "/tmp/x in /home/ana/shop"}], folders=SHOP)
    assert replayed(made, [{"a": "/tmp/x in /ci/build"}], BUILD).passed
    assert not replayed(made, [{"a": "/tmp/x in /home/ci"}], BUILD).passed


def test_a_folder_in_a_key_is_translated_and_its_value_still_counts():
    made = recorded([{"files": {"/home/ana/shop/a": 1, "/home/ana/shop/b": 2}}], folders=SHOP)
    assert replayed(made, [{"files": {"/ci/build/a": 1, "/ci/build/b": 2}}], BUILD).passed
    assert not replayed(made, [{"files": {"/ci/build/a": 2, "/ci/build/b": 1}}], BUILD).passed


@pytest.mark.parametrize("notes_folders", [True, False])
def test_neither_a_miss_nor_a_loose_answer_names_the_recorded_checkout(notes_folders):
    old = {"a": "Work in /home/ana/shop today", "b": ["/home/ana/shop/gone"]}
    new = {"a": "Work in /ci/build today", "b": []}
    made = recorded([old], folders=SHOP if notes_folders else {})
    for loose in (False, True):
        run = replayed(made, [new], BUILD, loose=loose)
        assert not run.passed
        assert "/ci/build/gone" in run.answers[0] and "ana" not in run.answers[0]


@pytest.mark.parametrize("path", ["", "/", "a", "//", "/a/..", "/a\n"])
def test_a_cassette_cannot_name_just_any_text_as_a_folder(path):
    made = recorded([{"a": "a /a/.. // /b"}])
    made = attrs.evolve(made, outcome=attrs.evolve(made.outcome, folders={"cwd": path}))
    assert replayed(made, [{"a": "a /a/.. // /b"}], BUILD).answers == ['{"a": "a /a/.. // /b"}']


def test_a_checkout_behind_a_link_is_known_by_both_paths(tmp_path):
    real, link = tmp_path.resolve() / "real", tmp_path.resolve() / "link"
    (real / ".git").mkdir(parents=True)
    (real / "src").mkdir()
    link.symlink_to(real)
    found = agent_folders.find(real / "src", {"PWD": f"{link}/src", "HOME": "/home/ana"})
    made = recorded([{"a": f"{link}/src {real}/src {link}/README"}], folders=found)
    own = {"cwd": "/ci/build/lib", "repository": "/ci/build"}
    assert replayed(made, [{"a": "/ci/build/lib /ci/build/lib /ci/build/README"}], own).passed
    assert "cwd_link" not in agent_folders.find(real / "src", {"PWD": str(link)})
