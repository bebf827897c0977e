"""An issue-triage agent: a model on the openai SDK, and two tools that call a tracker over HTTP.

It knows nothing about retape. By default it talks to the scripted service in service.py. For a
real provider, set OPENAI_BASE_URL, OPENAI_API_KEY and TRIAGE_MODEL; TRACKER_URL moves the tracker.
"""

import json
import os
import sys
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import openai

SERVICE = "http://127.0.0.1:8765"
MODEL_URL = os.environ.get("OPENAI_BASE_URL", f"{SERVICE}/v1")
TRACKER_URL = os.environ.get("TRACKER_URL", SERVICE)
MODEL = os.environ.get("TRIAGE_MODEL", "scripted-model")
MAX_TURNS = 10

INSTRUCTIONS = "You triage a bug tracker. Read every page of a search before you decide."
TASK = "Find the issues that mention a crash, and label the one that hit most users as urgent."


def describe(name, description, **types):
    properties = {field: {"type": kind} for field, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    describe("search_issues", "Search titles. Pages start at 1.", query="string", page="integer"),
    describe("label_issue", "Add a label to an issue.", number="integer", label="string"),
]


class Tracker:
    def search_issues(self, query, page):
        return self.call("/issues/search?" + urlencode({"query": query, "page": page}))

    def label_issue(self, number, label):
        return self.call(f"/issues/{number}/labels", {"label": label})

    def call(self, path, body=None):
        request = Request(TRACKER_URL + path)
        if body is not None:
            request.data = json.dumps(body).encode()
            request.add_header("Content-Type", "application/json")
        try:
            with urlopen(request, timeout=30) as response:
                return response.read().decode()
        except HTTPError as error:
            # Like most agents, this one hands a tool's failure to the model and carries on.
            return json.dumps({"error": f"the tracker answered {error.code}"})


def triage(client, tracker):
    tools = {"search_issues": tracker.search_issues, "label_issue": tracker.label_issue}
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": TASK}]
    for _ in range(MAX_TURNS):
        answer = client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS)
        message = answer.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.to_dict())
        for call in message.tool_calls:
            print(f"{call.function.name} {call.function.arguments}", flush=True)
            result = tools[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    sys.exit(f"No answer after {MAX_TURNS} turns.")


def main(tracker):
    try:
        print(triage(openai.OpenAI(base_url=MODEL_URL), tracker))
    except openai.APIStatusError as error:
        sys.exit(f"The model call failed with status {error.status_code}.")
    except (openai.OpenAIError, OSError) as error:
        sys.exit(f"The agent stopped: {error}")


if __name__ == "__main__":
    main(Tracker())
