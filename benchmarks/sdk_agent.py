"""An agent on the `openai` SDK, which calls its tool until the model answers with text."""

import json

from openai import OpenAI

PARAMETERS = {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]}
TOOLS = [{"type": "function", "function": {"name": "read_ledger", "parameters": PARAMETERS}}]


def read_ledger(page):
    return " ".join(f"q{(page * 131 + n * 6007) % 100003}" for n in range(140))


client = OpenAI(max_retries=0)
messages = [
    {"role": "system", "content": "Answer briefly, and cite the ledger. " * 55},
    {"role": "user", "content": "Does the ledger balance?"},
]
while True:
    completion = client.chat.completions.create(model="m", messages=messages, tools=TOOLS)
    message = completion.choices[0].message
    if not message.tool_calls:
        break
    messages.append(message.to_dict())
    for call in message.tool_calls:
        result = read_ledger(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
assert message.content == f"It balances, after {len(messages)} messages.", message.content
