"""The faults that recorders keep having, each in its smallest case."""

import base64
import gzip
import itertools
import json
import threading
import time

import pytest

TOKEN = "ghp_" + "Zq7xK2mW9v" * 3 + "Lp4Rt8"


def curl(*arguments):
    return ["curl", "-sS", *arguments]


def post(url, body):
    return curl(url, "--json", json.dumps(body))


def test_one_changed_word_fails_the_replay_and_is_shown(project, origin):
    origin.routes["/chat"] = lambda call: {"answer": "stale"}
    prompt = "Read the ticket with care. " * 20 + "Then {} the order. " + "Be brief. " * 20
    project.record(post(f"{origin.url}/chat", {"prompt": prompt.format("refund")}))
    replay = project.replay(post(f"{origin.url}/chat", {"prompt": prompt.format("void")}), status=1)
    assert "stale" not in replay.stdout
    for text in replay.stdout, replay.stderr:
        assert "refund" in text and "void" in text and "$.prompt" in text
        assert text.count("Be brief") < 10


def test_parallel_posts_to_one_url_each_get_their_own_answer_in_reverse(project, origin):
    together = threading.Barrier(5, timeout=30)

    def square(call):
        together.wait()
        return call.json["n"] ** 2

    origin.routes["/square"] = square
    agent = project.agent(f"""
        import json, sys, urllib.request
        from concurrent.futures import ThreadPoolExecutor
        def ask(n):
            body = json.dumps(dict(n=n)).encode()
            return n, json.load(urllib.request.urlopen("{origin.url}/square", body))
        if sys.argv[1] == "parallel":
            print(sorted(ThreadPoolExecutor(5).map(ask, range(5))))
        else:
            print(sorted(map(ask, reversed(range(5)))))
    """)
    expected = f"{[(n, n * n) for n in range(5)]}\n"
    assert project.record([*agent, "parallel"]).stdout == expected
    assert project.replay([*agent, "reverse"]).stdout == expected


def test_each_url_starts_at_its_own_first_answer(project, origin):
    numbers = itertools.count(1)
    origin.routes["*"] = lambda call: call.reply(f"{call.path}={next(numbers)} ".encode())
    project.record(curl(*(f"{origin.url}/{name}" for name in "abcabc")))
    replay = project.replay(curl(*(f"{origin.url}/{name}" for name in "ccbbaa")))
    assert replay.stdout.split() == ["/c=3", "/c=6", "/b=2", "/b=5", "/a=1", "/a=4"]


def test_a_request_sent_once_too_often_is_told_it_was_already_played(project, origin):
    origin.routes["/once"] = lambda call: "first"
    url = f"{origin.url}/once"
    project.record(curl(url))
    replay = project.replay(curl(url, url), status=1)
    assert replay.stdout.count("first") == 1
    assert "already played" in replay.stdout
    assert "already played" in replay.stderr


def test_a_miss_in_50_kb_names_the_one_path_and_both_values(project, origin):
    origin.routes["/bulk"] = lambda call: {}
    rows = [{"name": f"filler {n} " * 8, "size": n} for n in range(500)]
    assert len(json.dumps(rows)) > 50_000
    project.record(post(f"{origin.url}/bulk", {"rows": rows}))
    rows[321]["size"] = 98765
    replay = project.replay(post(f"{origin.url}/bulk", {"rows": rows}), status=1)
    (finding,) = replay.report["findings"]
    assert finding["changes"] == [{"path": "$.rows[321].size", "old": 321, "new": 98765}]
    for text in replay.stdout, replay.stderr:
        assert "$.rows[321].size: 321 -> 98765" in text
        assert "filler" not in text


