"""Knows the uploads that SDKs make in the background, and an answer that satisfies them.

A call taken for one gets a made-up success and is never compared. So a path that another API
might have as well counts only with a header that names the sender.
"""

import re
from functools import lru_cache
from urllib.parse import urlsplit

from retape.cassettes.http import intake
from retape.cassettes.model import Headers, Response, media_type

_LANGFUSE = "/api/public/ingestion"
_PROTOBUF = "application/x-protobuf"

# "METHOD host/path", and what the User-Agent or Content-Type must hold.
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
    return any(re.search(sign, sender) and re.fullmatch(shape, call) for shape, sign in _UPLOADS)


def receipt(url: str, headers: Headers) -> Response:
    """A success that says nothing, for any call that is ignored."""
    status, kind, body = 200, "application/json", b"{}"
    if media_type(headers) == _PROTOBUF:
        kind, body = _PROTOBUF, b""
    elif urlsplit(url).path.endswith(_LANGFUSE):
        status, body = 207, b'{"successes":[],"errors":[]}'
    elif urlsplit(url).path.endswith("/info"):
        # Without this, LangSmith's SDK warns that the server is out of date.
        body = b'{"instance_flags":{"zstd_compression_enabled":true}}'
    return Response(status, "", (("Content-Type", kind),), intake.whole(body))
