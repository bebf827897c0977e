"""An agent on the `openai` SDK, replayed, as a multiple of the same agent on an instant model.

The model that was recorded is gone before the replays begin, and the agent checks its last answer.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import certifi
from timing import RETAPE, medians, process, row

sys.path.append(str(Path(__file__).parents[1]))

from tests.support.origin import Origin, make_certificate

AGENT = (sys.executable, str(Path(__file__).with_name("sdk_agent.py")))
TURNS = 20


def model(call):
    """Asks for the tool in each turn but the last. Counting is quicker than parsing the request."""
    turn = call.body.count(b'"tool_call_id"') + 1
    function = {"name": "read_ledger", "arguments": json.dumps({"page": turn})}
    calls = [{"id": f"call_{turn:024}", "type": "function", "function": function}]
    message, reason = {"content": None, "tool_calls": calls}, "tool_calls"
    if turn == TURNS:
        message, reason = {"content": f"It balances, after {2 * turn} messages."}, "stop"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    tokens = len(call.body) // 4
    usage = {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20}
    head = {"id": f"chatcmpl-{turn:029}", "object": "chat.completion", "created": 1, "model": "m"}
    return head | {"choices": [choice], "usage": usage}


def agent(origin, certificate, *prefix):
    """A job that runs the agent after `prefix`, in the certificate's folder."""
    # A user's client loads the public roots, so this one does too.
    trusted = certificate.with_name("trusted.pem")
    trusted.write_bytes(Path(certifi.where()).read_bytes() + certificate.read_bytes())
    origin.routes["/v1/chat/completions"] = model
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(certificate.parent),
        "OPENAI_API_KEY": "dummy-key-for-the-instant-model",
        "OPENAI_BASE_URL": f"{origin.url}/v1",
        "SSL_CERT_FILE": str(trusted),
    }
    return process(*prefix, *AGENT, cwd=certificate.parent, env=env)


with tempfile.TemporaryDirectory() as folder:
    certificate = make_certificate(Path(folder))
    with Origin(certificate) as live:
        with Origin(certificate) as recorded:
            agent(recorded, certificate, RETAPE, "record", "tape", "--")()
        replay = agent(recorded, certificate, RETAPE, "replay", "tape", "--")
        took = medians({"floor": agent(live, certificate), "replay": replay}, rounds=31)
row(f"floor, the openai SDK, {TURNS} turns", f"{took['floor']:.2f} s")
row(f"replay, the openai SDK, {TURNS} turns", f"{took['replay'] / took['floor']:.2f}")
