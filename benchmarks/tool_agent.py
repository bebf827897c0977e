"""tool_agent.py TURNS: resends its history, and runs the tool that each answer asks for.

The variable EDIT names one thing that this run does otherwise than a run without it. With
`result-ids`, every tool result holds a fresh id; `prompt+result-ids` also edits the prompt.
"""

import json
import os
import sys
import uuid
from datetime import UTC, datetime

import requests

turns, edit = int(sys.argv[1]), os.environ.get("EDIT", "")
has_result_ids = edit.endswith("result-ids")
edit = edit.removesuffix("+result-ids")
rules = [f"Rule {n}: check ledger {n * 37 % 101} before you answer." for n in range(45)]
rules[20] = "Answer in French." if edit == "prompt" else "Answer in English."
if edit == "id":
    rules[0] = f"request_id: {uuid.UUID(bytes=os.urandom(16), version=4)}"
tools = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Reads {'any' if (edit, name) == ('tool', 'order') else 'one'} {name}.",
            "parameters": {"type": "object", "properties": {"number": {"type": "integer"}}},
        },
    }
    for name in ("order", "invoice", "parcel")
]
task = f"Audit the accounts of {'March' if edit == 'task' else 'the year'}, and list what is open."
messages = [{"role": "system", "content": "\n".join(rules)}, {"role": "user", "content": task}]

url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
with requests.Session() as session:
    for turn in range(turns):
        if edit == "clock":
            messages[0]["content"] = "\n".join([f"It is {datetime.now(UTC)}.", *rules[1:]])
        response = session.post(url, json={"model": "m", "tools": tools, "messages": messages})
        messages.append(response.json()["choices"][0]["message"])
        for call in messages[-1]["tool_calls"]:
            state = "open" if (edit, turn) == ("result", 1) else "paid"
            result = json.loads(call["function"]["arguments"]) | {"state": state, "cents": turn * 7}
            if has_result_ids:
                result["request_id"] = str(uuid.UUID(bytes=os.urandom(16), version=4))
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}
            )
