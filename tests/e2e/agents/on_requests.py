"""An agent with no SDK, which speaks OpenAI Chat through requests."""

import json
import os

import requests
from weather_tool import MODEL, QUESTION, in_parallel

session = requests.Session()
session.headers["Authorization"] = f"Bearer {os.environ['OPENAI_API_KEY']}"
url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"

messages = [{"role": "user", "content": QUESTION}]
while True:
    response = session.post(url, json={"model": MODEL, "messages": messages})
    response.raise_for_status()
    print(response.json()["id"])
    message = response.json()["choices"][0]["message"]
    if not (calls := message.get("tool_calls")):
        break
    messages.append(message)
    results = in_parallel(json.loads(call["function"]["arguments"]) for call in calls)
    for call, result in zip(calls, results, strict=True):
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
print(message["content"])
