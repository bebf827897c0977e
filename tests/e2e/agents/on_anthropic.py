"""Two conversations on the anthropic SDK: plain and streamed."""

import _quick  # noqa: F401
import anthropic
from weather_tool import MODEL, QUESTION, SCHEMA, in_parallel

client = anthropic.Anthropic()


def turn(stream, **request):
    if not stream:
        return client.messages.create(**request)
    with client.messages.stream(**request) as events:
        print([event.type for event in events])
        return events.get_final_message()


def conversation(stream):
    messages = [{"role": "user", "content": QUESTION}]
    tools = [{"name": "weather", "input_schema": SCHEMA}]
    while True:
        answer = turn(stream, model=MODEL, max_tokens=256, messages=messages, tools=tools)
        print(answer.id, answer.usage.output_tokens)
        if answer.stop_reason != "tool_use":
            return answer.content[0].text
        results = in_parallel(call.input for call in answer.content)
        blocks = [
            {"type": "tool_result", "tool_use_id": call.id, "content": result}
            for call, result in zip(answer.content, results, strict=True)
        ]
        messages.append({"role": "assistant", "content": answer.content})
        messages.append({"role": "user", "content": blocks})


print(conversation(stream=False))
print(conversation(stream=True))
