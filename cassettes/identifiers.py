"""The rules for whether a field's name, or a value, looks like an identifier."""

import re

from retape.startup import lazy_pattern

UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
REQUEST_ID_NAME = (
    r"(?:request|req|trace|span|correlation)[-_ ]?(?:id|uuid)|idempotency[-_ ]?(?:key|token|id)"
    r"|traceparent|client[-_]?(?:request[-_]?)?token"
)
"""The names of the ids that a client generates for one request, as a regular expression."""

_ID_WORDS = "id|number|key|slug|sku"
_PLAIN_ID = lazy_pattern(r"(?i:\b(\w+_)?id|nonce)\W{0,5}$|[a-z]Id\W{0,5}$")
_RESOURCE = lazy_pattern(rf"(?i:(^|_)({_ID_WORDS}|path|file|filename|name|uri|url)$)|[a-z]Id$")
_REFERENCE = lazy_pattern(rf"(?i:(^|_)({_ID_WORDS}|token)$|cursor|^next)|[a-z]Id$")
_PROTOCOL_REFERENCE = lazy_pattern(r"(?i)(^|_)(uu?id|after|etag|location)$")


def ends_with_id_label(text: str) -> bool:
    """Whether the word that follows `text` is labelled as an id, as after `order_id: `."""
    return bool(_PLAIN_ID.search(text))


def names_resource(field: str) -> bool:
    """Whether a field says which thing a call is about: an id, a name, a path or a URL."""
    return bool(_RESOURCE.search(field))


def names_reference(field: str) -> bool:
    """Whether a field holds what a later call may send back: an id, a token or a cursor."""
    return bool(_REFERENCE.search(field))


def may_name_reference(field: str) -> bool:
    """`names_reference` widened to plurals, header names and HTTP's own references."""
    singular = field.replace("-", "_").removesuffix("s").removesuffix("S")
    return names_reference(singular) or bool(_PROTOCOL_REFERENCE.search(singular))


def looks_like_id(value: str) -> bool:
    """Whether a value has digits and is too unusual to be a count or an amount."""
    short_number = re.fullmatch(r"[\d.]{0,8}", value)
    return len(value) >= 6 and bool(re.search(r"\d", value)) and not short_number
