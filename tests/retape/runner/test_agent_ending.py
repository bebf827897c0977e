from retape.cassettes.limits import OUTPUT_BYTES, OUTPUT_MARGIN_BYTES
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact
from retape.runner.agent_ending import output

KEY = "9fQ2xLm7Zp4Rv8Tn1Bw6"


def test_no_part_of_a_secret_survives_colours_or_the_limit():
    redact = Redactor(Redact(), {"SHOP_API_KEY": KEY}).text
    assert KEY[9:] not in output(f"{KEY[:9]}\x1b[0m{KEY[9:]}".encode(), False, redact).text
    data = (f"{KEY} " * OUTPUT_BYTES)[: OUTPUT_BYTES + OUTPUT_MARGIN_BYTES].encode()
    kept = output(data, True, redact)
    assert kept.cut and 0 < len(kept.text) <= OUTPUT_BYTES and KEY[:3] not in kept.text
