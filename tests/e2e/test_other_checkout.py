"""An agent that was recorded in one checkout, and is replayed in another."""

import json

import pytest

EDITOR = """
    import json, os, sys, tempfile, urllib.request, uuid

    def ask(text):
        body = json.dumps({"prompt": text}).encode()
        return json.load(urllib.request.urlopen(sys.argv[1], body))["prompt"]

    made = f"ticket_{uuid.uuid4().hex[:8]} {tempfile.mktemp('.txt')}"
    answer = ask(f"{sys.argv[2]} {os.getcwd()}/notes.txt as {os.environ['HOME']} {made}")
    with open(answer.partition(" ")[2].partition(" as ")[0], "w") as file:
        file.write("edited")
    assert answer.endswith(made)
    ask(f"Done: {answer}" * 500)
"""


def checkout(project, folder):
    other = project.at(project.path / folder)
    other.path.mkdir(parents=True)
    return other


@pytest.mark.installed
def test_a_replay_edits_its_own_checkout_and_what_it_saves_replays_elsewhere(project, origin):
    origin.routes["/echo"] = lambda call: call.reply(call.json)
    shop, build = checkout(project, "dev/shop"), checkout(project, "ci/my büild")
    agent = [*shop.agent(EDITOR), f"{origin.url}/echo"]
    build.agent(EDITOR)
    name = shop.cassette()
    shop.preloaded.record([*agent, "Edit"])
    (shop.path / "notes.txt").unlink()

    saved = project.path / "saved.jsonl"
    report = build.replay([*agent, "Edit"], "--save", saved, name=name).report
    assert {finding["pattern"] for finding in report["findings"]} == {"noise"}
    assert (build.path / "notes.txt").exists() and not (shop.path / "notes.txt").exists()
    build.retape("diff", name, "last", "--fail-on", "suspicious")
    build.preloaded.replay([*agent, "Wipe"], name=name, status=1)
    build.preloaded.retape("diff", name, "last", status=1)

    # A cassette from before folders were noted.
    *lines, last = name.read_text().splitlines()
    outcome = json.loads(last)
    assert outcome["outcome"].pop("folders")["cwd"] == str(shop.path.resolve())
    name.write_text("\n".join([*lines, json.dumps(outcome), ""]))
    (build.path / "notes.txt").unlink()
    build.replay([*agent, "Edit"], "--loose", name=name, status=1)
    assert (build.path / "notes.txt").exists() and not (shop.path / "notes.txt").exists()

    shop.preloaded.replay([*agent, "Edit"], name=saved)
    assert (shop.path / "notes.txt").exists()
