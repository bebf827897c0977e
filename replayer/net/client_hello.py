"""Reads what a TLS client offers in its first message (RFC 8446, 4.1.2).

A message that is cut short or damaged offers nothing.
"""

_GROUPS_EXTENSION, _ALPN_EXTENSION = b"\x00\x0a", b"\x00\x10"
_P256, _P384, _P521 = b"\x00\x17", b"\x00\x18", b"\x00\x19"


def alpn_protocols(hello: bytes) -> list[bytes]:
    """The protocols that the client lists (RFC 7301, 3.1)."""
    listed, names = _extension_list(hello, _ALPN_EXTENSION), []
    while listed:
        name, listed = _split_length_prefixed(listed, 1)
        names.append(name)
    return names


def faster_curve(hello: bytes) -> str | None:
    """OpenSSL's name for P-256, if the client accepts that curve but prefers a slow one.

    A server takes the client's first choice, and a key exchange on P-384 or P-521 costs more than
    the rest of a replayed call. Asking the client for another curve is quicker.
    """
    listed = _extension_list(hello, _GROUPS_EXTENSION)
    groups = [listed[at : at + 2] for at in range(0, len(listed), 2)]
    return "prime256v1" if _P256 in groups and groups[0] in (_P384, _P521) else None


def _extension_list(hello: bytes, wanted: bytes) -> bytes:
    """The entries of an extension that consists of one list."""
    rest = hello[43:]  # Skips the record and message headers, the version and the random.
    for width in (1, 2, 1):  # The session id, the cipher suites, the compression methods.
        _, rest = _split_length_prefixed(rest, width)
    extensions, _ = _split_length_prefixed(rest, 2)
    while extensions:
        kind = extensions[:2]
        body, extensions = _split_length_prefixed(extensions[2:], 2)
        if kind == wanted:
            return _split_length_prefixed(body, 2)[0]
    return b""


def _split_length_prefixed(data: bytes, width: int) -> tuple[bytes, bytes]:
    """A length-prefixed value and the bytes after it. Both are empty if the value is truncated."""
    end = width + int.from_bytes(data[:width])
    return (data[width:end], data[end:]) if end <= len(data) else (b"", b"")
