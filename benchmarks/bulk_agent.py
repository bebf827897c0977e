"""bulk_agent.py WORK: moves vectors or reads a long stream, and parses all that it receives."""

import base64
import json
import os
import random
import sys
from array import array

import requests


def embed(encoding):
    for batch in range(10):
        texts = [f"Paragraph {n} of part {batch} of the ledger." for n in range(100)]
        body = {"model": "m", "input": texts, "encoding_format": encoding}
        answer = session.post(f"{url}/embeddings?bulk={encoding}-{batch}", json=body)
        vectors = [item["embedding"] for item in answer.json()["data"]]
        if encoding == "base64":
            vectors = [array("f", base64.b64decode(text)).tolist() for text in vectors]
        assert [len(vector) for vector in vectors] == [1536] * 100


def upsert():
    """Sends 32-bit floats with all their digits, as they come out of the OpenAI SDK."""
    draw = random.Random(0).gauss
    numbers = array("f", (draw(0, 0.025) for _ in range(1536 + 1000))).tolist()
    for first in range(0, 1000, 100):
        items = [
            {"id": f"p{n}", "values": numbers[n : n + 1536]} for n in range(first, first + 100)
        ]
        answer = session.post(f"{url}/vectors/upsert", json={"vectors": items})
        assert answer.json()["id"] == f"c{len(answer.request.body)}"


def stream(api, path, field, word_of):
    body = {"model": "m", field: [{"role": "user", "content": "Write it all."}], "stream": True}
    with session.post(f"{url}/{path}?bulk={api}", json=body, stream=True) as answer:
        lines = answer.iter_lines(chunk_size=None)
        words = [word_of(json.loads(line[6:])) for line in lines if line.startswith(b"data: {")]
    assert sum(map(bool, words)) == 50_000


url = os.environ["OPENAI_BASE_URL"]
with requests.Session() as session:
    match sys.argv[1]:
        case "float" | "base64" as encoding:
            embed(encoding)
        case "upsert":
            upsert()
        case "chat":
            path = "chat/completions"
            stream("chat", path, "messages", lambda e: e["choices"][0]["delta"].get("content"))
        case "anthropic":
            stream("anthropic", "messages", "messages", lambda e: e.get("delta", {}).get("text"))
        case "responses":
            stream("responses", "responses", "input", lambda e: e.get("delta"))
