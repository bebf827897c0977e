"""The names that the first release took for secrets. Cassettes depend on them: never edit."""

import re

from retape.cassettes.redaction.names import Names, normalized
from retape.cassettes.redaction.values import looks_random
from retape.startup import lazy_pattern

NAME_ENDINGS = (
    "key|key_?id|token|secret|passw(?:or)?d|passphrase|pwd|auth(?:orization)?|credentials?"
    "|sig(?:nature)?|cookie|jwt|assertion|appid|verifier|device_?code|secretstring"
)
"""Every secret field's name ends in one of these."""

_SECRET_FIELD = lazy_pattern(
    r"(API|ACCESS|SECRET|PRIVATE|SIGNING|SUBSCRIPTION|LICENSE|ACCOUNT|MASTER|AUTH)KEY$|ACCESSKEYID$"
    r"|ENCRYPTIONKEY$"
    r"|(ACCESS|REFRESH|AUTH|AUTHORIZATION|API|BEARER|SESSION|SECURITY|PRIVATE|BOT|^ID)TOKEN$"
    r"|(SECRET|PASSWORD|PASSWD|PASSPHRASE)$|^(PROXY)?AUTHORIZATION$|^(SET)?COOKIE$|^JWT$"
    r"|^X(AMZ|GOOG)(SIGNATURE|CREDENTIAL)$|^CLIENTASSERTION$|^CODEVERIFIER$"
)
# These fields are secret only if the value looks random: logprobs have a "token" field too.
_MAYBE_SECRET_FIELD = lazy_pattern(r"(TOKEN|^AUTH|CREDENTIALS?|^DEVICECODE|^SECRETSTRING)$")
# These values are not redacted. Any value matches a placeholder, so a change would go unnoticed.
_FLAG_VALUE = lazy_pattern(
    r"(?i)true|false|yes|no|on|off|none|null|[01]|required|optional|(en|dis)abled"
)
_WALLET_ADDRESS = lazy_pattern(r"0x[0-9a-fA-F]{40}")
# Names of pagination cursors, request ids and a tokenizer's special tokens.
_NON_SECRET_TOKEN = lazy_pattern(
    r"PAG(E|ING|INATION)|NEXT|PREV|CURSOR|CONTINU|SYNC|PROGRESS|RESUME|IDEMPOTEN|REQUEST|DELTA"
    r"|SKIP|START|^CLIENTTOKEN|^(EOS|BOS|PAD|UNK|STOP)"
)
_SECRET_HEADER = lazy_pattern(
    r"(KEY|TOKEN|SECRET|PASSWORD|AUTH|AUTHORIZATION|SIGNATURE|JWT|CREDENTIALS?)$"
)
_PUBLIC_HEADER = lazy_pattern(r"WEBSOCKET|SURROGATE|CACHE|PARTITION|PUBLIC|ROUTING")


def scheme_length(name: str, value: str) -> int:
    """The length of a leading scheme such as "Bearer ", which is not part of the secret."""
    scheme = re.match(r"(?i)(bearer|basic|token) +(?=\S)", value)
    return scheme.end() if scheme and re.search("(?i)auth|token", name) else 0


def looks_generated(value: str) -> bool:
    """Stricter than `looks_random`: also rules out identifiers in code and configuration."""
    alternations = len(re.findall(r"\d(?=[A-Za-z])|[A-Za-z](?=\d)", value))
    cased = (
        len(value) >= 32 and _has_many_capitals(value) and not value.isupper() and "." not in value
    )
    return (len(value) >= 16 and alternations >= 3) or cased


class V1Names(Names):
    def header(self, name: str) -> bool:
        key = normalized(name)
        if key in self._keep:
            return False
        public = _PUBLIC_HEADER.search(key) or _NON_SECRET_TOKEN.search(key)
        return key in self._headers or bool(_SECRET_HEADER.search(key) and not public)

    def field(self, name: str, value: str, in_url: bool = False) -> bool:
        key = normalized(name)
        if not value or key in self._keep:
            return False
        if key in self._fields:
            return True
        if _SECRET_FIELD.search(key):
            return not _FLAG_VALUE.fullmatch(value)
        if _MAYBE_SECRET_FIELD.search(key) and not _NON_SECRET_TOKEN.search(key):
            if _FLAG_VALUE.fullmatch(value) or _WALLET_ADDRESS.fullmatch(value):
                return False
            return len(value) >= 8 if in_url else looks_random(value)
        if in_url and key in ("SIG", "SIGNATURE", "PWD"):
            return True
        return in_url and key in ("KEY", "APPID") and value.isalnum() and looks_random(value, 20)


def _has_many_capitals(value: str) -> bool:
    return sum(letter.isupper() for letter in value) > len(value) / 5
