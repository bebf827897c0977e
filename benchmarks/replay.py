"""replay.py [PEER...]: whole processes, as multiples of the agent talking to the server itself."""

import sys
import tempfile
from pathlib import Path

from contenders import PEERS, Contender
from instant import instant_server
from timing import medians, once, row

SLOW = {("vcrpy", 200)}
"""Minutes for each run, so timed once."""

peers = [name for name in PEERS if name in sys.argv[1:] or not sys.argv[1:]]
with tempfile.TemporaryDirectory() as name, instant_server(Path(name)) as (url, trust):
    for turns, target in ((20, 1.75), (200, 1.5)):
        tools = [Contender(n, turns, Path(name), url, trust) for n in ("floor", "retape", *peers)]
        quick = [tool for tool in tools if (tool.name, turns) not in SLOW]
        slow = [tool for tool in tools if tool not in quick]
        recorded = medians({tool.name: tool.record for tool in quick}, rounds=3 * (turns == 200))
        recorded |= {tool.name: once(tool.record) for tool in slow}
        sizes = {tool.name: tool.stored() for tool in tools}
        took = medians({tool.name: tool.replay for tool in quick}, rounds=21 if turns == 20 else 9)
        took |= {tool.name: once(tool.replay) for tool in slow}
        row(f"floor, {turns} turns", f"{took['floor']:.2f} s")
        for tool in tools[1:]:
            ours = tool.name == "retape"
            ratio = f"{took[tool.name] / took['floor']:.2f}"
            row(f"replay, {turns} turns: {tool.name}", ratio, f"at most {target}" * ours)
            if turns == 200:
                ratio = f"{recorded[tool.name] / recorded['floor']:.2f}"
                row(f"record, 200 turns: {tool.name}", ratio, "ahead of all" * ours)
                size = f"{sizes[tool.name] / 1e6:.2f} MB"
                row(f"stored, 200 turns: {tool.name}", size, "at most 0.7 MB" * ours)
