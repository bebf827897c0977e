"""Decides whether a value is a secret, from its name, its look and where it stands."""

import re
from collections.abc import Mapping
from enum import Enum, auto
from functools import lru_cache

from retape.cassettes.placeholders import MARK, words
from retape.cassettes.redaction import values
from retape.cassettes.redaction.values import looks_random as looks_random
from retape.cassettes.settings import Redact
from retape.startup import lazy_pattern

NAME_PARTS = (
    "key|token|secret|pass|pw|psk|pat(?![a-z])|auth|cred|sig|salt|sess|cookie|jwt|bearer"
    "|assertion|appid|verifier|device_?code|mnemonic|pepper"
)
"""The name of every secret field holds one of these."""


class Place(Enum):
    FIELD = auto()
    """A field of data, where the whole value is known: JSON, XML or a form."""
    URL = auto()
    """A query, or a flag of the agent's own command."""
    LITERAL = auto()
    """A string in source code or configuration, or a shell variable's value."""
    LINE = auto()
    """Without quotes and alone on its line, as in YAML. It may be source code."""
    INLINE = auto()
    """Without quotes, among other text. It is often source code or prose."""


class Kind(Enum):
    PASSWORD = auto()
    """A person may have chosen the value, so it may look like anything."""
    CREDENTIAL = auto()
    """The name means a credential and nothing else, as `client_secret` does."""
    SECRET = auto()
    """The value is a secret, or the name of one in a store."""
    TOKEN = auto()
    """The value is a secret if it looks random. Logprobs have a `token` too."""
    KEY = auto()
    """The value is a secret only if it is long and clearly generated."""
    QUERY = auto()
    """The name means a credential only in a URL."""


