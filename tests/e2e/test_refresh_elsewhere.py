"""A cassette that `refresh -- CMD` renewed in another checkout still replays anywhere."""

import itertools
import shutil

AGENT = """
    import json, os, sys, urllib.request, uuid

    def post(path, **body):
        data, kind = json.dumps(body).encode(), {"Content-Type": "application/json"}
        return urllib.request.urlopen(urllib.request.Request(sys.argv[1] + path, data, kind)).read()

    ticket = f"ticket {uuid.uuid4().hex[:8]}"
    post("/steady", folder=os.getcwd(), note=ticket)
    post("/changing", folder=os.getcwd(), note=ticket)
"""


def test_a_renewed_cassette_names_one_checkout_and_one_runs_ids(project, origin, tmp_path_factory):
    counter = itertools.count()
    origin.routes["*"] = lambda call: {"n": next(counter) if call.path == "/changing" else 0}
    command, first = [*project.agent(AGENT), origin.url], project.path
    project.record(command)

    project.path = shutil.copytree(first, tmp_path_factory.mktemp("second") / "checkout")
    project.retape("refresh", "run", "--", *command)
    assert [step["output"] for step in project.steps("run")] == [{"n": 0}, {"n": 1}]
    assert str(first) not in project.cassette().read_text()

    project.path = shutil.copytree(project.path, tmp_path_factory.mktemp("third") / "checkout")
    project.replay(command)
