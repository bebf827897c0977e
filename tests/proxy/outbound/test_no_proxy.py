import pytest

from retape.proxy.outbound.no_proxy import covers


@pytest.mark.parametrize(
    ("entry", "covered", "other"),
    [
        ("10.0.0.0/8", "10.2.3.4", "11.0.0.1"),
        ("10.1.2.3/16:443", "10.1.9.9", "10.2.0.1"),
        ("fd00::/8", "[fd12::1]", "10.0.0.1"),
        ("[fd00::]/8", "fd12::1", "fe80::1"),
        ("[::1]:443", "0:0:0:0:0:0:0:1", "::2"),
        ("::1", "::1", "::"),
        ("x/y, .Inner.test", "inner.test.", "winner.test"),
        ("*.inner.test other.test", "a.inner.test", "inner.test.org"),
        ("a.test:443,b.test:80", "a.test", "b.test"),
        ("0.1,10.0.0.2", "10.0.0.2", "10.0.0.1"),
    ],
)
def test_an_entry_covers_its_hosts_and_no_other(entry, covered, other):
    assert covers(entry, covered, 443)
    assert not covers(entry, other, 443)
