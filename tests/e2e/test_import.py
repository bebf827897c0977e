import base64
import gzip
import json
import os
import re
from functools import cache
from pathlib import Path

import pytest
import requests
import vcr
import yaml

from tests.support.project import Project

CORPUS = os.environ.get("RETAPE_CORPUS")
FILES = sorted(
    str(file.relative_to(CORPUS))
    for file in (Path(CORPUS).glob("*/*") if CORPUS else ())
    if file.name.endswith((".yaml", ".yml", ".yaml.gz", ".json"))
)

# The hosts are real, so the only address that this client ever connects to is the proxy's.
CLIENT = """
    import base64, http.client, json, os, ssl
    from urllib.parse import urlsplit

    def send(file):
        proxy = urlsplit(os.environ["https_proxy"])
        assert proxy.hostname == "127.0.0.1" and proxy.port
        trust = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
        for method, url, headers, body in json.load(open(file)):
            parts = urlsplit(url)
            if parts.scheme == "https":
                connection = http.client.HTTPSConnection(proxy.hostname, proxy.port, context=trust)
                connection.set_tunnel(parts.hostname, parts.port or 443)
                url = parts._replace(scheme="", netloc="").geturl()
            else:
                connection = http.client.HTTPConnection(proxy.hostname, proxy.port)
            connection.request(method, url, base64.b64decode(body) or None, headers)
            answer = connection.getresponse()
            encoding = answer.getheader("content-encoding")
            yield answer.status, encoding, base64.b64encode(answer.read()).decode()
            connection.close()

    if __name__ == "__main__":
        print(json.dumps(list(send("requests.json"))))
"""

# One process replays every file. It prints the answers of each, or why its replay failed.
REPLAYER = """
    import json, sys
    import client, retape

    for name in sys.argv[1:]:
        try:
            with retape.replay(name):
                result = list(client.send(f"{name}.json"))
        except Exception as error:
            result = repr(error)
        print(json.dumps(result))
"""

# One process imports every file, since loading vcrpy costs more than an import does.
IMPORTER = """
    import sys
    from retape.cli import main

    for number, file in enumerate(sys.argv[1:]):
        sys.argv = ["retape", "import", file, f"tape{number}"]
        try:
            main()
        except SystemExit as stop:
            assert not stop.code, file
"""


class Loader(yaml.SafeLoader):
    """Reads the corpus with none of retape's code."""


def untag(loader, tag, node):
    if isinstance(node, yaml.ScalarNode):
        return node.value
    items = loader.construct_sequence(node, deep=True)
    return items[0] if tag.endswith("istr") else items


Loader.add_multi_constructor("tag:yaml.org,2002:python/", untag)


@cache
def interactions(file):
    data = file.read_bytes()
    document = yaml.load(gzip.decompress(data) if file.suffix == ".gz" else data, Loader)
    if "requests" in document:
        return list(zip(document["requests"], document["responses"], strict=True))
    return [(pair["request"], pair["response"]) for pair in document["interactions"]]


def headers_of(message):
    return [
        (name.lower(), value.decode() if isinstance(value, bytes) else str(value))
        for name, values in dict(message["headers"]).items()
        for value in (values if isinstance(values, list) else [values])
    ]


def body_of(message):
    if "parsed_body" in message:
        return json.dumps(message["parsed_body"]).encode()
    body = message.get("content", message.get("body")) or b""
    if isinstance(body, dict):
        body = body["string"] if "string" in body else json.dumps(body)
    return body.encode() if isinstance(body, str) else body


def requests_json(pairs):
    framing = ("connection", "content-length", "host", "transfer-encoding")
    calls = [
        (
            request["method"],
            request["uri"],
            {key: value for key, value in headers_of(request) if key not in framing},
            base64.b64encode(body_of(request)).decode(),
        )
        for request, _ in pairs
    ]
    return json.dumps(calls)


def check_answers(pairs, answers):
    for (_, response), (status, encoding, body) in zip(pairs, answers, strict=True):
        assert status == (response.get("status_code") or response["status"]["code"])
        assert encoding is None
        recorded = body_of(response)
        if recorded.startswith(b"\x1f\x8b"):
            recorded = gzip.decompress(recorded)
        kept = re.split(rb"__REDACTED_\w+?__", base64.b64decode(body))
        assert re.fullmatch(rb'[^"\s]+'.join(map(re.escape, kept)), recorded)