@pytest.mark.installed
def test_no_token_leaks_by_a_side_door(project, origin):
    doors = "query", "upload", "gzip", "cookie", "jar", "events", "text"
    secret = {door: f"ghp_{door}{TOKEN[4 + len(door) :]}" for door in doors}
    secret["cookie"], secret["jar"] = "c00k1eVa1ue7391", "s3tC00kie55821x"

    def halves(text):
        yield text[:25].encode()
        time.sleep(0.05)
        yield text[25:].encode()

    packed = gzip.compress(json.dumps({"note": secret["gzip"]}).encode())
    headers = {"Content-Encoding": "gzip", "Set-Cookie": f"sid={secret['jar']}; Path=/"}
    origin.routes = {
        "/gzip": lambda call: call.reply(packed, headers=headers),
        "/events": lambda call: call.stream(halves(f"data: {secret['events']}\n\n")),
        "/text": lambda call: call.stream(
            halves(f"it is {secret['text']}\n"), {"Content-Type": "text/plain"}
        ),
    }
    agent = project.agent(f"""
        import gzip, requests
        requests.post(
            "{origin.url}/gzip?t={secret["query"]}",
            gzip.compress(b'["{secret["upload"]}"]'),
            headers={{"Content-Encoding": "gzip", "Cookie": "sid={secret["cookie"]}"}},
        )
        requests.get("{origin.url}/events")
        requests.get("{origin.url}/text")
    """)
    project.record(agent, "--trace", "recorded.trace")
    project.replay(agent, "--trace", "replayed.trace")
    project.preloaded.retape("diff", "--report", "diff.json")
    project.preloaded.replay(curl(f"{origin.url}/other?t={secret['query']}"), status=1)

    assert "base64" not in project.cassette().read_text()
    assert base64.b64encode(packed).decode() not in project.cassette().read_text()
    for door, value in secret.items():
        assert project.files_holding(value[:15]) + project.files_holding(value[-15:]) == [], door


def test_an_issued_token_is_redacted_and_still_matches_in_the_next_url(project, origin):
    token = "t0k3n-Issued-8842190573"
    origin.routes["/login"] = lambda call: {"access_token": token}
    origin.routes["*"] = lambda call: "welcome"
    agent = project.agent(f"""
        import json
        from urllib.request import urlopen
        token = json.load(urlopen("{origin.url}/login", b""))["access_token"]
        print(json.load(urlopen("{origin.url}/inbox/" + token + "?t=" + token)))
    """)
    assert project.record(agent).stdout == project.replay(agent).stdout == "welcome\n"
    assert project.files_holding(token) == []


def test_a_stream_has_the_same_bytes_direct_recorded_and_replayed(project, origin):
    body = "data: é\n\ndata: 雪\r\n\r\n: note\r\rdata: 🙂\r\n\ndata: unfinished".encode()
    origin.routes["/events"] = lambda call: call.stream(bytes([byte]) for byte in body)
    command = curl(f"{origin.url}/events")
    for run in project.record, project.replay:
        assert run(command, text=False).stdout == body
    assert project.run(*command, text=False).stdout == body


def test_an_endless_stream_beside_other_calls_lets_both_runs_finish(project, origin):
    def ticks():
        while True:
            yield b"data: tick\n\n"
            time.sleep(0.05)

    origin.routes = {"/feed": lambda call: call.stream(ticks()), "/sum": lambda call: 3}
    agent = project.agent(f"""
        from urllib.request import urlopen
        feed = urlopen("{origin.url}/feed")
        print(feed.read(12), int(urlopen("{origin.url}/sum").read()))
    """)
    for run in project.record, project.replay:
        assert run(agent).stdout == "b'data: tick\\n\\n' 3\n"


def test_an_empty_body_that_claims_gzip_is_no_error(project, origin):
    origin.routes["*"] = lambda call: call.reply(
        b"", int(call.path[1:]), {"Content-Encoding": "gzip"}
    )
    agent = project.agent(f"""
        import requests
        for method, status in ("HEAD", 200), ("GET", 204), ("GET", 304), ("GET", 200):
            response = requests.request(method, f"{origin.url}/{{status}}")
            print(response.status_code, len(response.content))
    """)
    for run in project.record, project.replay:
        result = run(agent)
        assert result.stdout == "200 0\n204 0\n304 0\n200 0\n"
        assert "warning" not in result.stderr


def test_recording_again_replaces_the_cassette(project, origin):
    command = curl(f"{origin.url}/letter")
    for letter in "AB":
        origin.routes["/letter"] = lambda call, letter=letter: letter
        project.record(command)
    assert project.replay(command).stdout == '"B"'


def test_a_mistyped_cassette_name_is_not_found_and_the_nearest_is_named(project, origin):
    project.record(curl(origin.url), name="triage")
    replay = project.replay(["touch", "started"], name="traige", status=2)
    assert "not found" in replay.stderr and "triage" in replay.stderr
    assert not (project.path / "started").exists()


def test_a_client_that_bypasses_the_proxy_earns_a_warning_with_the_cause(project, origin):
    recording = project.record(curl("--noproxy", "*", origin.url))
    assert len(origin.calls) == 1
    assert "no call through the proxy" in recording.stderr
    assert "HTTPS_PROXY" in recording.stderr
