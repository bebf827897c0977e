"""The text that replaces a secret.

`__REDACTED_API_KEY__` replaces a credential that the agent supplied. Any credential in the same
place of a request matches it.
`__REDACTED_1_ACCESS_TOKEN__` replaces a credential that a response issued. Only that same
credential matches it.

Where a client decodes a credential, the placeholder keeps its shape: a JWT has the placeholder as
its signature, and a base64 or hex key is a marker, a number and filler of the key's length.
"""

import re
from functools import lru_cache

from retape.startup import lazy_pattern

MARK = "__REDACTED"
BASE64_MARK, HEX_MARK = "REDACTED", "dedac7edc0de"
# A key's marker is followed by 1 if it was issued or 0 if it was supplied, and by its number.
_KEY = (
    rf"{BASE64_MARK}{{0}}[0-9]{{{{5}}}}A+Q(?:=|%3[Dd]){{{{0,2}}}}|{HEX_MARK}{{0}}[0-9]{{{{5}}}}0+f"
)
_NUMBERED = r"__REDACTED_[0-9]+(?:_[A-Z0-9]+)*__"
_JWT = rf"eyJ[\w-]{{1,4096}}+\.e[\w-]{{1,16384}}+\.{_NUMBERED}_{{0,3}}"
ANY = lazy_pattern(rf"__REDACTED(?:_[A-Z0-9]+)*__|{_JWT}|{_KEY.format('[01]')}")
ISSUED = lazy_pattern(rf"{_NUMBERED}|{_JWT}|{_KEY.format(1)}")
SUPPLIED_KEY = lazy_pattern(_KEY.format(0))
"""A key in a replay's variable. Redaction turns it into a placeholder that SUPPLIED matches."""
SUPPLIED = lazy_pattern(r"__REDACTED(?!_\d)(?:_[A-Z0-9]+)*__")
ANONYMOUS = "__REDACTED__"
"""What every supplied placeholder becomes when requests are compared."""
PRIVATE_KEY = "private-key"
"""The shape of a PEM private key, which no placeholder keeps."""
_URL_SHAPE = lazy_pattern(
    rf"[a-z][\w+.-]{{0,30}}://(?:redacted\.invalid/{ANONYMOUS}"
    rf"|(?:redacted:)?{ANONYMOUS}@[\w.:\[\]-]{{1,256}}(?:/[\w./~-]{{0,256}})?)",
    re.ASCII,
)


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """The words of a name in snake, kebab or camel case, in upper case."""
    return tuple(map(str.upper, re.findall(r"[A-Z0-9]+(?![a-z])|[A-Z]?[a-z0-9]+", name)))


def supplied(name: str) -> str:
    label = "_".join(words(name))
    return f"{MARK}_{label if label[:1].isalpha() else 'SECRET'}__"


def issued(name: str, number: int) -> str:
    return supplied(name).replace(MARK, f"{MARK}_{number}")


def holds(text: str) -> bool:
    """Whether `text` holds a placeholder of any shape."""
    return MARK in text or ((BASE64_MARK in text or HEX_MARK in text) and bool(ANY.search(text)))


def plain(placeholder: str) -> str:
    """The placeholder without its shape."""
    if MARK in placeholder:
        return placeholder.rpartition(".")[2].rstrip("_") + "__"
    digits = placeholder.removeprefix(BASE64_MARK).removeprefix(HEX_MARK)
    return issued("key", int(digits[1:6])) if digits[0] == "1" else supplied("key")


def as_jwt(unsigned: str, placeholder: str) -> str:
    """`unsigned` is a JWT's first two parts. The filler makes the third part valid base64."""
    return f"{unsigned}.{placeholder}{'_' * (-len(placeholder) % 4)}"


def as_key(shape: str, number: int, is_issued: bool) -> str | None:
    """A key of the shape `hex:LENGTH` or `base64:LENGTH` and its padding. None for other shapes."""
    match = re.fullmatch(r"(hex|base64):([0-9]{2,4})(={0,2})", shape)
    if not match or int(match[2]) < 22:
        return None
    mark, filler, last = (HEX_MARK, "0", "f") if match[1] == "hex" else (BASE64_MARK, "A", "Q")
    start = f"{mark}{is_issued:d}{number % 100_000:05}"
    return start.ljust(int(match[2]) - 1, filler) + last + match[3]


def in_shape_of(model: str, placeholder: str) -> str:
    """The plain issued `placeholder`, with the shape of the issued placeholder `model`."""
    if MARK in model:
        unsigned = model.rpartition(".")[0]
        return as_jwt(unsigned, placeholder) if unsigned else placeholder
    return re.sub("1[0-9]{5}", f"1{int(placeholder.split('_')[3]):05}", model, count=1)


def for_variable(name: str, shape: object) -> str:
    """The value of a secret variable in a replay. `shape` is untrusted text from a cassette."""
    placeholder = supplied(name)
    kind, _, detail = str(shape).partition(":")
    if kind == "jwt" and re.fullmatch(r"eyJ[\w-]{1,4096}\.e[\w-]{1,16384}", detail, re.ASCII):
        return as_jwt(detail, placeholder)
    if kind == "url" and _URL_SHAPE.fullmatch(detail):
        return detail.replace(ANONYMOUS, placeholder)
    if kind == "fields" and re.fullmatch(r"(?:[A-Za-z]+ [\w.:/=-]+(?:;|\Z))+", detail, re.ASCII):
        fields = (field.split(" ") for field in detail.split(";") if field)
        return ";".join(
            key + (held if held[0] == "=" else f"={for_variable(name, held)}")
            for key, held in fields
        )
    return as_key(str(shape), int.from_bytes(name.encode()) % 99_991, False) or placeholder