def resend(project, pairs, name):
    """Replays the requests of `pairs`, and checks that each gets its recorded answer."""
    project.write("requests.json", requests_json(pairs))
    check_answers(pairs, json.loads(project.replay(project.agent(CLIENT), name=name).stdout))


@pytest.fixture(scope="module")
def corpus_project(tmp_path_factory, home, certificate):
    return Project(tmp_path_factory.mktemp("imported"), home, certificate)


@pytest.fixture(scope="module")
def imported(corpus, corpus_project):
    project = corpus_project
    project.run(*project.agent(IMPORTER), *(corpus / file for file in FILES))
    return {file: project.cassette(f"tape{number}") for number, file in enumerate(FILES)}


@pytest.fixture(scope="module")
def replayed(corpus, corpus_project, imported):
    project, names = corpus_project, [cassette.stem for cassette in imported.values()]
    for file, name in zip(FILES, names, strict=True):
        project.write(f"{name}.json", requests_json(interactions(corpus / file)))
    project.write("client.py", CLIENT)
    lines = project.run(*project.agent(REPLAYER), *names).stdout.splitlines()
    return dict(zip(FILES, map(json.loads, lines), strict=True))


def test_no_cookie_of_the_corpus_is_imported(corpus, imported):
    cookies = [
        (file, value)
        for file in FILES
        for pair in interactions(corpus / file)
        for message in pair
        for name, text in headers_of(message)
        if name in ("cookie", "set-cookie")
        for value in re.findall(r"=([^;\s]{16,})", text if name == "cookie" else text.split(";")[0])
    ]
    assert cookies
    assert [file for file, value in cookies if value in imported[file].read_text()] == []


@pytest.mark.parametrize("file", FILES)
def test_a_corpus_file_answers_its_own_requests(corpus, replayed, file):
    assert isinstance(replayed[file], list), replayed[file]
    check_answers(interactions(corpus / file), replayed[file])


@pytest.mark.installed
def test_what_vcrpy_records_replays_without_its_secrets(project, plain_origin):
    plain_origin.routes["/orders"] = lambda call: call.reply({"got": call.json})
    file = project.path / "orders.yaml"
    session = requests.Session()
    session.trust_env = False
    with vcr.use_cassette(str(file)):
        for page in (1, 2):
            secret = {"Cookie": "session=7f3a9c1e5b7d2f4a6c8e"}
            session.post(f"{plain_origin.url}/orders", json={"page": page}, headers=secret)

    project.retape("import", file, "run")

    resend(project, interactions(file), "run")
    inputs = {"orders.yaml", "requests.json"}
    assert set(project.files_holding("7f3a9c1e5b7d2f4a6c8e")) == inputs


def test_an_imported_cassette_gives_sdks_their_key_variables(project):
    def interaction(url, headers):
        request = {"method": "GET", "uri": url, "headers": headers}
        return {"request": request, "response": {"status": {"code": 200}, "body": {"string": "ok"}}}

    calls = [
        interaction("https://api.openai.com/v1/models", {}),
        interaction("https://shop.test/", {"Authorization": "Bearer __REDACTED_SHOP_TOKEN__"}),
    ]
    project.write("keys.yaml", yaml.safe_dump(calls))
    project.retape("import", "keys.yaml", "run")
    result = project.replay(["sh", "-c", "echo $OPENAI_API_KEY $SHOP_TOKEN"], status=1)
    assert result.stdout == "__REDACTED_OPENAI_API_KEY__ __REDACTED_SHOP_TOKEN__\n"


def test_headers_and_reasons_that_http_forbids_do_not_break_a_replay(project):
    request = {"method": "GET", "uri": "https://shop.test", "headers": {}}
    response = {
        "status": {"code": 200, "message": "Très bien ✅\n"},
        "headers": {":status": 200, "X-Note": "a\r\nb ✅", "X-Raw": b"\xff", "Content-Length": 1},
        "body": {"string": "whole"},
    }
    project.write("odd.yaml", yaml.safe_dump([{"request": request, "response": response}]))
    project.retape("import", "odd.yaml", "run")
    resend(project, [(request, response)], "run")


def test_a_cut_off_file_gets_one_line_and_writes_nothing(project):
    project.write("cut.yaml", "interactions:\n- request:\n    body: 'half")
    (line,) = project.retape("import", "cut.yaml", "run", status=2).stderr.splitlines()
    assert "cut.yaml, line 3" in line
    assert not project.cassette().exists()
