"""bulk.py [WORK...]: vectors and long streams, as multiples of the agent on an instant server.

A replay exits with 0 only if the agent got every answer whole and nothing differed. Recording is
timed once.
"""

import os
import sys
import tempfile
from pathlib import Path

from instant import instant_server
from timing import RETAPE, medians, once, process, row

WORK = {
    "float": "10 x 100 embeddings as floats",
    "base64": "10 x 100 embeddings as base64",
    "upsert": "10 x 100 vectors in requests",
    "chat": "50,000 events of Chat Completions",
    "anthropic": "50,000 events of Anthropic Messages",
    "responses": "50,000 events of Responses",
}
AGENT = [sys.executable, str(Path(__file__).with_name("bulk_agent.py"))]

with tempfile.TemporaryDirectory() as name, instant_server(Path(name)) as (url, trust):
    variables = {"PATH": os.environ["PATH"], "HOME": name, "OPENAI_BASE_URL": f"{url}/v1", **trust}
    place = {"cwd": name, "env": variables}
    for work in sys.argv[1:] or WORK:
        floor = process(*AGENT, work, **place)
        floor()  # The server builds its answers now.
        recorded = once(process(RETAPE, "record", work, "--", *AGENT, work, **place))
        replay = process(RETAPE, "replay", work, "--", *AGENT, work, **place)
        took = medians({"floor": floor, "replay": replay}, rounds=3)
        row(f"floor, {WORK[work]}", f"{took['floor']:.2f} s")
        row(f"replay, {WORK[work]}", f"{took['replay'] / took['floor']:.2f}")
        row(f"record, {WORK[work]}", f"{recorded / took['floor']:.2f}")
