"""replay.py [PEER...]: whole processes, as multiples of the agent talking to the server itself.

The server that was recorded is gone before the replays begin, and the agent checks each answer. So
a replay that is timed was offline and complete. `replay.py retape` runs no peer.
"""

import sys
import tempfile
from pathlib import Path

from contenders import PEERS, Contender
from instant import instant_server
from timing import medians, once, row

SLOW_S = 4
"""A job that takes longer is timed once."""
ROUNDS_S = 15
"""About how long the rounds of one comparison take."""


def seconds(jobs):
    first = {name: once(job) for name, job in jobs.items()}
    quick = {name: job for name, job in jobs.items() if first[name] < SLOW_S}
    rounds = int(ROUNDS_S / sum(first[name] for name in quick))
    return first | medians(quick, rounds=max(3, min(rounds, 21)))


def compare(turns, names, scratch):
    with instant_server(scratch) as server:
        tools = [Contender(name, turns, scratch, *server) for name in names]
        floor = Contender("floor", turns, scratch, *server)
        jobs = {tool.name: tool.record for tool in (floor, *tools)}
        recorded = seconds(jobs) if turns == 200 else {n: once(job) for n, job in jobs.items()}
    sizes = {tool.name: tool.stored() for tool in tools}
    with instant_server(floor.folder) as server:
        floor = Contender("floor", turns, scratch, *server)
        took = seconds({tool.name: tool.replay for tool in (floor, *tools)})
    row(f"floor, {turns} turns", f"{took['floor']:.2f} s")
    for name in names:
        row(f"replay, {turns} turns: {name}", f"{took[name] / took['floor']:.2f}")
        if turns == 200:
            row(f"record, 200 turns: {name}", f"{recorded[name] / recorded['floor']:.2f}")
            row(f"stored, 200 turns: {name}", f"{sizes[name] / 1e6:.2f} MB")


peers = [name for name in PEERS if name in sys.argv[1:] or not sys.argv[1:]]
for turns in (20, 200):
    with tempfile.TemporaryDirectory() as folder:
        compare(turns, ["retape", *peers], Path(folder))
