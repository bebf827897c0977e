"""Facts about the routes of the collector and of `retape ui`."""

import json
import threading
from contextlib import closing
from http.client import HTTPConnection

import sqlalchemy as sa

from retape.cassettes.settings import Settings
from retape.collector.app import create
from retape.collector.database import Database
from retape.collector.tokens import Tokens
from retape.pages.local import Server


def collector():
    app = create(Database(sa.create_engine("sqlite://")), Settings(), Tokens())
    for route in app.routes:
        if not getattr(route, "include_in_schema", True):
            yield from (f"collector {method} {route.path_format}" for method in route.methods)
    document = app.openapi()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield from _operation(operation, document, f"collector {method.upper()} {path}")


def _operation(operation, document, name):
    parameters = operation.get("parameters", [])
    yield name
    yield f"{name} requires {sorted(p['name'] for p in parameters if p.get('required'))}"
    for p in parameters:
        yield from schema_facts(p["schema"], document, f"{name} {p['in']} {p['name']}", True)
    for part, body in {"request": operation.get("requestBody"), **operation["responses"]}.items():
        if body is not None:
            yield f"{name} {part}"
            for media, content in body.get("content", {}).items():
                subject = f"{name} {part} {media} "
                yield from schema_facts(
                    content.get("schema", {}), document, subject, is_input=part == "request"
                )


def schema_facts(schema, document, name, is_input):
    """The fields of a JSON Schema. For an input, also which of them it cannot do without."""
    yield name.rstrip()
    if "$ref" in schema:
        target = document
        for key in schema["$ref"].split("/")[1:]:
            target = target[key]
        yield from schema_facts(target, document, name, is_input)
    for value in [schema["const"]] if "const" in schema else schema.get("enum", ()):
        yield f"{name} may be {json.dumps(value)}"
    if is_input and schema.get("default") is not None:
        yield f"{name} defaults to {json.dumps(schema['default'])}"
    if is_input and "properties" in schema:
        yield f"{name.rstrip()} requires {sorted(schema.get('required', ()))}"
    inner = [(f".{key}", value) for key, value in schema.get("properties", {}).items()]
    inner += [("[]", schema.get("items")), (".*", schema.get("additionalProperties"))]
    inner += [("", one) for key in ("anyOf", "oneOf", "allOf") for one in schema.get(key, ())]
    for suffix, value in inner:
        if isinstance(value, dict):
            yield from schema_facts(value, document, name + suffix, is_input)


def ui(run_id):
    """The status of each page, served from the runs of the current folder.

    A bad value for a parameter is refused only while the page reads that parameter.
    """
    targets = [
        *("/", "/?since=bad", "/?until=bad", "/?cursor=bad"),
        *("/runs/{id}", "/runs/?id={id}", "/runs/{id}?step=bad", "/runs/{id}?page=bad"),
        *("/diff?a={id}&b={id}", "/diff?a=bad&b={id}", "/diff?a={id}&b=bad"),
    ]
    with Server(0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            for method, target in [("HEAD", "/"), *(("GET", target) for target in targets)]:
                with closing(HTTPConnection(*server.server_address, timeout=30)) as connection:
                    connection.request(method, target.format(id=run_id))
                    yield f"ui {method} {target} answers {connection.getresponse().status}"
        finally:
            server.shutdown()
