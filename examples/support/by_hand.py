"""The support agent as a loop on the openai SDK."""

import inspect
import json
import sys

import openai
from tools import CONNECTION, INSTRUCTIONS, MODEL, TASK, TOOLS

MAX_TURNS = 10


def describe(tool):
    fields = {
        name: {"type": "integer" if parameter.annotation is int else "string"}
        for name, parameter in inspect.signature(tool).parameters.items()
    }
    function = {
        "name": tool.__name__,
        "description": inspect.getdoc(tool),
        "parameters": {"type": "object", "properties": fields, "required": list(fields)},
    }
    return {"type": "function", "function": function}


def run(call):
    tool = next(tool for tool in TOOLS if tool.__name__ == call.name)
    try:
        return json.dumps(tool(**json.loads(call.arguments)))
    except Exception as error:
        return f"Error: {error}"


def answer(client):
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": TASK}]
    tools = [describe(tool) for tool in TOOLS]
    for _ in range(MAX_TURNS):
        reply = client.chat.completions.create(model=MODEL, messages=messages, tools=tools)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.to_dict())
        for call in message.tool_calls:
            result = run(call.function)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    sys.exit(f"No answer after {MAX_TURNS} turns.")


try:
    print(answer(openai.OpenAI(**CONNECTION)))
except openai.APIStatusError as error:
    sys.exit(f"The model call failed with status {error.status_code}.")
