"""Answers of OpenAI's Responses API."""

USAGE = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}
CALL = {"type": "function_call", "call_id": "c1", "name": "lookup", "arguments": '{"order": 17}'}
RESULT = {"type": "function_call_output", "call_id": "c1", "output": "shipped"}
TEXT = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "ok"}]}


def response(*output, id="resp_1", status="completed"):
    usage = None if status in ("queued", "in_progress") else USAGE
    return {"id": id, "object": "response", "status": status, "output": [*output], "usage": usage}


def event(kind, *output, id="resp_1", **fields):
    """An event that holds the whole response, such as "created" or "completed"."""
    status = "in_progress" if kind == "created" else kind
    return {
        "type": f"response.{kind}",
        "response": response(*output, id=id, status=status),
    } | fields
