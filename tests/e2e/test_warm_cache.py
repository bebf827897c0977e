from tests.support.models import routes, turns

AGENT = """
    import json, shelve, sys, urllib.request

    with shelve.open("answers") as cache:
        for text in ("Define tide.", "Define wave."):
            if text not in cache:
                body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]})
                url = sys.argv[1] + "/v1/chat/completions"
                cache[text] = json.load(urllib.request.urlopen(url, body.encode()))
    urllib.request.urlopen(sys.argv[1] + "/status")
"""


def test_a_cache_that_the_recording_filled_is_suggested_and_clearing_it_helps(project, origin):
    origin.routes |= routes(turns("Water.")) | {"/status": lambda call: {"up": True}}
    agent = [*project.agent(AGENT), origin.url]
    project.record(agent)

    warm = project.replay(agent, status=1)
    assert "2 calls are missing, and the rest of the run is unchanged" in warm.stderr
    assert "cache that was cold" in warm.stderr and warm.report["summary"]["fatal"] == 1

    for file in project.path.glob("answers*"):
        file.unlink()
    project.replay(agent)
