"""Posts spans to an OTLP/HTTP endpoint, as JSON."""

from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote, urlsplit

from retape import __version__, config
from retape.cassettes import jsons
from retape.cassettes.errors import RetapeError
from retape.cassettes.formats import otlp
from retape.cassettes.limits import MIB
from retape.cassettes.model import Headers, Response
from retape.cassettes.redaction.redactor import Redactor
from retape.proxy.outbound.client import Client, OutboundError
from retape.proxy.outbound.policy import OutboundPolicy

_BATCH_SPANS = 512
_BATCH_BYTES = 3 * MIB
"""A batch stays under 4 MiB, the request limit of many back ends."""

_REMEDIES = {
    401: "Set the key in OTEL_EXPORTER_OTLP_HEADERS",
    403: "Set the key in OTEL_EXPORTER_OTLP_HEADERS",
    415: "It takes no JSON: put an OpenTelemetry Collector in front of it",
}
_REMEDY = "Check that --endpoint names a running OTLP/HTTP receiver, usually on port 4318"


def post(
    url: str,
    spans: Iterable[otlp.Span],
    service: str,
    redactor: Redactor,
    environ: Mapping[str, str],
) -> int:
    """Returns how many spans were sent. Raises RetapeError at the first batch that is refused."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise RetapeError(f"--endpoint is not a URL. {_REMEDY}.") from None
    if parts.path in ("", "/"):
        parts = parts._replace(path="/v1/traces")
    shown = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
    headers = _headers(environ)
    for name, value in headers:
        redactor.learn(value.rpartition(" ")[2], name)  # An error response may quote the key.
    headers += (("Content-Type", "application/json"),)
    client, sent = Client(OutboundPolicy(environ, certificates=config.client_certificates())), 0
    for batch in _batches(spans):
        body = otlp.encode(batch, service, __version__)
        try:
            answer = client.send("POST", parts.geturl(), headers, body, timeout_s=30)
            problem, remedy = (_rejection(answer), _REMEDIES.get(answer.status, _REMEDY))
        except OutboundError as error:
            problem, remedy = str(error), _REMEDY
        if problem:
            problem = " ".join(redactor.text(problem).split())[:300].rstrip(".")
            before = f" The first {sent:,} were accepted." if sent else ""
            raise RetapeError(f"cannot send spans to {shown}: {problem}.{before} {remedy}.")
        sent += len(batch)
    return sent


def _headers(environ: Mapping[str, str]) -> Headers:
    variable = "OTEL_EXPORTER_OTLP_TRACES_HEADERS"
    variable = variable if environ.get(variable) else "OTEL_EXPORTER_OTLP_HEADERS"
    entries = [
        entry.partition("=") for entry in environ.get(variable, "").split(",") if entry.strip()
    ]
    if not all(name.strip() and equals for name, equals, _ in entries):
        raise RetapeError(f"{variable} is malformed. Write it as name=value,name=value.")
    return tuple((unquote(name).strip(), unquote(value).strip()) for name, _, value in entries)


def _batches(spans: Iterable[otlp.Span]) -> Iterator[list[otlp.Span]]:
    batch: list[otlp.Span] = []
    total = 0
    for span in spans:
        size = len(jsons.encode(span))
        if batch and (len(batch) == _BATCH_SPANS or total + size > _BATCH_BYTES):
            yield batch
            batch, total = [], 0
        batch.append(span)
        total += size
    if batch:
        yield batch


def _rejection(answer: Response) -> str | None:
    text = answer.body.decode(errors="replace")
    if not 200 <= answer.status < 300:
        return f"it answered {answer.status} {text or answer.reason}"
    match jsons.parsed(text):
        case {"partialSuccess": {"rejectedSpans": rejected} as part} if rejected not in (0, "0"):
            return (
                f"it rejected {rejected} of a batch: {part.get('errorMessage', 'no reason given')}"
            )
    return None
