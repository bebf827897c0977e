"""A scripted local service that plays the triage agent's model and its issue tracker.

There is no language model here. `decide` follows a fixed plan and answers in the OpenAI Chat
format, the issues are made up, and token counts are estimated from the length of the text.
"""

import argparse
import contextlib
import json
import math
import re
import secrets
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PAGE_SIZE = 2
ISSUES = [
    {"number": 101, "title": "Crash when the settings file is empty", "users": 4},
    {"number": 104, "title": "Dark theme hides the cursor", "users": 31},
    {"number": 107, "title": "Crash on exit with two windows open", "users": 12},
    {"number": 112, "title": "Export crashes on names with a slash", "users": 7},
    {"number": 118, "title": "Crash after waking from sleep", "users": 19},
    {"number": 123, "title": "Crash while saving loses the document", "users": 86},
]


def search(query, page):
    found = [issue for issue in ISSUES if query.lower() in issue["title"].lower()]
    start = (page - 1) * PAGE_SIZE
    pages = math.ceil(len(found) / PAGE_SIZE)
    return {"page": page, "pages": pages, "issues": found[start : start + PAGE_SIZE]}


def decide(results):
    """The plan: the first page, all the others, a label, a summary. Gives text or tool calls."""
    if not results:
        return [("search_issues", {"query": "crash", "page": 1})]
    if any("error" in result for result in results):
        return "I could not finish: the tracker failed."
    pages = results[0]["pages"]
    if len(results) < pages:
        return [("search_issues", {"query": "crash", "page": n}) for n in range(2, pages + 1)]
    seen = {issue["number"]: issue for result in results[:pages] for issue in result["issues"]}
    worst = max(seen.values(), key=lambda issue: issue["users"])
    if len(results) == pages:
        return [("label_issue", {"number": worst["number"], "label": "urgent"})]
    return f"Of {len(seen)} crashes, #{worst['number']} hit most users. It is now labelled urgent."


def complete(request):
    results = [json.loads(m["content"]) for m in request["messages"] if m["role"] == "tool"]
    decision = decide(results)
    if isinstance(decision, str):
        message, reason = {"role": "assistant", "content": decision}, "stop"
    else:
        calls = [
            {
                "id": f"call_{secrets.token_hex(6)}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for name, arguments in decision
        ]
        message, reason = {"role": "assistant", "content": None, "tool_calls": calls}, "tool_calls"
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
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if url.path == "/v1/chat/completions":
            return 200, complete(json.loads(body))
        if url.path == "/issues/search":
            fields = dict(parse_qsl(url.query))
            return 200, search(fields.get("query", ""), int(fields["page"]))
        if match := re.fullmatch(r"/issues/(\d+)/labels", url.path):
            return 200, {"number": int(match[1]), "labels": [json.loads(body)["label"]]}
        return 404, {"error": f"nothing at {url.path}"}

    def answer(self):
        try:
            status, value = self.route()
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8765, help="0 picks a free one")
    port = parser.parse_args().port
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    except OSError as error:
        parser.exit(2, f"Cannot listen on port {port}: {error.strerror}.\n")
    print(f"Scripted model and tracker at http://127.0.0.1:{server.server_port}", flush=True)
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
