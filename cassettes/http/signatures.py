"""Masks the values that signing a URL or a form makes anew: its signature, times and nonce.

A value is masked only beside a signature of its own scheme. The names stay, so a request that is no
longer signed is a change, and so is any other parameter, a lifetime in seconds included.
"""

import base64
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from retape.cassettes import placeholders
from retape.cassettes.model import Json
from retape.startup import lazy_pattern

_MASK = "__SIGNED__"
_DIGEST = lazy_pattern(r"[\w+/=~.:-]{16,}", re.ASCII)
_TIME = lazy_pattern(
    r"(?<![\w.-])(?:1\d{9}(?:\d{3}){0,3}(?:\.\d+)?|[2-4]\d{9}(?:\d{3})?"
    r"|20\d\d-?[01]\d-?[0-3]\d(?:[T ]?[\d:.]{4,18}(?:Z|[+-][\d:]{4,5})?)?)(?![\w-])"
)
# A query in text ends at a space, a quote, a bracket, or the backslash of a JSON escape.
_QUERY = lazy_pattern(r"(?<=\?)[^\s\"'<>()\\?#]+")
_SIGNATURE_ENDINGS = ("ignature=", "sig=", "sign=", "hmac=")


class _Scheme(NamedTuple):
    """Names are in lower case."""

    signature: str
    times: tuple[str, ...]
    """The parameters in which a time does not count."""
    nonces: tuple[str, ...] = ()


_SCHEMES = (
    _Scheme("oauth_signature", ("oauth_timestamp",), ("oauth_nonce",)),
    # AWS Signature Version 4, and its equivalents at Google and Alibaba.
    *(
        _Scheme(f"x-{vendor}-signature", (f"x-{vendor}-date", f"x-{vendor}-credential", "policy"))
        for vendor in ("amz", "goog", "oss")
    ),
    _Scheme("sig", ("st", "se", "skt", "ske")),  # Azure's shared access signatures.
    _Scheme("q-signature", ("q-sign-time", "q-key-time")),  # Tencent's object storage.
    # This form also covers version 2 at AWS and Google, CloudFront, and Alibaba's RPC calls.
    *(
        _Scheme(name, ("timestamp", "ts", "expires", "policy"), ("nonce", "signaturenonce"))
        for name in ("signature", "sig", "sign", "hmac")
    ),
)
_SIGNATURES = frozenset(scheme.signature for scheme in _SCHEMES)


def masked(fields: dict[str, Json]) -> dict[str, Json]:
    """The fields of a query or a form, with the values of each signature masked."""
    return fields | _masks(fields)


def masked_in_text(text: str) -> str:
    """`text` with the signature of each URL in it masked."""
    if not any(ending in text for ending in _SIGNATURE_ENDINGS):
        return text
    return _QUERY.sub(lambda query: _masked_query(query[0]), text)


def _masked_query(query: str) -> str:
    pairs = [pair.partition("=") for pair in query.split("&")]
    fields = {name: unquote(value) for name, _, value in pairs}
    masks = _masks(fields) if len(fields) == len(pairs) else {}
    # A decoded mask may hold a quote, and the text may be JSON.
    safe = {name: re.sub(r"[^\w/:;.*-]", "_", mask) for name, mask in masks.items()}
    return "&".join(name + equals + safe.get(name, value) for name, equals, value in pairs)


def _masks(fields: Mapping[str, Json]) -> dict[str, str]:
    names = {name.lower(): name for name, value in fields.items() if isinstance(value, str)}
    if _SIGNATURES.isdisjoint(names):
        return {}

    def present(wanted: Iterable[str]) -> list[tuple[str, str]]:
        return [(names[name], fields[names[name]]) for name in wanted if name in names]

    masks: dict[str, str] = {}
    for scheme in _SCHEMES:
        for signature, digest in present([scheme.signature]):
            if not _is_agents_signature(digest):
                continue
            found = {name: _without_times(name, value) for name, value in present(scheme.times)}
            found = {name: mask for name, mask in found.items() if _MASK in mask}
            found |= {name: _MASK for name, value in present(scheme.nonces) if value}
            if found:
                masks |= found | {signature: placeholders.ANONYMOUS}
    return masks


def _is_agents_signature(value: str) -> bool:
    """A signature that a response issued has a numbered placeholder, and must come back as is."""
    if placeholders.MARK in value:
        return bool(placeholders.SUPPLIED.search(value))
    return bool(_DIGEST.fullmatch(value))


def _without_times(name: str, value: str) -> str:
    if name.lower() == "policy":
        # A policy is JSON in base64. CloudFront writes "+", "=" and "/" as "-", "_" and "~".
        try:
            value = base64.b64decode(value.translate(str.maketrans("-_~", "+=/"))).decode()
        except ValueError:
            return ""
    return _TIME.sub(_MASK, value)
