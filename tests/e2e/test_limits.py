"""Past a limit, the agent of a recording is unharmed, and all else is a clear refusal."""

import gzip
import json
import os

from retape.cassettes.limits import BODY_BYTES, EVENTS, HEAD_BYTES, LINE_BYTES, MIB, NESTING

GZIP = {"Content-Encoding": "gzip"}


def capped(project, mib, *arguments, status):
    """Runs retape with at most `mib` of memory."""
    cap = f"import resource; resource.setrlimit(resource.RLIMIT_DATA, [{mib * MIB}] * 2)"
    result = project.retape(*arguments, setup=cap, status=status)
    assert "Traceback" not in result.stderr and "MemoryError" not in result.stderr
    return result


def fetching(*calls):
    """An agent that prints the status and the size of each answer."""
    curl = r"curl -s -o /dev/null -w '%{http_code} %{size_download}\n'"
    return ["sh", "-c", "".join(f"{curl} {call}; " for call in calls) + "true"]


def inflating_to(mib, byte=b"a"):
    return gzip.compress(byte * MIB) * mib


def sparse(path, size):
    path.touch()
    os.truncate(path, size)


def test_what_is_too_large_reaches_the_agent_is_named_in_the_cassette_and_then_misses(
    project, plain_origin
):
    over = BODY_BYTES // MIB + 1
    bomb, escapes = inflating_to(4096), inflating_to(LINE_BYTES // MIB // 6 + 1, b"\0")
    events = b"\n\n" * (EVENTS + 1)
    (project.path / "bomb.gz").write_bytes(bomb)
    sparse(project.path / "large", over * MIB)
    plain_origin.routes = {
        "/down": lambda call: call.stream([b"a" * MIB] * over, {"Content-Type": "text/plain"}),
        "/bomb": lambda call: call.reply(bomb, headers=GZIP),
        "/escapes": lambda call: call.reply(escapes, headers=GZIP),
        "/events": lambda call: call.stream([events]),
        "*": lambda call: call.reply(b"%d" % len(call.body)),
    }
    url = plain_origin.url
    cases = {
        f"{url}/down": (over * MIB, "response's body is past the limit of 256 MiB"),
        f"{url}/up -T large": (9, "request's body is past the limit of 256 MiB"),
        f"{url}/bomb": (len(bomb), "inflates past the limit of 256 MiB"),
        f"{url}/in -T bomb.gz -H 'Content-Encoding: gzip'": (7, "inflates past the limit"),
        f"{url}/escapes": (len(escapes), "line would be past the limit of 768 MiB"),
        f"{url}/events": (len(events), "past the limit of 1,000,000 events"),
    }
    agent = fetching(*cases, f"{url}/small")
    recorded = capped(project, 1024, "record", "run", "--", *agent, status=0)
    assert recorded.stdout.splitlines() == [*(f"200 {n}" for n, _ in cases.values()), "200 1"]
    assert [len(body) for _, path, body in plain_origin.calls if path == "/up"] == [over * MIB]
    stored = project.cassette().read_text().splitlines()[1:-1]
    *omitted, _ = sorted(map(json.loads, stored), key=lambda line: line["order"])
    for line, (_, reason) in zip(omitted, cases.values(), strict=True):
        assert line["error"]["kind"] == "omitted" and reason in line["error"]["message"]
        assert reason in recorded.stderr

    before = plain_origin.connections
    command = "replay", "run", "--report", "report.json", "--", *agent
    replayed = capped(project, 1024, *command, status=1)
    assert [line for line in replayed.stdout.splitlines() if line[:3] == "200"] == ["200 1"]
    summary = json.loads((project.path / "report.json").read_text())["summary"]
    assert summary["requests"]["miss"] == len(cases)
    assert replayed.stderr.count("past the limit") == len(cases)
    assert plain_origin.connections == before


def test_json_of_any_depth_replays_and_a_head_past_the_limit_gets_no_answer(project, plain_origin):
    plain_origin.routes["*"] = lambda call: call.reply(call.body)
    agent = project.agent(f"""
        import sys, urllib.request
        for depth in {NESTING - 1}, {NESTING}, {NESTING + 1}, {NESTING + 2}, 900, 200_000:
            for body in b"[" * depth + b"]" * depth, b'{{"a":' * depth + b"1" + b"}}" * depth:
                print(urllib.request.urlopen("{plain_origin.url}", body).read() == body)
        for size in sys.argv[1:]:
            try:
                urllib.request.urlopen("{plain_origin.url}/" + "a" * int(size))
            except OSError:
                print("closed")
    """)
    assert capped(project, 512, "record", "run", "--", *agent, status=0).stdout == "True\n" * 12
    replayed = capped(project, 512, "replay", "run", "--", *agent, 4 * HEAD_BYTES, status=None)
    assert replayed.stdout == "True\n" * 12 + "closed\n"
    assert "got no answer" in replayed.stderr
    assert len(plain_origin.calls) == 12