# Each pattern is searched for in the name's words, joined by "_". The first match gives the kind.
_KINDS = (
    (
        None,
        r"(^|_)(DAYS|SINCE|HAS|IS|MIN|MAX|NUM|SHOW|REQUIRES?|PUBLIC|PUB|PUBLISHABLE|EXISTING)_"
        r"(?!.*(SECRET_KEY|API_KEY)$)|^OLDPWD$"
        r"|(PAG(E|ING|INATION)|NEXT|PREV|CURSOR|CONTINU|SYNC|PROGRESS|RESUM|IDEMPOTEN|REQUEST|DELTA"
        r"|SKIP|START|CARD|PAYMENT|(?<!RE)SOURCE|CANCEL|LOCK|(?<!EX)CHANGE)"
        r"([A-Z]{0,3}TION|[A-Z]{0,3}|IOUS|_METHOD)_?TOKEN$"
        r"|^(CLIENT|EOS|BOS|PAD|UNK|STOP|BASE|QUOTE|FROM|TO|BUY|SELL|TASK)_?TOKEN$",
    ),
    (
        Kind.PASSWORD,
        r"PASS_?(WORD|WD|PHRASE|CODE)$|(^|_)(PWD|PW|PSK|MNEMONIC)$|(REQUIRE|STORE|KEY|SSH|DB)PASS$"
        r"|(DB|DATABASE|SQL|PG|POSTGRES|REDIS|MONGO|SMTP|MAIL|FTP|ADMIN|ROOT|USER|AUTH|PROXY|MQ"
        r"|LDAP|DEFAULT|STORE|KEY|SSH|BECOME)_PASS$",
    ),
    (
        Kind.CREDENTIAL,
        r"(API|ACCESS|SECRET|PRIVATE|SIGNING|SUBSCRIPTION|LICENSE|ACCOUNT|MASTER|AUTH|ENCRYPTION"
        r"|SHARED)_?KEY$|ACCESS_?KEY_?ID$|SECRET_KEY_BASE$"
        r"|(ACCESS|REFRESH|AUTH|AUTHORIZATION|API|BEARER|SESSION|SECURITY|PRIVATE|BOT|^ID)_?TOKEN$"
        r"|(CLIENT|API|APP|JWT|SESSION|COOKIE|SIGNING|CONSUMER|SHARED|AUTH|WEBHOOK|TOKEN)_?SECRET$"
        r"|^(PROXY_|HTTP_)?AUTHORIZATION$|^JWT$|^X_(AMZ|GOOG)_(SIGNATURE|CREDENTIAL)$"
        r"|^CLIENT_?ASSERTION$|^CODE_?VERIFIER$",
    ),
    (Kind.SECRET, r"SECRET(_?(STRING|VALUE|TEXT|ACCESS))?$|(^|_)PASS$"),
    (
        Kind.TOKEN,
        r"TOKEN$|(^|_)(AUTH|AUTHENTICATION|AUTHORIZATION|CREDENTIALS?|CREDS|PAT|JWT|BEARER|COOKIE)$"
        r"|^DEVICE_?CODE$|KEY_DATA$|MASTERAUTH$|^(PHPSESSID|JSESSIONID)$",
    ),
    (Kind.QUERY, r"^(KEY|APPID|SIG|SIGNATURE)$"),
    (
        None,
        r"(PUBLIC|PRIMARY|FOREIGN|SORT|PARTITION|CACHE|IDEMPOTENCY|OBJECT|S3|FILE|ROW|RANGE|HASH"
        r"|ROUTING|DEDUP|DEDUPE|ISSUE|PROJECT|SITE|HOST|KMS|GPG|SOCKET|SURROGATE|MESSAGE|ITEM|LOCK"
        r"|STORAGE|BUCKET|UNIQUE|LOOKUP|SHARD|GROUP|NEXT|START|EVALUATED|PARENT|DATA|ENTITY|RECORD"
        r"|TRANSLATION|THREAD|EVENT|NODE|BLOB|IMAGE|ASSET|QUERY|INDEX|CONFIG|PUB)_?KEY$",
    ),
    (Kind.KEY, r"(_|APP|PRIV)KEY$|_SALT$|(^|_)PEPPER$|SECRET_ID$"),
)
_COMPILED_KINDS = tuple((kind, lazy_pattern(pattern)) for kind, pattern in _KINDS)
# Words that may follow a secret's name and leave its meaning alone, as in DB_PASSWORD_PROD.
_SUFFIX = lazy_pattern(
    r"(_?\d+|_(PROD|PRODUCTION|STAGING|DEV|TEST|LIVE|OLD|NEW|V\d|B64|BASE64|HEX|RAW|PLAIN|VALUE"
    r"|CONFIRM|CONFIRMATION|PRIMARY|SECONDARY)){1,2}$"
)
_TYPE_WORD = lazy_pattern(
    r"str|bytes|text|any|int|bool(ean)?|number|object|unknown|value|hash(ed)?|(var)?char|await|new"
    r"|self|this|input|data|not|lambda|function|[A-Z][A-Za-z]*|[A-Z_]+|[a-z]+([A-Z_][a-z]*)+|.{,3}"
)
_SECRET_HEADER = lazy_pattern(
    r"(KEY|TOKEN|SECRET|PASS(WORD|WD|PHRASE|CODE)?|PWD|AUTH(ORI[SZ]ATION|ENTICATION)?|SIGNATURE"
    r"|JWT|CREDENTIALS?|ASSERTION|BEARER)(V?\d)?$"
)
_PUBLIC_HEADER = lazy_pattern(
    r"WEBSOCKET|SURROGATE|CACHE|PARTITION|PUBLIC|ROUTING|ALLOWCREDENTIALS|OBJECTKEY|IDEMPOTEN"
    r"|(PAG(E|ING|INATION)|NEXT|PREV|CURSOR|CONTINU|SYNC|PROGRESS|RESUME|REQUEST|DELTA|SKIP|START)"
    r"(ATION|[A-Z]{0,3})(TOKEN|KEY)$|^CLIENTTOKEN"
)
_SECRET_WORDS = frozenset(
    "KEY APIKEY TOKEN SECRET PASSWORD PASSWD PASS PASSPHRASE AUTH AUTHORIZATION CREDENTIAL "  # noqa: SIM905
    "CREDENTIALS PAT JWT BEARER COOKIE DSN".split()
)
# A variable whose name ends in one of these words describes a secret, as TOKEN_URL does.
_METADATA_WORDS = frozenset(
    "URL URI FILE PATH DIR NAME HOST PORT LIMIT TYPE MODE METHOD ENDPOINT HEADER PREFIX SOCK "  # noqa: SIM905
    "DOMAIN USER USERNAME PROVIDER REGION BUDGET COUNT TTL MODEL".split()
)
_PUBLIC_WORDS = frozenset(
    {"PUBLIC", "PRIMARY", "SORT", "PARTITION", "CACHE", "IDEMPOTENCY", "MAX", "CONFIG", "OBJECT"}
)
_PLAIN_VARIABLE = lazy_pattern(r"(?i)true|false|yes|no|on|off|[\d.]{0,11}")
_RESOURCE = lazy_pattern(r"/|\.[a-z]{2,7}$")
_SCHEME = lazy_pattern(r"(?i)(bearer|basic|token|bot|api-?key|ssws|key) +(?=\S)")


def scheme_length(name: str, value: str) -> int:
    """The length of a leading scheme such as "Bearer ", which is not part of the secret."""
    scheme = _SCHEME.match(value)
    return scheme.end() if scheme and re.search("(?i)auth|token", name) else 0


