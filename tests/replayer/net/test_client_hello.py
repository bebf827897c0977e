"""What is read from a real ClientHello, and from one with another list of groups."""

import ssl
from contextlib import suppress

import pytest

from retape.replayer.net.client_hello import alpn_protocols, faster_curve

P256, P384, P521, X25519 = b"\0\x17", b"\0\x18", b"\0\x19", b"\0\x1d"


def prefixed(data):
    return len(data).to_bytes(2) + data


def hello(*groups):
    extensions = b"\0\x0b" + prefixed(b"\1\0") + b"\0\x0a" + prefixed(prefixed(b"".join(groups)))
    return bytes(43) + b"\0" + prefixed(b"\x13\x01") + b"\1\0" + prefixed(extensions)


@pytest.mark.parametrize(
    ("groups", "curve"),
    [
        ((P384, P521, P256, X25519), "prime256v1"),
        ((P521, P256), "prime256v1"),
        ((P384, P521), None),
        ((P384, b"\1\0", b"\x17\0"), None),
        ((X25519, P384, P256), None),
        ((P256, P384), None),
        ((), None),
    ],
)
def test_p256_is_chosen_only_for_a_client_that_accepts_it_and_prefers_a_slow_curve(groups, curve):
    assert faster_curve(hello(*groups)) == curve


def test_a_hello_that_is_cut_short_offers_nothing():
    whole = hello(P384, P256)
    assert {faster_curve(whole[:size]) for size in range(len(whole))} == {None}


def test_the_protocols_of_a_real_client_are_read():
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.set_alpn_protocols(["h2", "http/1.1"])
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="api.test").do_handshake()
    assert alpn_protocols(sent.read()) == [b"h2", b"http/1.1"]
