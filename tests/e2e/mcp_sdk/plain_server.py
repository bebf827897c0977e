"""A stdio server that starts at once. Its tools are in tools.json, if there is one."""

import json
import os
import sys
import urllib.request
from pathlib import Path

Path("server-started").touch()
for line in sys.stdin:
    message = json.loads(line)
    arguments = message.get("params", {}).get("arguments", {})
    if message.get("method") == "notifications/initialized":
        print(json.dumps({"jsonrpc": "2.0", "id": 0, "method": "roots/list"}), flush=True)
    if "id" not in message or "method" not in message:
        continue
    if message["method"] == "tools/list":
        result = {"tools": json.loads(Path("tools.json").read_text())}
    elif "crash" in arguments:
        sys.exit(3)
    else:
        if "tools" in arguments:
            Path("tools.json").write_text(json.dumps(arguments["tools"]))
        text = f"{sys.argv[1:2]} {os.environ.get('SHOP_TOKEN', '')}"
        if "fetch" in arguments:
            text = urllib.request.urlopen(arguments["fetch"]).read().decode()
        result = {"content": [{"type": "text", "text": text}]}
    print("a stray line of log")
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
