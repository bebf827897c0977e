"""Long conversations, large cassettes, the proxy's own latency, and start-up."""

import json
import os
import random
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from contenders import Contender, program
from instant import instant_server
from timing import medians, process, row

from tests.support.builders import URL, cassette, playing, request, response

# The highest resident size of the process itself. Its agent's is not counted.
PEAK = """
import atexit, resource, sys
from retape.cli import main
unit = 1 if sys.platform == "darwin" else 1024
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit))
main()
"""
LATENCY = """
import os, statistics, sys, time, requests
direct, proxied = requests.Session(), requests.Session()
direct.trust_env, direct.verify = False, sys.argv[2]
for path in ("/small", "/stream"):
    took = {direct: [], proxied: []}
    for _ in range(300):
        for session, times in took.items():
            start = time.perf_counter()
            parts = session.post(sys.argv[1] + path, json={"q": 1}, stream=True).iter_content(None)
            next(parts)
            times.append(time.perf_counter() - start)
            list(parts)
    print(1000 * (statistics.median(took[proxied]) - statistics.median(took[direct])))
"""


def long_conversation(scratch, url, trust):
    short, floor, long = (
        Contender(name, turns, scratch, url, trust)
        for name, turns in (("retape", 200), ("floor", 2000), ("retape", 2000))
    )
    short.record()
    for tool in (floor, long):
        tool.folder.mkdir()
    for verb in ("record", "replay"):
        command = [program("retape"), "-c", PEAK, verb, "tape", "--", *long.agent]
        result = subprocess.run(
            command, cwd=long.folder, env=long.env, capture_output=True, check=True
        )
        row(f"{verb}, 2,000 turns: our peak memory", f"{int(result.stdout) / 1e6:.0f} MB")
    row("stored: 2,000 turns / 200", f"{long.stored() / short.stored():.1f}")
    took = medians({"floor": floor.replay, "retape": long.replay}, rounds=3)
    row("replay, 2,000 turns / floor", f"{took['retape'] / took['floor']:.2f}")


def large_cassette(*_):
    def body(number, page=1):
        return {"query": f"topic {number}", "user": f"u{number % 977}", "page": page}

    def player(size):
        return playing(
            cassette((request(body(n)), response({"n": n})) for n in range(size)),
            now=datetime.now(UTC),
        )

    def hits(players, numbers):
        def job():
            chosen, bodies = (
                next(players),
                [json.dumps(body(next(numbers))).encode() for _ in range(50)],
            )
            assert all(chosen.answer("POST", URL, (), b).response.status == 200 for b in bodies)

        return job

    large, smalls = player(50_000), [player(50) for _ in range(22)]
    anywhere = iter(random.Random(1).sample(range(40_000), 1100))
    took = medians(
        {
            "small": hits(iter(smalls), iter(list(range(50)) * 22)),
            "large": hits(iter([large] * 22), anywhere),
        },
        rounds=21,
    )
    row("a hit: 50,000 exchanges / 50", f"{took['large'] / took['small']:.2f}")

    def miss():
        answer = large.answer("POST", URL, (), json.dumps(body(45_678, page=2)).encode())
        assert b"differs at $.page: 1 -> 2." in answer.response.body

    row("a miss explained among 50,000", f"{medians({0: miss}, 3)[0]:.2f} s")


def added_latency(scratch, url, trust):
    (scratch / "retape.toml").write_text("network.shims = false")  # One session is to go direct.
    agent = [program("plain"), "-c", LATENCY, url, trust["SSL_CERT_FILE"]]
    environ = {"PATH": os.environ["PATH"], "HOME": str(scratch), **trust}
    result = subprocess.run(
        [program("retape", "retape"), "record", "x", "--", *agent],
        cwd=scratch,
        env=environ,
        capture_output=True,
        check=True,
    )
    (scratch / "retape.toml").unlink()
    for what, ms in zip(("a small call", "a first chunk"), result.stdout.split(), strict=True):
        row(f"recording adds to {what}", f"{float(ms):.1f} ms")


def start_up(scratch, *_):
    environ = {"PATH": os.environ["PATH"]}
    jobs = {
        "bare": (program("plain"), "-c", "pass"),
        "help": (program("retape", "retape"), "--help"),
    }
    took = medians({name: process(*command, env=environ) for name, command in jobs.items()}, 21)
    row("retape --help / a bare interpreter", f"{took['help'] / took['bare']:.2f}")


with tempfile.TemporaryDirectory() as name, instant_server(Path(name)) as (url, trust):
    # The large cassette comes last, because a child inherits this process's peak memory.
    for part in (start_up, added_latency, long_conversation, large_cassette):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part(Path(name), url, trust)
