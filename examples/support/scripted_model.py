"""Plays the support agent's model in the OpenAI Chat format, by a fixed plan.

There is no language model here. The plan reads its facts from the text of the conversation, so it
works however a framework spells a tool's result.
"""

import json
import re
import secrets
import time


def decide(said):
    """The next tool and its arguments, or else the final answer."""

    def fact(pattern):
        found = re.findall(pattern, said)
        return found[-1] if found else None

    email = fact(r"(\w+@example\.com) asks")
    if fact("Sent to "):
        return f"I told {email} where the order is."
    if state := fact(r"state\W+(shipped|packed)"):
        return "send_mail", {"to": email, "text": f"Your order is {state}."}
    if fact("no customer has|unable to open database|HTTP Error"):
        return "I could not find the order."
    if number := fact(r"last_order\W+(\d+)"):
        return "get_order", {"number": int(number)}
    return "find_customer", {"email": email}


def as_tool_call(decision, offered):
    if isinstance(decision, str):
        if not (final := {"final_answer", "submit"}.intersection(offered)):
            return {"content": decision}
        decision = final.pop(), {"answer": decision}
    function = {"name": decision[0], "arguments": json.dumps(decision[1])}
    call = {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [call]}


def as_action(decision, said):
    if isinstance(decision, str):
        label = "Final Answer" if "Final Answer:" in said else "Answer"
        return {"content": f"Thought: I can answer now.\n{label}: {decision}"}
    action = f"Action: {decision[0]}\nAction Input: {json.dumps(decision[1])}"
    return {"content": f"Thought: I need a tool.\n{action}"}


def as_list(decision):
    name, args = ("submit", {"answer": decision}) if isinstance(decision, str) else decision
    calls = json.dumps({"tool_calls": [{"name": name, "args": args}]})
    return {
        "content": f"<next_thought>\nGo on.\n</next_thought>\n<tool_calls>\n{calls}\n</tool_calls>"
    }


def as_code(decision):
    if isinstance(decision, str):
        code = f"final_answer({decision!r})"
    else:
        code = f"print({decision[0]}(**{decision[1]!r}))"
    return {"content": f"Thought: I will run code.\n<code>\n{code}\n</code>"}


def complete(request):
    said = json.dumps(request["messages"]).replace("\\n", " ")
    decision = decide(said)
    if offered := [tool["function"]["name"] for tool in request.get("tools", [])]:
        message = as_tool_call(decision, offered)
    elif "<tool_calls>" in said:
        message = as_list(decision)
    else:
        message = as_action(decision, said) if "Action Input:" in said else as_code(decision)
    reason = "tool_calls" if "tool_calls" in message else "stop"
    read, written = (len(json.dumps(value)) // 4 for value in (request, message))
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return {
        "id": f"chatcmpl-{secrets.token_hex(6)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request["model"],
        "choices": [choice],
        "usage": usage,
    }
