"""Recognises the telemetry that SDKs upload in the background, and builds stub responses.

An upload gets a stub success and is never compared. So a path that another API might also use
counts as an upload only with a header that names the sender.
"""

import re
from functools import lru_cache
from urllib.parse import urlsplit

from retape.cassettes.http import intake
from retape.cassettes.model import Headers, Response, media_type

_LANGFUSE = "/api/public/ingestion"
_PROTOBUF = "application/x-protobuf"

# Pairs of patterns: for "METHOD host/path", and for the User-Agent or Content-Type.
_UPLOADS = (
    (r"POST .*/v1/traces/ingest", ""),  # OpenAI Agents
    (r"POST .*/v1/(traces|metrics|logs)", f"otlp-exporter|{_PROTOBUF}"),
    (r"(POST .*/runs(/batch|/multipart)?|PATCH .*/runs/[^/]+|GET .*/info)", "langsmith-"),
    (rf"POST .*{_LANGFUSE}", ""),
    (r"POST telemetry\.crewai\.com/.*", ""),
    (r"(POST|PATCH) .*/crewai_plus/api/v1/tracing/(ephemeral/)?batches(/.*)?", ""),
    (r"POST [^/]*\.posthog\.com/(batch|capture|e|i/v0/e)/?", ""),
    (r"POST .*/batch/?", "posthog-"),
    (r"POST .*/api/\d+/envelope/", ""),  # Sentry
)


def is_upload(method: str, host: str, path: str, headers: Headers) -> bool:
    sender = " ".join(v for name, v in headers if name.lower() in ("user-agent", "content-type"))
    return _is_upload(f"{method} {host}{path}", sender.lower())


@lru_cache(1024)
def _is_upload(call: str, sender: str) -> bool:
    return any(re.search(agent, sender) and re.fullmatch(path, call) for path, agent in _UPLOADS)


def stub_response(url: str, headers: Headers) -> Response:
    """An empty success response for an ignored call."""
    status, kind, body = 200, "application/json", b"{}"
    if media_type(headers) == _PROTOBUF:
        kind, body = _PROTOBUF, b""
    elif urlsplit(url).path.endswith(_LANGFUSE):
        status, body = 207, b'{"successes":[],"errors":[]}'
    elif urlsplit(url).path.endswith("/info"):
        # Without this flag, LangSmith's SDK warns that the server is out of date.
        body = b'{"instance_flags":{"zstd_compression_enabled":true}}'
    return Response(status, "", (("Content-Type", kind),), intake.whole(body))
