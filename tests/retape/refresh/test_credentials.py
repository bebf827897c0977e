import pytest

from retape.refresh.credentials import Credentials
from retape.refresh.plan import Skipped
from tests.support import builders

KEY = "shop-key-0123456789abcdef"


def test_no_credential_is_filled_in_for_plain_http_beyond_loopback():
    credentials = Credentials({"shop.test": ["KEY"]}, [], {"KEY": KEY})

    def filled(origin):
        request = builders.request(url=f"{origin}/__REDACTED_KEY__", method="GET", headers={})
        return credentials.filled(request, {}, ()).url

    assert filled("https://SHOP.test:443").endswith(KEY)
    for origin in ("http://shop.test", "https://shop.test:8443", "https://shop.test.other.test"):
        with pytest.raises(Skipped):
            filled(origin)
