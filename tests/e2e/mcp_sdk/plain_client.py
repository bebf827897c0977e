"""The least that a stdio client can be."""

import json
import os
import subprocess
import sys


class Server:
    def __init__(self, *arguments, env=None):
        self.process = subprocess.Popen(
            ["retape", "mcp", "--", sys.executable, os.path.abspath("plain_server.py"), *arguments],
            env={"PATH": os.environ["PATH"], **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def tell(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def ask(self, method, **params):
        """The result or the error; None if the server has gone."""
        number = os.urandom(4).hex()
        self.tell(id=number, method=method, params=params)
        for line in self.process.stdout:
            if number in line:
                return json.loads(line).get("result") or json.loads(line).get("error")
        return None

    def call(self, name, **arguments):
        result = self.ask("tools/call", name=name, arguments=arguments)
        return result and (result.get("message") or result["content"][0]["text"])
