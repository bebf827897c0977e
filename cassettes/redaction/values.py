"""What a value looks like: generated, a template, a resource's name, source code or prose.

Only the start of a value is read, so that a long one costs no more than a short one.
"""

import re

from retape.startup import lazy_pattern

_READ_CHARS = 256
_TOKEN_TEXT = lazy_pattern(r"[\w.~+/=%:|!*$-]+", re.ASCII)
_DIGIT = lazy_pattern(r"\d")
_LETTER = lazy_pattern(r"[A-Za-z]")
_ALTERNATION = lazy_pattern(r"\d(?=[A-Za-z])|[A-Za-z](?=\d)")
_CASE_CHANGE = lazy_pattern(r"[a-z][A-Z]")
_WORD = lazy_pattern(r"[A-Z]?[a-z]{3,}")
_FLAG = lazy_pattern(
    r"(?i)true|false|yes|no|on|off|none|null|nil|undefined|required|optional|(en|dis)abled|n/a"
    r"|include|omit|same-origin|\(?(not set|unset|empty|hidden|masked|sensitive( value)?)\)?"
    r"|(required|nullable|sometimes)(\|[\w:,]+)+"
    r"|string|bearer|basic|[-+]?\d{1,3}|[-+]?\d+\.[\d.]+|\d{4}-\d\d-\d\d([T ][\d:.+Z-]+)?"
)
# A reference to a value that is kept elsewhere, a mask, or an instruction to fill one in.
_TEMPLATE = lazy_pattern(
    r"\$\{|\$\([\w .-]{2}|\{\{|<%|#\{\w|%\(\w+\)|%\{\w|ENC\[|(op|vault|ref\+\w+|secretref):"
    r"|\$([A-Z_][A-Z\d_]*|[a-z_]+|[a-z]+([A-Z][a-z]+)+|\d|env:\w+)$|os\.environ/|env\(\w+\)$"
    r"|(\{[\w.\[\]'\"()!: ]*\}|<[\w .:/'-]+>|\[[A-Za-z _]+\]|%\w+%|%[sdvq]|@\w+@|__\w+__|\?)$"
    r"|(?i:([a-z]+[-_]){0,3}(x{4,}[x_-]*$|(your|insert|replace|paste)[-_ ][a-z_ -]+$))"
    r"|(?i:(change[-_]?me|todo|tbd|redacted|placeholder)$)|[\w-]{0,16}(\*{3}|\.{3}|…|•)[\w*•.]*$"
)
_PATH = lazy_pattern(
    r"(~|\.{0,2})/[\w.@~ /-]*|[A-Za-z]:\\.*|[a-z]+://[^@?]*|arn:aws.*|[a-z]+=[\w.-]+,[a-z]+=.*"
)
_NAME_SEPARATOR = lazy_pattern(r"[-_/.:@ ]+")
_NAME_PART = lazy_pattern(
    r"([a-z]{1,20}|[A-Z]{1,20}|[a-z]*([A-Z][a-z]{2,}|To|Of|By|Id|As)+)\d{0,2}|\d{0,8}|k8s"
)
_WORDS = lazy_pattern(
    r"[A-Za-z][a-z]{1,15}[0-9]{0,2}(?:[-_./: ](?:[A-Za-z][a-z]{0,15})?[0-9]{0,2})+"
)
_TECHNICAL_WORD = lazy_pattern(
    r"(?i)sha\d{3}|(ed|x)25519|(b|base)(32|64)|u?int(8|16|32)|oauth2|utf8|pbkdf2"
)
_SECRET_WORD = lazy_pattern(r"(?i)pass|pwd|secret|token|key|auth|credential")
_PROSE = lazy_pattern(
    r"(?i)\b(passwords?|token|key|secret|the|is|are|must|be|your|to|of|not|an?|for|de|invalid)\b"
)
# A call, an index, a member, a generic type, or a variable with a sigil.
_CODE = lazy_pattern(
    r"[&*!@:]{0,2}[A-Za-z_][\w.:?!>-]*([(\[]([\w.\[(, )\]=]*|.*[)\]])"
    r"|<[A-Za-z][A-Za-z\d<, \[\]]*>+|<[A-Za-z<, \[\]]+)[,;]?"
    r"|[&*!@:$]?[A-Za-z_]+\d?((\??\.|::|->)[A-Za-z_]+\d{0,3})+[!,;)]*|[&*!:][A-Za-z_]+[,;)]*"
    r"|word[A-Z][a-z]+[,;]?|[(\[{|>][-+\w.,(\[]*"
)
# Public identifiers that APIs call tokens: a ledger address, and a payment method's id.
_IDENTIFIER = lazy_pattern(r"0x[0-9a-fA-F]{40}|(b?tok|pm|card|src|cus|pk|cnon)[_:][\w-]+")


def looks_random(value: str, length: int = 12) -> bool:
    """Whether `value` could be a generated token, and is unlikely to be a word or a phrase."""
    if len(value) < length or not _TOKEN_TEXT.fullmatch(value):
        return False
    return has_letter_and_digit(value) or (len(value) >= 20 and "/" not in value)


def has_letter_and_digit(value: str) -> bool:
    return bool(_DIGIT.search(value) and _LETTER.search(value))


def looks_generated(value: str, length: int = 16) -> bool:
    """Stricter than `looks_random`: also rules out identifiers in code and configuration."""
    value = value[:_READ_CHARS]
    if len(value) < length or " " in value or is_name(value):
        return False
    if sum(map(len, _WORD.findall(value))) > 0.8 * len(value):
        return False
    return len(_ALTERNATION.findall(value)) + len(_CASE_CHANGE.findall(value)) >= 3


def is_template(value: str) -> bool:
    return bool(_TEMPLATE.match(value[:_READ_CHARS]))


def is_plain(value: str) -> bool:
    """Whether no name makes a secret of `value`: a flag, a small number, a template or a path."""
    value = value[:_READ_CHARS]
    if _FLAG.fullmatch(value) or is_template(value):
        return True
    # A base64 key may start with a slash, like a path.
    is_base64 = value[:1] == "/" and sum(map(str.isupper, value)) > len(value) / 5 > 4
    return bool(_PATH.fullmatch(value)) and not is_base64


def is_name(value: str) -> bool:
    """Whether `value` is made of words and short numbers, as `staging/db-2` is."""
    parts = _NAME_SEPARATOR.split(value[:_READ_CHARS])
    return all(len(part) <= 48 and _NAME_PART.fullmatch(part) for part in parts)


def is_words(value: str) -> bool:
    """Whether all of `value` is several joined words, such as `payments-service` or `prod/db`."""
    return bool(_WORDS.fullmatch(value))


def is_label(value: str) -> bool:
    """Whether `value` speaks of a secret, as `X-Api-Key` and `Enter your password` do."""
    value = value[:_READ_CHARS]
    if " " in value:
        return bool(_PROSE.search(value))
    return not _DIGIT.search(value) and bool(_SECRET_WORD.search(value)) and is_name(value)


def is_code(value: str) -> bool:
    """Whether `value`, which stood without quotes, is an expression."""
    value = value[:_READ_CHARS]
    value = _TECHNICAL_WORD.sub("word", value)
    first_word = re.split(r"[(\[<]", value)[0]
    return bool(_CODE.fullmatch(value)) and is_name(
        first_word.strip("&*!$?,;){|>+").replace(">", "")
    )


def is_identifier(value: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(value))
