import base64
import json

import pytest

from tests.cassettes.http.test_canonical import FORM, key
from tests.support.builders import URL


def policy(resource, time):
    text = json.dumps({"Resource": resource, "DateLessThan": {"AWS:EpochTime": time}})
    return base64.b64encode(text.encode()).decode().translate(str.maketrans("+=/", "-_~"))


def signed(template, run):
    epoch = 1_790_000_000 + run * 86_400
    return template.format(
        sig=f"{run}f3a9c" * 6,
        nonce=f"n{run}x",
        epoch=epoch,
        day=f"2026010{run}",
        iso=f"2026-01-0{run}T10%3A00%3A00Z",
        policy=policy("/a", epoch),
    )


SCHEMES = [
    "oauth_nonce={nonce}&oauth_timestamp={epoch}&oauth_signature={sig}%3D",
    *(
        f"{x}-Date={{day}}T100000Z&{x}-Credential=id%2F{{day}}%2Fs3&{x}-Signature={{sig}}"
        for x in ("X-Amz", "X-Goog", "x-oss")
    ),
    "AWSAccessKeyId=id&Expires={epoch}&Signature={sig}",
    "sv=2024-11-04&st={iso}&se={iso}&sp=r&sig={sig}",
    "Policy={policy}&Signature={sig}&Key-Pair-Id=K1",
    "SignatureNonce={nonce}&Timestamp={iso}&Signature={sig}",
    "q-sign-time={epoch};{epoch}&q-signature={sig}",
    "timestamp={epoch}123&sign={sig}",
    "nonce={nonce}&signature=__REDACTED_SIGNATURE__",
]
PLACES = {
    "query": lambda query: key(url=f"{URL}?{query}"),
    "form": lambda query: key(query.encode(), headers=FORM),
    "prompt": lambda query: key({"messages": [{"text": f'See "{URL}?{query}" now'}]}),
}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_new_signature_does_not_count_and_a_parameter_beside_it_does(scheme, place):
    recorded = place(f"page=1&{signed(scheme, 1)}")
    assert place(f"page=1&{signed(scheme, 2)}") == recorded
    assert place(f"page=2&{signed(scheme, 2)}") != recorded
    assert place("page=1") != recorded


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize(
    "template",
    [
        "timestamp={epoch}&nonce={nonce}",
        "oauth_nonce={nonce}&oauth_timestamp={epoch}",
        "signature={sig}",
        "signature=Regards&timestamp={epoch}",
        "signature=__REDACTED_1_SIGNATURE__&expires={epoch}",
        "signature={sig}&timestamp=1790000000&since={epoch}",
        "oauth_signature={sig}&oauth_nonce=1&timestamp={epoch}",
    ],
)
def test_values_that_are_no_part_of_a_signature_count(template, place):
    assert place(signed(template, 1)) != place(signed(template, 2))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("expires=60", "expires=3600"),
        ("expires=1790000000", "expires=never"),
        (f"Policy={policy('/a', 1790000000)}", f"Policy={policy('/*', 1790000000)}"),
    ],
)
def test_a_signatures_lifetime_and_scope_count(one, other):
    query = f"{URL}?nonce=1&signature={'ab12' * 8}&"
    assert key(url=query + one) != key(url=query + other)
