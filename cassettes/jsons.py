"""Parses, serializes, compares and hashes JSON."""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from json.encoder import encode_basestring

import msgspec

from retape.cassettes import exact_numbers
from retape.cassettes.exact_numbers import ExactNumber
from retape.cassettes.limits import NESTING
from retape.cassettes.model import Json

type Path = tuple[str | int, ...]

_MIN_VECTOR = 64
"""A list of at least this many numbers is handled as a whole."""
_OUT_OF_RANGE = "number out of range"
_TOO_DEEP = f"nested more than {NESTING} levels deep"


def number(text: str) -> float:
    value = exact_numbers.parse(text)
    is_whole = value.is_integer() or math.isinf(value)
    return _rounded(text) if is_whole and type(value) is float else value


def _rounded(text: str) -> float:
    value = float(text)
    if math.isinf(value):
        raise ValueError(_OUT_OF_RANGE)
    return _int_if_whole(value)


def _int_if_whole(value: float) -> float:
    # JSON has one number type: Python writes 1.0 where Node writes 1.
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


_DECODER = msgspec.json.Decoder(float_hook=_rounded)
_PLAIN_DECODER = msgspec.json.Decoder()
_BULK_BYTES = 4096
"""Longer JSON may hold vectors, for which a call of a float hook for each number is too slow."""
_EXACT_DECODER = msgspec.json.Decoder(float_hook=number)
encode = msgspec.json.Encoder(enc_hook=exact_numbers.raw).encode
"""Writes JSON quickly, with keys in their own order and with every digit of an ExactNumber."""
# Stored hashes depend on this encoder's output. It is the standard library's encoder, so that any
# script can reproduce a hash.
_CANONICAL = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, check_circular=False
)


def loads(data: bytes | str, exact: bool = False) -> Json:
    """Parses JSON, with whole numbers as ints. Raises ValueError for anything else.

    With `exact`, a number that a float would round becomes an ExactNumber.
    """
    try:
        if len(data) > _BULK_BYTES:
            value = exact_numbers.decode(data) if exact else _PLAIN_DECODER.decode(data)
            return _with_whole_numbers([value], NESTING)[0]
        value = (_EXACT_DECODER if exact else _DECODER).decode(data)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if len(data) > 2 * NESTING and _may_be_too_deep(data) and too_deep(value):
        raise ValueError(_TOO_DEEP)
    return value


def _with_whole_numbers(node: Json, levels: int) -> Json:
    """Turns the whole floats in a newly parsed object or array into ints, in place.

    Raises ValueError if more than `levels` levels lie below `node`.
    """
    if levels < 0:
        raise ValueError(_TOO_DEEP)
    if type(node) is list and node and type(node[0]) is float:
        with suppress(TypeError):
            if not any(map(float.is_integer, node)) and math.isfinite(sum(node)):
                return node
    for key, child in node.items() if type(node) is dict else enumerate(node):
        if type(child) is float:
            if math.isinf(child):
                raise ValueError(_OUT_OF_RANGE)
            node[key] = _int_if_whole(child)
        elif type(child) is dict or type(child) is list:
            _with_whole_numbers(child, levels - 1)
    return node


def _may_be_too_deep(data: bytes | str) -> bool:
    if isinstance(data, str):
        return data.count("[") + data.count("{") > NESTING
    return data.count(b"[") + data.count(b"{") > NESTING


def parsed(text: str, exact: bool = False) -> Json:
    """`text` parsed, if it is a JSON object or array; otherwise `text` itself."""
    if text.lstrip()[:1] not in ("{", "["):
        return text
    try:
        return loads(text, exact)
    except ValueError:
        return text


def too_deep(value: Json, limit: int = NESTING) -> bool:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(limit):
        if not level:
            return False
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)


def spell(value: Json) -> str:
    """`value` as canonical JSON: sorted keys, no spaces, and only the required escapes."""
    if type(value) is str:
        return encode_basestring(value)
    if is_vector(value):
        with suppress(TypeError):
            return _spelled_numbers(value)
    if not (_holds_vector(value) or holds_exact_number(value)):
        return _CANONICAL.encode(value)
    if isinstance(value, dict):
        return "{" + ",".join(f"{spell(key)}:{spell(value[key])}" for key in sorted(value)) + "}"
    return f"[{','.join(map(spell, value))}]" if isinstance(value, list | tuple) else repr(value)


def as_text(value: Json) -> str:
    """A string as it is, and any other value as `spell` gives it."""
    return value if isinstance(value, str) else spell(value)


def is_vector(value: Json) -> bool:
    """Whether `value` is a long list that starts with a number. Its other items are not read."""
    return type(value) is list and len(value) >= _MIN_VECTOR and type(value[0]) in (float, int)


def _holds_vector(value: Json) -> bool:
    """A quick guess, which reads only the last item of each list."""
    if type(value) is dict:
        for child in value.values():
            if (type(child) is list or type(child) is dict) and _holds_vector(child):
                return True
    return type(value) is list and bool(value) and (is_vector(value) or _holds_vector(value[-1]))


def _spelled_numbers(numbers: list[float]) -> str:
    """Raises TypeError if an item is not a number."""
    # msgspec is many times faster, and differs only where the standard library writes an exponent.
    alike = [x if 1e-4 <= abs(x) < 1e16 or not x else msgspec.Raw(spell(x)) for x in numbers]
    return encode(alike).decode()


def holds_exact_number(value: Json) -> bool:
    if not ExactNumber.was_made:
        return False
    found: list[object] = []
    with suppress(UnicodeEncodeError):
        msgspec.json.encode(value, enc_hook=found.append)
    return any(type(item) is ExactNumber for item in found)


def dumps(value: Json) -> bytes:
    return spell(value).encode()


def sha(value: Json) -> str:
    return hashlib.sha256(dumps(value)).hexdigest()


def same(left: Json, right: Json) -> bool:
    """Equality that, unlike Python's, tells `true` from 1."""
    if left is right:
        return True
    if left != right:
        return False
    if isinstance(left, dict | list):
        return spell(left) == spell(right)
    return isinstance(left, bool) == isinstance(right, bool)


def shared_length(old: str, new: str, at_old: int = 0, at_new: int = 0) -> int:
    """The length of the common prefix of `old[at_old:]` and `new[at_new:]`."""
    length, stride = 0, 4096
    while stride:
        part = old[at_old + length : at_old + length + stride]
        if len(part) == stride and new.startswith(part, at_new + length):
            length += stride
        else:
            stride //= 4
    return length


def leaves(value: Json, path: Path = ()) -> Iterator[tuple[Path, Json]]:
    """Every scalar in `value`, with its path."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from leaves(child, (*path, key))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from leaves(child, (*path, index))
    else:
        yield path, value


def jsonpath(path: Path) -> str:
    """`path` as an RFC 9535 query."""
    return "$" + "".join(
        f".{part}" if isinstance(part, str) and part.isidentifier() else f"[{spell(part)}]"
        for part in path
    )
