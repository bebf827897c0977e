"""Four conversations on the openai SDK: Chat and Responses, each plain and streamed."""

import json

import _quick  # noqa: F401
import openai
from weather_tool import MODEL, QUESTION, SCHEMA, in_parallel

client = openai.OpenAI()
FUNCTION = {"name": "weather", "parameters": SCHEMA}


def chat_turn(stream, **request):
    if not stream:
        return client.chat.completions.create(**request)
    request["stream_options"] = {"include_usage": True}
    with client.chat.completions.stream(**request) as events:
        print([event.type for event in events])
        return events.get_final_completion()


def chat(stream):
    messages = [{"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "function": FUNCTION}]
    while True:
        answer = chat_turn(stream, model=MODEL, messages=messages, tools=tools)
        print(answer.id, answer.usage.total_tokens)
        message = answer.choices[0].message
        if not (calls := message.tool_calls):
            return message.content
        messages.append(message.to_dict())
        results = in_parallel(json.loads(call.function.arguments) for call in calls)
        for call, result in zip(calls, results, strict=True):
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def responses_turn(stream, **request):
    if not stream:
        return client.responses.create(**request)
    with client.responses.stream(**request) as events:
        print([event.type for event in events])
        return events.get_final_response()


def responses(stream):
    items = [{"role": "user", "content": QUESTION}]
    tools = [{"type": "function", **FUNCTION}]
    while True:
        answer = responses_turn(stream, model=MODEL, input=items, tools=tools)
        print(answer.id, answer.usage.total_tokens)
        if not (calls := [item for item in answer.output if item.type == "function_call"]):
            return answer.output_text
        items += [call.to_dict() for call in calls]
        results = in_parallel(json.loads(call.arguments) for call in calls)
        for call, text in zip(calls, results, strict=True):
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": text})


for conversation in (chat, responses):
    print(conversation(stream=False))
    print(conversation(stream=True))
