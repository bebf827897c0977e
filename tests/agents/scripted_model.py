"""A model that gives a list of turns, over Anthropic's Messages API and both of OpenAI's."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


def pieces(text):
    """Short enough that a path is split between the events of a stream."""
    return [text[at : at + 16] for at in range(0, len(text), 16)]


def messages(number, model, tool, text):
    usage = {"input_tokens": 100, "output_tokens": 10}
    message = {"id": f"msg_{number:08}", "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    call = {"type": "tool_use", "id": f"toolu_{number:08}", "name": tool, "input": {}}
    block = call if tool else {"type": "text", "text": ""}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    kind, field = ("input_json_delta", "partial_json") if tool else ("text_delta", "text")
    for piece in pieces(text):
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": kind, field: piece}}
    yield {"type": "content_block_stop", "index": 0}
    stop = {"stop_reason": "tool_use" if tool else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


def responses(number, model, tool, text):
    response = {"id": f"resp_{number:08}", "object": "response", "model": model}
    yield {"type": "response.created", "response": response}
    if tool:
        item = {"type": "function_call", "id": f"fc_{number:08}", "call_id": f"call_{number:08}"}
        item, empty = {**item, "name": tool, "arguments": text}, {"arguments": ""}
    else:
        item = {"type": "message", "id": f"msg_{number:08}", "role": "assistant"}
        item, empty = {**item, "content": [{"type": "output_text", "text": text}]}, {"content": []}
    yield {"type": "response.output_item.added", "output_index": 0, "item": item | empty}
    kind = f"response.{'function_call_arguments' if tool else 'output_text'}.delta"
    for piece in pieces(text):
        yield {"type": kind, "item_id": item["id"], "output_index": 0, "delta": piece}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    ending = {"status": "completed", "output": [item], "usage": usage}
    yield {"type": "response.completed", "response": response | ending}


def completion(number, model, tool, text):
    call = {"id": f"call_{number:08}", "type": "function"}
    call["function"] = {"name": tool, "arguments": text}
    message = {"role": "assistant", **({"tool_calls": [call]} if tool else {"content": text})}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if tool else "stop"}
    return {
        "id": f"chatcmpl-{number:08}",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [choice],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }


def completions(number, model, tool, text):
    whole = completion(number, model, tool, text)
    [choice] = whole.pop("choices")
    if tool:
        deltas = [{"tool_calls": [{"index": 0, **choice["message"]["tool_calls"][0]}]}]
    else:
        deltas = [{"content": piece} for piece in pieces(text)]
    for delta in [{"role": "assistant"}, *deltas, {}]:
        part = {"index": 0, "delta": delta, "finish_reason": None if delta else "stop"}
        yield {**whole, "object": "chat.completion.chunk", "choices": [part]}


STREAMS = {"messages": messages, "responses": responses, "completions": completions}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        stream = STREAMS.get(self.path.partition("?")[0].rpartition("/")[2])
        if stream is None or not self.server.turns:
            return self.send_error(404)
        turn = self.server.turns.pop(0)
        tool, text = (None, turn) if isinstance(turn, str) else (turn[0], json.dumps(turn[1]))
        answer = len(self.server.turns), body["model"], tool, text
        self.send_response(200)
        streamed = body.get("stream")
        self.send_header("content-type", "text/event-stream" if streamed else "application/json")
        self.end_headers()
        if not streamed:
            return self.wfile.write(json.dumps(completion(*answer)).encode())
        for event in stream(*answer):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        return self.wfile.write(b"data: [DONE]\n\n" * (stream is completions))

    def log_message(self, *_):
        pass


@contextmanager
def serving(port, turns):
    """Serves the turns on loopback, and removes each from the list as it is given."""
    with HTTPServer(("127.0.0.1", port), Handler) as server:
        server.turns = turns
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
