"""Which names and values look like secrets."""

import re
from collections.abc import Mapping
from functools import lru_cache

from retape.cassettes.placeholders import MARK, words
from retape.cassettes.settings import Redact

NAME_ENDINGS = (
    "key|key_?id|token|secret|passw(?:or)?d|passphrase|pwd|auth(?:orization)?|credentials?"
    "|sig(?:nature)?|cookie|jwt|assertion|appid|verifier|device_?code|secretstring"
)
"""Every secret field's name ends in one of these."""

_SECRET_FIELD = re.compile(
    r"(API|ACCESS|SECRET|PRIVATE|SIGNING|SUBSCRIPTION|LICENSE|ACCOUNT|MASTER|AUTH)KEY$|ACCESSKEYID$"
    r"|ENCRYPTIONKEY$"
    r"|(ACCESS|REFRESH|AUTH|AUTHORIZATION|API|BEARER|SESSION|SECURITY|PRIVATE|BOT|^ID)TOKEN$"
    r"|(SECRET|PASSWORD|PASSWD|PASSPHRASE)$|^(PROXY)?AUTHORIZATION$|^(SET)?COOKIE$|^JWT$"
    r"|^X(AMZ|GOOG)(SIGNATURE|CREDENTIAL)$|^CLIENTASSERTION$|^CODEVERIFIER$"
)
# These fields are secret only if the value looks random: logprobs have a "token" field too.
_MAYBE_SECRET_FIELD = re.compile(r"(TOKEN|^AUTH|CREDENTIALS?|^DEVICECODE|^SECRETSTRING)$")
# These values are not redacted. Any value matches a placeholder, so a change would go unnoticed.
_FLAG_VALUE = re.compile(
    r"(?i)true|false|yes|no|on|off|none|null|[01]|required|optional|(en|dis)abled"
)
_WALLET_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")
# Names of pagination cursors, request ids and a tokenizer's special tokens.
_NON_SECRET_TOKEN = re.compile(
    r"PAG(E|ING|INATION)|NEXT|PREV|CURSOR|CONTINU|SYNC|PROGRESS|RESUME|IDEMPOTEN|REQUEST|DELTA"
    r"|SKIP|START|^CLIENTTOKEN|^(EOS|BOS|PAD|UNK|STOP)"
)
_SECRET_HEADER = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|AUTH|AUTHORIZATION|SIGNATURE|JWT|CREDENTIALS?)$"
)
_PUBLIC_HEADER = re.compile(r"WEBSOCKET|SURROGATE|CACHE|PARTITION|PUBLIC|ROUTING")

_SECRET_WORDS = frozenset(
    "KEY APIKEY TOKEN SECRET PASSWORD PASSWD PASS PASSPHRASE AUTH AUTHORIZATION CREDENTIAL "  # noqa: SIM905
    "CREDENTIALS PAT JWT BEARER COOKIE DSN PGPASSWORD".split()
)
# A variable whose name ends in one of these words describes a secret, as TOKEN_URL does.
_METADATA_WORDS = frozenset(
    "URL URI FILE PATH DIR NAME HOST PORT LIMIT TYPE MODE METHOD ENDPOINT HEADER PREFIX SOCK "  # noqa: SIM905
    "DOMAIN USER USERNAME PROVIDER REGION BUDGET COUNT TTL MODEL".split()
)
_PUBLIC_WORDS = frozenset(
    {"PUBLIC", "PRIMARY", "SORT", "PARTITION", "CACHE", "IDEMPOTENCY", "MAX", "CONFIG"}
)
_PLAIN_VALUE = re.compile(r"(?i)(~|\.{0,2})/.*|[a-z]:\\.*|true|false|yes|no|on|off|[\d.]{0,11}")
_BASE64 = re.compile(r"[A-Za-z0-9+/=]{32,}")


def looks_random(value: str, length: int = 12) -> bool:
    """Whether `value` could be a generated token, and is unlikely to be a word or a phrase."""
    if len(value) < length or not re.fullmatch(r"[\w.~+/=%:|!*$-]+", value, re.ASCII):
        return False
    mixed = re.search(r"\d", value) and re.search(r"[A-Za-z]", value)
    return bool(mixed) or (len(value) >= 20 and "/" not in value)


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


class Names:
    """Decides which names hold secrets, by the built-in rules and the `redact` settings."""

    def __init__(self, settings: Redact) -> None:
        self._headers, self._fields, self._env, self._keep = (
            {_normalized(name) for name in names}
            for names in (settings.headers, settings.fields, settings.env, settings.keep)
        )

    def kept(self, name: str) -> bool:
        return _normalized(name) in self._keep

    def header(self, name: str) -> bool:
        key = _normalized(name)
        if key in self._keep:
            return False
        public = _PUBLIC_HEADER.search(key) or _NON_SECRET_TOKEN.search(key)
        return key in self._headers or bool(_SECRET_HEADER.search(key) and not public)

    def field(self, name: str, value: str, in_url: bool = False) -> bool:
        key = _normalized(name)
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

    def variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The secret variables among `environ`."""
        return {
            name: value for name, value in environ.items() if self._is_secret_variable(name, value)
        }

    def _is_secret_variable(self, name: str, value: str) -> bool:
        if not value or self.kept(name):
            return False
        if _normalized(name) in self._env or value.startswith(MARK):
            return True
        parts = words(name)
        if _SECRET_WORDS.isdisjoint(parts) or not _PUBLIC_WORDS.isdisjoint(parts):
            return False
        # A base64 key may start with a slash, like a path.
        plain = _PLAIN_VALUE.fullmatch(value) and not (
            _BASE64.fullmatch(value) and _has_many_capitals(value)
        )
        return parts[-1] not in _METADATA_WORDS and not plain


def _has_many_capitals(value: str) -> bool:
    return sum(letter.isupper() for letter in value) > len(value) / 5


@lru_cache(4096)
def _normalized(name: str) -> str:
    return re.sub(r"[\W_]", "", name).upper()
