"""startup.py: what each trick in retape/startup.py saves, as a ratio of runs."""

import os
import sys
import tempfile
from pathlib import Path

from contenders import AGENT, program
from instant import instant_server
from timing import medians, process, row

ENGINE = "settings", "replaying"
RARE = "certifi", "certificates", "jsonpath_rfc9535", "pages", "relay", "tunnel", "websocket"
WITHOUT = {
    "replay": {
        "loading the engine after the agent starts": f"[getattr(startup, n) for n in {ENGINE}]",
        "deferring what few replays need": f"[getattr(startup, n) for n in {RARE}]",
        "collecting garbage rarely": "startup.collect_garbage_rarely = lambda: None",
        "exiting without freeing memory": "startup.exit_quickly = lambda status: None",
    },
    "record": {"skipping mitmproxy's unused addons": "import mitmproxy.addons"},
}

with tempfile.TemporaryDirectory() as folder, instant_server(Path(folder)) as (url, trust):
    env = {"PATH": os.environ["PATH"], "HOME": folder, "OPENAI_BASE_URL": f"{url}/v1", **trust}

    def job(verb, undo="pass"):
        source = f"from retape import startup; {undo}; from retape.cli import script; script()"
        agent = program("plain"), AGENT, "20"
        return process(sys.executable, "-c", source, verb, "t", "--", *agent, cwd=folder, env=env)

    job("record")()
    for verb, tricks in WITHOUT.items():
        jobs = {"all": job(verb)} | {name: job(verb, undo) for name, undo in tricks.items()}
        took = medians(jobs, rounds=31 if verb == "replay" else 7)
        for name in tricks:
            row(f"{verb}, 20 turns, without {name}", f"{took[name] / took['all']:.2f}")
