"""A shop's support agent, on the standard library alone: `python3 agent.py "Where is order 7?"`.

It knows nothing about retape. SHOP_URL is the address of service.py, which plays both its model
and the shop's API.
"""

import json
import os
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

URL = os.environ.get("SHOP_URL", "http://127.0.0.1:8766")
MAX_TURNS = 6


def call(path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = Request(URL + path, data, {"Content-Type": "application/json"} if data else {})
    with urlopen(request, timeout=30) as response:
        return json.load(response)


def get_order(order):
    """Gives an order's item, state and total in dollars."""
    return call(f"/orders/{order}")


def track_parcel(order):
    """Says where an order's parcel is."""
    return call(f"/orders/{order}/parcel")


def issue_refund(order, dollars):
    """Pays money back to the customer."""
    return call("/refunds", {"order": order, "cents": round(dollars * 100)})


def describe(tool, **types):
    properties = {name: {"type": kind} for name, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = {tool.__name__: tool for tool in (get_order, track_parcel, issue_refund)}
DESCRIPTIONS = [
    describe(get_order, order="integer"),
    describe(track_parcel, order="integer"),
    describe(issue_refund, order="integer", dollars="number"),
]


def use(name, arguments):
    try:
        return TOOLS[name](**json.loads(arguments))
    except HTTPError as error:
        return {"error": f"the shop answered {error.code}"}


def answer(prompt, question):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": question}]
    for _ in range(MAX_TURNS):
        request = {"model": "scripted-model", "messages": messages, "tools": DESCRIPTIONS}
        message = call("/v1/chat/completions", request)["choices"][0]["message"]
        if not message.get("tool_calls"):
            return message["content"]
        messages.append(message)
        for asked in message["tool_calls"]:
            result = json.dumps(use(**asked["function"]))
            messages.append({"role": "tool", "tool_call_id": asked["id"], "content": result})
    sys.exit(f"No answer after {MAX_TURNS} turns.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: python agent.py QUESTION")
    with open(os.path.join(os.path.dirname(__file__), "prompt.txt"), encoding="utf-8") as file:
        prompt = file.read()
    try:
        print(answer(prompt, sys.argv[1]))
    except OSError as error:
        sys.exit(f"The agent stopped: {error}")
