"""A scripted local service that plays the support agent's model and the shop's API.

There is no language model here. `decide` follows fixed rules, takes the refund limit from the
prompt, and answers in the OpenAI Chat format. The orders are made up, and token counts are
estimated from the length of the text.
"""

import collections
import contextlib
import json
import re
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ORDERS = {
    1: ("teapot", 24.50, "delivered"),
    2: ("set of mugs", 18.90, "delivered"),
    3: ("frying pan", 42.00, "delivered"),
    4: ("kettle", 65.00, "delivered"),
    5: ("blender", 149.00, "delivered"),
    6: ("stand mixer", 320.00, "delivered"),
    7: ("oven", 890.00, "delivered"),
    8: ("whisk", 6.50, "shipped"),
    9: ("apron", 15.00, "shipped"),
    10: ("toaster", 39.00, "shipped"),
    11: ("grater", 9.00, "shipped"),
    12: ("ladle", 7.50, "being packed"),
    13: ("wok", 48.00, "being packed"),
    14: ("sieve", 8.00, "cancelled"),
}
PLACES = ("at the depot", "on the van", "at customs", "at the pickup point")


def decide(prompt, question, results):
    """The model's next move: the text of its answer, or a tool's name and arguments."""
    if not (number := re.search(r"\d+", question)):
        return "Please tell me your order number."
    if not results:
        return "get_order", {"order": int(number[0])}
    order, last = results[0], results[-1]
    if "error" in last:
        return f"I could not {'find' if last is order else 'help with'} order {number[0]}."
    if "refunded_cents" in last:
        return f"I have refunded ${last['refunded_cents'] / 100:.2f} for your {order['item']}."
    if "place" in last:
        return f"Your {order['item']} is {last['place']}."
    if "damaged" in question:
        limit = re.search(r"up to \$(\d+)", prompt)
        if limit and order["dollars"] > int(limit[1]):
            return f"A manager will decide on the refund for your {order['item']}."
        return "issue_refund", {"order": order["order"], "dollars": order["dollars"]}
    if "Where" in question and order["state"] == "shipped":
        return "track_parcel", {"order": order["order"]}
    return f"Your {order['item']} (${order['dollars']:.2f}) is {order['state']}."


def complete(request):
    prompt, question, *rest = request["messages"]
    results = [json.loads(message["content"]) for message in rest if message["role"] == "tool"]
    decision = decide(prompt["content"], question["content"], results)
    if isinstance(decision, str):
        message, reason = {"role": "assistant", "content": decision}, "stop"
    else:
        function = {"name": decision[0], "arguments": json.dumps(decision[1])}
        call = {"id": f"call_{secrets.token_hex(6)}", "type": "function", "function": function}
        message, reason = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
    read, written = (len(json.dumps(value)) // 4 for value in (request, message))
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return {
        "id": f"chatcmpl-{secrets.token_hex(6)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": usage,
    }


class Handler(BaseHTTPRequestHandler):
    def route(self):
        """The kind of call, and its answer. The answer is None if there is no such thing."""
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.path == "/v1/chat/completions":
            return "model calls", complete(json.loads(body))
        if self.path == "/refunds":
            return "refunds", {"refunded_cents": json.loads(body)["cents"]}
        match = re.fullmatch(r"/orders/(\d+)(/parcel)?", self.path)
        if not match or (number := int(match[1])) not in ORDERS:
            return "lookups", None
        if match[2]:
            return "lookups", {"order": number, "place": PLACES[number % len(PLACES)]}
        item, dollars, state = ORDERS[number]
        return "lookups", {"order": number, "item": item, "dollars": dollars, "state": state}

    def answer(self):
        try:
            kind, value = self.route()
            self.server.calls.append(kind)
            status, value = (200, value) if value else (404, {"error": "not found"})
        except (LookupError, TypeError, ValueError) as error:
            status, value = 400, {"error": f"the script cannot follow this request: {error!r}"}
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = answer

    def version_string(self):
        return "scripted-service"

    def log_message(self, *arguments):
        pass


class Service(ThreadingHTTPServer):
    def __init__(self, port):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = []

    def take_counts(self):
        """How many model calls, lookups and refunds arrived since this was last asked."""
        calls, self.calls = self.calls, []
        return collections.Counter(calls)


@contextlib.contextmanager
def serving():
    """Runs the service on a free port for the length of the block."""
    with Service(0) as service:
        threading.Thread(target=service.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield service
        finally:
            service.shutdown()


if __name__ == "__main__":
    with Service(8766) as service, contextlib.suppress(KeyboardInterrupt):
        print(f"Scripted model and shop at {service.url}", flush=True)
        service.serve_forever()
