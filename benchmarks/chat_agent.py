"""chat_agent.py TURNS [LIBRARY MODE]: starts with a 2 KB prompt, and adds about 1 KB a turn."""

import contextlib
import os
import sys

import requests

turns, library, mode = [*sys.argv[1:], "", ""][:3]
cassette = contextlib.nullcontext()
if library == "vcrpy":
    import vcr

    cassette = vcr.use_cassette("tape.yaml", record_mode=mode, match_on=["method", "uri", "body"])
elif library == "cassetter":
    from cassetter import use_cassette

    cassette = use_cassette("tape.yaml", record_mode=mode, match_on=["method", "uri", "json_body"])

url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
messages = [{"role": "system", "content": "Answer briefly, and cite the ledger. " * 55}]
with cassette, requests.Session() as session:
    for turn in range(int(turns)):
        text = " ".join(f"q{(turn * 131 + n * 6007) % 100003}" for n in range(70))
        messages.append({"role": "user", "content": text})
        response = session.post(url, json={"model": "m", "messages": messages})
        answer = response.json()
        assert answer["id"] == f"c{len(response.request.body)}", "this answers another request"
        messages.append(answer["choices"][0]["message"])
