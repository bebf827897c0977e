"""Describes the shape of a secret, which its placeholder keeps, without the secret itself."""

import base64
import re
from collections.abc import Callable, Collection

import msgspec

from retape.cassettes import jsons, placeholders
from retape.cassettes.model import Json
from retape.startup import lazy_pattern

_JWT = lazy_pattern(r"(eyJ[\w-]{1,3000})\.(e[\w-]{1,12000})\.[\w-]*", re.ASCII)
_URL = lazy_pattern(
    r"([a-z][\w+.-]{0,30})://(?:([^/@]*)@)?([\w.:\[\]-]{1,256})(/[^?#]*)?([?#].*)?", re.ASCII
)
_CONNECTION_STRING = lazy_pattern(r"[A-Za-z]{2,32}=[^;]+(?:;[A-Za-z]{2,32}=[^;]+){1,16};?")
_KEY_NAMES = frozenset({"KEY", "KEYS", "SECRET", "SEED", "SALT"})
_YEAR_2100 = 4_102_444_800


def key(value: str) -> str | None:
    """The encoding and length of a hex or base64 key."""
    if len(value) % 2 == 0 and re.fullmatch(r"[0-9a-fA-F]{32,4096}", value):
        return f"hex:{len(value)}"
    match = re.fullmatch(r"([\w+/-]{22,4096})(={0,2})", value, re.ASCII)
    # 43 characters are 32 bytes without padding.
    if match and (len(value) % 4 == 0 or len(value) == len(match[1]) == 43):
        # Text with a lower-case prefix, such as `sk-`, is a token that no client decodes.
        is_token = not match[2] and re.match(r"[a-z]{2,}[_-]", value)
        return None if is_token else f"base64:{len(match[1])}{match[2]}"
    return None


def names_a_key(name: str) -> bool:
    """Whether a client may decode the field called `name`. Tokens and cookies are opaque."""
    words = placeholders.words(name)
    return any(word.endswith(tuple(_KEY_NAMES)) for word in words) and words[-1] != "ID"


def unsigned_jwt(value: str, redact: Callable[[Json], Json]) -> str | None:
    """The header and claims of a JWT, each passed through `redact`. None if it is not a JWT."""
    if not (match := _JWT.fullmatch(value)):
        return None
    try:
        parts = [
            msgspec.json.decode(base64.urlsafe_b64decode(f"{part}=="), type=dict)
            for part in match.groups()
        ]
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    if jsons.too_deep(parts, 32):
        return None
    unsigned = ".".join(_encoded(redact(part)) for part in parts)
    return unsigned if _JWT.fullmatch(f"{unsigned}.") else None


def of_variable(value: str, redact: Callable[[Json], Json] | None, called: Collection[str]) -> str:
    """The shape that `placeholders.for_variable` reads, or "".

    A variable may have nothing to do with the run. So a JWT keeps its claims only with `redact`,
    and a URL keeps its host only if one of the addresses in `called` names it anyway.
    """
    if unsigned := unsigned_jwt(value, redact or _blank):
        return f"jwt:{unsigned}"
    if "PRIVATE KEY-----" in value:
        return placeholders.PRIVATE_KEY
    if url := _URL.fullmatch(value):
        scheme, user, host, path, _ = url.groups("")
        login = f"{'redacted:' * (':' in user)}{placeholders.ANONYMOUS}@"
        if not user:
            return f"url:{scheme}://redacted.invalid/{placeholders.ANONYMOUS}"
        if not any(address.startswith(f"{host}/") for address in called):
            host, path = "redacted.invalid", "/0"
        # A numeric path is a project's or a database's number.
        is_known = any(address.startswith(host + path) for address in called)
        path = path if is_known or re.fullmatch(r"/[0-9]{1,20}", path) else "/0"
        return f"url:{scheme}://{login}{host}{path}"
    if _CONNECTION_STRING.fullmatch(value):
        fields = (field.split("=", 1) for field in value.split(";") if field)
        return "fields:" + ";".join(f"{name} {_of_field(name, v, called)}" for name, v in fields)
    return key(value) or ""


def _of_field(name: str, value: str, called: Collection[str]) -> str:
    """A connection string's field: `=` and its value if that is part of a called address."""
    part = value.split("://")[-1].rstrip("/")
    is_address = re.fullmatch(r"[\w.:/-]{1,256}", value, re.ASCII) and not re.search(
        "(?i)key$|secret|pass|pwd|token|sig", name
    )
    if is_address and (value in ("http", "https") or any(part in address for address in called)):
        return f"={value}"
    return key(value) or "text"


def _blank(part: Json) -> Json:
    if "alg" in part:
        return {"alg": "HS256", "typ": "JWT"}
    return {"sub": "redacted", "exp": _YEAR_2100}


def _encoded(part: Json) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(part)).decode().rstrip("=")