@lru_cache(4096)
def kind_of_name(name: str) -> Kind | None:
    joined = "_".join(words(name[-96:]))
    joined = _SUFFIX.sub("", joined)
    return next((kind for kind, pattern in _COMPILED_KINDS if pattern.search(joined)), None)


class Names:
    """Decides which names hold secrets, by the built-in rules and the `redact` settings."""

    def __init__(self, settings: Redact) -> None:
        self._headers, self._fields, self._env, self._keep = (
            {normalized(name) for name in names}
            for names in (settings.headers, settings.fields, settings.env, settings.keep)
        )

    def kept(self, name: str) -> bool:
        return normalized(name) in self._keep

    def header(self, name: str) -> bool:
        key = normalized(name)
        if key in self._keep:
            return False
        public = _PUBLIC_HEADER.search(key)
        return key in self._headers or bool(_SECRET_HEADER.search(key) and not public)

    def may_be_secret(self, name: str) -> bool:
        """Whether any value could be a secret under `name`."""
        return bool(kind_of_name(name)) or normalized(name) in self._fields

    def field(self, name: str, value: str, in_url: bool = False) -> bool:
        return self.is_secret(name, value, Place.URL if in_url else Place.FIELD)

    def is_secret(self, name: str, value: str, place: Place) -> bool:
        key = normalized(name)
        if not value or key in self._keep:
            return False
        unquoted = place in (Place.LINE, Place.INLINE)
        if key in self._fields and not unquoted:
            return True
        kind = Kind.TOKEN if key in self._fields else kind_of_name(name)
        if kind is None:
            return False
        value = value[scheme_length(name, value) :]
        if values.is_plain(value) or (unquoted and values.is_code(value)):
            return False
        return _fits(kind, value, place)

    def variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The secret variables among `environ`."""
        return {
            name: value for name, value in environ.items() if self._is_secret_variable(name, value)
        }

    def _is_secret_variable(self, name: str, value: str) -> bool:
        if not value or self.kept(name):
            return False
        if normalized(name) in self._env or value.startswith(MARK):
            return True
        is_path = value[0] in "/~." or value[1:3] == ":\\"
        if name == "PWD" or _PLAIN_VARIABLE.fullmatch(value):
            return False
        if is_path and not values.looks_generated(value.replace("/", "")):
            return False
        if is_path and values.is_plain(value):
            return False
        if kind_of_name(name) in (Kind.PASSWORD, Kind.CREDENTIAL):
            return True
        parts = words(name)
        if _SECRET_WORDS.isdisjoint(parts) or not _PUBLIC_WORDS.isdisjoint(parts):
            return self.field(name, value)
        # A short stand-in such as GITHUB_TOKEN=test counts, since a replay must set the variable.
        is_resource = values.is_name(value) and _RESOURCE.search(value)
        return parts[-1] not in _METADATA_WORDS and not is_resource


def _fits(kind: Kind, value: str, place: Place) -> bool:
    """Whether `value` looks like a secret of this kind, given where it stands."""
    if kind in (Kind.PASSWORD, Kind.CREDENTIAL):
        if value.isdigit():
            return len(value) >= (4 if kind is Kind.PASSWORD else 12)
        if place in (Place.FIELD, Place.URL):
            is_caption = " " in value or (value.istitle() and value.isalpha())
            return not (is_caption and values.is_label(value))
        if place is Place.LITERAL:
            return not values.is_label(value) or (kind is Kind.PASSWORD and "-" in value)
        if not values.is_name(value):
            return len(value) >= 6 and value.isascii()
        if kind is Kind.PASSWORD and values.has_letter_and_digit(value):
            return len(value) >= 6 and not ("_" in value and value.islower())
        is_word = _TYPE_WORD.fullmatch(value) or (values.is_label(value) and "-" not in value)
        return place is Place.LINE and not is_word and (kind is Kind.PASSWORD or "-" in value)
    if values.is_identifier(value):
        return False
    if kind is Kind.SECRET:
        is_one_word = value.isalnum() and values.has_letter_and_digit(value)
        is_chosen = is_one_word and place is not Place.INLINE
        return len(value) >= 6 and " " not in value and (is_chosen or not values.is_name(value))
    if kind is Kind.TOKEN:
        length = 8 if place is Place.URL else 12
        is_random = looks_random(value, length) and not values.is_name(value)
        return (is_random and place is not Place.INLINE) or values.looks_generated(value, length)
    if kind is Kind.QUERY:
        return place is Place.URL and values.looks_generated(value) and not _is_file(value)
    return values.looks_generated(value) and not _is_file(value)


def _is_file(value: str) -> bool:
    return bool(re.search(r"\.[a-z]{2,4}$|^[a-z]+[/:][a-z\d]+[/:-]", value))


@lru_cache(4096)
def normalized(name: str) -> str:
    return re.sub(r"[\W_]", "", name).upper()
