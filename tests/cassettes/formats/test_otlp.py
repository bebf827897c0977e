from retape.cassettes.formats import otlp
from retape.cassettes.formats.losses import Losses
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact
from tests.support.builders import NOON, cassette, request, response
from tests.support.runs import stored, traced

KEY = "k7Qp2mXv9Lr4Tz8w"


def address(run, content):
    _, span = otlp.spans(run, Redactor(Redact(), {"SHOP_API_KEY": KEY}), content, NOON, Losses())
    assert KEY not in str(span)
    fields = {each["key"]: next(iter(each["value"].values())) for each in span["attributes"]}
    return [fields.get(name) for name in ("server.address", "server.port", "url.full")]


def test_a_span_has_its_server_and_its_redacted_url():
    url = f"https://me:pw@example.com/orders?q=7&key={KEY}"
    run = traced(cassette([(request(b"", url, "GET"), response({}))]))
    assert address(run, False) == ["example.com", "443", "https://example.com/orders"]
    assert address(run, True)[2].startswith("https://example.com/orders?q=7&key=")
    assert address(stored(run), False) == ["example.com", None, None]
